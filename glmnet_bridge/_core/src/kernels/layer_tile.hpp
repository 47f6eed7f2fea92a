// What one operation of a network sees of one tile of rows.
#pragma once

#include <type_traits>

#include "kernels/simd.hpp"
#include "network.hpp"

namespace gb::GB_ISA::layers {

template <class T>
struct LayerTile {
    Index rows;        // the stride between features
    Index live_rows;   // the rest repeat the last live row, and have zero adjoints
    Index first_row;
    const T* source;
    T* target;
    T* source_adjoint;
    const T* target_adjoint;
};

template <class T>
constexpr Index kWidth = Batch<T>::size;

template <class T>
inline void add_to(T* to, Batch<T> value) { store(to, load(to) + value); }

template <class T>
inline void clear(T* values, Index count) { std::memset(values, 0, count * sizeof(T)); }

template <class T>
inline T total(const T* values, Index count) {
    Batch<T> sum(T(0));
    for (Index i = 0; i < count; i += kWidth<T>) sum += load(values + i);
    return xsimd::reduce_add(sum);
}

// Sums stay in registers only if every loop over them is unrolled.
#define GB_UNROLL GB_UNROLL_BY(8)

template <int N>
using Count = std::integral_constant<int, N>;

// Cover [begin, end) with blocks of each size in turn: visit(start, size as a type).
template <int... Sizes, class Visit>
inline void in_blocks(Index begin, Index end, Visit visit) {
    const auto cover = [&](auto size) {
        for (; begin + size <= end; begin += size) visit(begin, size);
    };
    (cover(Count<Sizes>{}), ...);
}

}  // namespace gb::GB_ISA::layers
