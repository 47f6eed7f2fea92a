// Solves with a symmetric matrix, scaled to a unit diagonal so that units of measure do not matter.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "../blas.hpp"

namespace gb {

// Only a factor that is `positive` can solve or invert.
class Cholesky {
public:
    // Factors a `size` by `size` matrix, with `damping` times its diagonal added.
    Cholesky(const double* matrix, Index size, double damping) : size(size), scale_(size), factor_(size * size) {
        for (Index j = 0; j < size; ++j) {
            const double diagonal = matrix[j * size + j];
            scale_[j] = diagonal == 0 ? 1 : 1 / std::sqrt(std::abs(diagonal));
        }
        for (Index j = 0; j < size; ++j) {
            for (Index i = j; i < size; ++i) factor_[j * size + i] = matrix[j * size + i] * scale_[i] * scale_[j];
            factor_[j * size + j] += damping;
        }
        positive = blas::potrf(size, factor_.data()) == 0;
        for (Index j = 0; j < size; ++j) positive = positive && std::isfinite(factor_[j * size + j]);
    }

    // Overwrites each of `count` consecutive right-hand sides with its solution.
    void solve(double* rhs, Index count = 1) const {
        rescale(rhs, count);
        blas::potrs(size, count, factor_.data(), rhs);
        rescale(rhs, count);
    }

    void invert(double* out) const {
        std::copy(factor_.begin(), factor_.end(), out);
        blas::potri(size, out);
        for (Index j = 0; j < size; ++j)
            for (Index i = j; i < size; ++i)
                out[i * size + j] = out[j * size + i] = out[j * size + i] * scale_[i] * scale_[j];
    }

    double logdet() const {
        double sum = 0;
        for (Index j = 0; j < size; ++j) sum += 2 * std::log(factor_[j * size + j] / scale_[j]);
        return sum;
    }

    Index size;
    bool positive = false;

private:
    void rescale(double* rows, Index count) const {
        for (Index k = 0; k < count; ++k)
            for (Index j = 0; j < size; ++j) rows[k * size + j] *= scale_[j];
    }

    std::vector<double> scale_, factor_;
};

}  // namespace gb
