// The nonzero B-splines of a tile's rows, computed from the variables as they are read.
#pragma once

#include <type_traits>

#include "design.hpp"
#include "kernels/simd.hpp"

namespace gb::GB_ISA {

// A run fills one of these vectors, or two.
using RunVec = std::conditional_t<(kLanes > kOrder), xsimd::make_sized_batch_t<double, kOrder>, Vec>;
constexpr Index kRunLanes = RunVec::size;

inline RunVec load_run(const double* from) { return RunVec::load_unaligned(from); }

class SplineRuns {
public:
    explicit SplineRuns(const DesignView& design);

    void load_rows(Index start, Index count);

    void add_matvec(const double* coefs, double* out) const;
    void add_transpose_matvec(const double* v, double* sums) const;
    // Adds the weighted products of the runs with each other to the Gram's spline table.
    void add_products(const double* weights, double* table) const;

    // Calls visit(slot, value) for each of a row's nonzeros.
    template <class Visit>
    void for_each(Index row, Visit visit) const {
        for (Index k = 0; k < n_runs_ * kOrder; ++k) visit(firsts(row)[k / kOrder] + k % kOrder, values(row)[k]);
    }

    // These three take a vector, or rows of a matrix, that begin at `first_slot`.
    void add_row(Index row, double multiple, double* sums, Index first_slot = 0) const {
        const std::int32_t* first = firsts(row);
        const double* run = values(row);
        for (Index r = 0, n_runs = n_runs_; r < n_runs; ++r)
            for (Index k = 0; k < kOrder; k += kRunLanes) {
                double* to = sums + (first[r] - first_slot) + k;
                xsimd::fma(load_run(run + r * kOrder + k), RunVec(multiple), load_run(to)).store_unaligned(to);
            }
    }
    double row_product(Index row, const double* coefs, Index first_slot = 0) const {
        const std::int32_t* first = firsts(row);
        const double* run = values(row);
        RunVec sum = 0.0;
        for (Index r = 0; r < n_runs_; ++r)
            for (Index k = 0; k < kOrder; k += kRunLanes)
                sum = xsimd::fma(load_run(run + r * kOrder + k), load_run(coefs + (first[r] - first_slot) + k), sum);
        return xsimd::reduce_add(sum);
    }
    double quadratic_form(Index row, const double* matrix, Index width, Index first_slot) const;

private:
    // A row's runs are in order of their slots. These are the first slot of each, and their values.
    const std::int32_t* firsts(Index row) const { return firsts_ + row * n_runs_; }
    const double* values(Index row) const { return values_ + row * n_runs_ * kOrder; }
    void load_spline(const Spline& spline, Index start, Index first_run);

    const DesignView& design_;
    const Index n_runs_;
    Index count_ = 0;
    Scratch<std::int32_t> firsts_;
    Scratch<double> values_;
};

}  // namespace gb::GB_ISA
