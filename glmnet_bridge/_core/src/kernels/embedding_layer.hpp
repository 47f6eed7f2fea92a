// An embedding: each input is a position among its own rows of a table, and the output is their sum.
//
// A whole position picks one row, as a factor's level does. Any other mixes two, as a number does
// between knots. So the cost is set by the inputs, however long the table.
#pragma once

#include "kernels/layer_tile.hpp"

namespace gb::GB_ISA::layers {

template <class T>
class Embedding {
public:
    Embedding(const Op& op, const LayerTile<T>& tile)
        : tile_(tile), n_inputs_(op.source.size), units_(op.units),
          n_params_(op.units * op.corners.at[n_inputs_]), lows_(tile.rows * n_inputs_),
          highs_(tile.rows * n_inputs_), shares_(tile.rows * n_inputs_), by_row_(tile.rows * units_) {
        for (Index j = 0; j < n_inputs_; ++j) {
            const auto first = std::int32_t(op.corners.at[j]), units = std::int32_t(units_);
            const auto last = std::int32_t(op.corners.at[j + 1] - first - 1);
            const T* const __restrict source = tile.source + j * tile.rows;
            std::int32_t *const __restrict low = lows_ + j * tile.rows, *const __restrict high = highs_ + j * tile.rows;
            T* const __restrict share = shares_ + j * tile.rows;
            for (Index r = 0; r < tile.rows; ++r) {
                const T given = source[r], above = given > 0 ? given : T(0);
                const T position = above < T(last) ? above : T(last);
                const auto whole = std::int32_t(position), row = whole < last ? whole : last;
                low[r] = (first + row) * units;
                high[r] = (first + row + (row < last)) * units;
                share[r] = given == given ? position - T(row) : given;
            }
        }
    }

    void forward(const T* table) const {
        const Index n_vectors = units_ / kWidth<T>;
        in_blocks<8, 4, 2, 1>(0, n_vectors, [&](Index vector, auto vectors) {
            for (Index r = 0; r < tile_.rows; ++r)
                gather<decltype(vectors)::value>(table + vector * kWidth<T>, r, vector * kWidth<T>);
        });
        transpose(by_row_, units_, tile_.rows, n_vectors * kWidth<T>, tile_.target, tile_.rows);
        for (Index u = n_vectors * kWidth<T>; u < units_; ++u) {
            T* const to = tile_.target + u * tile_.rows;
            clear(to, tile_.rows);
            for (Index j = 0; j < n_inputs_; ++j)
                for (Index r = 0; r < tile_.rows; ++r) {
                    const auto [low, high, share] = pick(r, j);
                    to[r] += table[low + u] + share * (table[high + u] - table[low + u]);
                }
        }
    }

    // At a whole position, the slope is that above it.
    void backward(const T* table) const {
        for (Index j = 0; j < n_inputs_; ++j)
            for (Index r = 0; r < tile_.rows; ++r) {
                const auto [low, high, share] = pick(r, j);
                if (tile_.source[j * tile_.rows + r] < 0) continue;
                for (Index u = 0; u < units_; ++u)
                    tile_.source_adjoint[j * tile_.rows + r] += adjoint(r, u) * (table[high + u] - table[low + u]);
            }
    }

    void add_gradient(T* gradient) const {
        const Index n_vectors = units_ / kWidth<T>;
        transpose(tile_.target_adjoint, tile_.rows, n_vectors * kWidth<T>, tile_.rows, by_row_, units_);
        for (Index r = 0; r < tile_.live_rows; ++r) {
            in_blocks<8, 4, 2, 1>(0, n_vectors, [&](Index vector, auto vectors) {
                scatter<decltype(vectors)::value>(gradient + vector * kWidth<T>, r, vector * kWidth<T>);
            });
            for (Index u = n_vectors * kWidth<T>; u < units_; ++u) share_out(r, u, gradient, 1);
        }
    }

    void jacobian(T* out, Index stride) const {
        for (Index k = 0; k < n_params_; ++k) clear(out + k * stride, tile_.rows);
        for (Index r = 0; r < tile_.rows; ++r)
            for (Index u = 0; u < units_; ++u) share_out(r, u, out + r, stride);
    }

private:
    // Where two rows of the table start, and the share of the second.
    struct Pick {
        std::int32_t low, high;
        T share;
    };

    Pick pick(Index r, Index j) const {
        const Index at = j * tile_.rows + r;
        return {lows_[at], highs_[at], shares_[at]};
    }

    T adjoint(Index r, Index u) const { return tile_.target_adjoint[u * tile_.rows + r]; }

    // Both sides of the matrix are whole numbers of vectors.
    static void transpose(const T* from, Index from_stride, Index down, Index across, T* to, Index to_stride) {
        Batch<T> square[kWidth<T>];
        for (Index i = 0; i < down; i += kWidth<T>)
            for (Index j = 0; j < across; j += kWidth<T>) {
                for (Index k = 0; k < kWidth<T>; ++k) square[k] = load(from + (i + k) * from_stride + j);
                xsimd::transpose(square, square + kWidth<T>);
                for (Index k = 0; k < kWidth<T>; ++k) store(to + (j + k) * to_stride + i, square[k]);
            }
    }

    template <int Vectors>
    void gather(const T* table, Index r, Index unit) const {
        Batch<T> sum[Vectors];
        GB_UNROLL for (int v = 0; v < Vectors; ++v) sum[v] = T(0);
        for (Index j = 0; j < n_inputs_; ++j) {
            const auto [low, high, share] = pick(r, j);
            const Batch<T> upper(share), lower(1 - share);
            GB_UNROLL for (int v = 0; v < Vectors; ++v) {
                sum[v] = xsimd::fma(lower, load(table + low + v * kWidth<T>), sum[v]);
                sum[v] = xsimd::fma(upper, load(table + high + v * kWidth<T>), sum[v]);
            }
        }
        GB_UNROLL for (int v = 0; v < Vectors; ++v) store(by_row_ + r * units_ + unit + v * kWidth<T>, sum[v]);
    }

    template <int Vectors>
    void scatter(T* gradient, Index r, Index unit) const {
        Batch<T> adjoints[Vectors];
        GB_UNROLL for (int v = 0; v < Vectors; ++v) adjoints[v] = load(by_row_ + r * units_ + unit + v * kWidth<T>);
        const auto add = [&](T* to, Batch<T> share) {
            GB_UNROLL for (int v = 0; v < Vectors; ++v)
                store(to + v * kWidth<T>, xsimd::fma(share, adjoints[v], load(to + v * kWidth<T>)));
        };
        for (Index j = 0; j < n_inputs_; ++j) {
            const auto [low, high, share] = pick(r, j);
            add(gradient + low, 1 - share);
            if (share != 0) add(gradient + high, share);
        }
    }

    void share_out(Index r, Index u, T* out, Index stride) const {
        for (Index j = 0; j < n_inputs_; ++j) {
            const auto [low, high, share] = pick(r, j);
            out[(low + u) * stride] += (1 - share) * adjoint(r, u);
            out[(high + u) * stride] += share * adjoint(r, u);
        }
    }

    const LayerTile<T> tile_;
    const Index n_inputs_, units_, n_params_;
    const Scratch<std::int32_t> lows_, highs_;
    const Scratch<T> shares_;
    const Scratch<T> by_row_;  // [row][unit], so that vectors run along a row of the table
};

}  // namespace gb::GB_ISA::layers
