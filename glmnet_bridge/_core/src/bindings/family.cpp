#include "../family.hpp"

#include <nanobind/stl/optional.h>

#include "bindings/design.hpp"
#include "bindings/thresholds.hpp"

using namespace nb::literals;

namespace gb {
namespace {

using MaybeVector = std::optional<In<double>>;

Curvature curvature_of(int code) {
    require(0 <= code && code <= 2, "unknown curvature");
    return static_cast<Curvature>(code);
}

void link_values(Link link, LinkQuantity quantity, In<double> eta, Out<double> out) {
    require(extent(out) == extent(eta), "wrong length");
    nb::gil_scoped_release released;
    active_family_kernels().link_values(link, quantity, extent(eta), eta.data(), out.data());
}

void row_terms(const Likelihood& model, int curvature, In<double> y, MaybeVector weights, In<double> eta,
               Out<double, 2> out) {
    const Index n = extent(y);
    require(extent(eta) == n && extent(out, 0) == 3 && extent(out, 1) == n, "wrong shape");
    const double* prior = per_row(weights, n);
    const Curvature kind = curvature_of(curvature);
    nb::gil_scoped_release released;
    active_family_kernels().row_terms(model, kind, n, y.data(), prior, eta.data(), out.data(), out.data() + n,
                                      out.data() + 2 * n);
}

// `out` takes the deviance, then what Design.accumulate gives. Given `row_scores` to fill,
// it returns the sum of the rows' curvatures.
double fused_pass(const Likelihood& model, int curvature, const Design& design, Index start, Index stop,
                  In<double> y, MaybeVector weights, MaybeVector offset, In<double> coefs, Out<double> out,
                  std::optional<Out<double>> row_scores) {
    design.check_rows(start, stop);
    const DesignView& view = design.view;
    const Curvature kind = curvature_of(curvature);
    require(extent(coefs) == view.n_slots, "coefs needs one value for each slot");
    require(extent(out) == 1 + view.n_slots + (kind == Curvature::none ? 0 : view.packed_size), "wrong length");
    const Response response{per_row(y, view.n_rows, start), per_row(weights, view.n_rows, start),
                            per_row(offset, view.n_rows, start)};
    require(!row_scores || extent(*row_scores) == stop - start, "wrong length");
    RowResults kept{row_scores ? row_scores->data() : nullptr, 0};
    nb::gil_scoped_release released;
    double* sums = out.data() + 1;
    out(0) += active_family_kernels().fused_pass(model, kind, view, start, stop, response, coefs.data(), sums,
                                                 sums + view.n_slots, row_scores ? &kept : nullptr);
    return kept.total_curvature;
}

// `out` takes the deviance, then the tables of OrdinalRows: without a curvature, only the score.
void ordinal_terms(Link link, int curvature, In<double> y, MaybeVector weights, In<double, 2> eta,
                   Out<double, 2> out) {
    const Index n = extent(y), count = extent(eta, 0);
    const Curvature kind = curvature_of(curvature);
    const Index tables = kind == Curvature::none ? 1 : 4;
    require(count > 0 && extent(eta, 1) == n, "wrong shape");
    require(extent(out, 0) == 1 + tables * count && extent(out, 1) == n, "wrong shape");
    const auto table = [&](Index at) { return at < tables ? out.data() + (1 + at * count) * n : nullptr; };
    const OrdinalRows rows{n,        count,    y.data(), per_row(weights, n), eta.data(), out.data(),
                           table(0), table(1), table(2), table(3)};
    nb::gil_scoped_release released;
    active_ordinal_kernels().row_terms(link, kind, rows);
}

// Fills the columns [start, stop) of `out`, whose rows are the tables of IntervalTable.
void interval_terms(Link link, int order, Index start, Index stop, In<double> y, MaybeVector weights, In<double> eta,
                    In<double> log_gaps, Out<double, 2> out) {
    const Index n = extent(y);
    require(1 <= order && order <= 3, "unknown order");
    require(0 <= start && start <= stop && stop <= n, "rows out of range");
    require(extent(out, 0) == n_interval_tables(order) && extent(out, 1) == n, "wrong shape");
    const double *prior = per_row(weights, n, start), *first = per_row(eta, n, start);
    const Thresholds thresholds(link, log_gaps.data(), extent(log_gaps));
    require_classes(y.data() + start, stop - start, thresholds.n_classes);
    nb::gil_scoped_release released;
    thresholds.row_terms(order, stop - start, y.data() + start, prior, first, out.data() + start, n);
}

}  // namespace

void bind_family(nb::module_& module) {
    nb::enum_<Link>(module, "Link")
        .value("logit", Link::logit)
        .value("probit", Link::probit)
        .value("cloglog", Link::cloglog)
        .value("cauchit", Link::cauchit)
        .value("log", Link::log)
        .value("identity", Link::identity)
        .value("inverse", Link::inverse)
        .value("inverse_squared", Link::inverse_squared)
        .value("sqrt", Link::sqrt)
        .value("loglog", Link::loglog);
    nb::enum_<LinkQuantity>(module, "LinkQuantity")
        .value("mean", LinkQuantity::mean)
        .value("slope", LinkQuantity::slope)
        .value("turn", LinkQuantity::turn)
        .value("log_mean", LinkQuantity::log_mean)
        .value("log_rest", LinkQuantity::log_rest);
    nb::enum_<Family>(module, "Family")
        .value("gaussian", Family::gaussian)
        .value("binomial", Family::binomial)
        .value("power", Family::power)
        .value("negative_binomial", Family::negative_binomial);
    nb::class_<Likelihood>(module, "Likelihood")
        .def(nb::init<Family, double, Link>())
        .def("row_terms", row_terms, "curvature"_a, "y"_a, "weights"_a.none(), "eta"_a, "out"_a.noconvert())
        .def("fused_pass", fused_pass, "curvature"_a, "design"_a, "start"_a, "stop"_a, "y"_a, "weights"_a.none(),
             "offset"_a.none(), "coefs"_a, "out"_a.noconvert(), "row_scores"_a.noconvert().none() = nb::none());
    module.def("ordinal_terms", ordinal_terms, "link"_a, "curvature"_a, "y"_a, "weights"_a.none(), "eta"_a,
               "out"_a.noconvert());
    module.def("interval_terms", interval_terms, "link"_a, "order"_a, "start"_a, "stop"_a, "y"_a, "weights"_a.none(),
               "eta"_a, "log_gaps"_a, "out"_a.noconvert());
    module.def("link_values", link_values, "link"_a, "quantity"_a, "eta"_a, "out"_a.noconvert());
}

}  // namespace gb
