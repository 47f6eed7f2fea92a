// Coordinate descent for the elastic net, after Friedman, Hastie and Tibshirani (2010).
#include "kernels/group_descent.hpp"
#include "kernels/quadratic_forms.hpp"

namespace gb::GB_ISA {
namespace {

double size_of(double x) { return x < 0 ? -x : x; }
double clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

// Whether the objective is smooth in this coordinate, here.
bool is_free(const Subproblem& task, Index j) {
    const double b = task.point[j];
    return (b != 0 || task.l1[j] == 0) && task.lower[j] < b && b < task.upper[j];
}

// In sweeps.
double jump_cost(const GramForm&, Index count) { return count <= kCheapToFactor ? 0 : count / 24.0; }
double jump_cost(const RowForm&, Index) { return 2; }

template <class Form>
class Descent {
public:
    Descent(const Subproblem& task, Form& form) : task_(task), form_(form), all_(task.size), free_(task.size) {
        for (Index j = 0; j < task.size; ++j) all_[j] = j;
    }

    // Sweep everything, settle the free coordinates, and go round again until a sweep gains nothing.
    bool run() {
        bool settled = false;
        Index count = 0, doubts = 0;
        while (sweeps_ < task_.max_sweeps) {
            const double decrease = sweep(all_, task_.size);
            const Index before = count;
            count = list_free();
            // A coordinate that has only just come free may gain little alone, but much with others.
            if (settled && decrease <= enough() && (count <= before || ++doubts > 2)) return true;
            settled = settle(count, decrease);
            count = list_free();
        }
        return false;
    }

private:
    double enough() const { return task_.absolute + task_.relative * decreased_; }

    Index list_free() {
        Index count = 0;
        for (Index j = 0; j < task_.size; ++j)
            if (is_free(task_, j)) free_[count++] = j;
        return count;
    }

    // Sweeps crawl when columns are correlated. Once they have cost as much as a solve, jump.
    bool settle(Index count, double decrease) {
        const double budget = can_jump_ ? jump_cost(form_, count) : kInfinity;
        for (Index spent = 0; spent < budget || spent < 2; ++spent) {
            const double before = decrease;
            decrease = sweep(free_, count);
            // Decreases shrink geometrically, so those to come sum to decrease / (before / decrease - 1).
            const bool done = decrease <= enough() && decrease * decrease <= enough() * (before - decrease);
            if (budget > 0 && (done || decrease <= 1e-4 * enough())) return true;
            if (sweeps_ >= task_.max_sweeps) return false;
        }
        return jump(form_, list_free());
    }

    // An active-set method: step, drop the coordinates that met a kink, and step again.
    bool jump(GramForm& form, Index count) {
        if (count == 0) return true;
        Factor factor = form.factor({free_, count, nullptr});
        can_jump_ = factor.positive;
        for (; can_jump_; count = list_free(), ++sweeps_) {
            if (newton_step(count, [&](Listed rhs) { factor.solve(rhs); })) return true;
            if (sweeps_ >= task_.max_sweeps) break;
        }
        return false;
    }

    bool jump(RowForm& form, Index count) {
        return newton_step(count, [&](Listed rhs) { form.solve(rhs, enough(), sweeps_); });
    }

    // Step on the free coordinates. Returns whether it went all the way, with no kink.
    template <class Solve>
    bool newton_step(Index count, Solve solve) {
        Scratch<double> scores(count), direction(count), target(count);
        for (Index a = 0; a < count; ++a) {
            const Index j = free_[a];
            const double b = task_.point[j];
            scores[a] = form_.score(j);
            direction[a] = scores[a] - task_.l2[j] * b - (b > 0 ? task_.l1[j] : -task_.l1[j]);
        }
        solve({free_, count, direction});
        const auto share_to_kink = [&](Index a) {
            const double b = task_.point[free_[a]];
            return target[a] == b + direction[a] ? 1 : (target[a] - b) / direction[a];
        };
        double reach = 1;
        for (Index a = 0; a < count; ++a) {
            target[a] = before_kink(free_[a], task_.point[free_[a]] + direction[a]);
            reach = share_to_kink(a) < reach ? share_to_kink(a) : reach;
        }
        // Stopping each coordinate at its own kink usually works. Stopping all at the first must.
        if (try_move({free_, count, target}, scores) || reach == 1) return reach == 1;
        for (Index a = 0; a < count; ++a)
            if (share_to_kink(a) > reach) target[a] = before_kink(free_[a], task_.point[free_[a]] + reach * direction[a]);
        can_jump_ = try_move({free_, count, target}, scores);
        return false;
    }

    double before_kink(Index j, double value) const {
        const bool crosses = task_.l1[j] > 0 && (value > 0) != (task_.point[j] > 0);
        return clamp(crosses ? 0 : value, task_.lower[j], task_.upper[j]);
    }

    // Step to `target` if that lowers the objective.
    bool try_move(Listed target, const double* scores) {
        Scratch<double> step(target.count);
        double decrease = 0;
        for (Index a = 0; a < target.count; ++a) {
            const Index j = target.which[a];
            const double b = task_.point[j], to = target.values[a];
            step[a] = to - b;
            decrease += step[a] * (scores[a] - task_.l2[j] * (to + b) / 2) -
                        task_.l1[j] * (size_of(to) - size_of(b));
        }
        decrease -= form_.stage({target.which, target.count, step}) / 2;
        if (!(decrease > 0 && decrease < kInfinity)) return false;
        for (Index a = 0; a < target.count; ++a) task_.point[target.which[a]] = target.values[a];
        form_.commit();
        decreased_ += decrease;
        return true;
    }

    // A fresh order each time: a fixed one is far slower when all columns are correlated.
    double sweep(Index* order, Index count) {
        for (Index a = count - 1; a > 0; --a) {
            random_ = random_ * 6364136223846793005u + 1442695040888963407u;
            const Index other = static_cast<Index>((random_ >> 32) * (a + 1) >> 32), held = order[a];
            order[a] = order[other], order[other] = held;
        }
        double decrease = 0;
        for (Index a = 0; a < count; ++a) decrease += update(order[a]);
        ++sweeps_;
        decreased_ += decrease;
        return decrease;
    }

    // Minimise in one coordinate by soft thresholding. Returns a lower bound on the decrease.
    double update(Index j) {
        const double b = task_.point[j], score = form_.score(j), l1 = task_.l1[j];
        if (b == 0 && size_of(score) <= l1) return 0;
        const double own = form_.diagonal(j), curvature = own + task_.l2[j], pull = score + own * b;
        const double shrunk = pull - clamp(pull, -l1, l1);
        if (!(curvature > 0) && shrunk != 0) return 0;
        const double to = shrunk == 0 ? 0 : clamp(shrunk / curvature, task_.lower[j], task_.upper[j]);
        if (to == b) return 0;
        task_.point[j] = to;
        form_.take_step(j, to - b);
        return curvature * (to - b) * (to - b) / 2;
    }

    const Subproblem& task_;
    Form& form_;
    Scratch<Index> all_, free_;
    Index sweeps_ = 0;
    double decreased_ = 0;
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

bool descend_groups(const Subproblem& task, const Groups& groups, const double* gram) {
    return GroupDescent(task, groups, gram).run();
}

}  // namespace

const CoordinateKernels coordinate_kernels{combine, correlate, moments, descend_gram, descend_rows, descend_groups};

}  // namespace gb::GB_ISA
