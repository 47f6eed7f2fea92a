// X' diag(w) X of dense and coded blocks, summed tile by tile.
#pragma once

#include "kernels/tile.hpp"

namespace gb::GB_ISA {

class Gram {
public:
    // `packed` is laid out as DesignView describes.
    Gram(const Tile& tile, double* packed);

    // Add the rows now in the tile. Weights may be negative, and must be zero in the padding.
    void add(const double* weights);
    // Complete `packed`, after the last tile.
    void finish();

private:
    void add_narrow(const double* weights);
    void add_wide(const double* weights);
    void add_coded(const double* weights);
    template <int kVectors>
    void add_dense_to_cells(Index first_column);
    void add_cell_products(Index block, const double* weights);

    const Tile& tile_;
    const DesignView& design_;
    double* packed_;
    bool narrow_;
    Scratch<double> lane_sums_, weighted_, by_row_;
};

}  // namespace gb::GB_ISA
