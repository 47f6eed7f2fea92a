// A small GLMM's criterion and its derivatives, in one call. `fitting/marginal/gradient.py` has the
// notation and the equations, and `small_mixed.py` says which models come here.

#include <nanobind/stl/variant.h>

#include <optional>

#include "bindings/quadrature.hpp"

using namespace nb::literals;

namespace gb::mixed {
namespace {

// Distances from the modes, in standard errors.
constexpr double exact = 1e-9, rounding = 1e-6, quadratic = 1e-3;
constexpr int most_steps = 100, most_halvings = 40;
constexpr double difference_step = 1e-4;  // as in logdet.py

// Values for the fixed coefficients and for the effects, such as v or a gradient in it.
struct Joint {
    Matrix fixed, effects;

    double dot(const Joint& other) const {
        return std::inner_product(fixed.begin(), fixed.end(), other.fixed.begin(), 0.0) +
               std::inner_product(effects.begin(), effects.end(), other.effects.begin(), 0.0);
    }
    void add(double multiple, const Joint& other) {
        add_multiple(fixed.data(), multiple, other.fixed.data(), static_cast<Index>(fixed.size()));
        add_multiple(effects.data(), multiple, other.effects.data(), static_cast<Index>(effects.size()));
    }
};

// Returns the end of what it wrote.
double* copy_to(const Matrix& from, double* to) { return std::copy(from.begin(), from.end(), to); }

template <class Array>
Matrix copied(const Array& array) {
    return Matrix(array.data(), array.data() + array.size());
}

// The rows, which stay the same throughout a search. Under REML the fixed coefficients are inner
// and integrated out, and otherwise they are outer. An ordinal model's log gaps are not among them, and
// are always outer.
struct Problem {
    const Model model;
    const CrossedStructure& structure;
    Index n, p, q, n_slots, n_gaps;
    bool reml;
    std::vector<Index> slots;
    Matrix values, x, y, weights, offset;
    Joint linear_term;
};

// The modes at one Lambda, and the criterion there.
class Fit {
public:
    Fit(const Problem& problem, const BySlot& lambda, const double* log_gaps)
        : problem_(problem), n_(problem.n), p_(problem.p), n_slots_(problem.n_slots), lambda_(lambda),
          loaded_(times_square(problem.values, Matrix(lambda.values, lambda.values + n_slots_ * n_slots_), n_slots_)),
          deviances_(n_), scores_(n_), weights_(n_) {
        if (const Link* link = std::get_if<Link>(&problem.model)) thresholds_.emplace(*link, log_gaps, problem.n_gaps);
    }

    // Newton's method from `start`, with halved steps. Returns false if it finds no proper minimum.
    bool find_modes(const Joint& start) {
        double objective = move_to(start), last_distance = INFINITY;
        for (int iteration = 0; iteration < most_steps && std::isfinite(objective); ++iteration) {
            if (!factorise()) return false;
            Joint residual = mode_score(scores_);
            residual.add(-1, problem_.linear_term);
            const Joint step = solve(residual), from = modes;
            const double distance = std::sqrt(std::abs(step.dot(residual))), before = objective;
            if (distance <= exact || (distance <= rounding && distance > last_distance / 2))
                return problem_.reml || eliminate();
            last_distance = distance;
            for (int halvings = 0;; ++halvings) {
                if (halvings == most_halvings) return false;
                Joint trial = from;
                trial.add(std::ldexp(1.0, -halvings), step);
                objective = move_to(trial);
                if (objective < before || (distance < quadratic && std::isfinite(objective))) break;
            }
        }
        return false;
    }

    // Returns L, less its constant, and finds dL/dLambda, and dL/dbeta followed by dL in any log gaps.
    double differentiate(const Rule& rule) {
        const Response response{problem_.y.data(), problem_.weights.data(), nullptr};
        has_nodes_ = rule.n_nodes > 1;
        const AtModes at{problem_.model, thresholds_, response, *factor_, lambda_, problem_.values,
                         loaded_, eta_, deviances_, modes.effects};
        if (has_nodes_)
            integral_ = integrate(at, rule);
        else
            integral_ = {0, scores_, Matrix(problem_.q), Matrix(n_slots_ * n_slots_), Matrix(n_ * n_slots_),
                         thresholds_ ? Matrix(table(kScoreW), table(kScoreW) + n_) : Matrix()};
        integral_score_ = mode_score(integral_.scores);
        add_multiple(integral_score_.effects.data(), -1, integral_.mean_steps.data(), problem_.q);

        factor_gradient = integral_.loading_gradient;
        const Matrix variances = row_variances();
        Matrix offset_gradient = weight_slopes();  // and then t, and then r
        for (Index i = 0; i < n_; ++i) offset_gradient[i] *= variances[i];
        Joint mode_gradient = transpose_times(offset_gradient);
        mode_gradient.add(-2, integral_score_);
        const Joint adjoint = solve(mode_gradient);
        const Matrix adjoint_eta = times(adjoint);
        for (Index i = 0; i < n_; ++i) offset_gradient[i] -= weights_[i] * adjoint_eta[i] + 2 * integral_.scores[i];

        double* out = factor_gradient.data();
        add_outer_by_level(problem_.structure, 1, level_sums(problem_.values, offset_gradient), modes.effects, 1, out);
        add_outer_by_level(problem_.structure, 1, level_sums(problem_.values, scores_), adjoint.effects, 1, out);
        coef_gradient = transpose_times(offset_gradient).fixed;
        if (thresholds_) append_gap_gradient(offset_gradient, variances, adjoint_eta);
        return deviance_ + integral_.excess + factor_->logdet() + (problem_.reml ? corner_logdet_ : 0);
    }

    // Half the Gram of the residuals that the modes leave of each entry's move of eta.
    void fill_information(const In<Index, 2>& entries, double* out) const {
        const Index n_theta = extent(entries);
        Joint residual = integral_score_;
        if (!has_nodes_) residual.add(-1, problem_.linear_term);
        Matrix scores = weighted(times(solve(residual)));
        for (Index i = 0; i < n_; ++i) scores[i] = integral_.scores[i] - scores[i];
        const Matrix level_scores = level_sums(problem_.values, scores);
        const Matrix moves = covariance_moves(problem_.structure, lambda_, entries, level_scores);

        std::vector<Matrix> residuals, slopes;
        for (Index j = 0; j < n_theta; ++j) {
            Matrix move(n_);
            for (Index i = 0; i < n_; ++i)
                for (Index e = i * n_slots_; e < (i + 1) * n_slots_; ++e)
                    move[i] += problem_.values[e] * moves[problem_.slots[e] * n_theta + j];
            const Joint regression = solve(transpose_times(weighted(move)));
            add_multiple(move.data(), -1, times(regression).data(), n_);
            residuals.push_back(move);
            slopes.push_back(regression.effects);
            move = weighted(move);
            for (Index k = 0; k <= j; ++k) {
                const double of_prior = dot(slopes[j].data(), slopes[k].data(), problem_.q);
                const double of_rows = dot(move.data(), residuals[k].data(), n_);
                out[j * n_theta + k] = out[k * n_theta + j] = (of_rows + of_prior) / 2;
            }
        }
    }

    // The rows of K for the log gaps, over the fixed coefficients and then the log gaps.
    void fill_gap_rows(double* out) const {
        const Index n_gaps = problem_.n_gaps, q = problem_.q;
        const double* y = problem_.y.data();
        Matrix in_a(thresholds_->n_classes * q), in_w(in_a.size());
        for (Index i = 0; i < n_; ++i)
            for (Index e = i * n_slots_; e < (i + 1) * n_slots_; ++e) {
                const Index cell = static_cast<Index>(y[i]) * q + problem_.slots[e];
                in_a[cell] += loaded_[e] * table(kAA)[i];
                in_w[cell] += loaded_[e] * table(kAW)[i];
            }
        const Matrix of_effects = thresholds_->to_gaps(in_a, in_w, q);
        const Matrix score = thresholds_->pulled_back(n_, y, table(kScoreA), table(kScoreW));
        const Matrix of_fixed = thresholds_->border(n_, y, tables_.data(), problem_.x.data(), p_);
        const Matrix of_gaps = thresholds_->corner(n_, y, tables_.data(), score);
        for (Index k = 0; k < n_gaps; ++k) {
            Matrix solved(&of_effects[k * q], &of_effects[k * q] + q);
            const Matrix through_slopes = cross(solved, 1, slopes_, p_, q);
            factor_->solve(solved.data(), 1);
            for (Index j = 0; j < p_; ++j) *out++ = of_fixed[k * p_ + j] - through_slopes[j];
            for (Index j = 0; j < n_gaps; ++j)
                *out++ = of_gaps[k * n_gaps + j] - dot(solved.data(), &of_effects[j * q], q);
        }
    }

    double mean_weight() const {
        double sum = 0;
        for (const double weight : weights_) sum += std::abs(weight);
        return sum / n_;
    }

    Joint modes;
    Matrix corner, corner_inverse;  // K and its inverse
    Matrix factor_gradient, coef_gradient;

private:
    // Z'v or (Z Lambda)'v, for the rows `values` of either.
    Matrix level_sums(const Matrix& values, const Matrix& v) const {
        Matrix sums(problem_.q);
        for (Index i = 0; i < n_; ++i)
            for (Index e = i * n_slots_; e < (i + 1) * n_slots_; ++e) sums[problem_.slots[e]] += values[e] * v[i];
        return sums;
    }

    // Cv, where C = [X, Z Lambda].
    Matrix times(const Joint& v) const {
        Matrix out(n_);
        for (Index i = 0; i < n_; ++i) {
            double sum = dot(&problem_.x[i * p_], v.fixed.data(), p_);
            for (Index e = i * n_slots_; e < (i + 1) * n_slots_; ++e) sum += loaded_[e] * v.effects[problem_.slots[e]];
            out[i] = sum;
        }
        return out;
    }

    Joint transpose_times(const Matrix& v) const { return {cross(v, 1, problem_.x, p_, n_), level_sums(loaded_, v)}; }

    Matrix weighted(Matrix v) const {
        for (Index i = 0; i < n_; ++i) v[i] *= weights_[i];
        return v;
    }

    // Each row of a matrix of `width` columns times its weight.
    Matrix weighted_rows(Matrix rows, Index width) const {
        for (Index i = 0; i < n_; ++i)
            for (Index j = 0; j < width; ++j) rows[i * width + j] *= weights_[i];
        return rows;
    }

    // g = C's - Pv
    Joint mode_score(const Matrix& scores) const {
        Joint score = transpose_times(scores);
        add_multiple(score.effects.data(), -1, modes.effects.data(), problem_.q);
        return score;
    }

    void row_terms(const Matrix& eta, Matrix& deviances, Matrix& scores, Matrix& weights) const {
        active_family_kernels().row_terms(std::get<Likelihood>(problem_.model), Curvature::observed, n_,
                                          problem_.y.data(), problem_.weights.data(), eta.data(), deviances.data(),
                                          scores.data(), weights.data());
    }

    // Evaluates an ordinal model's rows at eta, up to the derivatives of some `order`.
    void interval_terms(int order) {
        tables_.resize(n_interval_tables(order) * n_);
        thresholds_->row_terms(order, n_, problem_.y.data(), problem_.weights.data(), eta_.data(), tables_.data(), n_);
        std::copy_n(table(kDeviance), n_, deviances_.begin());
        std::copy_n(table(kScoreA), n_, scores_.begin());
        std::copy_n(table(kAA), n_, weights_.begin());
    }

    const double* table(IntervalTable which) const { return &tables_[which * n_]; }

    // A gap moves each row's a and w. The gradient in a is r, and that in w has the same three terms.
    void append_gap_gradient(const Matrix& in_a, const Matrix& variances, const Matrix& adjoint_eta) {
        Matrix in_w(n_);
        for (Index i = 0; i < n_; ++i)
            in_w[i] = variances[i] * table(kAAW)[i] - table(kAW)[i] * adjoint_eta[i] - 2 * integral_.width_scores[i];
        const Matrix of_gaps = thresholds_->pulled_back(n_, problem_.y.data(), in_a.data(), in_w.data());
        coef_gradient.insert(coef_gradient.end(), of_gaps.begin(), of_gaps.end());
    }

    // Evaluates the rows at v, and returns the penalised deviance plus 2f'v.
    double move_to(const Joint& v) {
        modes = v;
        eta_ = times(v);
        add_multiple(eta_.data(), 1, problem_.offset.data(), n_);
        thresholds_ ? interval_terms(2) : row_terms(eta_, deviances_, scores_, weights_);
        deviance_ = std::accumulate(deviances_.begin(), deviances_.end(), 0.0);
        deviance_ += dot(v.effects.data(), v.effects.data(), problem_.q);
        return deviance_ + 2 * v.dot(problem_.linear_term);
    }

    bool factorise() {
        Triangle matrix = problem_.structure.gram(loaded_.data(), weighted_rows(loaded_, n_slots_).data());
        for (Index j = 0; j < problem_.q; ++j) matrix[problem_.structure.diagonal(j)] += 1;
        factor_.emplace(problem_.structure, std::move(matrix));
        return factor_->positive && (!problem_.reml || eliminate());
    }

    // Finds the slopes G of X on the effects, and K, as linalg/bordered.py does.
    bool eliminate() {
        const Matrix weighted_x = weighted_rows(problem_.x, p_);
        Matrix border(problem_.q * p_);
        for (Index i = 0; i < n_; ++i)
            for (Index e = i * n_slots_; e < (i + 1) * n_slots_; ++e)
                add_multiple(&border[problem_.slots[e] * p_], loaded_[e], &weighted_x[i * p_], p_);
        slopes_ = border;
        factor_->solve(slopes_.data(), p_);
        corner = cross(problem_.x, p_, weighted_x, p_, n_);
        add_multiple(corner.data(), -1, cross(border, p_, slopes_, p_, problem_.q).data(), p_ * p_);
        corner_inverse = corner;
        corner_logdet_ = invert(corner_inverse, p_);
        return std::isfinite(corner_logdet_);
    }

    // H^-1 b among the inner parameters, with zeros for any outer ones.
    Joint solve(Joint b) const {
        Joint x{Matrix(p_), b.effects};
        factor_->solve(x.effects.data(), 1);
        if (!problem_.reml) return x;
        add_multiple(b.fixed.data(), -1, cross(b.effects, 1, slopes_, p_, problem_.q).data(), p_);
        x.fixed = times_square(b.fixed, corner_inverse, p_);
        for (Index k = 0; k < problem_.q; ++k) x.effects[k] -= dot(&slopes_[k * p_], x.fixed.data(), p_);
        return x;
    }

    // Returns each row's V, and adds the determinant's direct part to dL/dLambda. Both need H^-1 times
    // each row of C.
    Matrix row_variances() {
        const Triangle& inverse = factor_->selected_inverse();
        Matrix products = integral_.row_products, variances(n_);
        for (Index i = 0; i < n_; ++i) {
            const double* z = &loaded_[i * n_slots_];
            double* product = &products[i * n_slots_];
            problem_.structure.for_slot_pairs(i, [&](Index at, Index s, Index t) {
                product[s] += inverse[at] * z[t];
                if (s != t) product[t] += inverse[at] * z[s];
            });
            variances[i] = dot(z, product, n_slots_);
        }
        if (problem_.reml) add_fixed_part(products, variances);
        const Matrix direct = cross(weighted_rows(problem_.values, n_slots_), n_slots_, products, n_slots_, n_);
        add_multiple(factor_gradient.data(), 2, direct.data(), n_slots_ * n_slots_);
        return variances;
    }

    // dW/d(eta)
    Matrix weight_slopes() {
        if (thresholds_) {
            interval_terms(3);
            return Matrix(table(kAAA), table(kAAA) + n_);
        }
        Matrix steps(n_), eta(n_), below(n_), above(n_), deviances(n_), scores(n_);
        for (Index i = 0; i < n_; ++i) steps[i] = difference_step * std::max(std::abs(eta_[i]), 1.0);
        for (Index i = 0; i < n_; ++i) eta[i] = eta_[i] - steps[i];
        row_terms(eta, deviances, scores, below);
        for (Index i = 0; i < n_; ++i) eta[i] = eta_[i] + steps[i];
        row_terms(eta, deviances, scores, above);
        for (Index i = 0; i < n_; ++i) above[i] = (above[i] - below[i]) / (2 * steps[i]);
        return above;
    }

    // With r = x - G'z a row's residual, its variance gains r'K^-1 r and its product loses G K^-1 r.
    void add_fixed_part(Matrix& products, Matrix& variances) const {
        Matrix residuals = problem_.x;
        for (Index i = 0; i < n_; ++i)
            for (Index e = i * n_slots_; e < (i + 1) * n_slots_; ++e)
                add_multiple(&residuals[i * p_], -loaded_[e], &slopes_[problem_.slots[e] * p_], p_);
        const Matrix solved = times_square(residuals, corner_inverse, p_);
        for (Index i = 0; i < n_; ++i) {
            variances[i] += dot(&residuals[i * p_], &solved[i * p_], p_);
            for (Index e = i * n_slots_; e < (i + 1) * n_slots_; ++e)
                products[e] -= dot(&slopes_[problem_.slots[e] * p_], &solved[i * p_], p_);
        }
    }

    const Problem& problem_;
    const Index n_, p_, n_slots_;
    const BySlot lambda_;
    const Matrix loaded_;  // the rows of Z Lambda
    Matrix eta_, deviances_, scores_, weights_;
    std::optional<Thresholds> thresholds_;
    Matrix tables_;  // of IntervalTable
    double deviance_ = 0, corner_logdet_ = 0;
    std::optional<CrossedFactor> factor_;
    Matrix slopes_;
    bool has_nodes_ = false;
    Integral integral_;
    Joint integral_score_;
};

class SmallMixed {
public:
    SmallMixed(const Model& model, const CrossedStructure& structure, In<double, 2> values, In<double, 2> x,
               In<double> y, In<double> weights, In<double> offset, In<double> linear_term, Index n_gaps, bool reml)
        : problem_{model, structure, structure.n_rows, extent(x, 1), structure.size, structure.n_slots, n_gaps, reml,
                   {}, copied(values), copied(x), copied(y), copied(weights), copied(offset), {}},
          is_nested_(structure.is_nested()) {
        const Index n = problem_.n, n_groupings = static_cast<Index>(structure.groupings.size());
        require(n > 0 && problem_.p > 0 && has_shape(values, n, structure.n_slots) && extent(x) == n &&
                    extent(y) == n && extent(weights) == n && extent(offset) == n &&
                    extent(linear_term) == problem_.p + problem_.q,
                "wrong shape");
        const bool is_ordinal = std::holds_alternative<Link>(model);
        require(is_ordinal ? n_gaps >= 0 : n_gaps == 0, "only an ordinal model has gaps");
        if (is_ordinal) require_classes(y.data(), n, n_gaps + 2);
        problem_.linear_term = split(linear_term.data());
        problem_.slots.resize(n * structure.n_slots);
        for (Index i = 0; i < n; ++i)
            for (Index g = 0; g < n_groupings; ++g) {
                const Grouping& grouping = structure.groupings[g];
                Index* slots = &problem_.slots[i * structure.n_slots + grouping.first_slot];
                const Index position = structure.row_positions[i * n_groupings + g];
                std::iota(slots, slots + grouping.width, structure.columns[position]);
            }
    }

    // Moves `modes`, which are (beta, u), from their start. Returns L less its constant, which is NaN
    // if there are no modes, and the mean weight. `corners` takes K and its inverse, and `information`
    // is among the `entries` of Lambda, of which there may be none. With any, `gap_rows` is filled too.
    nb::tuple evaluate(In<double, 2> loadings, In<double> log_gaps, In<double, 2> rule, In<Index, 2> entries,
                       Out<double> modes, Out<double, 3> corners, Out<double, 2> factor_gradient,
                       Out<double> coef_gradient, Out<double, 2> information, Out<double, 2> gap_rows) const {
        const Index p = problem_.p, n_gaps = problem_.n_gaps, n_slots = problem_.n_slots, n_nodes = extent(rule, 1);
        require(has_shape(loadings, n_slots, n_slots) && has_shape(factor_gradient, n_slots, n_slots) &&
                    extent(rule) == 2 && extent(entries, 1) == 2 && extent(modes) == p + problem_.q &&
                    has_shape(corners, 2, p) && extent(corners, 2) == p && extent(coef_gradient) == p + n_gaps &&
                    extent(log_gaps) == n_gaps && has_shape(gap_rows, n_gaps, p + n_gaps) &&
                    has_shape(information, extent(entries), extent(entries)),
                "wrong shape");
        require(n_nodes <= 1 || is_nested_, "quadrature needs nested groupings");
        require(std::pow(n_nodes, n_slots) * problem_.n <= INT32_MAX, "there are too many nodes");
        double value = NAN, mean_weight = NAN;
        {
            nb::gil_scoped_release released;
            Fit fit(problem_, {loadings.data(), n_slots}, log_gaps.data());
            if (fit.find_modes(split(modes.data()))) {
                value = fit.differentiate({n_nodes, rule.data(), rule.data() + n_nodes});
                mean_weight = fit.mean_weight();
                if (extent(entries)) fit.fill_information(entries, information.data());
                if (extent(entries) && n_gaps) fit.fill_gap_rows(gap_rows.data());
                copy_to(fit.modes.effects, copy_to(fit.modes.fixed, modes.data()));
                copy_to(fit.corner_inverse, copy_to(fit.corner, corners.data()));
                copy_to(fit.factor_gradient, factor_gradient.data());
                copy_to(fit.coef_gradient, coef_gradient.data());
            }
        }
        return nb::make_tuple(value, mean_weight);
    }

private:
    Joint split(const double* v) const {
        const double* effects = v + problem_.p;
        return {Matrix(v, effects), Matrix(effects, effects + problem_.q)};
    }

    Problem problem_;
    const bool is_nested_;
};

}  // namespace
}  // namespace gb::mixed

void gb::bind_small_mixed(nb::module_& module) {
    using mixed::SmallMixed;
    nb::class_<SmallMixed>(module, "SmallMixed")
        .def(nb::init<const Model&, const CrossedStructure&, In<double, 2>, In<double, 2>, In<double>, In<double>,
                      In<double>, In<double>, Index, bool>(),
             nb::keep_alive<1, 3>())
        .def("evaluate", &SmallMixed::evaluate, "loadings"_a, "log_gaps"_a, "rule"_a, "entries"_a,
             "modes"_a.noconvert(), "corners"_a.noconvert(), "factor_gradient"_a.noconvert(),
             "coef_gradient"_a.noconvert(), "information"_a.noconvert(), "gap_rows"_a.noconvert());
}
