// The numbers of the factor in `crossed.hpp`: L itself, solves, and parts of the inverse.
#include "bindings/crossed.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "../blas.hpp"

using namespace nb::literals;

namespace gb {
namespace {

// Turns sparse position j into its column of L, and subtracts that column's outer product.
void eliminate(const CrossedStructure& structure, Index j, double* matrix) {
    const Index begin = structure.starts[j], end = structure.starts[j + 1];
    const double pivot = matrix[begin] = std::sqrt(matrix[begin]);
    for (Index e = begin + 1; e < end; ++e) matrix[e] /= pivot;
    for (Index e = begin + 1; e < end; ++e) {
        const double multiple = matrix[e];
        structure.for_fill(j, e, [&](Index f, Index at) { matrix[at] -= multiple * matrix[f]; });
    }
}

}  // namespace

CrossedFactor::CrossedFactor(const CrossedStructure& given, Triangle matrix)
    : structure(given), factor(std::move(matrix)) {
    for (Index j = 0; j < structure.n_sparse; ++j) eliminate(structure, j, factor.data());
    double* corner = factor.data() + structure.starts.back();
    positive = structure.n_corner() == 0 || blas::potrf(structure.n_corner(), corner) == 0;
    for (Index j = 0; j < structure.size; ++j) {
        const double pivot = factor[structure.diagonal(j)];
        positive = positive && pivot > 0 && std::isfinite(pivot);
    }
}

double CrossedFactor::logdet() const {
    double sum = 0, lost = 0;  // Kahan's sum, since a search compares totals over many effects
    for (Index j = 0; j < structure.size; ++j) {
        const double term = 2 * std::log(factor[structure.diagonal(j)]) - lost, before = sum;
        sum += term;
        lost = (sum - before) - term;
    }
    return sum;
}

void CrossedFactor::solve(double* b, Index count) const {
    const auto& starts = structure.starts;
    const auto& rows = structure.rows;
    const auto row_at = [&](Index position) { return b + structure.columns[position] * count; };
    const Index n_sparse = structure.n_sparse, n_corner = structure.n_corner();

    for (Index j = 0; j < n_sparse; ++j) {
        double* own = row_at(j);
        const double inverse = 1 / factor[starts[j]];
        for (Index k = 0; k < count; ++k) own[k] *= inverse;
        for (Index e = starts[j] + 1; e < starts[j + 1]; ++e) {
            double *later = row_at(rows[e]), multiple = factor[e];
            for (Index k = 0; k < count; ++k) later[k] -= multiple * own[k];
        }
    }
    if (n_corner && count) {
        std::vector<double> by_column(n_corner * count);
        for (Index j = 0; j < n_corner; ++j)
            for (Index k = 0; k < count; ++k) by_column[k * n_corner + j] = row_at(n_sparse + j)[k];
        blas::potrs(n_corner, count, factor.data() + starts.back(), by_column.data());
        for (Index j = 0; j < n_corner; ++j)
            for (Index k = 0; k < count; ++k) row_at(n_sparse + j)[k] = by_column[k * n_corner + j];
    }
    for (Index j = n_sparse - 1; j >= 0; --j) {
        double* own = row_at(j);
        for (Index e = starts[j] + 1; e < starts[j + 1]; ++e) {
            const double *later = row_at(rows[e]), multiple = factor[e];
            for (Index k = 0; k < count; ++k) own[k] -= multiple * later[k];
        }
        const double inverse = 1 / factor[starts[j]];
        for (Index k = 0; k < count; ++k) own[k] *= inverse;
    }
}

// With d the pivot of a position, l the entries of L below it, and V the inverse among their rows,
// the inverse has -Vl / d below its diagonal and (1 + l'Vl) / d^2 on it (Erisman and Tinney 1975).
const Triangle& CrossedFactor::selected_inverse() {
    if (!inverse_.empty()) return inverse_;
    const auto& starts = structure.starts;
    Triangle inverse(factor.size());
    if (structure.n_corner()) {
        std::copy(factor.begin() + starts.back(), factor.end(), inverse.begin() + starts.back());
        blas::potri(structure.n_corner(), inverse.data() + starts.back());
    }
    for (Index j = structure.n_sparse - 1; j >= 0; --j) {
        const Index begin = starts[j], end = starts[j + 1];
        for (Index e = begin + 1; e < end; ++e) {  // Vl, from V's lower triangle
            const double multiple = factor[e], so_far = inverse[e];
            double sum = 0;
            structure.for_fill(j, e, [&](Index f, Index at) {
                const double value = inverse[at];
                sum += value * factor[f];
                inverse[f] += value * multiple;
            });
            inverse[e] = so_far + sum;  // overwritten, since the visit counts V's diagonal on both sides
        }
        double form = 1;
        for (Index e = begin + 1; e < end; ++e) {
            form += factor[e] * inverse[e];
            inverse[e] /= -factor[begin];
        }
        inverse[begin] = form / (factor[begin] * factor[begin]);
    }
    return inverse_ = std::move(inverse);
}

namespace {

void check_rows(const CrossedStructure& structure, const In<double, 2>& values) {
    require(extent(values) == structure.n_rows && extent(values, 1) == structure.n_slots, "wrong shape");
}

void construct(CrossedFactor* self, const CrossedStructure& structure, In<double, 2> values, In<double, 2> weighted,
               In<double> prior) {
    check_rows(structure, values);
    check_rows(structure, weighted);
    require(extent(prior) == structure.size, "wrong length");
    nb::gil_scoped_release released;
    Triangle matrix = structure.gram(values.data(), weighted.data());
    for (Index j = 0; j < structure.size; ++j) matrix[structure.diagonal(j)] += prior(structure.columns[j]);
    new (self) CrossedFactor(structure, std::move(matrix));
}

void solve(const CrossedFactor& self, Out<double, 2> rhs) {
    require(extent(rhs) == self.structure.size, "wrong length");
    nb::gil_scoped_release released;
    self.solve(rhs.data(), extent(rhs, 1));
}

// The inverse times each row of `values`, in that row's own slots.
void row_products(CrossedFactor& self, In<double, 2> values, Out<double, 2> out) {
    const CrossedStructure& structure = self.structure;
    check_rows(structure, values);
    require(extent(out) == structure.n_rows && extent(out, 1) == structure.n_slots, "wrong shape");
    const Triangle& inverse = self.selected_inverse();
    nb::gil_scoped_release released;
    std::fill_n(out.data(), out.size(), 0.0);
    for (Index i = 0; i < structure.n_rows; ++i)
        structure.for_slot_pairs(i, [&](Index at, Index s, Index t) {
            out(i, s) += inverse[at] * values(i, t);
            if (s != t) out(i, t) += inverse[at] * values(i, s);
        });
}

void inverse_diagonal(CrossedFactor& self, Out<double> out) {
    const CrossedStructure& structure = self.structure;
    require(extent(out) == structure.size, "wrong length");
    const Triangle& inverse = self.selected_inverse();
    for (Index j = 0; j < structure.size; ++j) out(structure.columns[j]) = inverse[structure.diagonal(j)];
}

void copy_corner(const CrossedStructure& structure, const Triangle& matrix, Out<double, 2> out) {
    const Index n = structure.n_corner();
    require(extent(out) == n && extent(out, 1) == n, "wrong shape");
    const double* corner = matrix.data() + structure.starts.back();
    for (Index j = 0; j < n; ++j)
        for (Index i = j; i < n; ++i) out(i, j) = out(j, i) = corner[j * n + i];
}

// Eliminates the sparse positions from a singular Z'WZ, and gives the corner that is left. A column
// whose pivot is within `tolerance` of zero, as a share of its diagonal, is marked and passed over.
void eliminate_singular(const CrossedStructure& structure, In<double, 2> values, In<double, 2> weighted,
                        double tolerance, Out<bool> is_dependent, Out<double, 2> corner) {
    check_rows(structure, values);
    check_rows(structure, weighted);
    require(extent(is_dependent) == structure.size, "wrong length");
    Triangle matrix = structure.gram(values.data(), weighted.data());
    std::vector<double> floors(structure.n_sparse);
    for (Index j = 0; j < structure.n_sparse; ++j) floors[j] = tolerance * std::abs(matrix[structure.starts[j]]);
    for (Index j = 0; j < structure.n_sparse; ++j) {
        const bool dependent = is_dependent(structure.columns[j]) = matrix[structure.starts[j]] <= floors[j];
        if (!dependent) eliminate(structure, j, matrix.data());
    }
    copy_corner(structure, matrix, corner);
}

template <class T>
nb::object as_array(std::vector<T> values) {
    auto* owned = new std::vector<T>(std::move(values));
    nb::capsule owner(owned, [](void* pointer) noexcept { delete static_cast<std::vector<T>*>(pointer); });
    return nb::cast(nb::ndarray<nb::numpy, T, nb::ndim<1>>(owned->data(), {owned->size()}, owner));
}

struct CompressedRows {
    std::vector<double> values;
    std::vector<Index> columns, starts{0};

    void add(Index column, double value) {
        columns.push_back(column);
        values.push_back(value);
    }
    void end_row() { starts.push_back(static_cast<Index>(values.size())); }
    nb::tuple arrays() {
        return nb::make_tuple(as_array(std::move(values)), as_array(std::move(columns)), as_array(std::move(starts)));
    }
};

// R' and S, with a row for each column of Z. Forward substitution on a unit vector touches only its
// ancestors in the elimination tree. It leaves a row of R' in those, and a row of S in the corner.
nb::tuple inverse_parts(const CrossedFactor& self) {
    const CrossedStructure& structure = self.structure;
    const auto& starts = structure.starts;
    const auto& rows = structure.rows;
    const Index n_sparse = structure.n_sparse;
    std::vector<Index> positions(structure.size);
    for (Index j = 0; j < structure.size; ++j) positions[structure.columns[j]] = j;

    CompressedRows root, spread;
    std::vector<double> x(structure.size);
    for (const Index first : positions) {
        if (first >= n_sparse) {
            spread.add(first - n_sparse, 1);
        } else {
            x[first] = 1;
            Index last = first;
            // A position's parent is its first row below the diagonal, if it has one.
            for (Index j = first; j < n_sparse; j = starts[j + 1] > starts[j] + 1 ? rows[starts[j] + 1] : n_sparse) {
                const double value = std::exchange(x[j], 0) / self.factor[starts[j]];
                root.add(j, value);
                for (Index e = starts[j] + 1; e < starts[j + 1]; ++e) x[rows[e]] -= self.factor[e] * value;
                last = j;
            }
            for (Index e = starts[last] + 1; e < starts[last + 1]; ++e)
                spread.add(rows[e] - n_sparse, std::exchange(x[rows[e]], 0));
        }
        root.end_row();
        spread.end_row();
    }
    return nb::make_tuple(root.arrays(), spread.arrays());
}

}  // namespace

void bind_crossed(nb::module_& module) {
    nb::class_<CrossedStructure>(module, "CrossedStructure")
        .def(nb::init<In<Index, 2>, In<Index>, In<Index>>())
        .def_ro("n_sparse", &CrossedStructure::n_sparse)
        .def("is_nested", &CrossedStructure::is_nested)
        .def("columns", [](const CrossedStructure& self) { return as_array(self.columns); })
        .def("eliminate_singular", eliminate_singular, "values"_a, "weighted"_a, "tolerance"_a,
             "is_dependent"_a.noconvert(), "corner"_a.noconvert());
    nb::class_<CrossedFactor>(module, "CrossedFactor")
        .def("__init__", construct, nb::keep_alive<1, 2>())
        .def_ro("positive", &CrossedFactor::positive)
        .def("logdet", &CrossedFactor::logdet)
        .def("solve", solve, "rhs"_a.noconvert())
        .def("row_products", row_products, "values"_a, "out"_a.noconvert())
        .def("inverse_diagonal", inverse_diagonal, "out"_a.noconvert())
        .def("corner_inverse",
             [](CrossedFactor& self, Out<double, 2> out) { copy_corner(self.structure, self.selected_inverse(), out); },
             "out"_a.noconvert())
        .def("inverse_parts", inverse_parts);
}

}  // namespace gb
