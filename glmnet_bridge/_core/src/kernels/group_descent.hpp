// Block descent for the group lasso. With b_g the coordinates of group g, it minimises
//
//     (b - b0)' H (b - b0) / 2 - score' (b - b0) + sum_g (l1_g |b_g| + l2_g |b_g|^2 / 2),
//
// where |.| is the Euclidean norm. Sweeps over the groups find which of them are zero. In the rest
// the objective is smooth, so Newton's method finishes them. See Yuan and Lin (2006), "Model
// selection and estimation in regression with grouped variables", JRSS B 68.
#pragma once

#include "kernels/quadratic_forms.hpp"

namespace gb::GB_ISA {

class GroupDescent {
public:
    GroupDescent(const Subproblem& task, const Groups& groups, const double* gram)
        : task_(task), groups_(groups), gram_(gram), form_(task, gram), steepness_(groups.count),
          free_groups_(groups.count), free_(task.size), target_(task.size), step_(task.size) {}

    bool run() {
        bool settled = false;
        Index doubts = 0, spent = 0;
        double before = 0;
        while (sweeps_ < task_.max_sweeps) {
            const Index n_free_before = n_free_;
            const double decrease = sweep();
            list_free();
            // A group that has only just come free may gain little alone, but much with others.
            if (settled && decrease <= enough() && (n_free_ <= n_free_before || ++doubts > 2)) return true;
            // Sweeps crawl when columns are correlated. Once they have cost as much as a solve, jump.
            if (++spent > n_free_ / 24 || n_free_ <= kCheapToFactor) {
                settled = settle_by_newton();
                spent = 0;
            } else {
                // Decreases shrink geometrically, so those to come sum to decrease / (before / decrease - 1).
                settled = decrease <= enough() && decrease * decrease <= enough() * (before - decrease);
            }
            before = decrease;
        }
        return false;
    }

private:
    static constexpr int kMostNewtonSteps = 50, kMostHalvings = 30;

    double enough() const { return task_.absolute + task_.relative * decreased_; }
    const Index* members(Index g) const { return groups_.members + groups_.starts[g]; }
    Index size(Index g) const { return groups_.starts[g + 1] - groups_.starts[g]; }
    double l1(Index g) const { return task_.l1[members(g)[0]]; }
    double l2(Index g) const { return task_.l2[members(g)[0]]; }
    double entry(Index j, Index k) const { return gram_[j * task_.size + k]; }

    // The product of two vectors over all the coordinates, within group g.
    double dot(Index g, const double* left, const double* right) const {
        double sum = 0;
        for (Index a = 0; a < size(g); ++a) sum += left[members(g)[a]] * right[members(g)[a]];
        return sum;
    }
    double norm(Index g, const double* values) const { return std::sqrt(dot(g, values, values)); }

    // Row j of H, times a vector that is taken as zero outside group g.
    double row_times(Index j, Index g, const double* values) const { return dot(g, gram_ + j * task_.size, values); }

    double sweep() {
        double decrease = 0;
        for (Index g = 0; g < groups_.count; ++g) decrease += update(g);
        ++sweeps_;
        decreased_ += decrease;
        return decrease;
    }

    // Zero group g if that is best, and otherwise take a proximal gradient step. Returns the decrease.
    double update(Index g) {
        const Index* member = members(g);
        const bool is_zero = norm(g, task_.point) == 0;
        double pull_squared = 0;  // of the score that the group would have at zero
        for (Index a = 0; a < size(g); ++a) {
            const double pull = task_.score[member[a]] + (is_zero ? 0 : row_times(member[a], g, task_.point));
            pull_squared += pull * pull;
        }
        const bool belongs_at_zero = pull_squared <= l1(g) * l1(g);
        if (belongs_at_zero && is_zero) return 0;

        double& steepness = steepness_[g];
        for (Index a = 0; a < size(g); ++a) steepness = std::fmax(steepness, entry(member[a], member[a]));
        if (!belongs_at_zero && !(steepness + l2(g) > 0)) return 0;
        double curvature;
        while (true) {
            if (belongs_at_zero) aim_at_zero(g);
            else aim_by_shrinking(g, steepness);
            curvature = 0;
            for (Index a = 0; a < size(g); ++a) curvature += step_[member[a]] * row_times(member[a], g, step_);
            // Any curvature below twice the steepness assumed still gives a decrease.
            const double length_squared = dot(g, step_, step_);
            if (belongs_at_zero || !(curvature > 1.5 * steepness * length_squared)) break;
            steepness = curvature / length_squared;
        }
        const double decrease = linear_decrease(g) - curvature / 2;
        for (Index a = 0; a < size(g); ++a) {
            task_.point[member[a]] = target_[member[a]];
            form_.take_step(member[a], step_[member[a]]);
        }
        return std::fmax(decrease, 0.0);
    }

    void aim(Index j, double target) {
        target_[j] = target;
        step_[j] = target - task_.point[j];
    }

    void aim_at_zero(Index g) {
        for (Index a = 0; a < size(g); ++a) aim(members(g)[a], 0);
    }

    // With L I in place of H, the minimum is u max(1 - l1 / |u|, 0) / (L + l2), where u = L b + score.
    void aim_by_shrinking(Index g, double steepness) {
        const Index* member = members(g);
        for (Index a = 0; a < size(g); ++a)
            target_[member[a]] = steepness * task_.point[member[a]] + task_.score[member[a]];
        const double length = norm(g, target_);
        const double share = length > l1(g) ? (1 - l1(g) / length) / (steepness + l2(g)) : 0;
        for (Index a = 0; a < size(g); ++a) aim(member[a], share * target_[member[a]]);
    }

    // The decrease from group g's step, apart from H's term. The norms' difference comes from that
    // of their squares, which does not cancel.
    double linear_decrease(Index g) const {
        const double squares = dot(g, step_, task_.point) + dot(g, step_, target_);
        const double lengths = norm(g, task_.point) + norm(g, target_);
        return dot(g, step_, task_.score) - l2(g) * squares / 2 - (lengths > 0 ? l1(g) * squares / lengths : 0);
    }

    // List the groups in which the objective is smooth here, and their coordinates.
    void list_free() {
        n_free_groups_ = n_free_ = 0;
        for (Index g = 0; g < groups_.count; ++g) {
            if (l1(g) > 0 && norm(g, task_.point) == 0) continue;
            free_groups_[n_free_groups_++] = g;
            for (Index a = 0; a < size(g); ++a) free_[n_free_++] = members(g)[a];
        }
    }

    // Returns whether the free groups are at their minimum, as far as rounding lets steps tell.
    bool settle_by_newton() {
        Scratch<double> direction(task_.size);
        for (int turn = 0; turn < kMostNewtonSteps; ++turn, ++sweeps_) {
            if (n_free_ == 0) return true;
            const double promised = find_newton_direction(direction);
            if (!(promised > 0)) return true;
            // Stopping each group as it passes zero usually works. Failing that, stop all at the first.
            double share = 1;
            for (int halvings = 0; !try_move(direction, share); ++halvings) {
                if (halvings == kMostHalvings || promised <= enough()) return true;
                double first = share;
                for (Index f = 0; f < n_free_groups_; ++f)
                    first = std::fmin(first, share_to_zero(free_groups_[f], direction));
                share = first < share ? first : share / 2;
            }
            list_free();
            if (promised <= enough()) return true;
        }
        return false;
    }

    // A group's norm has the gradient u = b / |b| and the Hessian (I - u u') / |b|.
    // Returns the decrease that the step promises, or zero if there is no step.
    double find_newton_direction(double* direction) {
        const Index n = n_free_;
        Scratch<double> hessian(n * n), descent(n), solution(n);
        // A little damping lets collinear columns through.
        for (double damping = 1e-12; damping < 1e-5; damping *= 1e3) {
            for (Index a = 0; a < n; ++a)
                for (Index c = a; c < n; ++c) hessian[a * n + c] = entry(free_[a], free_[c]);
            for (Index f = 0, first = 0; f < n_free_groups_; first += size(free_groups_[f++])) {
                const Index g = free_groups_[f], last = first + size(g);
                const double length = l1(g) > 0 ? norm(g, task_.point) : 1, bend = l1(g) / length;
                for (Index a = first; a < last; ++a) {
                    const double b = task_.point[free_[a]];
                    descent[a] = solution[a] = task_.score[free_[a]] - (l2(g) + bend) * b;
                    for (Index c = a; c < last; ++c)
                        hessian[a * n + c] += bend * ((a == c) - b / length * (task_.point[free_[c]] / length));
                    hessian[a * n + a] = (hessian[a * n + a] + l2(g)) * (1 + damping) + 1e-300;
                }
            }
            if (blas::potrf(n, hessian) != 0) continue;
            blas::potrs(n, 1, hessian, solution);
            for (Index a = 0; a < n; ++a) direction[free_[a]] = solution[a];
            return sum_of(n, [&](auto get) { return get(descent) * get(solution); }) / 2;
        }
        return 0;
    }

    // The share of a step at which a group is at right angles to where it began.
    double share_to_zero(Index g, const double* direction) const {
        const double inward = -dot(g, task_.point, direction);
        return l1(g) > 0 && inward > 0 ? dot(g, task_.point, task_.point) / inward : kInfinity;
    }

    // Take a share of the step, with any group that passes zero left there, if that gains anything.
    bool try_move(const double* direction, double share) {
        double decrease = 0;
        for (Index f = 0; f < n_free_groups_; ++f) {
            const Index g = free_groups_[f];
            const bool passes_zero = share_to_zero(g, direction) <= share;
            for (Index a = 0; a < size(g); ++a) {
                const Index j = members(g)[a];
                aim(j, passes_zero ? 0 : task_.point[j] + share * direction[j]);
            }
            decrease += linear_decrease(g);
        }
        Scratch<double> steps(n_free_);
        for (Index a = 0; a < n_free_; ++a) steps[a] = step_[free_[a]];
        decrease -= form_.stage({free_, n_free_, steps}) / 2;
        if (!(decrease > 0 && decrease < kInfinity)) return false;
        for (Index a = 0; a < n_free_; ++a) task_.point[free_[a]] = target_[free_[a]];
        form_.commit();
        decreased_ += decrease;
        return true;
    }

    const Subproblem& task_;
    const Groups& groups_;
    const double* gram_;
    GramForm form_;
    Scratch<double> steepness_;  // L for each group: about the largest eigenvalue of its block of H
    Scratch<Index> free_groups_, free_;
    Scratch<double> target_, step_;
    Index n_free_groups_ = 0, n_free_ = 0, sweeps_ = 0;
    double decreased_ = 0;
};

}  // namespace gb::GB_ISA
