// Adaptive Gauss-Hermite quadrature over nested random effects, all at once. It is the rule of
// `fitting/marginal/quadrature.py`, which has the notation and the equations.
#pragma once

#include <optional>

#include "bindings/by_level.hpp"
#include "bindings/thresholds.hpp"

namespace gb::mixed {

// The nodes of one standard normal effect, and log(weight) + node^2 / 2 for each.
struct Rule {
    Index n_nodes;
    const double *nodes, *log_factors;
};

// A model at its modes. `values` and `loaded` are the rows of Z and of Z Lambda.
struct AtModes {
    const Model& model;
    const std::optional<Thresholds>& thresholds;
    const Response& response;
    const CrossedFactor& factor;
    const BySlot& lambda;
    const Matrix &values, &loaded, &eta, &deviances, &effects;
};

// The excess, and what its gradient needs.
struct Integral {
    double excess = 0;
    Matrix scores;            // each row's, averaged over the nodes
    Matrix mean_steps;        // of each effect from its mode
    Matrix loading_gradient;  // over the slots
    Matrix row_products;      // STS' times each row of Z Lambda
    Matrix width_scores;      // as `scores`, but in the width of an ordinal row's interval
};

// The groupings must be nested.
Integral integrate(const AtModes& at, const Rule& rule);

}  // namespace gb::mixed
