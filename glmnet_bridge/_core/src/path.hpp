// An elastic-net path, a stretch of penalties at a time. fitting/path/descent.py states the problem.
#pragma once

#include "family.hpp"

namespace gb {

// Each array has a row for each linear predictor (an output), of one value for each column.
struct PathProblem {
    Index n_outputs, n_columns;
    const double *l1, *l2, *lower, *upper;  // the penalty at lambda = 1
    const double *start, *start_scores;     // the solution at `lambda_max`
    double start_deviance, lambda_max;
    double tol, floor;  // a step must gain `tol` times the objective, or times `floor` if that is more
    Index maxiter;
    Index most_free;  // with more coordinates than this off their kinks, the solver gives up
};

// Column j is the design's raw slot `slots[j]`, less its centre and times its scale. Its root mean
// square is `norms[j]`.
struct PathRows {
    const DesignView* design;
    const Index* slots;
    const double *centres, *scales, *norms;
    const Likelihood* likelihood;  // null for the multinomial, whose `y` holds the classes' numbers
    Response response;             // with weights that sum to 1, and any offset by output
};

// The penalties to solve at, and room for each one's deviance and nonzero coefficients.
struct Stretch {
    Index n_lambdas;
    const double* lambdas;
    // The stretch ends where the path may have levelled off: at a gain or a deviance below these.
    double least_gain, least_deviance;
    double* deviances;
    Index* counts;
    Index capacity;  // of `coordinates` and `values`, which take one solution after another
    Index* coordinates;
    double* values;
};

struct PathSolver;  // each instruction set has its own

struct PathKernels {
    PathSolver* (*on_rows)(const PathProblem&, const PathRows&);
    // Least squares, from the Gram of all the columns.
    PathSolver* (*on_gram)(const PathProblem&, const double* gram);
    // Returns how many penalties it solved, which is none once it has given up.
    Index (*solve)(PathSolver*, const Stretch&);
    void (*destroy)(PathSolver*);
};

GB_KERNELS(PathKernels, path_kernels)

}  // namespace gb
