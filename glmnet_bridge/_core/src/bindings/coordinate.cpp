#include "../coordinate.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <numeric>

#include "bindings/design.hpp"

using namespace nb::literals;

namespace gb {
namespace {

using Stopping = std::tuple<double, double, Index>;                  // absolute, relative, sweeps
using SparseColumns = std::tuple<In<Index>, In<Index>, In<double>>;  // starts, rows, values

void require_below(const In<Index>& indices, Index limit, const char* message) {
    const auto inside = [=](Index index) { return 0 <= index && index < limit; };
    require(std::all_of(indices.data(), indices.data() + extent(indices), inside), message);
}

class Selection {
public:
    Selection(const Design& design, In<Index> slots, In<double> centres, In<Index> blocks)
        : design_(design),
          slots_(slots.data(), slots.data() + extent(slots)),
          blocks_(blocks.data(), blocks.data() + extent(blocks)),
          centres_(centres.data(), centres.data() + extent(centres)) {
        require(extent(centres) == extent(slots), "centres needs one value for each slot");
        require_below(slots, design.view.n_raw, "a slot is out of range");
        require_below(blocks, design.view.n_blocks, "a block is out of range");
        Index width = extent(slots);
        for (const Index block : blocks_) width += design.view.blocks[block].n_cells;
        view = {&design.view, extent(slots), extent(blocks), width, slots_.data(), centres_.data(), blocks_.data()};
    }
    Selection(const Selection&) = delete;

    void combine(Index start, Index stop, In<double, 2> coefs, Out<double, 2> out) const {
        check(start, stop, coefs, out);
        nb::gil_scoped_release released;
        active_coordinate_kernels().combine(view, start, stop, extent(out), coefs.data(), out.data());
    }

    void correlate(Index start, Index stop, In<double, 2> values, Out<double, 2> out) const {
        check(start, stop, out, values);
        nb::gil_scoped_release released;
        active_coordinate_kernels().correlate(view, start, stop, extent(out), values.data(), out.data());
    }

    SelectionView view;

private:
    template <class ByColumn, class ByRow>
    void check(Index start, Index stop, const ByColumn& by_column, const ByRow& by_row) const {
        design_.check_rows(start, stop);
        require(extent(by_column) == extent(by_row) && extent(by_column, 1) == view.width &&
                    extent(by_row, 1) == stop - start, "wrong shape");
    }

    const Design& design_;
    std::vector<Index> slots_, blocks_;
    std::vector<double> centres_;
};

// Row s of `out` takes the mean and variance of raw slot first + s.
void column_moments(const Design& design, Index first, In<double> weights, Out<double, 2> out) {
    require(0 <= first && first <= design.view.n_raw - extent(out) && extent(out, 1) == 2, "wrong shape");
    const double* shares = per_row(weights, design.view.n_rows);
    nb::gil_scoped_release released;
    for (Index s = 0; s < extent(out); ++s)
        active_coordinate_kernels().moments(design.view, first + s, shares, &out(s, 0), &out(s, 1));
}

// The rows of `penalty` are l1, l2, lower and upper; those of `state` are the point and the score.
Subproblem subproblem(const In<double, 2>& penalty, const Out<double, 2>& state, const Stopping& stopping) {
    const Index n = extent(state, 1);
    require(extent(state) == 2 && extent(penalty) == 4 && extent(penalty, 1) == n, "wrong shape");
    const double* terms = penalty.data();
    const auto [absolute, relative, sweeps] = stopping;
    return {n, terms, terms + n, terms + 2 * n, terms + 3 * n, state.data(), state.data() + n, absolute, relative, sweeps};
}

bool descend_gram(In<double, 2> penalty, Out<double, 2> state, Stopping stopping, In<double, 2> gram) {
    const Subproblem task = subproblem(penalty, state, stopping);
    require(extent(gram, 0) == task.size && extent(gram, 1) == task.size, "the Gram has the wrong shape");
    nb::gil_scoped_release released;
    return active_coordinate_kernels().descend_gram(task, gram.data());
}

bool descend_groups(In<double, 2> penalty, Out<double, 2> state, Stopping stopping, In<double, 2> gram,
                    In<Index> group_of) {
    const Subproblem task = subproblem(penalty, state, stopping);
    require(extent(gram, 0) == task.size && extent(gram, 1) == task.size, "the Gram has the wrong shape");
    require(extent(group_of) == task.size, "the groups have the wrong shape");
    std::vector<Index> members(task.size), starts;
    std::iota(members.begin(), members.end(), 0);
    std::stable_sort(members.begin(), members.end(), [&](Index j, Index k) { return group_of(j) < group_of(k); });
    for (Index a = 0; a < task.size; ++a)
        if (a == 0 || group_of(members[a]) != group_of(members[a - 1])) starts.push_back(a);
    const Index count = starts.size();
    starts.push_back(task.size);
    nb::gil_scoped_release released;
    return active_coordinate_kernels().descend_groups(task, {count, starts.data(), members.data()}, gram.data());
}

bool descend_rows(In<double, 2> penalty, Out<double, 2> state, Stopping stopping, const Selection& dense,
                  SparseColumns sparse, In<Index> columns, In<Index> outputs, In<double> scales,
                  In<double, 2> curvature, std::optional<In<double, 2>> shares, Out<double> diagonal) {
    const Subproblem task = subproblem(penalty, state, stopping);
    const auto& [starts, rows, values] = sparse;
    const Index n_rows = dense.view.design->n_rows, n_outputs = extent(curvature);
    require(extent(columns) == task.size && extent(outputs) == task.size && extent(scales) == task.size &&
                extent(diagonal) == task.size, "a vector needs one value for each coordinate");
    require(extent(curvature, 1) == n_rows && (!shares || (extent(*shares) == n_outputs && extent(*shares, 1) == n_rows)),
            "the curvature has the wrong shape");
    require(extent(starts) > 0 && extent(rows) == extent(values), "the sparse columns are malformed");
    require_below(starts, extent(rows) + 1, "a sparse column is out of range");
    require_below(rows, n_rows, "a sparse row is out of range");
    require_below(columns, dense.view.n_dense + extent(starts) - 1, "a column is out of range");
    require_below(outputs, n_outputs, "an output is out of range");
    const RowCurvature form{dense.view, starts.data(), rows.data(), values.data(), columns.data(), outputs.data(),
                            scales.data(), n_outputs, curvature.data(), shares ? shares->data() : nullptr};
    nb::gil_scoped_release released;
    return active_coordinate_kernels().descend_rows(task, form, diagonal.data());
}

}  // namespace

void bind_coordinate(nb::module_& module) {
    nb::class_<Selection>(module, "Selection")
        .def(nb::init<const Design&, In<Index>, In<double>, In<Index>>(), nb::keep_alive<1, 2>())
        .def("combine", &Selection::combine, "start"_a, "stop"_a, "coefs"_a, "out"_a.noconvert())
        .def("correlate", &Selection::correlate, "start"_a, "stop"_a, "values"_a, "out"_a.noconvert());
    module.def("column_moments", column_moments, "design"_a, "first"_a, "weights"_a, "out"_a.noconvert());
    module.def("descend_gram", descend_gram, "penalty"_a, "state"_a.noconvert(), "stopping"_a, "gram"_a);
    module.def("descend_groups", descend_groups, "penalty"_a, "state"_a.noconvert(), "stopping"_a, "gram"_a,
               "groups"_a);
    module.def("descend_rows", descend_rows, "penalty"_a, "state"_a.noconvert(), "stopping"_a, "dense"_a, "sparse"_a,
               "columns"_a, "outputs"_a, "scales"_a, "curvature"_a, "shares"_a.none(), "diagonal"_a.noconvert());
}

}  // namespace gb
