// Coordinate descent on a penalised quadratic, and products with a few of a design's columns.
#pragma once

#include "design.hpp"

namespace gb {

// Some raw slots, each less its centre, and some coded blocks. A vector over a selection has an
// entry for each of those slots and then for each cell of those blocks: `width` in all.
struct SelectionView {
    const DesignView* design;
    Index n_dense, n_blocks, width;
    const Index* slots;
    const double* centres;
    const Index* blocks;
};

// Minimise over b, from b0:  (b - b0)' H (b - b0) / 2 - score' (b - b0) + l1' |b| + l2' b^2 / 2.
// `point` and `score` are overwritten with their values at the answer.
struct Subproblem {
    Index size;
    const double *l1, *l2, *lower, *upper;
    double *point, *score;
    // Stop once the decrease still to come is below `absolute`, or `relative` times the decrease so far.
    double absolute, relative;
    Index max_sweeps;
};

// Group g has the coordinates members[starts[g]] up to members[starts[g + 1]], and is never empty.
struct Groups {
    Index count;
    const Index *starts, *members;
};

// H as a sum over rows. Coordinate i is `scales[i]` times column `columns[i]`, in the linear
// predictor `outputs[i]`. A column past the selection's dense ones is a compressed sparse column.
// A row's curvature is diag(curvature), less curvature times shares' if there are shares.
struct RowCurvature {
    SelectionView dense;
    const Index *sparse_starts, *sparse_rows;
    const double* sparse_values;
    const Index *columns, *outputs;
    const double* scales;
    Index n_outputs;
    const double *curvature, *shares;
};

struct CoordinateKernels {
    // Each of `count` vectors has stop - start values for the rows, or `width` for the selection.
    void (*combine)(const SelectionView&, Index start, Index stop, Index count, const double* coefs, double* out);
    void (*correlate)(const SelectionView&, Index start, Index stop, Index count, const double* values,
                      double* out);
    // The weighted mean and variance of a raw slot, given weights that sum to 1.
    void (*moments)(const DesignView&, Index slot, const double* weights, double* mean, double* variance);
    // Each returns whether it converged. `diagonal` caches H's, and is negative where unknown.
    bool (*descend_gram)(const Subproblem&, const double* gram);
    bool (*descend_rows)(const Subproblem&, const RowCurvature&, double* diagonal);
    // The same with l1 times each group's norm, and no bounds.
    bool (*descend_groups)(const Subproblem&, const Groups&, const double* gram);
};

GB_KERNELS(CoordinateKernels, coordinate_kernels)

}  // namespace gb
