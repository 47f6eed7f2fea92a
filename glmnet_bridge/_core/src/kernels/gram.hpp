// X' diag(w) X of dense and coded blocks, summed tile by tile.
#pragma once

#include "kernels/tile.hpp"

namespace gb::GB_ISA {

class Gram {
public:
    // `packed` is laid out as DesignView describes.
    Gram(Tile& tile, double* packed);

    // Add the rows now in the tile, and X'v to `sums`, which shares a reading of them. Weights may be
    // negative. Both vectors must be zero in the padding.
    void add(const double* weights, const double* v, double* sums);
    // Complete `packed` and `sums`, after the last tile.
    void finish(double* sums);

private:
    void add_narrow(const double* weights, const double* v, double* sums);
    void add_wide(const double* weights);
    void add_coded(const double* weights, const double* v);
    void add_splines(const double* weights);
    template <int kVectors>
    void add_dense_to_cells(Index first_column);
    void add_cell_products(Index block, const double* weights);

    Tile& tile_;
    const DesignView& design_;
    double* packed_;
    bool narrow_;
    bool carries_v_;  // in a second spare place of each row, which sums it by cell for nothing
    Scratch<double> lane_sums_, weighted_, by_row_;
    Scratch<double> cell_sums_;  // aligned, as `packed` is not: a row across cache lines costs double
};

}  // namespace gb::GB_ISA
