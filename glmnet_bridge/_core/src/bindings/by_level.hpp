// Row-major matrices with a row for each random effect, and small ones applied to each level's rows.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "../blas.hpp"
#include "bindings/crossed.hpp"

namespace gb::mixed {

using Matrix = std::vector<double>;

inline double dot(const double* a, const double* b, Index n) { return std::inner_product(a, a + n, b, 0.0); }

inline void add_multiple(double* __restrict to, double multiple, const double* __restrict from, Index n) {
    for (Index k = 0; k < n; ++k) to[k] += multiple * from[k];
}

// A'B, for matrices of `n_rows` rows, and of `a_width` and `b_width` columns.
inline Matrix cross(const Matrix& a, Index a_width, const Matrix& b, Index b_width, Index n_rows) {
    Matrix out(a_width * b_width);
    blas::gemm('N', 'T', b_width, a_width, n_rows, 1.0, b.data(), b_width, a.data(), a_width, 0.0, out.data(), b_width);
    return out;
}

// AB, for a square B of `width` columns.
inline Matrix times_square(const Matrix& a, const Matrix& b, Index width) {
    Matrix out(a.size());
    const Index n_rows = static_cast<Index>(a.size()) / width;
    blas::gemm('N', 'N', width, n_rows, width, 1.0, b.data(), width, a.data(), width, 0.0, out.data(), width);
    return out;
}

// Inverts a symmetric matrix in place. Returns its log determinant, or NaN unless it is positive.
inline double invert(Matrix& matrix, Index size) {
    if (blas::potrf(size, matrix.data()) != 0) return NAN;
    double logdet = 0;
    for (Index j = 0; j < size; ++j) logdet += 2 * std::log(matrix[j * size + j]);
    blas::potri(size, matrix.data());
    for (Index j = 0; j < size; ++j)
        for (Index i = j; i < size; ++i) matrix[i * size + j] = matrix[j * size + i];
    return logdet;
}

// A matrix over a row's slots that has a block for each grouping, as Lambda does.
struct BySlot {
    const double* values;
    Index n_slots;
    bool transposed = false;

    double operator()(const Grouping& grouping, Index s, Index t) const {
        if (transposed) std::swap(s, t);
        return values[(grouping.first_slot + s) * n_slots + grouping.first_slot + t];
    }
    BySlot transpose() const { return {values, n_slots, !transposed}; }
};

// Calls visit(grouping, level, s, t) for each pair of effects of each level, which is its first column.
template <class Visit>
void for_level_pairs(const CrossedStructure& structure, Visit visit) {
    for (const Grouping& grouping : structure.groupings) {
        const Index end = grouping.first_column + grouping.size();
        for (Index level = grouping.first_column; level < end; level += grouping.width)
            for (Index s = 0; s < grouping.width; ++s)
                for (Index t = 0; t < grouping.width; ++t) visit(grouping, level, s, t);
    }
}

// Multiplies each level's rows of x, which has `count` columns, by its grouping's block.
inline Matrix by_level(const CrossedStructure& structure, const BySlot& matrix, const Matrix& x, Index count) {
    Matrix out(x.size());
    for_level_pairs(structure, [&](const Grouping& grouping, Index level, Index s, Index t) {
        add_multiple(&out[(level + s) * count], matrix(grouping, s, t), &x[(level + t) * count], count);
    });
    return out;
}

// Adds a multiple of the sum over the levels of ab' to a matrix over the slots.
inline void add_outer_by_level(const CrossedStructure& structure, double multiple, const Matrix& a, const Matrix& b,
                               Index count, double* out) {
    for_level_pairs(structure, [&](const Grouping& grouping, Index level, Index s, Index t) {
        out[(grouping.first_slot + s) * structure.n_slots + grouping.first_slot + t] +=
            multiple * dot(&a[(level + s) * count], &b[(level + t) * count], count);
    });
}

// A column for each of the `entries` of Lambda: the derivative of Lambda Lambda' in it, times `scores`.
inline Matrix covariance_moves(const CrossedStructure& structure, const BySlot& lambda, const In<Index, 2>& entries,
                               const Matrix& scores) {
    const Index n = extent(entries);
    Matrix moves(structure.size * n);
    for (Index j = 0; j < n; ++j)
        for (const Grouping& grouping : structure.groupings) {
            const Index a = entries(j, 0) - grouping.first_slot, b = entries(j, 1) - grouping.first_slot;
            if (std::min(a, b) < 0 || std::max(a, b) >= grouping.width) continue;
            const Index end = grouping.first_column + grouping.size();
            for (Index level = grouping.first_column; level < end; level += grouping.width)
                for (Index s = 0; s < grouping.width; ++s) {
                    moves[(level + a) * n + j] += lambda(grouping, s, b) * scores[level + s];
                    moves[(level + s) * n + j] += lambda(grouping, s, b) * scores[level + a];
                }
        }
    return moves;
}

template <class Array>
bool has_shape(const Array& array, Index n_rows, Index n_columns) {
    return extent(array) == n_rows && extent(array, 1) == n_columns;
}

}  // namespace gb::mixed
