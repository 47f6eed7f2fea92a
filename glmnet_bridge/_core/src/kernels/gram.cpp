#include "kernels/gram.hpp"

#include "kernels/cross_products.hpp"

namespace gb::GB_ISA {
namespace {

// Up to this many columns a register-blocked kernel beats dsyrk, which spends its time packing.
constexpr Index kWidestNarrow = kLanes == 8 ? 112 : kLanes == 4 ? 64 : 24;
// The block of sums held in registers: 32 of them with AVX-512, otherwise 16.
constexpr int kDown = kLanes == 8 ? 4 : 3, kAcross = 4;
constexpr Index kBlockSize = kDown * kAcross * kLanes;

Index lane_sums_size(Index n_dense) {
    return round_up(n_dense, kDown) / kDown * (round_up(n_dense, kAcross) / kAcross) * kBlockSize;
}

// Sums stay spread over the lanes until the last tile, which saves a reduction for each tile.
void add_block(const double* weighted, const double* plain, Index rows, double* lanes, Ahead ahead) {
    Vec sum[kDown][kAcross];
    for (int a = 0; a < kDown; ++a)
        for (int b = 0; b < kAcross; ++b) sum[a][b] = 0.0;
    for (Index i = 0; i < rows; i += kLanes) {
        ahead.prefetch(i);
        Vec left[kDown];
        for (int a = 0; a < kDown; ++a) left[a] = load(weighted + a * kTilePitch + i);
        for (int b = 0; b < kAcross; ++b) {
            const Vec right = load(plain + b * kTilePitch + i);
            for (int a = 0; a < kDown; ++a) sum[a][b] = xsimd::fma(left[a], right, sum[a][b]);
        }
    }
    GB_UNROLL_BY(4) for (int a = 0; a < kDown; ++a)
        GB_UNROLL_BY(4) for (int b = 0; b < kAcross; ++b) {
            double* to = lanes + (a * kAcross + b) * kLanes;
            store(to, load(to) + sum[a][b]);
        }
}

void scale_columns(const Tile& tile, Index first, Index count, const double* by, double* out) {
    for (Index j = 0; j < count; ++j)
        for (Index i = 0; i < tile.padded; i += kLanes)
            store(out + j * kTilePitch + i, load(tile.column(first + j) + i) * load(by + i));
}

}  // namespace

Gram::Gram(Tile& tile, double* packed)
    : tile_(tile),
      design_(tile.design),
      packed_(packed),
      narrow_(design_.n_dense <= kWidestNarrow),
      carries_v_(design_.n_dense + 2 <= design_.pitch && !design_.n_runs),
      lane_sums_(packed && narrow_ ? lane_sums_size(design_.n_dense) : 0),
      weighted_(!packed ? 0 : (narrow_ ? kDown : design_.n_dense) * kTilePitch),
      by_row_(packed && design_.n_blocks ? design_.pitch * kTileRows : 0),
      cell_sums_(packed ? (design_.first_spline_slot - design_.n_dense) * design_.pitch : 0) {}

void Gram::add(const double* weights, const double* v, double* sums) {
    if (narrow_) {
        add_narrow(weights, v, sums);
    } else {
        for (Index j = 0; j < design_.n_dense; ++j) sums[j] += tile_.hold(j, v);
        add_wide(weights);
    }
    if (!carries_v_) tile_.add_cell_totals(v, sums);
    if (design_.n_blocks) add_coded(weights, v);
    if (design_.n_runs) add_splines(weights);
}

void Gram::add_splines(const double* weights) {
    const Index origin = design_.first_spline_slot, width = design_.n_slots - origin;
    double* const table = packed_ + design_.spline_table;
    for (Index i = 0; i < tile_.count; ++i) {
        for (Index j = 0; j < design_.n_dense; ++j)
            tile_.splines.add_row(i, weights[i] * tile_.column(j)[i], table + j * width, origin);
        for (Index b = 0; b < design_.n_blocks; ++b) {
            const double* times = tile_.multiplier(b);
            const Index slot = design_.blocks[b].first_slot + tile_.codes(b)[i];
            tile_.splines.add_row(i, times ? weights[i] * times[i] : weights[i], table + slot * width, origin);
        }
    }
    tile_.splines.add_products(weights, table);
}

void Gram::add_narrow(const double* weights, const double* v, double* sums) {
    double* lanes = lane_sums_;
    Index prefetched = 0;
    for (Index j = 0; j < design_.n_dense; j += kDown) {
        for (Index k = j; k < lesser(j + kDown, design_.n_dense); ++k) sums[k] += tile_.hold(k, v);
        scale_columns(tile_, j, kDown, weights, weighted_);
        for (Index k = 0; k < lesser(j + kDown, design_.n_dense); k += kAcross, lanes += kBlockSize)
            add_block(weighted_, tile_.column(k), tile_.padded, lanes, tile_.upcoming(prefetched++));
    }
}

void Gram::finish(double* sums) {
    if (!packed_) return;
    const Index first = design_.n_dense * design_.pitch;
    for (Index k = first; k < design_.first_spline_slot * design_.pitch; ++k) packed_[k] += cell_sums_[k - first];
    if (carries_v_)
        for (Index slot = design_.n_dense; slot < design_.first_spline_slot; ++slot)
            sums[slot] += cell_sums_[(slot - design_.n_dense) * design_.pitch + design_.n_dense + 1];
    double* diagonal = packed_ + design_.n_slots * design_.pitch;
    for (Index b = 0; b < design_.n_blocks; ++b) {
        const Block& block = design_.blocks[b];
        if (tile_.multiplier(b)) continue;
        for (Index slot = block.first_slot; slot < block.first_slot + block.n_cells; ++slot)
            diagonal[slot] = packed_[slot * design_.pitch + design_.n_dense];
    }
    if (!narrow_) return;
    const double* lanes = lane_sums_;
    for (Index j = 0; j < design_.n_dense; j += kDown)
        for (Index k = 0; k < lesser(j + kDown, design_.n_dense); k += kAcross, lanes += kBlockSize)
            for (int a = 0; a < kDown && j + a < design_.n_dense; ++a)
                for (int b = 0; b < kAcross && k + b <= j + a; ++b)
                    packed_[(j + a) * design_.pitch + k + b] +=
                        xsimd::reduce_add(load(lanes + (a * kAcross + b) * kLanes));
}

void Gram::add_wide(const double* weights) {
    const Index width = design_.n_dense;
    alignas(64) double roots[kTileRows];
    bool negative = false;
    for (Index i = 0; i < tile_.padded; i += kLanes) {
        negative |= xsimd::any(load(weights + i) < 0.0);
        store(roots + i, xsimd::sqrt(load(weights + i)));
    }
    scale_columns(tile_, 0, width, negative ? weights : roots, weighted_);
    if (negative)
        blas::gemm('T', 'N', width, width, tile_.count, 1.0, weighted_.data(), kTilePitch,
                   tile_.column(0), kTilePitch, 1.0, packed_, design_.pitch);
    else
        add_cross_products<double>({weighted_, width, tile_.padded, kTilePitch}, packed_, design_.pitch);
}

// Adds each row of the dense slots, weighted, to its cell in every block. Rows are the outer loop:
// a small factor's cells recur at once, and the other blocks fill the wait for each to be stored.
template <int kVectors>
void Gram::add_dense_to_cells(Index first_column) {
    const Index pitch = design_.pitch, rows = tile_.count, n_blocks = design_.n_blocks;
    const Block* blocks = design_.blocks;
    const std::int32_t* cells = tile_.codes(0);
    double* const sums = cell_sums_ + first_column;
    const Index n_dense = design_.n_dense;
    for (Index i = 0; i < rows; ++i) {
        Vec row[kVectors];
        for (int k = 0; k < kVectors; ++k) row[k] = load(by_row_ + i * pitch + first_column + k * kLanes);
        for (Index b = 0; b < n_blocks; ++b) {
            double* to = sums + (blocks[b].first_slot - n_dense + cells[b * kTileRows + i]) * pitch;
            const double* times = tile_.multiplier(b);
            const Vec factor = times ? times[i] : 1.0;
            for (int k = 0; k < kVectors; ++k)
                store(to + k * kLanes, xsimd::fma(row[k], factor, load(to + k * kLanes)));
        }
    }
}

void Gram::add_coded(const double* weights, const double* v) {
    const Index rows = tile_.count, pitch = design_.pitch, width = design_.n_dense;
    double* __restrict by_row = by_row_;
    for (Index j = 0; j < width; ++j)
        for (Index i = 0; i < rows; ++i) by_row[i * pitch + j] = tile_.column(j)[i] * weights[i];
    // The weight rides in a spare place, and so sums to the diagonal of a block of indicators.
    for (Index i = 0; i < rows; ++i) by_row[i * pitch + width] = weights[i];
    if (carries_v_)
        for (Index i = 0; i < rows; ++i) by_row[i * pitch + width + 1] = v[i];
    const Index last = width + carries_v_;
    for (Index j = 0; j <= last; j += 4 * kLanes) switch ((last - j) / kLanes) {
        case 0: add_dense_to_cells<1>(j); break;
        case 1: add_dense_to_cells<2>(j); break;
        case 2: add_dense_to_cells<3>(j); break;
        default: add_dense_to_cells<4>(j);
    }
    for (Index block = 0; block < design_.n_blocks; ++block) add_cell_products(block, weights);
}

// Adds a block's products with earlier blocks and, if it has a multiplier, with itself.
void Gram::add_cell_products(Index a, const double* weights) {
    const Index rows = tile_.count;
    const std::int32_t* cells = tile_.codes(a);
    alignas(64) double scaled[kTileRows];
    if (const double* times = tile_.multiplier(a)) {
        double* diagonal = packed_ + design_.n_slots * design_.pitch + design_.blocks[a].first_slot;
        for (Index i = 0; i < rows; ++i) {
            scaled[i] = weights[i] * times[i];
            diagonal[cells[i]] += scaled[i] * times[i];
        }
        weights = scaled;
    }
    for (Index b = 0; b < a; ++b) {
        double* table = packed_ + design_.cross[a * design_.n_blocks + b];
        const Index across = design_.blocks[b].n_cells;
        const std::int32_t* others = tile_.codes(b);
        if (const double* times = tile_.multiplier(b))
            for (Index i = 0; i < rows; ++i) table[cells[i] * across + others[i]] += weights[i] * times[i];
        else
            GB_UNROLL_BY(4) for (Index i = 0; i < rows; ++i) table[cells[i] * across + others[i]] += weights[i];
    }
}

}  // namespace gb::GB_ISA
