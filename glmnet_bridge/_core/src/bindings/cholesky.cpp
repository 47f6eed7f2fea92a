// Solves with a symmetric matrix, scaled to a unit diagonal so that units of measure do not matter.
#include <algorithm>
#include <cmath>
#include <vector>

#include "../blas.hpp"
#include "bindings/common.hpp"

using namespace nb::literals;

namespace gb {
namespace {

class Cholesky {
public:
    // Factors the matrix with `damping` times its diagonal added.
    Cholesky(In<double, 2> matrix, double damping) : size_(extent(matrix)), scale_(size_) {
        require(extent(matrix, 1) == size_, "the matrix must be square");
        nb::gil_scoped_release released;
        factor_.resize(size_ * size_);
        for (Index j = 0; j < size_; ++j) scale_[j] = matrix(j, j) == 0 ? 1 : 1 / std::sqrt(std::abs(matrix(j, j)));
        for (Index j = 0; j < size_; ++j) {
            for (Index i = j; i < size_; ++i) factor_[j * size_ + i] = matrix(j, i) * scale_[i] * scale_[j];
            factor_[j * size_ + j] += damping;
        }
        positive = blas::potrf(size_, factor_.data()) == 0;
        for (Index j = 0; j < size_; ++j) positive = positive && std::isfinite(factor_[j * size_ + j]);
    }

    // Overwrites each row of `rhs`, a vector or a matrix, with its solution.
    void solve(nb::ndarray<double, nb::c_contig, nb::device::cpu> rhs) const {
        require(positive, "the matrix is not positive definite");
        require(rhs.ndim() > 0 && extent(rhs, static_cast<int>(rhs.ndim()) - 1) == size_, "wrong length");
        if (size_ == 0) return;
        const Index count = static_cast<Index>(rhs.size()) / size_;
        nb::gil_scoped_release released;
        rescale(rhs.data(), count);
        blas::potrs(size_, count, factor_.data(), rhs.data());
        rescale(rhs.data(), count);
    }

    void invert(Out<double, 2> out) const {
        require(positive, "the matrix is not positive definite");
        require(extent(out, 0) == size_ && extent(out, 1) == size_, "wrong shape");
        nb::gil_scoped_release released;
        std::copy(factor_.begin(), factor_.end(), out.data());
        blas::potri(size_, out.data());
        for (Index j = 0; j < size_; ++j)
            for (Index i = j; i < size_; ++i) out(i, j) = out(j, i) = out(j, i) * scale_[i] * scale_[j];
    }

    double logdet() const {
        require(positive, "the matrix is not positive definite");
        double sum = 0;
        for (Index j = 0; j < size_; ++j) sum += 2 * std::log(factor_[j * size_ + j] / scale_[j]);
        return sum;
    }

    bool positive = false;

private:
    void rescale(double* rows, Index count) const {
        for (Index k = 0; k < count; ++k)
            for (Index j = 0; j < size_; ++j) rows[k * size_ + j] *= scale_[j];
    }

    Index size_;
    std::vector<double> scale_, factor_;
};

}  // namespace

void bind_cholesky(nb::module_& module) {
    nb::class_<Cholesky>(module, "Cholesky")
        .def(nb::init<In<double, 2>, double>())
        .def_ro("positive", &Cholesky::positive)
        .def("solve", &Cholesky::solve, "rhs"_a.noconvert())
        .def("logdet", &Cholesky::logdet)
        .def("invert", &Cholesky::invert, "out"_a.noconvert());
}

}  // namespace gb
