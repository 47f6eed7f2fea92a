// Ordered classes under a cumulative link.
#pragma once

#include "family.hpp"

namespace gb {

// Each table has a row of `n` values for each of `count` linear predictors: the regression's, then
// the logs of the gaps between thresholds. The first threshold is zero.
struct OrdinalRows {
    Index n, count;
    const double *y, *weights, *eta;
    double *deviance, *score;
    // The curvature's entry (j, k) is slope[j] * cross[k] for j < k. All three may be null.
    double *slope, *cross, *diagonal;
};

// What a row's class says of its interval, when all the rows have the same thresholds.
struct ClassInterval {
    double start, width;  // the width of the first and of the last class is zero, and unused
    double log_kept, odds;  // log(1 - exp(-width)) and 1 / (exp(width) - 1), which the logit needs
};

// The tables that `interval_terms` fills, in the notation of likelihoods/thresholds.py: the deviance,
// the score, and the second and third derivatives of half the deviance.
enum IntervalTable { kDeviance, kScoreA, kScoreW, kAA, kAW, kWW, kAAA, kAAW, kAWW, kWWW };

// How many tables there are, up to the derivatives of some `order`.
constexpr Index n_interval_tables(int order) { return (order + 1) * (order + 2) / 2; }

// `eta` is the first linear predictor. Each of the tables in `out` is `pitch` after the last.
struct IntervalRows {
    Index n, n_classes;
    const ClassInterval* classes;
    const double *y, *weights, *eta;
    double* out;
    Index pitch;
};

struct OrdinalKernels {
    void (*row_terms)(Link, Curvature, const OrdinalRows&);
    void (*interval_terms)(Link, int order, const IntervalRows&);
};

GB_KERNELS(OrdinalKernels, ordinal_kernels)

}  // namespace gb
