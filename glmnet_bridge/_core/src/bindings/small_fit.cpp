// The whole fit of a small and well-behaved GLM, ordinal or multinomial model, in one call.
// fitting/small.py describes it.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "../family.hpp"
#include "bindings/design.hpp"
#include "bindings/newton.hpp"
#include "bindings/thresholds.hpp"

using namespace nb::literals;

namespace gb {
namespace {

using MaybeVector = std::optional<In<double>>;
using History = std::vector<std::array<double, 2>>;

// A multinomial model, whose reference class is `held` at zero.
struct Softmax {
    Index n_classes, held;
};

using SmallModel = std::variant<Likelihood, Link, Softmax>;

// A design whose columns are single slots, and whose dense columns can be centred.
class Columns {
public:
    Columns(const Design& design, const In<Index>& picks)
        : size(extent(picks)), shift(size), view_(design.view), picks_(picks.data()),
          places_(places_of(view_, picks)), slot_shift_(view_.n_dense), slots_(view_.n_slots),
          sums_(view_.n_slots + view_.packed_size) {
        view_.shift = slot_shift_.data();
    }

    // Subtracts from each dense column its weighted mean. The first column is the intercept.
    void centre(const double* weights) {
        active_design_kernels().accumulate(view_, 0, view_.n_rows, weights, cleared_sums(), nullptr, packed());
        for (Index j = 1; j < size; ++j)
            if (picks_[j] < view_.n_dense) slot_shift_[picks_[j]] = shift[j] = sums_[picks_[j]] / sums_[picks_[0]];
    }

    // Writes X'v, unless v is null, and X' diag(weights) X.
    void normal_equations(const double* v, const double* weights, double* products, double* gram) {
        active_design_kernels().accumulate(view_, 0, view_.n_rows, v, cleared_sums(), weights, packed());
        unpack(products, gram);
    }

    void evaluate(const Likelihood& model, Curvature kind, const Response& response, Iterate& at) {
        for (Index j = 0; j < size; ++j) slots_[picks_[j]] = at.params[j];
        at.deviance = active_family_kernels().fused_pass(model, kind, view_, 0, view_.n_rows, response,
                                                         slots_.data(), cleared_sums(), packed(), nullptr);
        unpack(at.score.data(), at.information.data());
    }

    // The centred columns as a matrix, row after row.
    Vector formed() const {
        Vector x(view_.n_rows * size);
        active_design_kernels().expand(view_, 0, view_.n_rows, places_.data(), size, x.data());
        return x;
    }

    void multiply(const double* coefs, double* out) {
        for (Index j = 0; j < size; ++j) slots_[picks_[j]] = coefs[j];
        active_design_kernels().matvec(view_, 0, view_.n_rows, slots_.data(), out);
    }

    const Index size;
    Vector shift;

private:
    double* cleared_sums() {
        std::fill(sums_.begin(), sums_.end(), 0.0);
        return sums_.data();
    }

    double* packed() { return sums_.data() + view_.n_slots; }

    void unpack(double* products, double* gram) {
        for (Index j = 0; j < size; ++j) products[j] = sums_[picks_[j]];
        std::fill_n(gram, size * size, 0.0);
        unpack_gram_entries(view_, packed(), places_, places_, size, gram);
    }

    DesignView view_;
    const Index* picks_;
    std::vector<Index> places_;
    Vector slot_shift_, slots_, sums_;
};

// Evaluates an ordinal model, whose parameters are the coefficients of the columns and then the log gaps.
class OrderedClasses {
public:
    OrderedClasses(Link link, Columns& columns, const Response& response, Index n_rows)
        : link_(link), columns_(columns), response_(response), n_(n_rows), x_(columns.formed()), eta_(n_),
          tables_(n_interval_tables(2) * n_), gram_(columns.size * columns.size) {}

    void operator()(Iterate& at) {
        const Index size = static_cast<Index>(at.params.size()), p = columns_.size, n_gaps = size - p;
        const double *y = response_.y, *tables = tables_.data();
        columns_.multiply(at.params.data(), eta_.data());
        for (Index i = 0; response_.offset && i < n_; ++i) eta_[i] += response_.offset[i];
        const Thresholds thresholds(link_, at.params.data() + p, n_gaps);
        thresholds.row_terms(2, n_, y, response_.weights, eta_.data(), tables_.data(), n_);
        at.deviance = std::reduce(tables, tables + n_);

        columns_.normal_equations(tables + kScoreA * n_, tables + kAA * n_, at.score.data(), gram_.data());
        const Vector of_gaps = thresholds.pulled_back(n_, y, tables + kScoreA * n_, tables + kScoreW * n_);
        std::copy(of_gaps.begin(), of_gaps.end(), at.score.begin() + p);

        const Vector border = thresholds.border(n_, y, tables, x_.data(), p);
        const Vector corner = thresholds.corner(n_, y, tables, of_gaps);
        double* information = at.information.data();
        for (Index j = 0; j < p; ++j) std::copy_n(&gram_[j * p], p, information + j * size);
        for (Index k = 0; k < n_gaps; ++k) {
            const Index row = p + k;
            for (Index j = 0; j <= row; ++j)
                information[row * size + j] = information[j * size + row] =
                    j < p ? border[k * p + j] : corner[k * n_gaps + j - p];
        }
    }

private:
    const Link link_;
    Columns& columns_;
    const Response response_;
    const Index n_;
    const Vector x_;
    Vector eta_, tables_, gram_;
};

// Evaluates a multinomial model, which has a set of coefficients for each class but the reference.
// With p the probabilities, a row's score is y - p, and its curvature is diag(p) - pp'.
class UnorderedClasses {
public:
    UnorderedClasses(const Softmax& model, Columns& columns, const double* y, const double* weights, Index n_rows)
        : held_(model.held), n_sets_(model.n_classes - 1), columns_(columns), y_(y), weights_(weights), n_(n_rows),
          shares_(n_sets_ * n_), complements_(n_sets_ * n_), scores_(n_), curvatures_(n_),
          gram_(columns.size * columns.size), unused_(columns.size) {}

    void operator()(Iterate& at) {
        const Index p = columns_.size, size = n_sets_ * p;
        for (Index k = 0; k < n_sets_; ++k) columns_.multiply(&at.params[k * p], &shares_[k * n_]);
        at.deviance = 0;
        for (Index i = 0; i < n_; ++i) at.deviance += weights_[i] * to_probabilities(i);

        for (Index j = 0; j < n_sets_; ++j)
            for (Index k = j; k < n_sets_; ++k) {
                const double *share = &shares_[j * n_], *other = &shares_[k * n_], *complement = &complements_[j * n_];
                for (Index i = 0; i < n_; ++i)
                    curvatures_[i] = weights_[i] * share[i] * (j == k ? complement[i] : -other[i]);
                for (Index i = 0; j == k && i < n_; ++i)
                    scores_[i] = weights_[i] * (y_[i] == class_of(j) ? complement[i] : -share[i]);
                columns_.normal_equations(j == k ? scores_.data() : nullptr, curvatures_.data(),
                                          j == k ? &at.score[j * p] : unused_.data(), gram_.data());
                for (Index row = 0; row < p; ++row) {
                    std::copy_n(&gram_[row * p], p, &at.information[(j * p + row) * size + k * p]);
                    std::copy_n(&gram_[row * p], p, &at.information[(k * p + row) * size + j * p]);
                }
            }
    }

private:
    Index class_of(Index set) const { return set + (set >= held_); }

    // Turns a row's linear predictors into its probabilities, and returns its deviance. All but the
    // likeliest class are summed, not taken from 1, so that their share survives when it is tiny.
    double to_probabilities(Index i) {
        Index likeliest = -1;  // the reference
        double largest = 0, own = 0;
        for (Index k = 0; k < n_sets_; ++k) {
            const double eta = shares_[k * n_ + i];
            if (y_[i] == class_of(k)) own = eta;
            if (eta <= largest) continue;
            largest = eta;
            likeliest = k;
        }
        double others = likeliest < 0 ? 0 : std::exp(-largest);
        for (Index k = 0; k < n_sets_; ++k) {
            double& share = shares_[k * n_ + i];
            share = std::exp(share - largest);
            if (k != likeliest) others += share;
        }
        const double scale = 1 / (1 + others);
        for (Index k = 0; k < n_sets_; ++k) {
            double& share = shares_[k * n_ + i];
            share *= scale;
            complements_[k * n_ + i] = k == likeliest ? others * scale : 1 - share;
        }
        return 2 * (std::log1p(others) + (largest - own));
    }

    const Index held_, n_sets_;
    Columns& columns_;
    const double *y_, *weights_;
    const Index n_;
    Vector shares_, complements_, scores_, curvatures_, gram_, unused_;
};

// As needs_no_change in linalg/conditioning.py: no column is constant, or nearly collinear.
bool needs_no_change(const double* gram, const Cholesky& factor, const Vector& shift) {
    constexpr double aliased = 1e-12, most_inflation = 1e6;
    if (!factor.positive) return false;
    const Index size = factor.size;
    Vector inverse(size * size);
    factor.invert(inverse.data());
    for (Index j = 0; j < size; ++j) {
        const double square = gram[j * size + j], rounding = aliased * shift[j];
        if (square <= rounding * rounding * gram[0] || !(square * inverse[j * size + j] < most_inflation)) return false;
    }
    return true;
}

// Descends from the better of `start` and, if `weighted_target` is given, the regression of the
// target on X. `vectors` takes the shift, the working coefficients and the score. `matrices` takes
// the Gram, the information and its inverse. Returns the history, or nothing if it has not arrived.
//
// X is the columns of the `picks`. An ordinal model's `start` goes on to its log gaps, and a
// multinomial's to the other classes. Its shift and Gram are the first p entries each way.
History fit_small(const SmallModel& model, int curvature, const Design& design, In<Index> picks, In<double> y,
                  MaybeVector weights, MaybeVector offset, In<double> start, MaybeVector weighted_target,
                  const std::array<double, 2>& dispersion, double tol, Index limit, Out<double, 2> vectors,
                  Out<double, 3> matrices) {
    const Index n_rows = design.view.n_rows, p = extent(picks), size = extent(start);
    const Link* ordinal_link = std::get_if<Link>(&model);
    const Softmax* softmax = std::get_if<Softmax>(&model);
    const Index n_sets = softmax ? softmax->n_classes - 1 : 1;
    require(n_sets > 0 && !(softmax && (offset || weighted_target)), "a multinomial has no offset or target");
    require(curvature == 2 || (curvature == 1 && !ordinal_link), "Newton's method needs a curvature");
    require(design.view.n_raw == design.view.n_dense, "the design must not be rebased");
    require(p > 0 && (ordinal_link ? size >= p : size == n_sets * p), "start needs one value for each column");
    require(extent(vectors, 0) == 3 && extent(vectors, 1) == size, "wrong shape");
    require(extent(matrices, 0) == 3 && extent(matrices, 1) == size && extent(matrices, 2) == size, "wrong shape");
    const Response response{per_row(y, n_rows), per_row(weights, n_rows), per_row(offset, n_rows)};
    const double* target = per_row(weighted_target, n_rows);
    if (ordinal_link) require_classes(response.y, n_rows, size - p + 2);
    Columns columns(design, picks);
    nb::gil_scoped_release released;

    const Vector ones(weights ? 0 : n_rows, 1.0);
    const double* prior = weights ? response.weights : ones.data();
    Vector gram(p * p);
    Iterate here(size), regression(size);
    columns.centre(prior);
    columns.normal_equations(target, prior, regression.params.data(), gram.data());
    const Cholesky factor(gram.data(), p, 0);
    if (!needs_no_change(gram.data(), factor, columns.shift)) return {};

    std::optional<OrderedClasses> ordered;
    if (ordinal_link) ordered.emplace(*ordinal_link, columns, response, n_rows);
    std::optional<UnorderedClasses> unordered;
    if (softmax) unordered.emplace(*softmax, columns, response.y, prior, n_rows);
    const auto evaluate = [&](Iterate& at) {
        if (ordered) return (*ordered)(at);
        if (unordered) return (*unordered)(at);
        columns.evaluate(std::get<Likelihood>(model), static_cast<Curvature>(curvature), response, at);
    };
    here.params.assign(start.data(), start.data() + size);
    for (Index set = 0; set < n_sets; ++set)
        here.params[set * p] += std::inner_product(columns.shift.begin(), columns.shift.end(), &start(set * p), 0.0);
    evaluate(here);
    if (target) {
        factor.solve(regression.params.data());
        evaluate(regression);
        if (regression.deviance < here.deviance) std::swap(here, regression);
    }
    if (!std::isfinite(here.deviance)) return {};

    const Descent descent = descend(evaluate, {tol, limit, dispersion[0], dispersion[1]}, here);
    if (!descent.has_arrived) return {};
    std::fill(std::copy_n(columns.shift.data(), p, &vectors(0, 0)), &vectors(1, 0), 0.0);
    std::copy_n(here.params.data(), size, &vectors(1, 0));
    std::copy_n(here.score.data(), size, &vectors(2, 0));
    // A log gap's column is all ones, as the intercept's is, but belongs to another linear predictor.
    std::fill_n(matrices.data(), size * size, 0.0);
    for (Index j = 0; j < p; ++j) std::copy_n(&gram[j * p], p, &matrices(0, j, 0));
    for (Index j = p; j < size; ++j) matrices(0, j, j) = gram[0];
    std::copy_n(here.information.data(), size * size, &matrices(1, 0, 0));
    std::copy_n(descent.inverse.data(), size * size, &matrices(2, 0, 0));
    return descent.history;
}

}  // namespace

void bind_small_fit(nb::module_& module) {
    nb::class_<Softmax>(module, "Softmax").def(nb::init<Index, Index>(), "n_classes"_a, "held"_a);
    module.def("fit_small", fit_small, "model"_a, "curvature"_a, "design"_a, "picks"_a, "y"_a, "weights"_a.none(),
               "offset"_a.none(), "start"_a, "weighted_target"_a.none(), "dispersion"_a, "tol"_a, "limit"_a,
               "vectors"_a.noconvert(), "matrices"_a.noconvert());
}

}  // namespace gb
