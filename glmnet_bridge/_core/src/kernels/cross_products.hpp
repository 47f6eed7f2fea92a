// The products of a tile's columns with one another.
#pragma once

#include "blas.hpp"
#include "kernels/simd.hpp"

namespace gb::GB_ISA {

// Columns `pitch` apart, whose `rows` are a whole number of vectors.
template <class T>
struct ColumnTile {
    const T* data;
    Index width, rows, pitch;
};

template <int Down, int Across, class T>
void add_product_block(const ColumnTile<T>& tile, Index j, Index k, T* out, Index out_pitch) {
    Batch<T> sum[Down][Across];
    GB_UNROLL for (int a = 0; a < Down; ++a)
        GB_UNROLL for (int b = 0; b < Across; ++b) sum[a][b] = T(0);
    for (Index i = 0; i < tile.rows; i += kWidth<T>) {
        Batch<T> right[Across];
        GB_UNROLL for (int b = 0; b < Across; ++b) right[b] = load(tile.data + (k + b) * tile.pitch + i);
        GB_UNROLL for (int a = 0; a < Down; ++a) {
            const Batch<T> left = load(tile.data + (j + a) * tile.pitch + i);
            GB_UNROLL for (int b = 0; b < Across; ++b) sum[a][b] = xsimd::fma(left, right[b], sum[a][b]);
        }
    }
    GB_UNROLL for (int a = 0; a < Down; ++a)
        GB_UNROLL for (int b = 0; b < Across; ++b)
            if (k + b <= j + a) out[(j + a) * out_pitch + k + b] += xsimd::reduce_add(sum[a][b]);
}

// Add the product of columns j and k to out[j * out_pitch + k], for k <= j.
// With AVX-512, a tile that the second cache holds needs no packing, so this is faster than syrk.
template <class T>
void add_cross_products(const ColumnTile<T>& tile, T* out, Index out_pitch) {
    if (kLanes < 8 || tile.width * tile.pitch * Index(sizeof(T)) > 900'000)
        return blas::syrk('U', 'T', tile.width, tile.rows, T(1), tile.data, tile.pitch, T(1), out, out_pitch);
    in_blocks<6, 1>(0, tile.width, [&](Index j, auto down) {
        in_blocks<4, 2, 1>(0, j + down, [&](Index k, auto across) {
            add_product_block<decltype(down)::value, decltype(across)::value>(tile, j, k, out, out_pitch);
        });
    });
}

}  // namespace gb::GB_ISA
