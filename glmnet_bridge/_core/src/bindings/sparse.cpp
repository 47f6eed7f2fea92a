// Sums and products over grouped rows, and over sparse matrices in compressed rows.
#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "bindings/common.hpp"

using namespace nb::literals;

namespace gb {
namespace {

bool all_below(const Index* begin, const Index* end, Index size) {
    Index signs = 0;
    for (; begin < end; ++begin) signs |= *begin | (size - 1 - (*begin & INT64_MAX));
    return signs >= 0;
}

void check(const In<Index>& starts, const In<Index>& columns, const In<double>& values, Index width) {
    const Index n_rows = extent(starts) - 1, count = extent(columns);
    require(n_rows >= 0 && starts(0) == 0 && starts(n_rows) == count && extent(values) == count, "wrong length");
    for (Index i = 0; i < n_rows; ++i) require(starts(i) <= starts(i + 1), "the rows are out of order");
    require(all_below(columns.data(), columns.data() + count, width), "a column is out of range");
}

// The entries of F times a symmetric matrix, only where F has its own.
void sampled_product(In<Index> starts, In<Index> columns, In<double> values, In<double, 2> matrix, Out<double> out) {
    const Index width = extent(matrix, 0);
    require(extent(matrix, 1) == width && extent(out) == extent(values), "wrong shape");
    check(starts, columns, values, width);
    nb::gil_scoped_release released;
    const Index* column = columns.data();
    const double* value = values.data();
    for (Index i = 0; i + 1 < extent(starts); ++i)
        for (Index e = starts(i), first = e, last = starts(i + 1); e < last; ++e) {
            const double* row = matrix.data() + column[e] * width;
            double sum = 0;
            for (Index f = first; f < last; ++f) sum += row[column[f]] * value[f];
            out(e) = sum;
        }
}

void check_slots(const In<Index, 2>& slots, const In<double, 2>& values, Index n_rows, Index size) {
    require(extent(slots) == n_rows && extent(values) == n_rows && extent(values, 1) == extent(slots, 1),
            "wrong shape");
    require(all_below(slots.data(), slots.data() + slots.size(), size), "a slot is out of range");
}

// out = Zx, where row i of Z has `values[i]` in the columns `slots[i]`.
void slots_times(In<Index, 2> slots, In<double, 2> values, In<double> x, Out<double> out) {
    check_slots(slots, values, extent(out), extent(x));
    nb::gil_scoped_release released;
    const Index n_rows = extent(slots), n_slots = extent(slots, 1), *slot = slots.data();
    const double *value = values.data(), *effects = x.data();
    for (Index i = 0; i < n_rows; ++i) {
        double sum = 0;
        for (Index e = 0; e < n_slots; ++e) sum += *value++ * effects[*slot++];
        out.data()[i] = sum;
    }
}

// out += Z'x
void slots_transpose_times(In<Index, 2> slots, In<double, 2> values, In<double> x, Out<double> out) {
    check_slots(slots, values, extent(x), extent(out));
    nb::gil_scoped_release released;
    const Index n_rows = extent(slots), n_slots = extent(slots, 1), *slot = slots.data();
    const double* value = values.data();
    double* sums = out.data();
    for (Index i = 0; i < n_rows; ++i) {
        const double multiple = x.data()[i];
        for (Index e = 0; e < n_slots; ++e) sums[*slot++] += *value++ * multiple;
    }
}

// Adds each row of `columns`, weighted, to the rows of `cross` that its `slots` name.
void add_slot_sums(In<Index, 2> slots, In<double, 2> columns, In<double> weights, Out<double, 2> cross) {
    const Index n_rows = extent(slots), n_slots = extent(slots, 1), width = extent(columns, 1);
    require(extent(weights) == n_rows && extent(columns) == n_rows && extent(cross, 1) == width, "wrong shape");
    const Index* slot = slots.data();
    require(all_below(slot, slot + n_rows * n_slots, extent(cross)), "a slot is out of range");
    nb::gil_scoped_release released;
    for (Index i = 0; i < n_rows; ++i, slot += n_slots) {
        const double *__restrict row = columns.data() + i * width, weight = weights(i);
        for (Index e = 0; e < n_slots; ++e) {
            double* __restrict to = cross.data() + slot[e] * width;
            for (Index j = 0; j < width; ++j) to[j] += weight * row[j];
        }
    }
}

// Rows in order of a first grouping, of which level l has rows starts[l] to starts[l + 1].
struct Sweep {
    Index n_levels, n_slots, width;
    const Index *starts, *slots;
    const double *weights, *inverses, *others;
    double *first, *out;
};

// Sweeps `Count` columns, from `column` on. If `Slots` is 0, their number is known only at run time.
template <Index Count, Index Slots>
void sweep_columns(const Sweep s, Index column) {
    const Index n_slots = Slots ? Slots : s.n_slots;
    const auto of_others = [&](Index i) {
        std::array<double, Count> sum{};
        for (Index e = 0; e < n_slots; ++e) {
            const double* own = s.others + s.slots[i * n_slots + e] * s.width + column;
            for (Index j = 0; j < Count; ++j) sum[j] = e ? sum[j] + own[j] : own[j];
        }
        return sum;
    };
    for (Index l = 0; l < s.n_levels; ++l) {
        double effect[Count], *first = s.first + l * s.width + column;
        for (Index j = 0; j < Count; ++j) effect[j] = first[j];
        for (Index i = s.starts[l]; i < s.starts[l + 1]; ++i) {
            const auto value = of_others(i);
            for (Index j = 0; j < Count; ++j) effect[j] -= s.weights[i] * value[j];
        }
        for (Index j = 0; j < Count; ++j) first[j] = effect[j] *= s.inverses[l];
        for (Index i = s.starts[l]; i < s.starts[l + 1]; ++i) {
            auto value = of_others(i);
            for (Index j = 0; j < Count; ++j) value[j] = s.weights[i] * (value[j] + effect[j]);
            for (Index e = 0; e < n_slots; ++e) {
                double* to = s.out + s.slots[i * n_slots + e] * s.width + column;
                for (Index j = 0; j < Count; ++j) to[j] += value[j];
            }
        }
    }
}

// Takes the columns in runs that fit in registers.
template <Index Count>
void sweep_runs(const Sweep& s, Index column) {
    for (; s.width - column >= Count; column += Count)
        (s.n_slots == 1 ? sweep_columns<Count, 1> : sweep_columns<Count, 0>)(s, column);
    if constexpr (Count > 1) sweep_runs<Count - 1>(s, column);
}

// Solves the first grouping's normal equations in place, given the `others`' effects. Then adds to
// `out` what all the effects give on the left of the others' equations.
void sweep(In<Index> starts, In<Index, 2> slots, In<double> weights, In<double> inverses, In<double, 2> others,
           Out<double, 2> first, Out<double, 2> out) {
    const Index n_levels = extent(first), width = extent(first, 1), n_slots = extent(slots, 1), size = extent(out);
    require(extent(starts) == n_levels + 1 && extent(inverses) == n_levels && extent(slots) == extent(weights) &&
                extent(others) == size && extent(others, 1) == width && extent(out, 1) == width,
            "wrong shape");
    require(starts(0) >= 0 && starts(n_levels) <= extent(slots), "a row is out of range");
    for (Index l = 0; l < n_levels; ++l) require(starts(l) <= starts(l + 1), "the rows are out of order");
    const Sweep given{n_levels,       n_slots,         width,         starts.data(), slots.data(),
                      weights.data(), inverses.data(), others.data(), first.data(),  out.data()};
    nb::gil_scoped_release released;
    require(all_below(given.slots + given.starts[0] * n_slots, given.slots + given.starts[n_levels] * n_slots, size),
            "a slot is out of range");
    sweep_runs<8>(given, 0);
}

void check_chains(const In<Index>& times, const In<double>& to_next, const In<double>& to_time, Index n_nodes,
                  Index n_times) {
    require(extent(times) == n_nodes && extent(to_next) == n_nodes && extent(to_time) == n_nodes, "wrong length");
    require(all_below(times.data(), times.data() + n_nodes, n_times), "a time is out of range");
}

// Runs a sum along the nodes, and adds its value at each to the node's time. See linalg/risk_sets.py.
void sum_along_chains(In<Index> times, In<double> to_next, In<double> to_time, In<double, 2> by_node,
                      Out<double, 2> by_time) {
    const Index n_nodes = extent(by_node), width = extent(by_node, 1);
    require(extent(by_time, 1) == width, "wrong shape");
    check_chains(times, to_next, to_time, n_nodes, extent(by_time));
    nb::gil_scoped_release released;
    std::vector<double> running(width);
    for (Index node = 0; node < n_nodes; ++node) {
        const double *entering = by_node.data() + node * width, carried = to_next(node), share = to_time(node);
        double* total = by_time.data() + times(node) * width;
        for (Index j = 0; j < width; ++j) {
            running[j] = carried * running[j] + entering[j];
            total[j] += share * running[j];
        }
    }
}

// The transpose of sum_along_chains.
void spread_along_chains(In<Index> times, In<double> to_next, In<double> to_time, In<double, 2> by_time,
                         Out<double, 2> by_node) {
    const Index n_nodes = extent(by_node), width = extent(by_node, 1);
    require(extent(by_time, 1) == width, "wrong shape");
    check_chains(times, to_next, to_time, n_nodes, extent(by_time));
    nb::gil_scoped_release released;
    std::vector<double> running(width);
    for (Index node = n_nodes - 1; node >= 0; --node) {
        const double *own = by_time.data() + times(node) * width, carried = to_next(node), share = to_time(node);
        double* total = by_node.data() + node * width;
        for (Index j = 0; j < width; ++j) {
            total[j] = running[j] + share * own[j];
            running[j] = carried * total[j];
        }
    }
}

// Gives each node the lowest one that some chain of links joins it to.
void lowest_connected(In<Index> one, In<Index> other, Out<Index> out) {
    const Index n_links = extent(one), size = extent(out), *from = one.data(), *to = other.data();
    require(extent(other) == n_links, "wrong length");
    require(all_below(from, from + n_links, size) && all_below(to, to + n_links, size), "a node is out of range");
    nb::gil_scoped_release released;
    Index* parent = out.data();
    const auto root = [parent](Index node) {
        while (parent[node] != node) node = parent[node] = parent[parent[node]];
        return node;
    };
    std::iota(parent, parent + size, Index{0});
    for (Index e = 0; e < n_links; ++e) {
        const Index a = root(from[e]), b = root(to[e]);
        parent[std::max(a, b)] = std::min(a, b);
    }
    for (Index node = 0; node < size; ++node) parent[node] = root(node);
}

}  // namespace

void bind_sparse(nb::module_& module) {
    module.def("slots_times", slots_times, "slots"_a, "values"_a, "x"_a, "out"_a.noconvert());
    module.def("slots_transpose_times", slots_transpose_times, "slots"_a, "values"_a, "x"_a, "out"_a.noconvert());
    module.def("add_slot_sums", add_slot_sums, "slots"_a, "columns"_a, "weights"_a, "cross"_a.noconvert());
    module.def("sweep", sweep, "starts"_a, "slots"_a, "weights"_a, "inverses"_a, "others"_a, "first"_a.noconvert(),
               "out"_a.noconvert());
    module.def("sum_along_chains", sum_along_chains, "times"_a, "to_next"_a, "to_time"_a, "by_node"_a,
               "by_time"_a.noconvert());
    module.def("spread_along_chains", spread_along_chains, "times"_a, "to_next"_a, "to_time"_a, "by_time"_a,
               "by_node"_a.noconvert());
    module.def("lowest_connected", lowest_connected, "one"_a, "other"_a, "out"_a.noconvert());
    module.def("sampled_product", sampled_product, "starts"_a, "columns"_a, "values"_a, "matrix"_a,
               "out"_a.noconvert());
}

}  // namespace gb
