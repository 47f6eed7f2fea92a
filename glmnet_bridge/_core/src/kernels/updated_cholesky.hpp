// A Cholesky factor, H = L L', that follows H as rows and columns join it and leave it.
//
// A new row h of H gives the row L^-1 h of L. Taking a row out of L leaves one entry above the
// diagonal in each later row, which Givens rotations remove. Either costs the square of the size,
// where factoring afresh costs the cube. See Golub and Van Loan, Matrix Computations, section 6.5
// of the fourth edition.
#pragma once

#include "kernels/list.hpp"
#include "kernels/vector_sets.hpp"

namespace gb::GB_ISA {

class UpdatedCholesky {
public:
    // Memory is set aside for `most` rows, but touched only as they come.
    explicit UpdatedCholesky(Index most) { entries_.reserve(offset(most + kBlock)); }

    Index size() const { return rows_.size(); }

    void clear() {
        rows_.clear();
        entries_.clear();
        reciprocals_.clear();
    }

    // Add `count` rows. Entry (i, size() + b) of H is at columns[i * count + b], which is overwritten.
    void append(Index count, double* columns) {
        const Index before = size();
        entries_.resize(offset(before + count));
        for (Index b = 0; b < count; ++b) rows_.push(entries_.data() + offset(before + b));
        double* const* added = rows_.data() + before;
        substitute_forward(before, {added, count}, columns);

        // What is left of the corner is H's Schur complement, which is factored entry by entry.
        const double* corner = columns + before * count;
        sums_.assign_zeros(count * count);
        add_products({added, count}, {added, count}, 0, round_up(before, kLanes), sums_.data());
        for (Index b = 0; b < count; ++b)
            for (Index a = 0; a <= b; ++a) {
                const double entry = corner[a * count + b];
                double rest = entry - sums_[a * count + b];
                for (Index c = before; c < before + a; ++c) rest -= added[a][c] * added[b][c];
                if (a < b) {
                    added[b][before + a] = rest * reciprocals_[before + a];
                } else {
                    added[b][before + b] = std::sqrt(std::fmax(rest, 0.0) + kDamping * entry + 1e-300);
                    reciprocals_.push(1 / added[b][before + b]);
                }
            }
    }

    // Remove row and column `gone` of H. Each later row of L is rotated, and then moves up by one.
    void remove(Index gone) {
        const Index n = size();
        for (Index c = gone; c + 1 < n; ++c) {
            const double* pivot = rows_[c + 1] + c;
            const double reciprocal = reciprocals_[c] = 1 / std::sqrt(pivot[0] * pivot[0] + pivot[1] * pivot[1]);
            const double cosine = pivot[0] * reciprocal, sine = pivot[1] * reciprocal;
            for (Index i = c + 1; i < n; ++i) {
                double* pair = rows_[i] + c;
                const double first = pair[0], second = pair[1];
                pair[0] = cosine * first + sine * second;
                pair[1] = cosine * second - sine * first;
            }
            std::memcpy(rows_[c], rows_[c + 1], (c + 1) * sizeof(double));
        }
        rows_.pop();
        reciprocals_.pop();
        entries_.resize(offset(n - 1));
    }

    // Overwrite `values` with H^-1 times them.
    void solve(double* values) {
        const Index n = size();
        solution_.assign_zeros(round_up(n, kLanes));
        double* x = solution_.data();
        substitute_forward(n, {&x, 1}, values);
        for (Index last = n; last > 0;) {  // back substitution with L', a block of rows at a time
            const Index first = (last - 1) / kBlock * kBlock;
            double negated[kBlock];
            for (Index i = last - 1; i >= first; --i) {
                values[i] = x[i] * reciprocals_[i];
                negated[i - first] = -values[i];
                for (Index c = first; c < i; ++c) x[c] -= values[i] * rows_[i][c];
            }
            add_combinations({rows_.data() + first, last - first}, negated, 0, first, {&x, 1});
            last = first;
        }
    }

private:
    static constexpr Index kBlock = 8;         // rows at a time, and a whole number of vectors
    static constexpr double kDamping = 1e-10;  // of H's diagonal, which lets collinear columns through

    // Where a row of L begins. Rows are padded with zeros to a whole number of blocks, so row i takes
    // kBlock * (i / kBlock + 1) entries, and this is the sum of that over the earlier rows.
    static Index offset(Index row) {
        const Index blocks = row / kBlock;
        return kBlock * (blocks + 1) * (kBlock * blocks / 2 + row % kBlock);
    }

    // Solve with the first n rows of L, for each column of `right`, into the vectors of `out`.
    void substitute_forward(Index n, VectorSet<double> out, const double* right) {
        for (Index first = 0; first < n; first += kBlock) {
            const Index height = lesser(kBlock, n - first);
            sums_.assign_zeros(kBlock * out.count);
            add_products({rows_.data() + first, height}, {out.vectors, out.count}, 0, first, sums_.data());
            for (Index i = first; i < first + height; ++i)
                for (Index b = 0; b < out.count; ++b) {
                    double* x = out.vectors[b];
                    double rest = right[i * out.count + b] - sums_[(i - first) * out.count + b];
                    for (Index c = first; c < i; ++c) rest -= rows_[i][c] * x[c];
                    x[i] = rest * reciprocals_[i];
                }
        }
    }

    List<double> entries_, reciprocals_, sums_, solution_;
    List<double*> rows_;
};

}  // namespace gb::GB_ISA
