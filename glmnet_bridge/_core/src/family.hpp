// Families and links, as functions of the linear predictor.
#pragma once

#include "design.hpp"

namespace gb {

enum class Link { logit, probit, cloglog, cauchit, log, identity, inverse, inverse_squared, sqrt, loglog };

enum class LinkQuantity { mean, slope, turn, log_mean, log_rest };

// `power` has variance mean^shape; `negative_binomial` has mean + mean^2 / shape.
enum class Family { gaussian, binomial, power, negative_binomial };

enum class Curvature { none, expected, observed };

struct Likelihood {
    Family family;
    double shape;
    Link link;
};

// A value for each row. Weights and offset may be null.
struct Response {
    const double *y, *weights, *offset;
};

// What a path needs of a pass, beyond its sums.
struct RowResults {
    double* scores;
    double total_curvature;
};

struct FamilyKernels {
    void (*link_values)(Link, LinkQuantity, Index n, const double* eta, double* out);
    // For each row, times its weight: the deviance (infinite if infeasible), minus the derivative
    // of half of it, and the curvature of half of it.
    void (*row_terms)(const Likelihood&, Curvature, Index n, const double* y, const double* weights,
                      const double* eta, double* deviance, double* score, double* curvature);
    // Predictor, deviance, score and Gram from one reading of rows [start, stop), which `response`
    // begins at. Returns the deviance, and adds to `score` and `packed`. `kept` may be null.
    double (*fused_pass)(const Likelihood&, Curvature, const DesignView&, Index start, Index stop,
                         const Response& response, const double* coefs, double* score, double* packed,
                         RowResults* kept);
};

GB_KERNELS(FamilyKernels, family_kernels)

}  // namespace gb
