#include "kernels/spline_runs.hpp"

#include "kernels/tile.hpp"

namespace gb::GB_ISA {
namespace {

constexpr Index kFewKnots = 24;  // up to here, comparing with them all beats a search

// Count the knots at or below each value, which numbers its piece.
void find_pieces(const Margin& margin, const double* x, Index count, double* pieces) {
    if (margin.n_knots <= kFewKnots) {
        for (Index i = 0; i < count; i += kLanes) {
            Vec below = 0.0;
            for (Index k = 0; k < margin.n_knots; ++k)
                below += xsimd::select(load(x + i) >= margin.knots[k], Vec(1.0), Vec(0.0));
            store(pieces + i, below);
        }
        return;
    }
    for (Index i = 0; i < count; ++i) {
        Index low = 0;
        for (Index left = margin.n_knots; left > 1; left -= left / 2)
            low += margin.knots[low + left / 2] <= x[i] ? left / 2 : 0;
        pieces[i] = low + (margin.knots[low] <= x[i]);
    }
}

// Write each row's nonzero B-splines, `pitch` runs apart, and the number of the first from `origin`.
void evaluate(const Margin& margin, Index start, Index count, Index pitch, std::int32_t origin,
              std::int32_t* __restrict firsts, double* __restrict values) {
    alignas(64) double x[kTileRows], found[kTileRows];
    std::int32_t offsets[kTileRows], intervals[kTileRows];
    read(margin.x, start, count, x);
    for (Index i = count; i % kLanes; ++i) x[i] = 0;
    find_pieces(margin, x, count, found);
    const auto last = static_cast<std::int32_t>(margin.n_knots - 2);
    for (Index i = 0; i < count; ++i) {
        const auto number = static_cast<std::int32_t>(found[i]), interval = number - (number > 0);
        offsets[i] = number * std::int32_t{kPiece};
        intervals[i] = origin + (interval < last ? interval : last);
    }
    const double* const pieces = margin.pieces;
    for (Index i = 0; i < count; ++i) {
        const double* piece = pieces + offsets[i];
        const RunVec t = (x[i] - piece[0]) * piece[1];
        for (Index k = 0; k < kOrder; k += kRunLanes) {
            RunVec value = load_run(piece + 2 + k);
            for (Index power = 1; power < kOrder; ++power)
                value = xsimd::fma(value, t, load_run(piece + 2 + power * kOrder + k));
            value.store_unaligned(values + i * pitch * kOrder + k);
        }
        firsts[i * pitch] = intervals[i];
    }
}

}  // namespace

SplineRuns::SplineRuns(const DesignView& design)
    : design_(design), n_runs_(design.n_runs), firsts_(n_runs_ * kTileRows), values_(n_runs_ * kTileRows * kOrder) {}

void SplineRuns::load_rows(Index start, Index count) {
    count_ = count;
    for (Index s = 0, run = 0; s < design_.n_splines; ++s) {
        load_spline(design_.splines[s], start, run);
        run += design_.splines[s].n_margins == 1 ? 1 : kOrder;
    }
}

void SplineRuns::load_spline(const Spline& spline, Index start, Index first_run) {
    const Index pitch = n_runs_, across = spline.margins[0].n_splines();
    std::int32_t* firsts = firsts_ + first_run;
    double* values = values_ + first_run * kOrder;
    evaluate(spline.margins[0], start, count_, pitch, static_cast<std::int32_t>(spline.cells.first_slot), firsts, values);
    if (spline.cells.codes.storage != Storage::ones) {
        std::int32_t cells[kTileRows];
        read_codes(spline.cells, start, count_, cells);
        const Index size = spline.n_margins == 1 ? across : across * spline.margins[1].n_splines();
        for (Index i = 0; i < count_; ++i) firsts[i * pitch] += cells[i] * size;
    }
    if (spline.cells.multiplier.storage != Storage::ones) {
        double times[kTileRows];
        read(spline.cells.multiplier, start, count_, times);
        for (Index i = 0; i < count_; ++i)
            for (Index k = 0; k < kOrder; ++k) values[i * pitch * kOrder + k] *= times[i];
    }
    if (spline.n_margins == 1) return;
    std::int32_t downs[kTileRows];
    double others[kTileRows * kOrder];
    evaluate(spline.margins[1], start, count_, 1, 0, downs, others);
    for (Index i = 0; i < count_; ++i)
        for (Index r = kOrder - 1; r >= 0; --r) {  // the first run is the others' source
            double* row = values + i * pitch * kOrder;
            for (Index k = 0; k < kOrder; k += kRunLanes)
                (load_run(row + k) * others[i * kOrder + r]).store_unaligned(row + r * kOrder + k);
            firsts[i * pitch + r] = firsts[i * pitch] + (downs[i] + r) * across;
        }
}

void SplineRuns::add_matvec(const double* coefs, double* out) const {
    for (Index i = 0; i < count_; ++i) out[i] += row_product(i, coefs);
}

void SplineRuns::add_transpose_matvec(const double* v, double* sums) const {
    for (Index i = 0; i < count_; ++i) add_row(i, v[i], sums);
}

// Rows are the outer loop: runs overlap, and a load waits long for a store that covers part of it.
void SplineRuns::add_products(const double* weights, double* table) const {
    const Index origin = design_.first_spline_slot, width = design_.n_slots - origin, n_runs = n_runs_;
    for (Index i = 0; i < count_; ++i) {
        const std::int32_t* first = firsts(i);
        const double* run = values(i);
        for (Index a = 0; a < n_runs; ++a) {
            double* const block = table + first[a] * width;
            RunVec weighted[kOrder];
            for (Index j = 0; j < kOrder; ++j) weighted[j] = weights[i] * run[a * kOrder + j];
            for (Index b = 0; b <= a; ++b)
                for (Index k = 0; k < kOrder; k += kRunLanes) {
                    const RunVec other = load_run(run + b * kOrder + k);
                    double* to = block + (first[b] - origin) + k;
                    for (Index j = 0; j < kOrder; ++j)
                        xsimd::fma(other, weighted[j], load_run(to + j * width)).store_unaligned(to + j * width);
                }
        }
    }
}

double SplineRuns::quadratic_form(Index row, const double* matrix, Index width, Index first_slot) const {
    const std::int32_t* first = firsts(row);
    const double* run = values(row);
    RunVec form = 0.0;
    for (Index a = 0; a < n_runs_; ++a) {
        RunVec own[kOrder];
        for (Index j = 0; j < kOrder; ++j) own[j] = run[a * kOrder + j];
        for (Index b = 0; b <= a; ++b)
            for (Index k = 0; k < kOrder; k += kRunLanes) {
                const double* from = matrix + first[a] * width + (first[b] - first_slot) + k;
                RunVec sum = own[0] * load_run(from);
                for (Index j = 1; j < kOrder; ++j) sum = xsimd::fma(own[j], load_run(from + j * width), sum);
                form = xsimd::fma(b < a ? sum + sum : sum, load_run(run + b * kOrder + k), form);
            }
    }
    return xsimd::reduce_add(form);
}

}  // namespace gb::GB_ISA
