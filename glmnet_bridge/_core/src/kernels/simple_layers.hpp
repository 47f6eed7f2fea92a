// Placing, pooling, dropout and batch normalisation. Going backwards, each adds to its source's adjoint.
#pragma once

#include <cmath>

#include "kernels/layer_tile.hpp"

namespace gb::GB_ISA::layers {

template <class T>
void place_forward(const Op& op, const LayerTile<T> tile) {
    if (op.first_write) clear(tile.target, op.target.size * tile.rows);
    for (Index i = 0; i < op.source.size; ++i) {
        T* const to = tile.target + op.corners.at[i] * tile.rows;
        for (Index r = 0; r < tile.rows; r += kWidth<T>) add_to(to + r, load(tile.source + i * tile.rows + r));
    }
}

template <class T>
void place_backward(const Op& op, const LayerTile<T> tile) {
    for (Index i = 0; i < op.source.size; ++i) {
        const T* const from = tile.target_adjoint + op.corners.at[i] * tile.rows;
        for (Index r = 0; r < tile.rows; r += kWidth<T>)
            add_to(tile.source_adjoint + i * tile.rows + r, load(from + r));
    }
}

template <class T>
void max_pool_forward(const Op& op, const LayerTile<T> tile) {
    const Table corners = op.corners, patch = op.patch;
    for (Index p = 0; p < corners.size; ++p)
        for (Index r = 0; r < tile.rows; r += kWidth<T>) {
            const T* const corner = tile.source + corners.at[p] * tile.rows + r;
            Batch<T> most = load(corner + patch.at[0] * tile.rows);
            for (Index k = 1; k < patch.size; ++k) {
                const Batch<T> x = load(corner + patch.at[k] * tile.rows);
                most = xsimd::select((x > most) | xsimd::isnan(x), x, most);
            }
            store(tile.target + p * tile.rows + r, most);
        }
}

// Of tied entries, the first takes the whole adjoint.
template <class T>
void max_pool_backward(const Op& op, const LayerTile<T> tile) {
    const Table corners = op.corners, patch = op.patch;
    const Batch<T> zero(T(0));
    for (Index p = 0; p < corners.size; ++p)
        for (Index r = 0; r < tile.rows; r += kWidth<T>) {
            const Batch<T> most = load(tile.target + p * tile.rows + r);
            Batch<T> unclaimed = load(tile.target_adjoint + p * tile.rows + r);
            for (Index k = 0; k < patch.size; ++k) {
                const Index at = (corners.at[p] + patch.at[k]) * tile.rows + r;
                const auto wins = load(tile.source + at) == most;
                add_to(tile.source_adjoint + at, xsimd::select(wins, unclaimed, zero));
                unclaimed = xsimd::select(wins, zero, unclaimed);
            }
        }
}

inline std::uint32_t scramble(std::uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

// to += mask * from. The mask is a hash of the seed, feature and row, so it need not be stored.
template <class T>
void add_thinned(const Op& op, const LayerTile<T> tile, const Walk<T>& walk, const T* from, T* to) {
    const double rate = walk.training ? op.rate : 0;
    const auto threshold = static_cast<std::uint32_t>(rate * 4294967296.0);
    const T boost = T(1 / (1 - rate));
    const std::uint32_t seed = scramble(std::uint32_t(walk.seed)) ^ std::uint32_t(walk.seed >> 32);
    for (Index i = 0; i < op.source.size; ++i, from += tile.rows, to += tile.rows) {
        const std::uint32_t feature = scramble(scramble(std::uint32_t(op.target.start + i)) + seed);
        for (Index r = 0; r < tile.rows; ++r) {
            const std::uint32_t draw = scramble(feature + 0x9e3779b9u * std::uint32_t(tile.first_row + r));
            to[r] += T(draw >= threshold) * boost * from[r];
        }
    }
}

template <class T>
class BatchNorm {
public:
    BatchNorm(const Op& op, const LayerTile<T>& tile, const T* state)
        : tile_(tile), channels_(op.units), span_(op.source.size / op.units * tile.rows),
          state_(state + op.state), epsilon_(op.rate) {}

    // Squares are taken about the tile's own mean, so that float32 loses nothing to cancellation.
    void add_moments(double* moments) const {
        const double count = double(span_ / tile_.rows * tile_.live_rows);
        for (Index c = 0; c < channels_; ++c) {
            Batch<T> sum(T(0)), residue(T(0)), squares(T(0));
            each_live(c, [&](Index at, Batch<T> live) { sum += live * load(tile_.source + at); });
            const T centre = T(xsimd::reduce_add(sum) / count);
            each_live(c, [&](Index at, Batch<T> live) {
                const Batch<T> centred = live * (load(tile_.source + at) - centre);
                residue += centred;
                squares += centred * centred;
            });
            const double rest = xsimd::reduce_add(residue);
            moments[c] += count * centre + rest;
            moments[channels_ + c] += xsimd::reduce_add(squares) + centre * (count * centre + 2 * rest);
        }
    }

    void pull_through_moments(const T* pull) const {
        for (Index c = 0; c < channels_; ++c) {
            const T mean = state_[c], intercept = pull[c], slope = pull[channels_ + c];
            each_live(c, [&](Index at, Batch<T> live) {
                add_to(tile_.source_adjoint + at, live * (intercept + slope * (load(tile_.source + at) - mean)));
            });
        }
    }

    void forward(const T* params) const {
        for (Index c = 0; c < channels_; ++c) {
            const T mean = state_[c], scale = params[c] * precision(c), shift = params[channels_ + c];
            for (Index at = c * span_; at < (c + 1) * span_; at += kWidth<T>)
                store(tile_.target + at, (load(tile_.source + at) - mean) * scale + shift);
        }
    }

    // With the mean and variance held fixed.
    void backward(const T* params) const {
        for (Index c = 0; c < channels_; ++c) {
            const T scale = params[c] * precision(c);
            for (Index at = c * span_; at < (c + 1) * span_; at += kWidth<T>)
                add_to(tile_.source_adjoint + at, load(tile_.target_adjoint + at) * scale);
        }
    }

    void add_gradient(T* gradient) const {
        for (Index c = 0; c < channels_; ++c) {
            Batch<T> sum(T(0));
            for (Index at = c * span_; at < (c + 1) * span_; at += kWidth<T>)
                sum += load(tile_.target_adjoint + at) * (load(tile_.source + at) - state_[c]);
            gradient[c] += xsimd::reduce_add(sum) * precision(c);
            gradient[channels_ + c] += total(tile_.target_adjoint + c * span_, span_);
        }
    }

    void jacobian(T* out, Index stride) const {
        for (Index c = 0; c < channels_; ++c) {
            T *const by_scale = out + c * stride, *const by_shift = out + (channels_ + c) * stride;
            const T mean = state_[c], scale = precision(c);
            clear(by_scale, tile_.rows);
            clear(by_shift, tile_.rows);
            for (Index at = c * span_; at < (c + 1) * span_; at += kWidth<T>) {
                const Batch<T> adjoint = load(tile_.target_adjoint + at);
                add_to(by_scale + at % tile_.rows, adjoint * (load(tile_.source + at) - mean) * scale);
                add_to(by_shift + at % tile_.rows, adjoint);
            }
        }
    }

private:
    T precision(Index c) const { return T(1 / std::sqrt(state_[channels_ + c] + epsilon_)); }

    // Visit a channel's vectors, each with ones in its live rows and zeros in the rest.
    template <class Visit>
    void each_live(Index c, Visit visit) const {
        for (Index r = 0; r < tile_.live_rows; r += kWidth<T>) {
            T flags[kWidth<T>];
            for (Index lane = 0; lane < kWidth<T>; ++lane) flags[lane] = r + lane < tile_.live_rows;
            const Batch<T> live = load(flags);
            for (Index at = c * span_ + r; at < (c + 1) * span_; at += tile_.rows) visit(at, live);
        }
    }

    const LayerTile<T> tile_;
    const Index channels_, span_;
    const T* const state_;
    const double epsilon_;
};

}  // namespace gb::GB_ISA::layers
