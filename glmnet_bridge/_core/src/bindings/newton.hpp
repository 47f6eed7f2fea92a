// Newton's method on a small dense problem, for as long as it takes nothing but full steps.
//
// The notation, the test of a step and the rule for stopping are those of solvers/newton.py and
// solvers/line_search.py. Anything else that they can do, such as halving a step or damping the
// information, is left to them: the descent then reports that it has not arrived.
#pragma once

#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "bindings/cholesky.hpp"

namespace gb {

using Vector = std::vector<double>;

inline double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

// Parameters β, with the deviance D, the score s and the information I there.
struct Iterate {
    explicit Iterate(Index size) : params(size), score(size), information(size * size) {}
    Vector params, score, information;
    double deviance = 0;
};

struct NewtonRules {
    double tol;
    Index limit;
    // The dispersion φ, which measures standard errors, is max(per_deviance D, least_dispersion).
    double per_deviance, least_dispersion;
};

struct Descent {
    bool has_arrived = false;
    std::vector<std::array<double, 2>> history;  // each iterate's deviance, and the norm of its score
    Vector inverse;                              // of the last information
};

// Armijo's condition for the step from `here` to `next`, along `direction`.
inline bool is_acceptable(const Iterate& here, const Iterate& next, const Vector& direction) {
    constexpr double armijo = 1e-4, resolved = 1e-7;
    const double slope = dot(here.score, direction), promised = 2 * slope;
    double decrease = here.deviance - next.deviance;
    if (std::max(promised, std::abs(decrease)) <= resolved * std::abs(here.deviance))
        decrease = slope + dot(next.score, direction);  // the trapezoid rule, which rounding spares
    return decrease >= armijo * promised;
}

// Moves `here`, which has been evaluated, to the minimum. `evaluate` fills in an iterate from its
// parameters. The last step, which is too short to matter, is added without an evaluation.
template <class Evaluate>
Descent descend(Evaluate&& evaluate, const NewtonRules& rules, Iterate& here) {
    constexpr double slow_rate = 0.3;
    const Index size = static_cast<Index>(here.params.size());
    Descent descent;
    Iterate next(size);
    double distance_before = std::numeric_limits<double>::infinity();
    for (Index n_steps = 0;; ++n_steps) {
        descent.history.push_back({here.deviance, std::sqrt(dot(here.score, here.score))});
        const Cholesky factor(here.information.data(), size, 0);
        if (!factor.positive) return descent;
        Vector direction = here.score;
        factor.solve(direction.data());
        for (Index j = 0; j < size; ++j) next.params[j] = here.params[j] + direction[j];

        const double dispersion = std::max(rules.per_deviance * here.deviance, rules.least_dispersion);
        const double distance = std::sqrt(std::abs(dot(here.score, direction)) / dispersion);
        const double rate = distance / distance_before;
        if (distance <= rules.tol / 10 && distance * rate <= rules.tol / 1000) {
            here.params = next.params;
            descent.inverse.resize(size * size);
            factor.invert(descent.inverse.data());
            descent.has_arrived = true;
            return descent;
        }
        if (n_steps >= rules.limit || (n_steps >= 5 && rate > slow_rate)) return descent;

        evaluate(next);
        if (!is_acceptable(here, next, direction)) return descent;
        std::swap(here, next);
        distance_before = distance;
    }
}

}  // namespace gb
