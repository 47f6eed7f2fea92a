// A few hundred rows of a design, converted, centred and held in cache while kernels use them.
#pragma once

#include <stdexcept>

#include "design.hpp"
#include "kernels/simd.hpp"
#include "kernels/spline_runs.hpp"

namespace gb::GB_ISA {

constexpr Index kTileRows = 256;
constexpr Index kTilePitch = kTileRows + 8;  // not a power of two, or columns share cache sets

// Copy elements [start, start + count) of a column, converting them.
void read(const Column& column, Index start, Index count, double* out);
// The same for a block's codes, which are checked against its number of cells.
void read_codes(const Block& block, Index start, Index count, std::int32_t* cells);

// A column's values in the next tile.
struct Ahead {
    const char* data;
    Index stride;

    void prefetch(Index row) const { prefetch_to_l2(data + row * stride); }
};

class Tile {
public:
    static constexpr Index kSpareColumns = 8;  // zeros, for register blocks that overhang

    explicit Tile(const DesignView& design);

    // Load the tile that begins at `start`. Rows from `count` up to `padded` are zero.
    // Plain float64 columns stay where they are, so `column` must wait for `hold`.
    void load_rows(Index start, Index stop);
    // Copy a dense slot into the tile, and return its product with `v`, which must be zero in the padding.
    double hold(Index slot, const double* v);
    void hold_all();

    const double* column(Index slot) const { return dense_ + slot * kTilePitch; }
    const std::int32_t* codes(Index block) const { return codes_ + block * kTileRows; }
    // Null for a block without one.
    const double* multiplier(Index block) const {
        const bool plain = design.blocks[block].multiplier.storage == Storage::ones;
        return plain ? nullptr : multipliers_ + block * kTileRows;
    }
    // Memory that the next tile will read for this slot, for prefetching during arithmetic.
    Ahead upcoming(Index slot) const { return slot < design.n_dense ? sources_[slot].upcoming : nowhere(); }

    // A Gram that follows has more time to hide a `prefetch` in.
    void matvec(const double* coefs, double* out, bool prefetch = true) const;
    // `v` must be zero in the padding.
    void add_transpose_matvec(const double* v, double* sums) const;
    void add_cell_totals(const double* v, double* sums) const;  // the coded and spline slots' part of that
    void add_precise_transpose_matvec(const double* v, double* high, double* low) const;

    const DesignView& design;
    SplineRuns splines;
    Index count = 0, padded = 0;

private:
    // Where the products find a dense slot's values, and what is still to be subtracted from them.
    struct Source {
        const double* values;
        double shift;
        Ahead upcoming;
    };

    Column as_run(const Column& column) const;
    void load_dense(Index slot);
    Ahead announce(const Column& column) const;
    Ahead nowhere() const { return {reinterpret_cast<const char*>(column(0)), 0}; }
    template <bool kHold>
    double product(Index slot, const double* v) const;
    void load_block(Index block);
    void derive(Index slot);

    Index start_ = 0;
    Scratch<double> dense_, multipliers_;
    Scratch<std::int32_t> codes_;
    Scratch<Source> sources_;
};

}  // namespace gb::GB_ISA
