// Products with chosen columns, read where they lie. Unlike a tile, this touches no other column.
#pragma once

#include "coordinate.hpp"
#include "kernels/tile.hpp"

namespace gb::GB_ISA {

inline bool is_plain(const Column& column) {
    const bool aligned = reinterpret_cast<std::uintptr_t>(column.data) % 8 == 0;
    return column.storage == Storage::f64 && column.stride == 8 && !column.rows && aligned;
}

// Rows [start, start + count) of a column as doubles: in place if they can be, else in `buffer`.
inline const double* doubles(const Column& column, Index start, Index count, double* buffer) {
    if (is_plain(column)) return reinterpret_cast<const double*>(column.data) + start;
    read(column, start, count, buffer);
    return buffer;
}

// Sum term(get) over i < n, where get(p) is p[i]: a vector at a time, and then a number at a time.
template <class Term>
inline double sum_of(Index n, Term term) {
    Vec sums[4] = {0.0, 0.0, 0.0, 0.0};
    Index i = 0;
    for (; i + 4 * kLanes <= n; i += 4 * kLanes)
        for (int k = 0; k < 4; ++k) sums[k] += term([=](const double* p) { return load(p + i + k * kLanes); });
    for (; i + kLanes <= n; i += kLanes) sums[0] += term([=](const double* p) { return load(p + i); });
    double total = xsimd::reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < n; ++i) total += term([=](const double* p) { return p[i]; });
    return total;
}

void combine(const SelectionView&, Index start, Index stop, Index count, const double* coefs, double* out);
void correlate(const SelectionView&, Index start, Index stop, Index count, const double* values, double* out);
void moments(const DesignView&, Index slot, const double* weights, double* mean, double* variance);

}  // namespace gb::GB_ISA
