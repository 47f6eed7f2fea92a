// Products of a sparse matrix, in compressed rows, whose results are dense or have its own pattern.
#include "bindings/common.hpp"

using namespace nb::literals;

namespace gb {
namespace {

void check(const In<Index>& starts, const In<Index>& columns, const In<double>& values, Index width) {
    const Index n_rows = extent(starts) - 1, count = extent(columns);
    require(n_rows >= 0 && starts(0) == 0 && starts(n_rows) == count && extent(values) == count, "wrong length");
    for (Index i = 0; i < n_rows; ++i) require(starts(i) <= starts(i + 1), "the rows are out of order");
    for (Index e = 0; e < count; ++e) require(0 <= columns(e) && columns(e) < width, "a column is out of range");
}

// out -= F'F
void subtract_sparse_gram(In<Index> starts, In<Index> columns, In<double> values, Out<double, 2> out) {
    const Index width = extent(out, 0);
    require(extent(out, 1) == width, "the output must be square");
    check(starts, columns, values, width);
    nb::gil_scoped_release released;
    const Index* column = columns.data();
    const double* value = values.data();
    for (Index i = 0; i + 1 < extent(starts); ++i)
        for (Index e = starts(i), first = e, last = starts(i + 1); e < last; ++e) {
            double* row = out.data() + column[e] * width;
            const double multiple = value[e];
            for (Index f = first; f < last; ++f) row[column[f]] -= multiple * value[f];
        }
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

// Adds each row of `columns`, weighted, to the rows of `cross` that its `slots` name.
void add_slot_sums(In<Index, 2> slots, In<double, 2> columns, In<double> weights, Out<double, 2> cross) {
    const Index n_rows = extent(weights), n_slots = extent(slots, 1), width = extent(columns, 1);
    require(extent(slots) == n_rows && extent(columns) == n_rows && extent(cross, 1) == width, "wrong shape");
    const Index* slot = slots.data();
    for (Index e = 0; e < n_rows * n_slots; ++e)
        require(0 <= slot[e] && slot[e] < extent(cross), "a slot is out of range");
    nb::gil_scoped_release released;
    for (Index i = 0; i < n_rows; ++i, slot += n_slots) {
        const double *__restrict row = columns.data() + i * width, weight = weights(i);
        for (Index e = 0; e < n_slots; ++e) {
            double* __restrict to = cross.data() + slot[e] * width;
            for (Index j = 0; j < width; ++j) to[j] += weight * row[j];
        }
    }
}

}  // namespace

void bind_sparse(nb::module_& module) {
    module.def("subtract_sparse_gram", subtract_sparse_gram, "starts"_a, "columns"_a, "values"_a, "out"_a.noconvert());
    module.def("add_slot_sums", add_slot_sums, "slots"_a, "columns"_a, "weights"_a, "cross"_a.noconvert());
    module.def("sampled_product", sampled_product, "starts"_a, "columns"_a, "values"_a, "matrix"_a,
               "out"_a.noconvert());
}

}  // namespace gb
