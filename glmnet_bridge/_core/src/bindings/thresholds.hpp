// Thresholds that all the rows share. `likelihoods/thresholds.py` has the notation and the equations.
#pragma once

#include <algorithm>
#include <cmath>
#include <variant>
#include <vector>

#include "../ordinal.hpp"
#include "bindings/common.hpp"

namespace gb {

// A family of one linear predictor, or the link of an ordinal model.
using Model = std::variant<Likelihood, Link>;

// The kernel looks each row's class up, so the codes must be in range.
inline void require_classes(const double* y, Index n, Index n_classes) {
    const auto is_class = [=](double code) { return code >= 0 && code < n_classes; };
    require(std::all_of(y, y + n, is_class), "a response is not the code of a class");
}

class Thresholds {
public:
    Thresholds(Link link, const double* log_gaps, Index n_gaps)
        : n_gaps(n_gaps), n_classes(n_gaps + 2), link_(link), classes_(n_classes) {
        for (Index k = 1; k <= n_gaps; ++k) {
            ClassInterval& own = classes_[k];
            own.width = std::exp(log_gaps[k - 1]);
            own.log_kept = std::log(-std::expm1(-own.width));
            own.odds = 1 / std::expm1(own.width);
            classes_[k + 1].start = own.start + own.width;
        }
    }

    // Fills the tables of IntervalTable, `pitch` apart, up to the derivatives of some `order`.
    void row_terms(int order, Index n, const double* y, const double* weights, const double* eta, double* out,
                   Index pitch) const {
        const IntervalRows rows{n, n_classes, classes_.data(), y, weights, eta, out, pitch};
        active_ordinal_kernels().interval_terms(link_, order, rows);
    }

    // Adds up the rows' values within each class.
    std::vector<double> by_class(Index n, const double* y, const double* values) const {
        std::vector<double> sums(n_classes);
        for (Index i = 0; i < n; ++i) sums[static_cast<Index>(y[i])] += values[i];
        return sums;
    }

    // Turns derivatives in a and in w, with `width` of them for each class, into as many for each log gap.
    std::vector<double> to_gaps(const std::vector<double>& in_a, const std::vector<double>& in_w, Index width) const {
        std::vector<double> out(n_gaps * width), above(width);
        for (Index k = n_gaps; k >= 1; --k)
            for (Index j = 0; j < width; ++j) {
                above[j] += in_a[(k + 1) * width + j];
                out[(k - 1) * width + j] = classes_[k].width * (in_w[k * width + j] - above[j]);
            }
        return out;
    }

    // The same for one value in each row.
    std::vector<double> pulled_back(Index n, const double* y, const double* in_a, const double* in_w) const {
        return to_gaps(by_class(n, y, in_a), by_class(n, y, in_w), 1);
    }

    // The information among the log gaps, from the rows' `tables`, which are n apart, and the gaps' `score`.
    std::vector<double> corner(Index n, const double* y, const double* tables, const std::vector<double>& score) const {
        const auto aa = by_class(n, y, tables + kAA * n), aw = by_class(n, y, tables + kAW * n),
                   ww = by_class(n, y, tables + kWW * n);
        std::vector<double> in_a(n_classes * n_gaps), in_w(n_classes * n_gaps);
        for (Index k = 1; k <= n_gaps; ++k)
            for (Index c = k; c < n_classes; ++c) {
                in_a[c * n_gaps + k - 1] = classes_[k].width * (c == k ? aw[c] : -aa[c]);
                in_w[c * n_gaps + k - 1] = classes_[k].width * (c == k ? ww[c] : -aw[c]);
            }
        std::vector<double> out = to_gaps(in_a, in_w, n_gaps);
        for (Index k = 0; k < n_gaps; ++k) out[k * n_gaps + k] -= score[k];
        return out;
    }

    // The information between the log gaps and the `width` columns of x, with a row for each gap.
    std::vector<double> border(Index n, const double* y, const double* tables, const double* x, Index width) const {
        std::vector<double> in_a(n_classes * width), in_w(n_classes * width);
        for (Index i = 0; i < n; ++i) {
            const Index first = static_cast<Index>(y[i]) * width;
            const double aa = tables[kAA * n + i], aw = tables[kAW * n + i];
            for (Index j = 0; j < width; ++j) {
                in_a[first + j] += aa * x[i * width + j];
                in_w[first + j] += aw * x[i * width + j];
            }
        }
        return to_gaps(in_a, in_w, width);
    }

    const Index n_gaps, n_classes;

private:
    Link link_;
    std::vector<ClassInterval> classes_;
};

}  // namespace gb
