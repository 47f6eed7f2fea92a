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

struct OrdinalKernels {
    void (*row_terms)(Link, Curvature, const OrdinalRows&);
};

GB_KERNELS(OrdinalKernels, ordinal_kernels)

}  // namespace gb
