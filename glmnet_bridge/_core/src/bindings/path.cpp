#include "../path.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "bindings/design.hpp"

using namespace nb::literals;

namespace gb {
namespace {

// The start's deviance and lambda, then tol, floor, maxiter and the most free coordinates.
using Settings = std::tuple<double, double, double, double, Index, Index>;

// A solver, with the arrays that it points into kept alive. The tables of `coordinates` are l1, l2,
// lower, upper, the start and its scores.
class Path {
public:
    Path(In<double, 3> coordinates, Settings settings, In<double, 2> gram) : coordinates_(coordinates), table_(gram) {
        const PathProblem problem = problem_of(settings);
        require(problem.n_outputs == 1 && extent(gram, 0) == problem.n_columns && extent(gram, 1) == problem.n_columns,
                "the Gram has the wrong shape");
        solver_ = kernels_.on_gram(problem, gram.data());
    }

    // The rows of `columns` are the centres, scales and norms. Those of `response` are y, the weights
    // and any offset of each output.
    Path(In<double, 3> coordinates, Settings settings, const Design& design, In<Index> slots, In<double, 2> columns,
         std::optional<Likelihood> likelihood, In<double, 2> response)
        : coordinates_(coordinates), table_(columns), response_(response), slots_(slots), likelihood_(likelihood) {
        const PathProblem problem = problem_of(settings);
        const Index n = design.view.n_rows, p = problem.n_columns;
        require(extent(slots) == p && extent(columns) == 3 && extent(columns, 1) == p, "the columns have the wrong shape");
        const auto is_raw = [&](Index slot) { return 0 <= slot && slot < design.view.n_raw; };
        require(std::all_of(slots.data(), slots.data() + p, is_raw), "a slot is out of range");
        const bool has_offset = extent(response) == 2 + problem.n_outputs;
        require((has_offset || extent(response) == 2) && extent(response, 1) == n, "the response has the wrong shape");
        require(!likelihood || problem.n_outputs == 1, "a family of one predictor has the wrong shape");
        const double *by_column = columns.data(), *by_row = response.data();
        const PathRows rows{&design.view,      slots.data(),
                            by_column,         by_column + p,
                            by_column + 2 * p, likelihood_ ? &*likelihood_ : nullptr,
                            {by_row, by_row + n, has_offset ? by_row + 2 * n : nullptr}};
        nb::gil_scoped_release released;
        solver_ = kernels_.on_rows(problem, rows);
    }

    Path(const Path&) = delete;
    ~Path() { kernels_.destroy(solver_); }

    Index solve(In<double> lambdas, double least_gain, double least_deviance, Out<double> deviances, Out<Index> counts,
                Out<Index> coordinates, Out<double> values) {
        const Index n = extent(lambdas);
        require(extent(deviances) == n && extent(counts) == n && extent(coordinates) == extent(values), "wrong shape");
        const Stretch stretch{n,             lambdas.data(), least_gain,         least_deviance, deviances.data(),
                              counts.data(), extent(values), coordinates.data(), values.data()};
        nb::gil_scoped_release released;
        return kernels_.solve(solver_, stretch);
    }

private:
    PathProblem problem_of(const Settings& settings) const {
        const auto [deviance, lambda_max, tol, floor, maxiter, most_free] = settings;
        const Index n_outputs = extent(coordinates_, 1), n_columns = extent(coordinates_, 2);
        require(extent(coordinates_) == 6 && n_outputs > 0 && n_columns > 0, "the coordinates have the wrong shape");
        require(0 <= most_free && most_free <= 100'000, "the most free coordinates are out of range");
        const auto table = [&](Index at) { return coordinates_.data() + at * n_outputs * n_columns; };
        return {n_outputs, n_columns, table(0),   table(1), table(2), table(3), table(4),
                table(5),  deviance,  lambda_max, tol,      floor,    maxiter,  most_free};
    }

    const PathKernels& kernels_ = active_path_kernels();
    In<double, 3> coordinates_;
    In<double, 2> table_, response_;
    In<Index> slots_;
    std::optional<Likelihood> likelihood_;
    PathSolver* solver_ = nullptr;
};

}  // namespace

void bind_path(nb::module_& module) {
    nb::class_<Path>(module, "Path")
        .def(nb::init<In<double, 3>, Settings, In<double, 2>>(), "coordinates"_a, "settings"_a, "gram"_a)
        .def(nb::init<In<double, 3>, Settings, const Design&, In<Index>, In<double, 2>, std::optional<Likelihood>,
                      In<double, 2>>(),
             "coordinates"_a, "settings"_a, "design"_a, "slots"_a, "columns"_a, "likelihood"_a.none(), "response"_a,
             nb::keep_alive<1, 4>())
        .def("solve", &Path::solve, "lambdas"_a, "least_gain"_a, "least_deviance"_a, "deviances"_a.noconvert(),
             "counts"_a.noconvert(), "coordinates"_a.noconvert(), "values"_a.noconvert());
}

}  // namespace gb
