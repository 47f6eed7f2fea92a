// What one operation of a network sees of one tile of rows.
#pragma once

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
inline void add_to(T* to, Batch<T> value) { store(to, load(to) + value); }

template <class T>
inline void clear(T* values, Index count) { std::memset(values, 0, count * sizeof(T)); }

}  // namespace gb::GB_ISA::layers
