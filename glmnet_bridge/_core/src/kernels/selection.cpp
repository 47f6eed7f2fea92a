#include "kernels/selection.hpp"

namespace gb::GB_ISA {
namespace {

constexpr Index kRun = 4096;  // rows at a time: long enough for the hardware to prefetch
constexpr int kTogether = 4;  // columns at a time, which share each load of the row vector

// Up to kTogether centred columns. Spare places repeat the first.
struct Group {
    const double* values[kTogether];
    const double* upcoming[kTogether];  // the next group's, to prefetch
    double centres[kTogether];
    Index places[kTogether];
    int size = 0;

    void add(const SelectionView& chosen, Index place, Index start, Index rows, double* buffers) {
        const Column& column = chosen.design->raw[chosen.slots[place]];
        const double* found = doubles(column, start, rows, buffers + size * rows);
        const Column& later = chosen.design->raw[chosen.slots[lesser(place + kTogether, chosen.n_dense - 1)]];
        const double* next = is_plain(later) ? doubles(later, start, rows, nullptr) : found;
        for (int g = size; g < (size ? size + 1 : kTogether); ++g)
            values[g] = found, upcoming[g] = next, centres[g] = chosen.centres[place], places[g] = place;
        ++size;
    }

    void add_multiples(const double* coefs, Index rows, double* __restrict out) const {
        double times[kTogether];
        for (int g = 0; g < kTogether; ++g) times[g] = g < size ? coefs[places[g]] : 0;
        Index i = 0;
        for (; i + kLanes <= rows; i += kLanes) {
            Vec sum = load(out + i);
            for (int g = 0; g < kTogether; ++g) sum = xsimd::fma(load(values[g] + i) - centres[g], Vec(times[g]), sum);
            store(out + i, sum);
        }
        for (; i < rows; ++i)
            for (int g = 0; g < size; ++g) out[i] += (values[g][i] - centres[g]) * times[g];
    }

    void add_products(const double* with, Index rows, double* out) const {
        Vec sums[kTogether] = {0.0, 0.0, 0.0, 0.0};
        Index i = 0;
        for (; i + kLanes <= rows; i += kLanes)
            for (int g = 0; g < kTogether; ++g) {
                prefetch_to_l2(upcoming[g] + i);
                sums[g] = xsimd::fma(load(values[g] + i) - centres[g], load(with + i), sums[g]);
            }
        for (int g = 0; g < size; ++g) {
            double total = xsimd::reduce_add(sums[g]);
            for (Index rest = i; rest < rows; ++rest) total += (values[g][rest] - centres[g]) * with[rest];
            out[places[g]] += total;
        }
    }
};

// Call on_group(group, first row, rows) for the dense columns that are `wanted`, and
// on_block(first place, cells, multipliers or null, first row, rows) for the blocks, a run at a time.
template <class Wanted, class OnGroup, class OnBlock>
void visit(const SelectionView& chosen, Index start, Index stop, Wanted wanted, OnGroup on_group, OnBlock on_block) {
    const Index longest = lesser(kRun, stop - start);
    Scratch<double> buffers(kTogether * longest);
    Scratch<std::int32_t> cells(chosen.n_blocks ? longest : 0);
    for (Index at = start; at < stop; at += kRun) {
        const Index rows = lesser(kRun, stop - at);
        Group group;
        for (Index place = 0; place < chosen.n_dense; ++place) {
            if (wanted(place)) group.add(chosen, place, at, rows, buffers);
            if (group.size == kTogether || (group.size && place + 1 == chosen.n_dense)) {
                on_group(group, at - start, rows);
                group.size = 0;
            }
        }
        Index place = chosen.n_dense;
        for (Index b = 0; b < chosen.n_blocks; ++b) {
            const Block& block = chosen.design->blocks[chosen.blocks[b]];
            read_codes(block, at, rows, cells);
            const bool plain = block.multiplier.storage == Storage::ones;
            const double* times = plain ? nullptr : doubles(block.multiplier, at, rows, buffers);
            on_block(place, cells.data(), times, at - start, rows);
            place += block.n_cells;
        }
    }
}

}  // namespace

void combine(const SelectionView& chosen, Index start, Index stop, Index count, const double* coefs, double* out) {
    const Index length = stop - start, width = chosen.width;
    const auto in_use = [&](Index place) {
        for (Index k = 0; k < count; ++k)
            if (coefs[k * width + place] != 0) return true;
        return false;
    };
    const auto on_group = [&](const Group& group, Index at, Index rows) {
        for (Index k = 0; k < count; ++k) group.add_multiples(coefs + k * width, rows, out + k * length + at);
    };
    const auto on_block = [&](Index place, const std::int32_t* cells, const double* times, Index at, Index rows) {
        for (Index k = 0; k < count; ++k) {
            const double* of_cell = coefs + k * width + place;
            double* __restrict to = out + k * length + at;
            for (Index i = 0; i < rows; ++i) to[i] += of_cell[cells[i]] * (times ? times[i] : 1);
        }
    };
    visit(chosen, start, stop, in_use, on_group, on_block);
}

void correlate(const SelectionView& chosen, Index start, Index stop, Index count, const double* values, double* out) {
    const Index length = stop - start, width = chosen.width;
    const auto on_group = [&](const Group& group, Index at, Index rows) {
        for (Index k = 0; k < count; ++k) group.add_products(values + k * length + at, rows, out + k * width);
    };
    const auto on_block = [&](Index place, const std::int32_t* cells, const double* times, Index at, Index rows) {
        for (Index k = 0; k < count; ++k) {
            const double* from = values + k * length + at;
            double* __restrict of_cell = out + k * width + place;
            for (Index i = 0; i < rows; ++i) of_cell[cells[i]] += from[i] * (times ? times[i] : 1);
        }
    };
    visit(chosen, start, stop, [](Index) { return true; }, on_group, on_block);
}

void moments(const DesignView& design, Index slot, const double* weights, double* mean, double* variance) {
    const Index n = design.n_rows;
    double buffer[kRun];
    const auto total = [&](auto term) {
        double sum = 0;
        for (Index at = 0; at < n; at += kRun) {
            const Index rows = lesser(kRun, n - at);
            const double* x = doubles(design.raw[slot], at, rows, buffer);
            sum += sum_of(rows, [&](auto get) { return get(weights + at) * term(get(x)); });
        }
        return sum;
    };
    // Measured from one of its own values, a constant column has a variance of exactly zero.
    Index first = 0;
    while (first < n && weights[first] == 0) ++first;
    const double origin = first < n ? *doubles(design.raw[slot], first, 1, buffer) : 0;
    const double centre = *mean = origin + total([=](auto x) { return x - origin; });
    *variance = total([=](auto x) { return (x - centre) * (x - centre); });
}

}  // namespace gb::GB_ISA
