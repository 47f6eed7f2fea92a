// Coordinate descent for the elastic net, after Friedman, Hastie and Tibshirani (2010).
#include "blas.hpp"
#include "kernels/selection.hpp"

namespace gb::GB_ISA {
namespace {

constexpr Index kCheapToFactor = 96;  // free coordinates

double size_of(double x) { return x < 0 ? -x : x; }
double clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

void subtract_multiple(double times, const double* from, Index n, double* __restrict to) {
    Index i = 0;
    for (; i + kLanes <= n; i += kLanes) store(to + i, xsimd::fnma(Vec(times), load(from + i), load(to + i)));
    for (; i < n; ++i) to[i] -= times * from[i];
}

// Whether the objective is smooth in this coordinate, here.
bool is_free(const Subproblem& task, Index j) {
    const double b = task.point[j];
    return (b != 0 || task.l1[j] == 0) && task.lower[j] < b && b < task.upper[j];
}

// H in full: a move costs one of its rows.
class GramForm {
public:
    GramForm(const Subproblem& task, const double* gram) : task_(task), gram_(gram) {}

    double score(Index j) const { return task_.score[j]; }
    double diagonal(Index j) const { return row(j)[j]; }
    void move(Index j, double step) { subtract_multiple(step, row(j), task_.size, task_.score); }

    // What `jump` costs, in sweeps.
    static double jump_cost(Index n_free) { return n_free <= kCheapToFactor ? 0 : n_free / 8.0; }

    // Sweeps crawl when columns are correlated. Once they have found which coordinates are free, one
    // Cholesky solve finishes those. Returns the fall, and sets `whole` if no kink was in the way.
    double jump(const Index* free, Index count, bool& whole) {
        Scratch<double> direction(count), target(count);
        whole = false;
        if (!solve(free, count, direction)) return 0;
        double reach = 1;
        for (Index a = 0; a < count; ++a) {
            const double b = task_.point[free[a]];
            target[a] = before_kink(free[a], b + direction[a]);
            const double share = target[a] == b + direction[a] ? 1 : (target[a] - b) / direction[a];
            reach = share < reach ? share : reach;
        }
        whole = reach == 1;
        if (const double fall = try_move(free, count, target); fall > 0 || whole) return fall;
        for (Index a = 0; a < count; ++a) {
            const double b = task_.point[free[a]];
            const bool stops = target[a] != b + direction[a] && (target[a] - b) / direction[a] <= reach;
            if (!stops) target[a] = before_kink(free[a], b + reach * direction[a]);
        }
        return try_move(free, count, target);
    }

private:
    const double* row(Index j) const { return gram_ + j * task_.size; }

    double before_kink(Index j, double value) const {
        const bool crosses = task_.l1[j] > 0 && (value > 0) != (task_.point[j] > 0);
        return clamp(crosses ? 0 : value, task_.lower[j], task_.upper[j]);
    }

    bool solve(const Index* free, Index count, double* direction) const {
        Scratch<double> factor(count * count);
        for (Index a = 0; a < count; ++a) {
            const Index j = free[a];
            const double b = task_.point[j];
            for (Index c = a; c < count; ++c) factor[a * count + c] = row(j)[free[c]];
            // A little damping lets collinear columns through.
            factor[a * count + a] = (row(j)[j] + task_.l2[j]) * (1 + 1e-12) + 1e-300;
            direction[a] = task_.score[j] - task_.l2[j] * b - (b > 0 ? task_.l1[j] : -task_.l1[j]);
        }
        return blas::potrf(count, factor) == 0 && blas::potrs(count, 1, factor, direction) == 0;
    }

    // Move to `target` if that lowers the objective.
    double try_move(const Index* free, Index count, const double* target) {
        Scratch<double> after(task_.size);
        std::memcpy(after, task_.score, task_.size * sizeof(double));
        for (Index a = 0; a < count; ++a)
            subtract_multiple(target[a] - task_.point[free[a]], row(free[a]), task_.size, after);
        double fall = 0;
        for (Index a = 0; a < count; ++a) {
            const Index j = free[a];
            const double b = task_.point[j], to = target[a];
            fall += (to - b) * (task_.score[j] + after[j] - task_.l2[j] * (to + b)) / 2 -
                    task_.l1[j] * (size_of(to) - size_of(b));
        }
        if (!(fall > 0 && fall < kInfinity)) return 0;
        for (Index a = 0; a < count; ++a) task_.point[free[a]] = target[a];
        std::memcpy(task_.score, after, task_.size * sizeof(double));
        return fall;
    }

    const Subproblem& task_;
    const double* gram_;
};

// H as a sum over rows: a move costs one column of the design. For each output it keeps the change
// in the linear predictor times the curvature, and for classes the shares' mean of those changes.
class RowForm {
public:
    RowForm(const Subproblem& task, const RowCurvature& rows, double* diagonal)
        : task_(task), rows_(rows), n_(rows.dense.design->n_rows), diagonal_(diagonal),
          pull_(rows.n_outputs * n_), mean_change_(rows.shares ? n_ : 0), buffer_(n_) {}

    double score(Index j) {
        const double *pull = pull_ + offset(j), *curvature = rows_.curvature + offset(j), *mean = mean_change_;
        const double lost =
            rows_.shares ? total(j, [=](auto x, auto get) { return x * (get(pull) - get(curvature) * get(mean)); })
                         : total(j, [=](auto x, auto get) { return x * get(pull); });
        return task_.score[j] - rows_.scales[j] * lost;
    }

    double diagonal(Index j) {
        if (diagonal_[j] >= 0) return diagonal_[j];
        const double *curvature = rows_.curvature + offset(j), *shares = rows_.shares;
        const double* own = shares ? shares + offset(j) : nullptr;
        const double sum = own ? total(j, [=](auto x, auto get) { return x * x * get(curvature) * (1.0 - get(own)); })
                               : total(j, [=](auto x, auto get) { return x * x * get(curvature); });
        return diagonal_[j] = sum * rows_.scales[j] * rows_.scales[j];
    }

    void move(Index j, double step) {
        add(j, step * rows_.scales[j], rows_.curvature + offset(j), pull_ + offset(j));
        if (rows_.shares) add(j, step * rows_.scales[j], rows_.shares + offset(j), mean_change_);
    }

    static double jump_cost(Index) { return kInfinity; }
    static double jump(const Index*, Index, bool&) { return 0; }

private:
    Index offset(Index j) const { return rows_.outputs[j] * n_; }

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
    const Index n_;
    double* diagonal_;
    Scratch<double> pull_, mean_change_, buffer_;
    Index loaded_ = -1;
    const double* values_ = nullptr;
};

template <class Form>
class Descent {
public:
    Descent(const Subproblem& task, Form& form) : task_(task), form_(form), all_(task.size), free_(task.size) {
        for (Index j = 0; j < task.size; ++j) all_[j] = j;
    }

    // Sweep everything, settle the free coordinates, and go round again until a sweep gains nothing.
    bool run() {
        bool settled = false;
        while (sweeps_ < task_.max_sweeps) {
            const double fall = sweep(all_, task_.size);
            if (fall == 0 || (settled && fall <= enough())) return true;
            Index count = 0;
            for (Index j = 0; j < task_.size; ++j)
                if (is_free(task_, j)) free_[count++] = j;
            settled = count == 0 || settle(count, fall);
        }
        return false;
    }

private:
    double enough() const { return task_.absolute + task_.relative * fallen_; }

    bool settle(Index count, double fall) {
        const double budget = can_jump_ ? Form::jump_cost(count) : kInfinity;
        for (Index spent = 0; spent < budget || spent < 2; ++spent) {
            const double before = fall;
            fall = sweep(free_, count);
            // Falls shrink geometrically, so those to come sum to fall / (before / fall - 1).
            const bool done = fall <= enough() && fall * fall <= enough() * (before - fall);
            if (budget > 0 && (done || fall <= 1e-4 * enough())) return true;
            if (sweeps_ >= task_.max_sweeps) return false;
        }
        Index kept = 0;
        for (Index j = 0; j < task_.size; ++j)
            if (is_free(task_, j)) free_[kept++] = j;
        if (kept == 0) return true;
        bool whole = false;
        const double jumped = form_.jump(free_, kept, whole);
        fallen_ += jumped;
        can_jump_ = whole || jumped > 0;
        return whole;
    }

    // A fresh order each time: a fixed one is far slower when all columns are correlated.
    double sweep(Index* order, Index count) {
        for (Index a = count - 1; a > 0; --a) {
            random_ = random_ * 6364136223846793005u + 1442695040888963407u;
            const Index other = static_cast<Index>((random_ >> 32) * (a + 1) >> 32), held = order[a];
            order[a] = order[other], order[other] = held;
        }
        double fall = 0;
        for (Index a = 0; a < count; ++a) fall += update(order[a]);
        ++sweeps_;
        fallen_ += fall;
        return fall;
    }

    // Minimise in one coordinate by soft thresholding. Returns a lower bound on the fall.
    double update(Index j) {
        const double b = task_.point[j], score = form_.score(j), l1 = task_.l1[j];
        if (b == 0 && size_of(score) <= l1) return 0;
        const double own = form_.diagonal(j), bend = own + task_.l2[j], pull = score + own * b;
        const double shrunk = pull - clamp(pull, -l1, l1);
        if (!(bend > 0) && shrunk != 0) return 0;
        const double to = shrunk == 0 ? 0 : clamp(shrunk / bend, task_.lower[j], task_.upper[j]);
        if (to == b) return 0;
        task_.point[j] = to;
        form_.move(j, to - b);
        return bend * (to - b) * (to - b) / 2;
    }

    const Subproblem& task_;
    Form& form_;
    Scratch<Index> all_, free_;
    Index sweeps_ = 0;
    double fallen_ = 0;
    bool can_jump_ = true;
    std::uint64_t random_ = 0;
};

bool descend_gram(const Subproblem& task, const double* gram) {
    GramForm form(task, gram);
    return Descent(task, form).run();
}

bool descend_rows(const Subproblem& task, const RowCurvature& rows, double* diagonal) {
    RowForm form(task, rows, diagonal);
    const bool converged = Descent(task, form).run();
    for (Index j = 0; j < task.size; ++j) task.score[j] = form.score(j);
    return converged;
}

}  // namespace

const CoordinateKernels coordinate_kernels{combine, correlate, moments, descend_gram, descend_rows};

}  // namespace gb::GB_ISA
