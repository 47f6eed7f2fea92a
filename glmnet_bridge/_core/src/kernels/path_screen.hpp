// The scores of columns outside a path's working set, found without reading most of them.
//
// The bound is that of fitting/path/screening.py. Here each output keeps its reference residuals
// q_1, q_2, ... orthonormal under 1 / weights, so the regression on them is a set of products:
//
//     r = sum_m (q_m' W^-1 r) q_m + e,    |z'r - sum_m (q_m' W^-1 r) z'q_m| <= |W^1/2 z| |W^-1/2 e|.
//
// A column z is *doubtful* if that bound lets its score reach lambda l1 in some output. Only those are
// read. If there are many, all the columns are read, and the remainder e becomes a new reference.
#pragma once

#include "kernels/list.hpp"
#include "kernels/selection.hpp"
#include "kernels/vector_sets.hpp"
#include "path.hpp"

namespace gb::GB_ISA {

class Screen {
public:
    Screen(const PathProblem& problem, const PathRows& rows)
        : problem_(problem), rows_(rows), n_(rows.design->n_rows), p_(problem.n_columns),
          most_references_(lesser(kMostReferences, lesser(n_ / 8, p_ / 32) + 2)) {}

    // Fill `scores`, by output and column. They are exact unless surely within lambda l1 of zero, or
    // the column `is_known`. Output k's residuals begin at k * pitch. Returns the values read.
    Index update(const double* residuals, Index pitch, double lambda, const List<char>& is_known, double* scores) {
        const Index n_outputs = problem_.n_outputs;
        if (n_references_ == most_references_) n_references_ = 0;  // when full, start afresh
        remainders_.resize(n_outputs * n_);
        remainder_norms_.resize(n_outputs);
        margins_.resize(p_);
        for (Index k = 0; k < n_outputs; ++k) {
            predict(k, residuals + k * pitch, scores + k * p_);
            const double *l1 = problem_.l1 + k * p_, *predicted = scores + k * p_, *norms = rows_.norms;
            const double error = remainder_norms_[k];
            double* __restrict margins = margins_.data();
            for (Index j = 0; j < p_; ++j) {
                const double margin = lambda * l1[j] - std::fabs(predicted[j]) - error * norms[j];
                margins[j] = k > 0 && margins[j] < margin ? margins[j] : margin;
            }
        }
        // Without a branch, which would be mispredicted for every doubtful column.
        doubtful_.resize(p_);
        Index n_doubtful = 0;
        for (Index j = 0; j < p_; ++j) {
            doubtful_[n_doubtful] = j;
            const bool is_near = !(margins_[j] > 0), is_unknown = !is_known[j];
            n_doubtful += is_near & is_unknown;
        }
        const bool makes_reference = n_doubtful > kMostDoubtful * p_;
        if (makes_reference)
            for (n_doubtful = 0; n_doubtful < p_; ++n_doubtful) doubtful_[n_doubtful] = n_doubtful;
        read_remainders(n_doubtful);
        for (Index k = 0; k < n_outputs; ++k)
            for (Index a = 0; a < n_doubtful; ++a) scores[k * p_ + doubtful_[a]] += products_[k * n_doubtful + a];
        if (makes_reference) remember();
        return n_doubtful * n_ + n_references_ * n_outputs * p_;
    }

private:
    static constexpr Index kMostReferences = 24;
    static constexpr double kMostDoubtful = 0.1;  // of the columns; any more, and all are read

    double* reference(Index m, Index k) const { return references_.data() + (m * problem_.n_outputs + k) * n_; }
    double* reference_scores(Index m, Index k) const { return scores_.data() + (m * problem_.n_outputs + k) * p_; }

    // Split an output's residuals into their remainder e and the part whose scores are known.
    void predict(Index k, const double* residuals, double* scores) {
        double* remainder = remainders_.data() + k * n_;
        std::memcpy(remainder, residuals, n_ * sizeof(double));
        if (!inverse_weights_.size())
            for (Index i = 0; i < n_; ++i)
                inverse_weights_.push(rows_.response.weights[i] > 0 ? 1 / rows_.response.weights[i] : 0);
        const auto product = [&](const double* with) {
            return sum_of(n_, [&](auto get) { return get(with) * get(inverse_weights_.data()) * get(remainder); });
        };
        double coefs[kMostReferences];
        const double* known[kMostReferences];
        for (Index m = 0; m < n_references_; ++m) {
            const double* q = reference(m, k);
            const double coef = coefs[m] = product(q);
            for (Index i = 0; i < n_; ++i) remainder[i] -= coef * q[i];
            known[m] = reference_scores(m, k);
        }
        remainder_norms_[k] = std::sqrt(product(remainder));
        std::memset(scores, 0, p_ * sizeof(double));
        add_combinations({known, n_references_}, coefs, 0, p_, {&scores, 1});
    }

    // Find z'e for the first `count` doubtful columns.
    void read_remainders(Index count) {
        slots_.resize(count);
        centres_.resize(count);
        for (Index a = 0; a < count; ++a) {
            slots_[a] = rows_.slots[doubtful_[a]];
            centres_[a] = rows_.centres[doubtful_[a]];
        }
        products_.assign_zeros(problem_.n_outputs * count);
        const SelectionView chosen{rows_.design, count, 0, count, slots_.data(), centres_.data(), nullptr};
        correlate(chosen, 0, n_, problem_.n_outputs, remainders_.data(), products_.data());
        for (Index k = 0; k < problem_.n_outputs; ++k)
            for (Index a = 0; a < count; ++a) products_[k * count + a] *= rows_.scales[doubtful_[a]];
    }

    // Keep the remainders, whose scores are all known, as the next references.
    void remember() {
        const Index m = n_references_++;
        scores_.reserve(most_references_ * problem_.n_outputs * p_);
        scores_.resize(n_references_ * problem_.n_outputs * p_);
        references_.resize(n_references_ * problem_.n_outputs * n_);
        for (Index k = 0; k < problem_.n_outputs; ++k) {
            const double scale = remainder_norms_[k] > 0 ? 1 / remainder_norms_[k] : 0;
            for (Index i = 0; i < n_; ++i) reference(m, k)[i] = scale * remainders_[k * n_ + i];
            for (Index j = 0; j < p_; ++j) reference_scores(m, k)[j] = scale * products_[k * p_ + j];
        }
    }

    const PathProblem problem_;
    const PathRows rows_;
    const Index n_, p_, most_references_;
    Index n_references_ = 0;
    List<double> references_, scores_, inverse_weights_, remainders_, remainder_norms_, margins_, centres_, products_;
    List<Index> doubtful_, slots_;
};

}  // namespace gb::GB_ISA
