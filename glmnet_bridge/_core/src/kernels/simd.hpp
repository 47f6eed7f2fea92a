// Vectors of the instruction set being compiled for.
//
// Everything under kernels/ lives in namespace gb::GB_ISA and avoids the standard containers: an
// inline function shared between builds could reach a processor that lacks its instructions.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <new>
#include <type_traits>
#include <xsimd/xsimd.hpp>

#include "dispatch.hpp"

namespace gb::GB_ISA {

template <class T>
using Batch = xsimd::batch<T>;
using Vec = Batch<double>;

constexpr Index kLanes = Vec::size;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
inline Batch<T> load(const T* from) { return Batch<T>::load_unaligned(from); }
template <class T>
inline void store(T* to, Batch<T> value) { value.store_unaligned(to); }

constexpr Index round_up(Index count, Index multiple) { return (count + multiple - 1) / multiple * multiple; }
constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }

template <class T>
constexpr Index kWidth = Batch<T>::size;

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

// Zeroed working memory, aligned to a cache line.
template <class T>
class Scratch {
public:
    explicit Scratch(Index count)
        : data_(static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{64}))) {
        std::memset(data_, 0, count * sizeof(T));
    }
    ~Scratch() { ::operator delete(data_, std::align_val_t{64}); }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;

    operator T*() const { return data_; }
    T* data() const { return data_; }

private:
    T* data_;
};

}  // namespace gb::GB_ISA
