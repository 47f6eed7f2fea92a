// A design matrix as the kernels see it: views of the caller's own columns.
//
// Kernels work on slots: the raw numeric columns, then the derived ones, then one indicator for
// every cell of every coded block, then the B-splines of every spline block. Python maps slots to
// coefficients.
#pragma once

#include "dispatch.hpp"

namespace gb {

enum class Storage { ones, f64, f32, i8, i16, i32, i64, u8, u16, u32, u64 };

struct Column {
    Storage storage = Storage::ones;
    const char* data = nullptr;
    Index stride = 0;             // in bytes
    const Index* rows = nullptr;  // if set, row i is element rows[i]
};

struct Block {
    Column codes;
    Column multiplier;
    Index n_cells;
    Index first_slot;
};

constexpr Index kOrder = 4;                     // of cubic B-splines, so many are nonzero in a row
constexpr Index kPiece = 2 + kOrder * kOrder;  // an origin, a scale, and a row for each power

// The cubic B-splines of one variable. The knots cut its line into pieces, with one beyond each end.
struct Margin {
    Column x;
    Index n_knots;
    const double* knots;
    const double* pieces;

    Index n_splines() const { return n_knots + kOrder - 2; }
};

// The products of one or two margins' B-splines, the first varying fastest, within each cell.
// A row's nonzeros come in runs of kOrder consecutive slots: one run, or kOrder of them for two margins.
struct Spline {
    Margin margins[2];
    Index n_margins;
    Block cells;
};

struct DesignView {
    Index n_rows, n_raw, n_dense, n_blocks, n_slots;
    const Column* raw;
    const Block* blocks;
    Index n_splines, n_runs, first_spline_slot;
    const Spline* splines;
    const double* shift;    // subtracted from each dense slot
    const double* derived;  // a row of n_slots multiples of unshifted slots, for each derived slot

    // A Gram is packed as: each slot's products with the dense slots, `pitch` apart; the diagonal;
    // for each pair of blocks a > b, at cross[a * n_blocks + b], a table of their cells; and at
    // `spline_table` a row for each slot, of its products with the splines' slots up to itself.
    Index pitch;
    const Index* cross;
    Index spline_table;
    Index packed_size;

    bool rows_ascend;  // strictly, in the columns that are read through positions
};

struct ColumnSummary {
    Index n_missing, n_infinite;
    double largest;
};

// A symmetric matrix over the slots, as far as a row's quadratic form reads it. A row has one cell of
// each block, so of one wide `block` the columns may be left out, and only its `diagonal` given.
struct Bordered {
    const double* entries;  // a row for each slot, `width` long
    Index width;
    Index block;  // or -1
    const double* diagonal;
};

// Each works on rows [start, stop); vectors with a value for each row begin at `start`.
struct DesignKernels {
    void (*matvec)(const DesignView&, Index start, Index stop, const double* coefs, double* out);
    // Adds X'v to `sums` and X' diag(w) X to `packed`. Either input may be null.
    void (*accumulate)(const DesignView&, Index start, Index stop, const double* v, double* sums,
                       const double* w, double* packed);
    // Adds X'v to `high` + `low`, in twice the working precision.
    void (*precise_transpose_matvec)(const DesignView&, Index start, Index stop, const double* v, double* high,
                                     double* low);
    void (*quadratic_forms)(const DesignView&, Index start, Index stop, const Bordered&, double* out);
    // Writes slot s to column position[s] of zeroed rows, unless that is negative.
    void (*expand)(const DesignView&, Index start, Index stop, const Index* position, Index width,
                   double* out);
    ColumnSummary (*summarise)(const Column&, Index length);
};

GB_KERNELS(DesignKernels, design_kernels)

}  // namespace gb
