// The two ways in which coordinate descent holds a curvature H.
#pragma once

#include "blas.hpp"
#include "kernels/selection.hpp"

namespace gb::GB_ISA {

constexpr Index kMostConjugateSteps = 100;
constexpr Index kCheapToFactor = 96;  // free coordinates

inline void subtract_multiple(double times, const double* from, Index n, double* __restrict to) {
    Index i = 0;
    for (; i + kLanes <= n; i += kLanes) store(to + i, xsimd::fnma(Vec(times), load(from + i), load(to + i)));
    for (; i < n; ++i) to[i] -= times * from[i];
}

// Some coordinates, with a value for each.
struct Listed {
    const Index* which;
    Index count;
    double* values;
};

// The Cholesky factor of H + l2 on some coordinates, which can then be dropped one by one.
class Factor {
public:
    Factor(const Subproblem& task, const double* gram, Listed on)
        : n_(on.count), which_(n_), lower_(n_ * n_), work_(n_) {
        std::memcpy(which_, on.which, n_ * sizeof(Index));
        // A little damping lets collinear columns through.
        for (double damping = 1e-12; !positive && damping < 1e-5; damping *= 1e3) {
            for (Index a = 0; a < n_; ++a) {
                const double* row = gram + which_[a] * task.size;
                for (Index c = a; c < n_; ++c) column(a)[c] = row[which_[c]];
                column(a)[a] = (row[which_[a]] + task.l2[which_[a]]) * (1 + damping) + 1e-300;
            }
            positive = blas::potrf(n_, lower_) == 0;
        }
    }

    // Solve on the coordinates of `rhs`, which must be among those last solved on, and in order.
    void solve(Listed rhs) {
        for (Index a = 0, at = 0; a < n_; ++a)
            if (at < rhs.count && which_[a] == rhs.which[at]) ++at;
            else if (which_[a] >= 0) drop(a);
        for (Index a = 0, at = 0; a < n_; ++a) work_[a] = which_[a] < 0 ? 0 : rhs.values[at++];
        for (Index a = 0; a < n_; ++a) {
            work_[a] /= column(a)[a];
            subtract_multiple(work_[a], column(a) + a + 1, n_ - a - 1, work_ + a + 1);
        }
        for (Index a = n_ - 1, at = rhs.count; a >= 0; --a) {
            const double *below = column(a) + a + 1, *solved = work_ + a + 1;
            work_[a] -= sum_of(n_ - a - 1, [=](auto get) { return get(below) * get(solved); });
            work_[a] /= column(a)[a];
            if (which_[a] >= 0) rhs.values[--at] = work_[a];
        }
    }

    bool positive = false;

private:
    double* column(Index a) const { return lower_ + a * n_; }

    // Rotate column a into the later ones, and leave a row and column of the identity in its place.
    void drop(Index a) {
        double* __restrict spare = column(a);
        for (Index c = a + 1; c < n_; ++c) {
            double* __restrict kept = column(c);
            const double length = std::sqrt(kept[c] * kept[c] + spare[c] * spare[c]);
            const double cosine = kept[c] / length, sine = spare[c] / length;
            for (Index i = c; i < n_; ++i) {
                const double before = kept[i];
                kept[i] = cosine * before + sine * spare[i];
                spare[i] = cosine * spare[i] - sine * before;
            }
            spare[c] = 0;
        }
        for (Index c = 0; c <= a; ++c) column(c)[a] = c == a;
        which_[a] = -1;
    }

    const Index n_;
    Scratch<Index> which_;
    Scratch<double> lower_, work_;
};

// A form holds H, and the score as the point changes. Besides single steps it can `stage` a joint
// one, which returns step' H step, and then `commit` it.

// H in full: a step costs one of its rows.
class GramForm {
public:
    GramForm(const Subproblem& task, const double* gram) : task_(task), gram_(gram), staged_(task.size) {}

    double score(Index j) const { return task_.score[j]; }
    double diagonal(Index j) const { return row(j)[j]; }
    void take_step(Index j, double step) { subtract_multiple(step, row(j), task_.size, task_.score); }

    double stage(Listed step) {
        std::memset(staged_, 0, task_.size * sizeof(double));
        for (Index a = 0; a < step.count; ++a) subtract_multiple(-step.values[a], row(step.which[a]), task_.size, staged_);
        double curvature = 0;
        for (Index a = 0; a < step.count; ++a) curvature += step.values[a] * staged_[step.which[a]];
        return curvature;
    }
    void commit() { subtract_multiple(1, staged_, task_.size, task_.score); }

    Factor factor(Listed on) const { return Factor(task_, gram_, on); }

private:
    const double* row(Index j) const { return gram_ + j * task_.size; }

    const Subproblem& task_;
    const double* gram_;
    Scratch<double> staged_;
};

// H as a sum over rows: a step costs one column of the design. A change is held as each output's
// change in linear predictor times its curvature, then for classes the shares' mean of the changes.
class RowForm {
public:
    RowForm(const Subproblem& task, const RowCurvature& rows, double* diagonal)
        : task_(task), rows_(rows), n_(rows.dense.design->n_rows), length_((rows.n_outputs + !!rows.shares) * n_),
          diagonal_(diagonal), stepped_(length_), staged_(length_), buffer_(n_) {}

    double score(Index j) { return task_.score[j] - product(j, stepped_); }

    double diagonal(Index j) {
        if (diagonal_[j] >= 0) return diagonal_[j];
        const double *curvature = rows_.curvature + offset(j), *shares = rows_.shares;
        const double* own = shares ? shares + offset(j) : nullptr;
        const double sum = own ? total(j, [=](auto x, auto get) { return x * x * get(curvature) * (1.0 - get(own)); })
                               : total(j, [=](auto x, auto get) { return x * x * get(curvature); });
        return diagonal_[j] = sum * rows_.scales[j] * rows_.scales[j];
    }

    void take_step(Index j, double step) { record(j, step, stepped_); }

    double stage(Listed step) {
        record_all(step);
        double curvature = 0;
        for (Index a = 0; a < step.count; ++a) curvature += step.values[a] * product(step.which[a], staged_);
        return curvature;
    }
    void commit() { subtract_multiple(-1, staged_, length_, stepped_); }

    // Solve with H + l2 by conjugate gradients, until a step gains less than `enough`.
    void solve(Listed rhs, double enough, Index& sweeps) {
        const Index n = rhs.count;
        Scratch<double> residual(n), direction(n), image(n), scaling(n);
        for (Index a = 0; a < n; ++a) {
            const double curvature = diagonal(rhs.which[a]) + task_.l2[rhs.which[a]];
            residual[a] = rhs.values[a], rhs.values[a] = 0, scaling[a] = curvature > 0 ? 1 / curvature : 0;
        }
        double before = kInfinity, gained = 0;
        for (Index turn = 0; turn < kMostConjugateSteps; ++turn, ++sweeps) {
            const double size = sum_of(n, [&](auto get) { return get(residual) * get(residual) * get(scaling); });
            for (Index a = 0; a < n; ++a) direction[a] = scaling[a] * residual[a] + size / before * direction[a];
            record_all({rhs.which, n, direction});
            for (Index a = 0; a < n; ++a)
                image[a] = product(rhs.which[a], staged_) + task_.l2[rhs.which[a]] * direction[a];
            const double curvature = sum_of(n, [&](auto get) { return get(direction) * get(image); });
            if (!(curvature > 0 && size > 0)) break;
            subtract_multiple(-size / curvature, direction, n, rhs.values);
            subtract_multiple(size / curvature, image, n, residual);
            const double gain = size * size / curvature / 2;
            gained += gain, before = size;
            if (gain <= enough + task_.relative * gained) break;
        }
    }

private:
    Index offset(Index j) const { return rows_.outputs[j] * n_; }

    // Row j of H, times the step that made `change`.
    double product(Index j, const double* change) {
        const double *own = change + offset(j), *curvature = rows_.curvature + offset(j), *mean = change + length_ - n_;
        const double sum =
            rows_.shares ? total(j, [=](auto x, auto get) { return x * (get(own) - get(curvature) * get(mean)); })
                         : total(j, [=](auto x, auto get) { return x * get(own); });
        return rows_.scales[j] * sum;
    }

    void record(Index j, double step, double* change) {
        add(j, step * rows_.scales[j], rows_.curvature + offset(j), change + offset(j));
        if (rows_.shares) add(j, step * rows_.scales[j], rows_.shares + offset(j), change + length_ - n_);
    }

    void record_all(Listed step) {
        std::memset(staged_, 0, length_ * sizeof(double));
        for (Index a = 0; a < step.count; ++a) record(step.which[a], step.values[a], staged_);
    }

    const double* dense(Index column) {
        if (column != loaded_) values_ = doubles(rows_.dense.design->raw[rows_.dense.slots[column]], 0, n_, buffer_);
        loaded_ = column;
        return values_;
    }

    template <class Term>
    double total(Index j, Term term) {
        const Index column = rows_.columns[j], sparse = column - rows_.dense.n_dense;
        if (sparse < 0) {
            const double *x = dense(column), centre = rows_.dense.centres[column];
            return sum_of(n_, [=](auto get) { return term(get(x) - centre, get); });
        }
        double sum = 0;
        for (Index at = rows_.sparse_starts[sparse]; at < rows_.sparse_starts[sparse + 1]; ++at)
            sum += term(rows_.sparse_values[at], [i = rows_.sparse_rows[at]](const double* p) { return p[i]; });
        return sum;
    }

    void add(Index j, double times, const double* by, double* __restrict to) {
        const Index column = rows_.columns[j], sparse = column - rows_.dense.n_dense, n = n_;
        if (sparse < 0) {
            const double *x = dense(column), centre = rows_.dense.centres[column];
            for (Index i = 0; i < n; ++i) to[i] += times * (x[i] - centre) * by[i];
            return;
        }
        for (Index at = rows_.sparse_starts[sparse]; at < rows_.sparse_starts[sparse + 1]; ++at)
            to[rows_.sparse_rows[at]] += times * rows_.sparse_values[at] * by[rows_.sparse_rows[at]];
    }

    const Subproblem& task_;
    const RowCurvature& rows_;
    const Index n_, length_;
    double* diagonal_;
    Scratch<double> stepped_, staged_, buffer_;
    Index loaded_ = -1;
    const double* values_ = nullptr;
};

}  // namespace gb::GB_ISA
