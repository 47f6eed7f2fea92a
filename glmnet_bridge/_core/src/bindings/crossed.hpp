// The sparse Cholesky factor of M = Z'WZ + P for nested and crossed groupings. `linalg/crossed.py`
// has the notation.
//
// A "column" is an effect's place in Z, and its "position" is its turn to be eliminated. A lower
// triangle is stored by position, each from its diagonal down: first the sparse ones, which list
// their rows, and then the dense corner, as LAPACK has it. M, its factor L and the selected entries
// of its inverse all have that one layout.
//
// Reference: Davis (2006), Direct Methods for Sparse Linear Systems, chapter 4.
#pragma once

#include <cstdint>
#include <vector>

#include "bindings/common.hpp"

namespace gb {

using Triangle = std::vector<double>;

struct Grouping {
    Index n_levels, width, first_column, first_slot;
    Index first_position = 0;

    Index size() const { return n_levels * width; }
};

// Where L has its nonzeros, and where each row of Z adds to them.
class CrossedStructure {
public:
    // Row i has the columns `slots[i]`. Grouping g has `n_levels[g]` levels of `widths[g]` effects.
    CrossedStructure(In<Index, 2> slots, In<Index> n_levels, In<Index> widths);

    Index n_corner() const { return size - n_sparse; }
    Index n_entries() const { return starts[n_sparse] + n_corner() * n_corner(); }
    Index diagonal(Index j) const {
        return j < n_sparse ? starts[j] : starts[n_sparse] + (j - n_sparse) * (n_corner() + 1);
    }

    // The entry that joins effect s of the level at position j with effect t of the level that
    // begins `offset` entries down that level's first column. An offset of 0 needs t >= s.
    Index entry(Index j, Index s, Index offset, Index t) const { return diagonal(j + s) + offset + t - s; }

    // Whether each grouping is nested in the next, and all are eliminated in their own order.
    bool is_nested() const;

    // Z'WZ, from each row's values of Z and of WZ.
    Triangle gram(const double* values, const double* weighted) const;

    // Calls visit(entry, slot, other_slot) for each pair of row i's slots, once.
    template <class Visit>
    void for_slot_pairs(Index i, Visit visit) const {
        const Index n = static_cast<Index>(groupings.size());
        const std::int32_t* offset = row_offsets.data() + i * (n * (n - 1) / 2);
        for (Index a = 0; a < n; ++a) {
            const Index j = row_positions[i * n + a];
            for (Index b = a; b < n; ++b) {
                const Grouping &first = groupings[a], &second = groupings[b];
                const Index down = b == a ? 0 : *offset++;
                for (Index s = 0; s < first.width; ++s)
                    for (Index t = b == a ? s : 0; t < second.width; ++t)
                        visit(entry(j, s, down, t), first.first_slot + s, second.first_slot + t);
            }
        }
    }

    // For the entries e <= f below the diagonal of sparse position j, calls visit(f, entry) with the
    // entry that joins their rows. That always exists, since eliminating j fills it.
    template <class Visit>
    void for_fill(Index j, Index e, Visit visit) const {
        const Index k = rows[e], end = starts[j + 1];
        Index at = diagonal(k);
        if (k >= n_sparse) {
            for (Index f = e; f < end; ++f) visit(f, at + rows[f] - k);
            return;
        }
        for (Index f = e; f < end; ++f) {
            while (rows[at] != rows[f]) ++at;
            visit(f, at);
        }
    }

    Index n_rows, n_slots, size = 0, n_sparse = 0;
    std::vector<Grouping> groupings;  // in the order of elimination
    std::vector<Index> columns;       // of each position
    std::vector<Index> starts;        // of each sparse position among `rows`, and last their number
    std::vector<std::int32_t> rows;
    std::vector<std::int32_t> row_positions;  // of each row's level of each grouping
    std::vector<std::int32_t> row_offsets;    // for each row and pair of groupings, as in `entry`
};

class CrossedFactor {
public:
    // Factors M, whose storage it takes over.
    CrossedFactor(const CrossedStructure& structure, Triangle matrix);

    double logdet() const;

    // Overwrites the `count` columns of a row-major matrix b with the solution of Mx = b.
    void solve(double* b, Index count) const;

    // The inverse of M wherever L has an entry.
    const Triangle& selected_inverse();

    const CrossedStructure& structure;
    Triangle factor;
    bool positive;

private:
    Triangle inverse_;
};

void bind_crossed(nb::module_& module);
void bind_linear_mixed(nb::module_& module);
void bind_small_mixed(nb::module_& module);

}  // namespace gb
