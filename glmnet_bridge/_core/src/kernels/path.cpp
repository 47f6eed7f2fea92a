// The elastic net at one lambda after another, by the steps of fitting/path/descent.py:
//
// 1. choose a working set from the last solution's scores;
// 2. extrapolate the last few solutions, and solve in the set by proximal Newton from there;
// 3. check the optimality conditions outside the set, admit what violates them, and go back to 2.
//
// A coordinate is *free* unless it rests at a kink, which is zero or a bound. A Newton step minimises
// the penalised quadratic model by an active-set method: move the free coordinates until one meets
// a kink, hold that one, and go on. The Cholesky factor of their curvature is updated as they come and
// go, and is kept from one lambda to the next. Scores are always exact, so an old curvature costs
// only speed.
//
// Terms used below:
// - an *output* is a linear predictor, of which the multinomial has several;
// - a *place* is a column's slot in the working set. Its coordinate in output k has the *number*
//   place * n_outputs + k;
// - an *entrant* is a coordinate at zero that violates its optimality condition;
// - the decrease that a step *promises* is that of the quadratic model, penalty included.
//
// References: Lee, Sun and Saunders (2014), Proximal Newton-type methods for minimizing composite
// functions. Osborne, Presnell and Turlach (2000), A new approach to variable selection in least
// squares problems.
#include "kernels/path_loss.hpp"
#include "kernels/updated_cholesky.hpp"

namespace gb::GB_ISA {
namespace {

constexpr int kPast = 3;                  // solutions that are extrapolated
constexpr Index kPanel = 20;              // coordinates that join the factor at a time
constexpr Index kFewestScreened = 32;     // columns; with no more left out, screening costs more than it saves
constexpr double kArmijo = 0.1;           // these two are as in solvers/proximal.py
constexpr int kTrials = 40;               // halvings of a step
constexpr double kMostLeft = 0.001;       // the excess objective after the last step, as a share of the tolerance
constexpr double kResolved = 1e-7;        // the least relative change of the deviance that is not rounding
constexpr double kWarmStartRatio = 0.6;   // the least ratio of successive lambdas, as in fitting/path/trace.py
constexpr double kWorkInAStretch = 1e9;   // multiplications, after which Ctrl-C may be heard

// One column's coefficient in one output.
struct Coordinate {
    double l1, l2, lower, upper;  // at lambda = 1
    double point, score;          // the coefficient, and minus half the deviance's derivative in it
    // The step being proposed: its end, and the kinks below and above, between which the penalty is smooth.
    double target, low, high;
    double gradient;  // of minus half the objective
    double shift;     // the move to the extrapolated point, which is added to the Newton step
    bool is_free, is_factored;
    double past_points[kPast], past_scores[kPast];  // the latest first

    // Choose the side of zero on which to step, and set the gradient and the kinks for that side.
    // `pull` is the score of the deviance and the ridge together, whose sign decides at zero.
    void face(double pull, double lambda) {
        const bool is_positive = point != 0 ? point > 0 : pull > 0;
        gradient = pull - lambda * (is_positive ? l1 : -l1);
        low = l1 > 0 && is_positive ? 0 : lower;
        high = l1 > 0 && !is_positive ? 0 : upper;
        is_free = (point > low || gradient > 0) && (point < high || gradient < 0);
        target = point;
        shift = 0;
    }

    bool is_entering() const { return is_free && point == 0 && l1 > 0; }
    double penalty(double b) const { return 2 * l1 * std::fabs(b) + l2 * b * b; }
    double penalty_change(double to) const {
        return 2 * l1 * (std::fabs(to) - std::fabs(point)) + l2 * (to - point) * (to + point);
    }
};

// What the kernels' callers hold.
struct AnySolver {
    virtual ~AnySolver() = default;
    virtual Index solve(const Stretch&) = 0;
};

template <class Loss>
class Solver final : public AnySolver {
public:
    template <class Source>
    Solver(const PathProblem& problem, const Source& source)
        : problem_(problem), n_outputs_(problem.n_outputs), p_(problem.n_columns), loss_(problem, source),
          factor_(problem.most_free), is_inside_(p_), outside_scores_(n_outputs_ * p_), lambda_(problem.lambda_max) {
        std::memcpy(outside_scores_.data(), problem.start_scores, outside_scores_.size() * sizeof(double));
        for (Index j = 0; j < p_; ++j) {
            bool is_needed = Loss::kHoldsEveryColumn;
            for (Index at = j; at < n_outputs_ * p_; at += p_)
                is_needed |= problem.l1[at] == 0 && problem.lower[at] < problem.upper[at];
            if (is_needed) admit(j);
        }
        evaluate(0);
        accept();
        remember_solution();
        refresh_curvature();
        reported_deviance_ = deviance_;
    }

    // Solve at each lambda in turn, while the next solution is likely to fit in the buffers. Returns
    // how many were solved.
    Index solve(const Stretch& stretch) override {
        Index n_solved = 0, n_written = 0;
        work_ = 0;
        while (n_solved < stretch.n_lambdas && work_ < kWorkInAStretch && !is_stuck_ &&
               n_written + lesser(n_outputs_ * p_, 2 * problem_.most_free) <= stretch.capacity) {
            const double lambda = stretch.lambdas[n_solved];
            // Bridge a large fall in lambda by unreported solutions, down to 1e-4 of the largest lambda.
            while (!is_stuck_ && kWarmStartRatio * lambda_ > std::fmax(lambda, 1e-4 * problem_.lambda_max))
                is_stuck_ = !solve_at(kWarmStartRatio * lambda_);
            is_stuck_ = is_stuck_ || !solve_at(lambda);
            if (is_stuck_) break;

            const Index first = n_written;
            for (const Index place : places_)
                for (Index k = 0; k < n_outputs_; ++k) {
                    const double value = coordinates_[place * n_outputs_ + k].target;
                    if (value == 0) continue;
                    is_stuck_ = n_written == stretch.capacity;  // with very many at their bounds
                    if (is_stuck_) return n_solved;
                    stretch.coordinates[n_written] = k * p_ + column_at_[place];
                    stretch.values[n_written++] = value;
                }
            stretch.counts[n_solved] = n_written - first;
            // The last step is so short that the model gives its deviance well enough.
            const double deviance = std::fmax(deviance_ - promised_ - penalty_change(1), 0.0);
            const double gain = reported_deviance_ - deviance;
            stretch.deviances[n_solved++] = reported_deviance_ = deviance;
            if (gain < stretch.least_gain || deviance < stretch.least_deviance) break;
        }
        return n_solved;
    }

private:
    template <class Visit>
    void for_each_coordinate(Visit visit) const {
        for (const Index place : places_)
            for (Index k = 0; k < n_outputs_; ++k) visit(coordinates_[place * n_outputs_ + k]);
    }

    // On success the solution is at the coordinates' targets.
    bool solve_at(double lambda) {
        choose_working_set(lambda);
        lambda_ = lambda;
        n_steps_here_ = 0;
        ++age_;
        if (n_past_ > 1 && !step_by_extrapolation()) return false;
        do {
            if (!converge()) return false;
        } while (admit_violators());
        remember_solution();
        return true;
    }

    // The working set

    // The lambda below which some coefficient of column j would leave zero, given its scores.
    double entry_lambda(Index j) const {
        double entry = 0;
        for (Index at = j; at < n_outputs_ * p_; at += p_) {
            const double score = outside_scores_[at];
            const bool may_move = score > 0 ? problem_.upper[at] > 0 : problem_.lower[at] < 0;
            if (may_move && std::fabs(score) > entry * problem_.l1[at]) entry = std::fabs(score) / problem_.l1[at];
        }
        return entry;
    }

    // List the columns outside the set whose entry lambda may exceed `threshold`. Bounds are ignored,
    // so that the loops have no branches, and callers check `entry_lambda` itself.
    void list_candidates(double threshold) {
        is_near_.assign_zeros(p_);
        for (Index k = 0; k < n_outputs_; ++k) {
            const double *scores = &outside_scores_[k * p_], *l1 = problem_.l1 + k * p_;
            char* __restrict is_near = is_near_.data();
            for (Index j = 0, p = p_; j < p; ++j) is_near[j] |= std::fabs(scores[j]) > threshold * l1[j];
        }
        candidates_.resize(p_);
        Index count = 0;
        for (Index j = 0; j < p_; ++j) {
            candidates_[count] = j;
            count += is_near_[j] & !is_inside_[j];
        }
        candidates_.resize(count);
    }

    // Keep the columns in use, and the few that are nearest to entering. Correlated columns crowd
    // just below the threshold, though few of them will enter, hence the quota. A column in the set is
    // *idle* if its coefficients rest at zero. It leaves only when 5% below the cutoff, so that it does
    // not come and go. The cutoff and the quota affect only speed, since violators are admitted later.
    void choose_working_set(double lambda) {
        if (p_ - places_.size() <= kFewestScreened) {
            for (Index j = 0; j < p_; ++j)
                if (!is_inside_[j]) admit(j);
            return;
        }
        double cutoff = 0.75 * lambda;
        list_candidates(cutoff);
        entries_.clear();
        for (const Index j : candidates_) entries_.push(entry_lambda(j));
        idle_.clear();
        for (Index a = 0; a < places_.size(); ++a) {
            const Index j = column_at_[places_[a]];
            bool is_idle = true;
            for (Index k = 0; k < n_outputs_; ++k) {
                const Coordinate& c = coordinates_[places_[a] * n_outputs_ + k];
                outside_scores_[k * p_ + j] = c.score;
                is_idle &= c.point == 0 && !c.is_factored && (c.l1 > 0 || c.lower == c.upper);
            }
            if (!is_idle) continue;
            idle_.push(a);
            entries_.push(entry_lambda(j));
        }
        const Index quota = (places_.size() - idle_.size()) / 5 + 20;
        if (entries_.size() > quota) cutoff = std::fmax(cutoff, ranked(entries_, quota));
        while (idle_.size()) {
            const Index a = idle_.pop(), place = places_[a];
            if (entry_lambda(column_at_[place]) > 0.95 * cutoff) continue;
            is_inside_[column_at_[place]] = false;
            vacant_.push(place);
            places_.erase(a);
        }
        for (const Index j : candidates_)
            if (entry_lambda(j) > cutoff) admit(j);
    }

    // Returns whether any column outside the set violates the optimality conditions.
    bool admit_violators() {
        if (places_.size() == p_) return false;
        work_ += loss_.screen(lambda_, is_inside_, outside_scores_.data());
        list_candidates(lambda_);
        const Index before = places_.size();
        for (const Index j : candidates_)
            if (entry_lambda(j) > lambda_) admit(j);
        return places_.size() > before;
    }

    // Add column j to the working set, in a vacant place if there is one.
    void admit(Index j) {
        if (!vacant_.size()) {
            vacant_.push(column_at_.size());
            column_at_.push(j);
            coordinates_.resize(column_at_.size() * n_outputs_);
        }
        const Index place = vacant_.pop();
        places_.push(place);
        column_at_[place] = j;
        is_inside_[j] = true;
        scores_.resize(n_outputs_);
        loss_.load(place, j, scores_.data());
        for (Index k = 0; k < n_outputs_; ++k) {
            const Index at = k * p_ + j;
            Coordinate& c = coordinates_[place * n_outputs_ + k] = {};
            c.l1 = problem_.l1[at];
            c.l2 = problem_.l2[at];
            c.lower = problem_.lower[at];
            c.upper = problem_.upper[at];
            c.point = c.target = problem_.start[at];
            c.score = scores_[k];
            // Its earlier scores are unknown, and are taken to have fallen with lambda.
            for (int t = 0; t < n_past_; ++t) c.past_scores[t] = c.score * past_lambdas_[t] / lambda_;
        }
    }

    // Extrapolation

    void remember_solution() {
        const auto push = [](double* past, double latest) {
            for (int t = kPast - 1; t > 0; --t) past[t] = past[t - 1];
            past[0] = latest;
        };
        // A ridge has no lambda at which its start is the solution.
        if (n_past_ && !(lambda_ < past_lambdas_[0])) n_past_ = 0;
        push(past_lambdas_, lambda_);
        for_each_coordinate([&](Coordinate& c) {
            push(c.past_points, c.point);
            push(c.past_scores, c.score);
        });
        n_past_ = lesser(n_past_ + 1, kPast);
    }

    // The same polynomial in lambda extrapolates the points and their scores. The pair is nearly
    // what an evaluation would give, so a Newton step from it costs no reading of the rows.
    bool step_by_extrapolation() {
        double weights[kPast];  // Lagrange's
        for (int t = 0; t < n_past_; ++t) {
            weights[t] = 1;
            for (int u = 0; u < n_past_; ++u)
                if (u != t) weights[t] *= (lambda_ - past_lambdas_[u]) / (past_lambdas_[t] - past_lambdas_[u]);
        }
        for_each_coordinate([&](Coordinate& c) {
            double point = 0, score = 0;
            for (int t = 0; t < n_past_; ++t) {
                point += weights[t] * c.past_points[t];
                score += weights[t] * c.past_scores[t];
            }
            c.face(score - lambda_ * c.l2 * point, lambda_);
            c.shift = point - c.point;
        });
        if (!factor_free_coordinates(false)) return false;
        minimise_model();
        evaluate(1);
        if (trial_deviance_ + penalty_change(1) <= deviance_) accept();
        else evaluate(0);
        return true;
    }

    // Proximal Newton

    // Take Newton steps in the working set until the promised decrease is within the tolerance. Returns
    // whether that happened. If entrants block one another, they are freed `one_at_a_time` instead.
    bool converge() {
        double last_promised = 0;
        bool one_at_a_time = false;
        for (Index n_steps = 0;; ++n_steps) {
            double penalty = 0;
            for_each_coordinate([&](Coordinate& c) {
                c.face(c.score - lambda_ * c.l2 * c.point, lambda_);
                penalty += c.penalty(c.point);
            });
            if (!factor_free_coordinates(one_at_a_time)) return false;
            minimise_model();
            if (last_promised > 0 && !is_fresh_) drift_ = promised_ / last_promised / square(age_);
            last_promised = promised_;
            // The last step is not evaluated, so the excess objective that it leaves must be small too.
            // With an old curvature, convergence is linear, at the rate of one promised decrease to the
            // last. That rate grows as the square of the curvature's age, and `drift_` is the factor.
            const double left = promised_ * std::fmin(drift_ * square(age_), 1.0);
            const double tolerance = problem_.tol * std::fmax(deviance_ + lambda_ * penalty, problem_.floor);
            const bool is_close = promised_ <= tolerance;
            if (is_close && largest_gain_held_back() > tolerance) {
                if (one_at_a_time) return false;
                one_at_a_time = true;
                continue;
            }
            if (is_close && left <= kMostLeft * tolerance) return true;
            if (n_steps >= problem_.maxiter) return is_close;

            const bool was_fresh = is_fresh_;
            const double size = search_line();
            if (size == 0 && (was_fresh || is_close)) return is_close;
            // With a fresh curvature, one step for each lambda would do. So it is recomputed once the
            // further steps have cost as much as recomputing it, and also after a halved step or 20 steps.
            if (++n_steps_here_ > 1) wasted_ += step_cost();
            if (size < 1 || wasted_ > refresh_cost() || n_steps_here_ % 20 == 0) refresh_curvature();
        }
    }

    // Among nearly collinear columns, a step may push a coordinate against the kink that its own
    // gradient leads away from. Returns about the most that one of those would gain alone.
    double largest_gain_held_back() const {
        double largest = 0;
        for_each_coordinate([&](Coordinate& c) {
            const bool may_move = c.gradient > 0 ? c.target < c.high : c.target > c.low;
            if (c.is_factored || !may_move) return;
            largest = std::fmax(largest, square(c.gradient) / (loss_.total_curvature() + lambda_ * c.l2));
        });
        return largest;
    }

    // Rough costs, in multiplications. A step reads the set's columns, evaluates the loss (counted as 16
    // columns) and solves with the factor. A refresh forms and factors a Gram matrix. Its multiplications
    // work in cache, and so count for a quarter.
    double step_cost() const { return double(loss_.column_cost()) * (places_.size() + 16) + square(free_.size()); }
    double refresh_cost() const { return square(free_.size()) * (loss_.entry_cost() / 2.0 + free_.size() / 3.0) / 4; }
    static double square(double x) { return x * x; }

    // Halve the step until it meets Armijo's condition. Returns its size, or zero if none does.
    double search_line() {
        double size = 1;
        for (int trial = 0; trial < kTrials; ++trial, size /= 2) {
            evaluate(size);
            double decrease = deviance_ - trial_deviance_;
            // If the deviances differ only by rounding, integrate the scores by the trapezoid rule instead.
            if (size * promised_ <= kResolved * deviance_ && std::fabs(decrease) <= kResolved * deviance_) {
                const double* score = trial_scores_.data();
                decrease = 0;
                for_each_coordinate([&](Coordinate& c) { decrease += size * (c.target - c.point) * (c.score + *score++); });
            }
            if (decrease - penalty_change(size) >= kArmijo * size * promised_) {
                accept();
                return size;
            }
        }
        evaluate(0);
        return 0;
    }

    // The full step is taken as given, since rounding could carry it past a kink.
    static double along(const Coordinate& c, double size) {
        return size == 1 ? c.target : size == 0 ? c.point : c.point + size * (c.target - c.point);
    }

    double penalty_change(double size) const {
        double change = 0;
        for_each_coordinate([&](Coordinate& c) { change += c.penalty_change(along(c, size)); });
        return lambda_ * change;
    }

    // Evaluate the loss at a share of the way to the targets.
    void evaluate(double size) {
        trial_points_.resize(places_.size() * n_outputs_);
        trial_scores_.resize(trial_points_.size());
        double* point = trial_points_.data();
        for_each_coordinate([&](Coordinate& c) { *point++ = along(c, size); });
        trial_deviance_ = loss_.evaluate(places_, trial_points_.data(), trial_scores_.data());
        work_ += step_cost();
    }

    // Move to the point last evaluated.
    void accept() {
        Index at = 0;
        for_each_coordinate([&](Coordinate& c) {
            c.point = trial_points_[at];
            c.score = trial_scores_[at++];
        });
        deviance_ = trial_deviance_;
        is_fresh_ = false;
    }

    // The quadratic model

    // Take the curvature at the present point. The factor is rebuilt when it is next needed.
    void refresh_curvature() {
        loss_.fix_curvature();
        for (const Index number : free_) coordinates_[number].is_factored = false;
        free_.clear();
        factor_.clear();
        fixed_lambda_ = lambda_;
        fixed_curvature_ = loss_.total_curvature();
        wasted_ = 0;
        age_ = 1;
        is_fresh_ = true;
    }

    // Take the a-th free coordinate out of the factor, so that it stays at its target.
    void hold(Index a) {
        coordinates_[free_[a]].is_factored = false;
        free_.erase(a);
        factor_.remove(a);
    }

    // Bring the factor into line with the coordinates that are free. Returns whether they fit in it.
    bool factor_free_coordinates(bool one_at_a_time) {
        limit_entrants(one_at_a_time);
        for (Index a = free_.size() - 1; a >= 0; --a)
            if (!coordinates_[free_[a]].is_free) hold(a);
        // Entrants come last, where they are cheap to remove, as many will be.
        for (const bool entering : {false, true})
            for (const Index place : places_)
                for (Index number = place * n_outputs_; number < (place + 1) * n_outputs_; ++number) {
                    Coordinate& c = coordinates_[number];
                    if (!c.is_free || c.is_factored || c.is_entering() != entering) continue;
                    c.is_factored = true;
                    free_.push(number);
                }
        if (free_.size() > problem_.most_free) return false;
        while (factor_.size() < free_.size()) {
            const Index before = factor_.size(), count = lesser(kPanel, free_.size() - before);
            panel_.assign_zeros((before + count) * count);
            loss_.add_curvature({free_.data(), before + count}, {&free_[before], count}, panel_.data());
            for (Index b = 0; b < count; ++b)
                panel_[(before + b) * count + b] += fixed_lambda_ * coordinates_[free_[before + b]].l2;
            factor_.append(count, panel_.data());
            work_ += double(before) * count * (loss_.entry_cost() + before);
        }
        return true;
    }

    // After a large fall in lambda, far more coordinates violate their conditions than will enter. So
    // only the worst are freed at once: about 16 more than half as many as are free already.
    void limit_entrants(bool one_at_a_time) {
        entries_.clear();
        Index n_staying = 0;
        for_each_coordinate([&](Coordinate& c) {
            if (c.is_entering()) entries_.push(std::fabs(c.gradient) / c.l1);
            else n_staying += c.is_free;
        });
        const Index quota = one_at_a_time ? 0 : 16 + n_staying / 2;
        if (entries_.size() <= quota) return;
        const double cutoff = ranked(entries_, quota);
        for_each_coordinate([&](Coordinate& c) {
            if (c.is_entering() && std::fabs(c.gradient) / c.l1 < cutoff) c.is_free = false;
        });
    }

    // Set the targets, and the decrease that they promise. After a share t of a Newton step the
    // model's gradient is 1 - t times what it was, so the curvature itself is never needed. Below, t is
    // `reach`, the share at which the first kink is met, and `remaining` is the product of the 1 - t so
    // far. With g the gradient and d the direction, the objective falls by t (2 - t) g'd.
    void minimise_model() {
        promised_ = 0;
        for (double remaining = 1; free_.size();) {
            find_newton_direction();
            double reach = 1, slope = 0;
            for (Index a = 0; a < free_.size(); ++a) {
                const Coordinate& c = coordinates_[free_[a]];
                direction_[a] = remaining * (direction_[a] + c.shift);
                slope += remaining * c.gradient * direction_[a];
                reach = std::fmin(reach, share_to_kink(c, direction_[a]));
            }
            promised_ += reach * (2 - reach) * slope;
            for (Index a = free_.size() - 1; a >= 0; --a) {
                Coordinate& c = coordinates_[free_[a]];
                const bool meets_kink = share_to_kink(c, direction_[a]) <= reach;
                c.target = meets_kink ? (direction_[a] > 0 ? c.high : c.low) : c.target + reach * direction_[a];
                if (meets_kink) hold(a);
            }
            if (reach == 1) return;
            remaining *= 1 - reach;
        }
    }

    // The share of a move that brings a coordinate to a kink, or 2 if it passes none.
    static double share_to_kink(const Coordinate& c, double move) {
        if (c.target + move < c.low) return std::fmax((c.low - c.target) / move, 0.0);
        if (c.target + move > c.high) return std::fmax((c.high - c.target) / move, 0.0);
        return 2;
    }

    // The factor is old, so each coordinate is rescaled by the change since then in its diagonal entry,
    // which is about the rows' total curvature plus its ridge. A tenfold change in that total is ignored.
    void find_newton_direction() {
        const Index n = free_.size();
        direction_.resize(n);
        rescaling_.resize(n);
        const double growth = loss_.total_curvature() / fixed_curvature_;
        const double curvature = fixed_curvature_ * (0.1 < growth && growth < 10 ? growth : 1);
        for (Index a = 0; a < n; ++a) {
            const Coordinate& c = coordinates_[free_[a]];
            const bool is_as_last = a > 0 && c.l2 == coordinates_[free_[a - 1]].l2;
            const double before = fixed_curvature_ + fixed_lambda_ * c.l2, now = curvature + lambda_ * c.l2;
            rescaling_[a] = is_as_last ? rescaling_[a - 1] : std::sqrt(before / now);
            direction_[a] = rescaling_[a] * c.gradient;
        }
        factor_.solve(direction_.data());
        for (Index a = 0; a < n; ++a) direction_[a] *= rescaling_[a];
    }

    const PathProblem problem_;
    const Index n_outputs_, p_;
    Loss loss_;
    UpdatedCholesky factor_;

    // The working set: its places in use and not, the column at each, and a coordinate for each output.
    List<Index> places_, vacant_, column_at_;
    List<Coordinate> coordinates_;
    List<char> is_inside_;
    List<double> outside_scores_;  // by output and column
    List<Index> free_;             // the coordinates in the factor, in its order

    double lambda_, deviance_ = 0, trial_deviance_ = 0, promised_ = 0, reported_deviance_ = 0;
    double past_lambdas_[kPast] = {};
    int n_past_ = 0;
    double fixed_lambda_ = 0, fixed_curvature_ = 0;  // when the curvature was last taken
    Index age_ = 1;        // the lambdas that the curvature has served
    double drift_ = 1e-3;  // the latest rate of convergence, over the square of the age
    Index n_steps_here_ = 0;  // at this lambda
    // Multiplications: in steps that a fresh curvature would have saved, and in all of this stretch.
    double wasted_ = 0, work_ = 0;
    // Whether the curvature is that of the present point, and whether the solver has given up.
    bool is_fresh_ = false, is_stuck_ = false;

    // Working memory.
    List<double> trial_points_, trial_scores_, scores_, entries_, panel_, direction_, rescaling_;
    List<Index> candidates_, idle_;
    List<char> is_near_;
};

PathSolver* opaque(AnySolver* solver) { return reinterpret_cast<PathSolver*>(solver); }

PathSolver* on_rows(const PathProblem& problem, const PathRows& rows) { return opaque(new Solver<RowLoss>(problem, rows)); }
PathSolver* on_gram(const PathProblem& problem, const double* gram) { return opaque(new Solver<GramLoss>(problem, gram)); }
Index solve(PathSolver* solver, const Stretch& stretch) { return reinterpret_cast<AnySolver*>(solver)->solve(stretch); }
void destroy(PathSolver* solver) { delete reinterpret_cast<AnySolver*>(solver); }

}  // namespace

const PathKernels path_kernels{on_rows, on_gram, solve, destroy};

}  // namespace gb::GB_ISA
