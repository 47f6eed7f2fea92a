// A DesignView, with the arrays that it points into kept alive.
#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "../design.hpp"
#include "bindings/common.hpp"

namespace gb {

using AnyColumn = nb::ndarray<nb::ro, nb::ndim<1>, nb::device::cpu>;
using MaybeColumn = std::optional<AnyColumn>;
using RawSource = std::optional<nb::ndarray<nb::ro, nb::device::cpu>>;  // a column, or a matrix of them as rows
using BlockSource = std::tuple<AnyColumn, Index, MaybeColumn>;  // codes, cells, multiplier
using MarginSource = std::tuple<AnyColumn, In<double>, In<double, 2>>;  // x, knots, pieces
using SplineSource = std::tuple<std::vector<MarginSource>, MaybeColumn, Index, MaybeColumn>;

class Design {
public:
    Design(Index n_rows, std::vector<RawSource> raw, std::vector<BlockSource> blocks,
           std::vector<SplineSource> splines, std::optional<In<Index>> rows, In<double> shift,
           std::optional<In<double, 2>> derived);
    Design(const Design&) = delete;

    void check_rows(Index start, Index stop) const {
        require(0 <= start && start <= stop && stop <= view.n_rows, "rows out of range");
    }

    DesignView view;

private:
    Column column_of(const MaybeColumn& array) const;
    Block block_of(const MaybeColumn& codes, Index n_cells, const MaybeColumn& multiplier) const;
    void add_raw(const RawSource& source);
    Column on_rows(Column column, Index length) const;
    void add_spline(const SplineSource& source);
    void lay_out_gram();

    std::vector<RawSource> raw_arrays_;
    std::vector<BlockSource> block_arrays_;
    std::vector<SplineSource> spline_arrays_;
    std::optional<In<Index>> rows_;
    In<double> shift_;
    std::optional<In<double, 2>> derived_;
    Index rows_reach_ = 0;
    std::vector<Column> raw_;
    std::vector<Block> blocks_;
    std::vector<Spline> splines_;
    std::vector<Index> cross_;
};

// Where each slot comes among `slots`, or -1.
std::vector<Index> places_of(const DesignView& view, const In<Index>& slots);

// Writes the packed product of slots s and t to out[row[s], column[t]], where both have places.
// Products that the packing leaves out are zero, and are not written.
void unpack_gram_entries(const DesignView& view, const double* sums, const std::vector<Index>& row,
                         const std::vector<Index>& column, Index width, double* out);

// The data of an optional vector that must have a value for each row.
inline const double* per_row(const std::optional<In<double>>& values, Index n_rows, Index start = 0) {
    if (!values) return nullptr;
    require(extent(*values) == n_rows, "a vector needs one value for each row");
    return values->data() + start;
}

}  // namespace gb
