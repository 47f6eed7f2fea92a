// Matrix products whose factors are lists of vectors, which need not lie together in memory.
//
// Both work on elements [start, stop) of every vector, in blocks whose sums or coefficients fill
// the registers.
#pragma once

#include "kernels/simd.hpp"

namespace gb::GB_ISA {

template <class T>
struct VectorSet {
    T* const* vectors;
    Index count;
};
using Vectors = VectorSet<const double>;

// Visit blocks of up to four of `down` things by up to five of `across`, or three with 16 registers.
template <class Visit>
inline void in_register_blocks(Index down, Index across, Visit visit) {
    in_blocks<4, 1>(0, down, [&](Index j, auto height) {
        const auto block = [&](Index k, auto width) { visit(j, height, k, width); };
        if constexpr (kLanes == 8) in_blocks<5, 4, 3, 2, 1>(0, across, block);
        else in_blocks<3, 2, 1>(0, across, block);
    });
}

// out[j * right.count + k] += left[j]' right[k]
inline void add_products(Vectors left, Vectors right, Index start, Index stop, double* out) {
    in_register_blocks(left.count, right.count, [&](Index j, auto height, Index k, auto width) {
        constexpr int kDown = decltype(height)::value, kAcross = decltype(width)::value;
        Vec sums[kDown][kAcross];
        GB_UNROLL for (int a = 0; a < kDown; ++a)
            GB_UNROLL for (int b = 0; b < kAcross; ++b) sums[a][b] = 0.0;
        Index i = start;
        for (; i + kLanes <= stop; i += kLanes) {
            Vec with[kAcross];
            GB_UNROLL for (int b = 0; b < kAcross; ++b) with[b] = load(right.vectors[k + b] + i);
            GB_UNROLL for (int a = 0; a < kDown; ++a) {
                const Vec own = load(left.vectors[j + a] + i);
                GB_UNROLL for (int b = 0; b < kAcross; ++b) sums[a][b] = xsimd::fma(own, with[b], sums[a][b]);
            }
        }
        double* const corner = out + j * right.count + k;
        GB_UNROLL for (int a = 0; a < kDown; ++a)
            GB_UNROLL for (int b = 0; b < kAcross; ++b) corner[a * right.count + b] += xsimd::reduce_add(sums[a][b]);
        for (; i < stop; ++i)
            for (int a = 0; a < kDown; ++a)
                for (int b = 0; b < kAcross; ++b)
                    corner[a * right.count + b] += left.vectors[j + a][i] * right.vectors[k + b][i];
    });
}

// out[k] += sum over j of coefs[j * out.count + k] terms[j]
inline void add_combinations(Vectors terms, const double* coefs, Index start, Index stop, VectorSet<double> out) {
    in_register_blocks(terms.count, out.count, [&](Index j, auto height, Index k, auto width) {
        constexpr int kDown = decltype(height)::value, kAcross = decltype(width)::value;
        const double* const corner = coefs + j * out.count + k;
        const double* from[kDown];
        double* to[kAcross];
        Vec times[kDown][kAcross];
        GB_UNROLL for (int a = 0; a < kDown; ++a) from[a] = terms.vectors[j + a];
        GB_UNROLL for (int b = 0; b < kAcross; ++b) to[b] = out.vectors[k + b];
        GB_UNROLL for (int a = 0; a < kDown; ++a)
            GB_UNROLL for (int b = 0; b < kAcross; ++b) times[a][b] = corner[a * out.count + b];
        const Index whole = stop - (stop - start) % kLanes;
        for (Index i = start; i < whole; i += kLanes) {
            Vec own[kDown];
            GB_UNROLL for (int a = 0; a < kDown; ++a) own[a] = load(from[a] + i);
            GB_UNROLL for (int b = 0; b < kAcross; ++b) {
                Vec sum = load(to[b] + i);
                GB_UNROLL for (int a = 0; a < kDown; ++a) sum = xsimd::fma(own[a], times[a][b], sum);
                store(to[b] + i, sum);
            }
        }
        for (Index i = whole; i < stop; ++i)
            for (int a = 0; a < kDown; ++a)
                for (int b = 0; b < kAcross; ++b) to[b][i] += from[a][i] * corner[a * out.count + b];
    });
}

}  // namespace gb::GB_ISA
