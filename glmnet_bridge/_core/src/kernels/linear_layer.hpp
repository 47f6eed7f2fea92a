// Dense layers and convolutions. A dense layer is a convolution with one patch, the whole source.
//
// A "column" is one vector of rows at one output position. Patches are read where they lie, so
// nothing is unrolled into a matrix, and blocks of sums stay in registers.
#pragma once

#include "blas.hpp"
#include "kernels/layer_tile.hpp"

namespace gb::GB_ISA::layers {

#ifdef GB_HAS_32_REGISTERS
constexpr int kBlockSide = 4;  // by 6 sums, in 32 registers
#else
constexpr int kBlockSide = 2;
#endif

template <class T>
class Linear {
public:
    Linear(const Op& op, const LayerTile<T>& tile)
        : op_(op), tile_(tile), shift_(trailing_zeros(tile.rows)), n_patch_(op.patch.size),
          unit_stride_(op.corners.size * tile.rows), n_columns_(unit_stride_ / kWidth<T>) {}

    void forward(const T* params) const {
        in_blocks<kBlockSide, 1>(0, n_columns_, [&](Index column, auto columns) {
            in_blocks<6, 4, 2, 1>(0, op_.units, [&](Index unit, auto units) {
                forward_block<decltype(columns)::value, decltype(units)::value>(params, column, unit);
            });
        });
    }

    void backward(const T* params) const {
        in_blocks<kBlockSide, 1>(0, n_columns_, [&](Index column, auto columns) {
            in_blocks<6, 4, 2, 1>(0, n_patch_, [&](Index entry, auto entries) {
                backward_block<decltype(columns)::value, decltype(entries)::value>(params, column, entry);
            });
        });
    }

    void add_gradient(T* gradient) const {
        if (op_.biased)
            for (Index u = 0; u < op_.units; ++u)
                gradient[op_.units * n_patch_ + u] += total(adjoint_of(u), unit_stride_);
        if (n_columns_ < kFewColumns && is_dense()) {
            blas::gemm('T', 'N', n_patch_, op_.units, tile_.rows, T(1), tile_.source, tile_.rows,
                       tile_.target_adjoint, tile_.rows, T(1), gradient, n_patch_);
            return;
        }
        const Index n_runs = (n_columns_ + kColumnRun - 1) / kColumnRun;
        for (Index run = 0; run < n_runs; ++run) {
            const Index begin = n_columns_ * run / n_runs, end = n_columns_ * (run + 1) / n_runs;
            in_blocks<6, 4, 2, 1>(0, op_.units, [&](Index unit, auto units) {
                in_blocks<kBlockSide, 1>(0, n_patch_, [&](Index entry, auto entries) {
                    gradient_block<decltype(entries)::value, decltype(units)::value>(gradient, entry, unit, begin, end);
                });
            });
        }
    }

    // Each row's own gradient, as [parameter][row].
    void jacobian(T* out, Index stride) const {
        for (Index u = 0; u < op_.units; ++u) {
            for (Index k = 0; k < n_patch_; ++k)
                sum_by_row(out + (u * n_patch_ + k) * stride, u, [&, from = patch_entry(k)](Index at) {
                    return load(from + at);
                });
            if (op_.biased)
                sum_by_row(out + (op_.units * n_patch_ + u) * stride, u,
                           [](Index) { return Batch<T>(T(1)); });
        }
    }

private:
    // With fewer columns, adding across each vector would cost more than the products.
    static constexpr Index kFewColumns = 8;
    // Six units' adjoints over this many columns stay in the first-level cache.
    static constexpr Index kColumnRun = 100;

    bool is_dense() const { return op_.corners.size == 1 && n_patch_ == op_.source.size; }
    const T* adjoint_of(Index unit) const { return tile_.target_adjoint + unit * unit_stride_; }
    const T* patch_entry(Index k) const { return tile_.source + op_.patch.at[k] * tile_.rows; }

    Index corner_of(Index column) const {
        const Index at = column * kWidth<T>;
        return (op_.corners.at[at >> shift_] << shift_) + (at & (tile_.rows - 1));
    }

    template <int Columns, int Units>
    void forward_block(const T* params, Index column, Index unit) const {
        const T* weights = params + unit * n_patch_;
        Index corner[Columns];
        Batch<T> sum[Units][Columns];
        GB_UNROLL for (int c = 0; c < Columns; ++c) {
            corner[c] = corner_of(column + c);
            GB_UNROLL for (int u = 0; u < Units; ++u)
                sum[u][c] = op_.biased ? params[op_.units * n_patch_ + unit + u] : T(0);
        }
        for (Index k = 0; k < n_patch_; ++k) {
            const T* from = patch_entry(k);
            Batch<T> x[Columns];
            GB_UNROLL for (int c = 0; c < Columns; ++c) x[c] = load(from + corner[c]);
            GB_UNROLL for (int u = 0; u < Units; ++u) {
                const Batch<T> weight(weights[u * n_patch_ + k]);
                GB_UNROLL for (int c = 0; c < Columns; ++c)
                    sum[u][c] = xsimd::fma(weight, x[c], sum[u][c]);
            }
        }
        T* const to = tile_.target + unit * unit_stride_ + column * kWidth<T>;
        const Index stride = unit_stride_;
        GB_UNROLL for (int u = 0; u < Units; ++u)
            GB_UNROLL for (int c = 0; c < Columns; ++c) store(to + u * stride + c * kWidth<T>, sum[u][c]);
    }

    template <int Columns, int Entries>
    void backward_block(const T* params, Index column, Index entry) const {
        Index corner[Columns];
        Batch<T> sum[Entries][Columns];
        GB_UNROLL for (int c = 0; c < Columns; ++c) {
            corner[c] = corner_of(column + c);
            GB_UNROLL for (int k = 0; k < Entries; ++k) sum[k][c] = T(0);
        }
        for (Index u = 0; u < op_.units; ++u) {
            const T* from = adjoint_of(u) + column * kWidth<T>;
            Batch<T> adjoint[Columns];
            GB_UNROLL for (int c = 0; c < Columns; ++c) adjoint[c] = load(from + c * kWidth<T>);
            GB_UNROLL for (int k = 0; k < Entries; ++k) {
                const Batch<T> weight(params[u * n_patch_ + entry + k]);
                GB_UNROLL for (int c = 0; c < Columns; ++c)
                    sum[k][c] = xsimd::fma(weight, adjoint[c], sum[k][c]);
            }
        }
        GB_UNROLL for (int k = 0; k < Entries; ++k) {
            T* const to = tile_.source_adjoint + op_.patch.at[entry + k] * tile_.rows;
            GB_UNROLL for (int c = 0; c < Columns; ++c) add_to(to + corner[c], sum[k][c]);
        }
    }

    template <int Entries, int Units>
    void gradient_block(T* gradient, Index entry, Index unit, Index begin, Index end) const {
        const T* from[Entries];
        Batch<T> sum[Units][Entries];
        GB_UNROLL for (int k = 0; k < Entries; ++k) {
            from[k] = patch_entry(entry + k);
            GB_UNROLL for (int u = 0; u < Units; ++u) sum[u][k] = T(0);
        }
        for (Index column = begin; column < end; ++column) {
            const Index corner = corner_of(column);
            Batch<T> x[Entries];
            GB_UNROLL for (int k = 0; k < Entries; ++k) x[k] = load(from[k] + corner);
            GB_UNROLL for (int u = 0; u < Units; ++u) {
                const Batch<T> adjoint = load(adjoint_of(unit + u) + column * kWidth<T>);
                GB_UNROLL for (int k = 0; k < Entries; ++k)
                    sum[u][k] = xsimd::fma(adjoint, x[k], sum[u][k]);
            }
        }
        GB_UNROLL for (int u = 0; u < Units; ++u)
            GB_UNROLL for (int k = 0; k < Entries; ++k)
                gradient[(unit + u) * n_patch_ + entry + k] += xsimd::reduce_add(sum[u][k]);
    }

    template <class Input>
    void sum_by_row(T* out, Index unit, Input input_at) const {
        const Index rows = tile_.rows;
        const T* adjoint = adjoint_of(unit);
        for (Index p = 0; p < op_.corners.size; ++p, adjoint += rows) {
            const Index corner = op_.corners.at[p] * rows;
            for (Index r = 0; r < rows; r += kWidth<T>) {
                const Batch<T> term = load(adjoint + r) * input_at(corner + r);
                store(out + r, p == 0 ? term : term + load(out + r));
            }
        }
    }

    const Op op_;
    const LayerTile<T> tile_;
    const Index shift_, n_patch_, unit_stride_, n_columns_;
};

}  // namespace gb::GB_ISA::layers
