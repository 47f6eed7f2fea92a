// A path's mean deviance in the columns of a working set, as in fitting/path/loss.py.
//
// The solver gives each column of the set a *place*. With K outputs, the coefficient of that column
// in output k is coordinate number place * K + k. A loss can
//
//     load      take a column into a place;
//     evaluate  return the deviance at some coefficients, and fill in the scores Z'r;
//     fix_curvature, add_curvature    keep the rows' curvature W as it is now, and give Z'WZ from it;
//     screen    find the scores of the columns outside the set.
#pragma once

#include "kernels/path_screen.hpp"

namespace gb::GB_ISA {

// Some coordinates, by number.
struct Numbers {
    const Index* numbers;
    Index count;
};

// The deviance as a sum over rows. It holds a standardised copy of the working set's columns.
class RowLoss {
public:
    static constexpr bool kHoldsEveryColumn = false;

    RowLoss(const PathProblem& problem, const PathRows& rows)
        : rows_(rows), n_outputs_(problem.n_outputs), n_(rows.design->n_rows), padded_(round_up(n_, kLanes)),
          pitch_(round_up(n_, 16) + 8), screen_(problem, rows), y_(pitch_), weights_(pitch_), deviances_(pitch_),
          eta_(n_outputs_ * pitch_), residuals_(eta_.size()), curvature_(eta_.size()), fixed_(eta_.size()) {
        std::memcpy(y_.data(), rows.response.y, n_ * sizeof(double));
        std::memcpy(weights_.data(), rows.response.weights, n_ * sizeof(double));
        for (Index k = 0; k < n_outputs_; ++k) {
            eta_of_.push(eta_.data() + k * pitch_);
            residuals_of_.push(residuals_.data() + k * pitch_);
        }
    }
    ~RowLoss() {
        for (List<double>* column : columns_) delete column;
    }

    // The multiplications in one entry of Z'WZ, and in one column's share of an evaluation.
    Index entry_cost() const { return n_; }
    Index column_cost() const { return n_ * (1 + n_outputs_); }
    double total_curvature() const { return total_curvature_; }

    // Also fills in the column's `scores`, at the coefficients last evaluated.
    void load(Index place, Index column, double* scores) {
        if (place == columns_.size()) {
            columns_.push(nullptr);
            columns_[place] = new List<double>(padded_);
        }
        double* z = columns_[place]->data();
        const double* x = doubles(rows_.design->raw[rows_.slots[column]], 0, n_, z);
        const double centre = rows_.centres[column], scale = rows_.scales[column];
        for (Index i = 0; i < n_; ++i) z[i] = (x[i] - centre) * scale;
        std::memset(scores, 0, n_outputs_ * sizeof(double));
        add_products({&z, 1}, {residuals_of_.data(), n_outputs_}, 0, padded_, scores);
    }

    // `coefs` and `scores` have K values for each of the `places`.
    double evaluate(const List<Index>& places, const double* coefs, double* scores) {
        all_.clear();
        used_.clear();
        used_coefs_.clear();
        for (Index a = 0; a < places.size(); ++a) {
            const double* own = coefs + a * n_outputs_;
            all_.push(columns_[places[a]]->data());
            bool is_used = false;
            for (Index k = 0; k < n_outputs_; ++k) is_used |= own[k] != 0;
            if (!is_used) continue;
            used_.push(all_[a]);
            for (Index k = 0; k < n_outputs_; ++k) used_coefs_.push(own[k]);
        }
        for (Index k = 0; k < n_outputs_; ++k) {
            std::memset(eta_of_[k], 0, padded_ * sizeof(double));
            if (rows_.response.offset) std::memcpy(eta_of_[k], rows_.response.offset + k * n_, n_ * sizeof(double));
        }
        for (Index at = 0; at < places.size() * n_outputs_; ++at) scores[at] = 0;
        total_curvature_ = 0;
        // A run of rows stays in cache from its linear predictors to its scores.
        const Index run = round_up(kCachedValues / (places.size() + 1) + 1, 256);
        for (Index start = 0; start < padded_; start += run) {
            const Index stop = lesser(start + run, padded_);
            add_combinations({used_.data(), used_.size()}, used_coefs_.data(), start, stop, {eta_of_.data(), n_outputs_});
            if (rows_.likelihood) family_terms(start, stop);
            else softmax_terms(start, stop);
            add_products({all_.data(), all_.size()}, {residuals_of_.data(), n_outputs_}, start, stop, scores);
        }
        return total(deviances_.data(), padded_);
    }

    void fix_curvature() {
        std::memcpy(fixed_.data(), curvature_.data(), fixed_.size() * sizeof(double));
        if (!rows_.likelihood || rows_.likelihood->link == Link::logit) return;
        // Newton's curvature converges faster than Fisher's, but must be kept above zero.
        family_kernels.row_terms(*rows_.likelihood, Curvature::observed, n_, y_.data(), weights_.data(), eta_.data(),
                                 deviances_.data(), residuals_.data(), fixed_.data());
        for (Index i = 0; i < n_; ++i) fixed_[i] = std::fmax(fixed_[i], 0.01 * curvature_[i]);
    }

    // Add entry (down[a], across[b]) of Z'WZ to out[a * across.count + b].
    void add_curvature(Numbers down, Numbers across, double* out) {
        weighted_.resize(across.count * kWeightedPitch);
        weighted_of_.clear();
        for (Index b = 0; b < across.count; ++b) weighted_of_.push(weighted_.data() + b * kWeightedPitch);
        for (Index k = 0; k < n_outputs_; ++k) {
            in_output_.clear();
            for (Index a = 0; a < down.count; ++a)
                if (down.numbers[a] % n_outputs_ == k) in_output_.push(a);
            sums_.assign_zeros(in_output_.size() * across.count);
            for (Index start = 0; start < padded_ && in_output_.size(); start += kWeightedRows) {
                const Index count = lesser(kWeightedRows, padded_ - start);
                for (Index b = 0; b < across.count; ++b) weigh(across.numbers[b], k, start, count, weighted_of_[b]);
                used_.clear();
                for (const Index a : in_output_) used_.push(column_of(down.numbers[a]) + start);
                add_products({used_.data(), used_.size()}, {weighted_of_.data(), across.count}, 0, count, sums_.data());
            }
            for (Index at = 0; at < in_output_.size(); ++at)
                for (Index b = 0; b < across.count; ++b)
                    out[in_output_[at] * across.count + b] += sums_[at * across.count + b];
        }
    }

    Index screen(double lambda, const List<char>& is_known, double* scores) {
        return screen_.update(residuals_.data(), pitch_, lambda, is_known, scores);
    }

private:
    static constexpr Index kCachedValues = 1 << 16;
    static constexpr Index kWeightedRows = 512, kWeightedPitch = kWeightedRows + 8;

    const double* column_of(Index number) const { return columns_[number / n_outputs_]->data(); }

    void family_terms(Index start, Index stop) {
        family_kernels.row_terms(*rows_.likelihood, Curvature::expected, stop - start, &y_[start], &weights_[start],
                                 &eta_[start], &deviances_[start], &residuals_[start], &curvature_[start]);
        total_curvature_ += total(&curvature_[start], stop - start);
    }

    // With shares p = softmax(eta), the deviance is -2 log p_y and the score is [k = y] - p_k.
    // The curvature, diag(p) - p p', is held as p.
    void softmax_terms(Index start, Index stop) {
        Vec trace = 0.0;
        for (Index i = start; i < stop; i += kLanes) {
            const Vec y = load_at(y_, i), weight = load_at(weights_, i);
            Vec largest = load_at(eta_, i), sum = 0.0, observed = 0.0;
            for (Index k = 1; k < n_outputs_; ++k) largest = xsimd::max(largest, load_at(eta_, k * pitch_ + i));
            for (Index k = 0; k < n_outputs_; ++k) {
                const Vec shifted = load_at(eta_, k * pitch_ + i) - largest, odds = xsimd::exp(shifted);
                observed = xsimd::select(y == double(k), shifted, observed);
                sum += odds;
                store(&curvature_[k * pitch_ + i], odds);
            }
            store(&deviances_[i], 2.0 * weight * (xsimd::log(sum) - observed));
            const Vec reciprocal = 1.0 / sum;
            for (Index k = 0; k < n_outputs_; ++k) {
                const Vec share = load_at(curvature_, k * pitch_ + i) * reciprocal;
                store(&curvature_[k * pitch_ + i], share);
                store(&residuals_[k * pitch_ + i], weight * xsimd::select(y == double(k), 1.0 - share, -share));
                trace += weight * share * (1.0 - share);
            }
        }
        total_curvature_ += xsimd::reduce_add(trace) / n_outputs_;
    }

    static Vec load_at(const List<double>& values, Index at) { return GB_ISA::load(values.data() + at); }

    // A run of a coordinate's column, times the entry of W between its output and output k.
    void weigh(Index number, Index k, Index start, Index count, double* __restrict out) const {
        const Index own = number % n_outputs_;
        const double *z = column_of(number) + start, *fixed = &fixed_[own * pitch_ + start];
        if (rows_.likelihood) {
            for (Index i = 0; i < count; ++i) out[i] = z[i] * fixed[i];
            return;
        }
        const double *other = &fixed_[k * pitch_ + start], *weights = &weights_[start];
        const double indicator = own == k;
        for (Index i = 0; i < count; ++i) out[i] = z[i] * weights[i] * fixed[i] * (indicator - other[i]);
    }

    const PathRows rows_;
    const Index n_outputs_, n_, padded_, pitch_;  // rows past n_ have no weight
    Screen screen_;
    List<double> y_, weights_, deviances_, eta_, residuals_, curvature_, fixed_;
    double total_curvature_ = 0;
    List<List<double>*> columns_;
    List<double*> eta_of_, residuals_of_, weighted_of_;
    List<const double*> all_, used_;
    List<double> used_coefs_, weighted_, sums_;
    List<Index> in_output_;
};

// Least squares, whose deviance is exactly quadratic. With G = Z'WZ and d the change from the start,
//
//     score = score_0 - G d,    deviance = deviance_0 - d' (score_0 + score).
//
// No row is read, and every column is in the working set, at the place of its own number.
class GramLoss {
public:
    static constexpr bool kHoldsEveryColumn = true;

    GramLoss(const PathProblem& problem, const double* gram) : problem_(problem), gram_(gram), p_(problem.n_columns) {}

    Index entry_cost() const { return 8; }
    Index column_cost() const { return p_; }
    double total_curvature() const { return 1; }
    void load(Index, Index, double*) {}
    void fix_curvature() {}
    Index screen(double, const List<char>&, double*) { return 0; }

    double evaluate(const List<Index>&, const double* coefs, double* scores) {
        moved_.clear();
        negated_.clear();
        for (Index j = 0; j < p_; ++j) {
            if (coefs[j] == problem_.start[j]) continue;
            moved_.push(gram_ + j * p_);
            negated_.push(problem_.start[j] - coefs[j]);
        }
        std::memcpy(scores, problem_.start_scores, p_ * sizeof(double));
        add_combinations({moved_.data(), moved_.size()}, negated_.data(), 0, p_, {&scores, 1});
        const auto gain = [&](auto get) {
            return (get(coefs) - get(problem_.start)) * (get(problem_.start_scores) + get(scores));
        };
        return problem_.start_deviance - sum_of(p_, gain);
    }

    void add_curvature(Numbers down, Numbers across, double* out) const {
        for (Index b = 0; b < across.count; ++b)
            for (Index a = 0; a < down.count; ++a)
                out[a * across.count + b] += gram_[across.numbers[b] * p_ + down.numbers[a]];
    }

private:
    const PathProblem problem_;
    const double* gram_;
    const Index p_;
    List<const double*> moved_;
    List<double> negated_;
};

}  // namespace gb::GB_ISA
