// A linear mixed model's criterion and its derivatives, from cross-products that are stored once.
// `fitting/marginal/cross_products.py` has the notation and the equations. Matrices are row-major.
#include "bindings/by_level.hpp"

using namespace nb::literals;

namespace gb::mixed {
namespace {

// The nonzero blocks of G = Z'WZ between the levels of two groupings, or on the diagonal for one.
struct Blocks {
    struct Place {
        std::int32_t first, second, offset;  // the two levels' positions, and as in `entry`
    };
    Grouping first, second;
    std::vector<Place> places;
    Matrix values;  // for each place, the first's effects by the second's

    bool is_diagonal() const { return first.first_slot == second.first_slot; }
    const double* at(std::size_t k) const { return values.data() + k * first.width * second.width; }
};

class LinearMixed {
public:
    // `border` is B = Z'W[X y], `gram` is C = [X y]'W[X y], and the dispersion is the deviance over `df`.
    LinearMixed(const CrossedStructure& structure, In<double, 2> values, In<double, 2> weighted, In<double, 2> border,
                In<double, 2> gram, double df, bool reml)
        : structure_(structure), q_(structure.size), r_(extent(gram)), p_(r_ - 1), df_(df), reml_(reml),
          border_(border.data(), border.data() + border.size()), gram_(gram.data(), gram.data() + gram.size()) {
        for (const auto& rows : {values, weighted})
            require(extent(rows) == structure.n_rows && extent(rows, 1) == structure.n_slots, "wrong shape");
        require(p_ > 0 && extent(gram, 1) == r_ && extent(border) == q_ && extent(border, 1) == r_, "wrong shape");
        nb::gil_scoped_release released;
        store_blocks(structure.gram(values.data(), weighted.data()));
    }

    // Returns the penalised deviance, which is NaN if there are no modes, and the log determinant.
    // Fills in the modes (beta, u), the inverse of K, dL/dLambda, and the average information among
    // the `entries` of Lambda, of which there may be none.
    nb::tuple evaluate(In<double, 2> loadings, In<Index, 2> entries, Out<double> modes, Out<double, 2> inverse,
                       Out<double, 2> gradient, Out<double, 2> information) const {
        const Index n_slots = structure_.n_slots, n_theta = extent(entries);
        require(has_shape(loadings, n_slots, n_slots) && has_shape(gradient, n_slots, n_slots) &&
                    extent(modes) == p_ + q_ && has_shape(inverse, p_, p_) && extent(entries, 1) == 2 &&
                    has_shape(information, n_theta, n_theta),
                "wrong shape");
        double deviance = NAN, logdet = NAN;
        {
            nb::gil_scoped_release released;
            const BySlot lambda{loadings.data(), n_slots};
            Fit fit{lambda, CrossedFactor(structure_, penalised_gram(lambda))};
            if (find_modes(fit)) {
                deviance = fit.deviance;
                logdet = fit.logdet;
                for (Index j = 0; j < p_; ++j) {
                    modes(j) = -fit.contrast[j];
                    std::copy_n(&fit.inverse[j * r_], p_, &inverse(j, 0));
                }
                std::copy(fit.effects.begin(), fit.effects.end(), modes.data() + p_);
                fill_gradient(fit, gradient.data());
                if (n_theta) fill_information(fit, entries, information.data());
            }
        }
        return nb::make_tuple(deviance, logdet);
    }

private:
    struct Fit {
        BySlot lambda;
        CrossedFactor factor;
        Matrix slopes{};     // U
        Matrix residuals{};  // E
        Matrix inverse{};    // of K, with a last row and column of zeros for y
        Matrix contrast{};   // c = (-beta, 1)
        Matrix effects{};    // u = Uc
        Matrix scores{};     // s = Ec
        double deviance = 0, logdet = 0;
    };

    bool find_modes(Fit& fit) const {
        Matrix loaded_border = by_level(structure_, fit.lambda.transpose(), border_, r_);
        fit.slopes = loaded_border;
        if (!fit.factor.positive) return false;
        fit.factor.solve(fit.slopes.data(), r_);
        Matrix schur = cross(loaded_border, r_, fit.slopes, r_, q_);
        loaded_border = Matrix();
        for (Index k = 0; k < r_ * r_; ++k) schur[k] = gram_[k] - schur[k];

        Matrix corner(p_ * p_);
        for (Index j = 0; j < p_; ++j) std::copy_n(&schur[j * r_], p_, &corner[j * p_]);
        const double corner_logdet = invert(corner, p_);
        if (!std::isfinite(corner_logdet)) return false;
        fit.logdet = fit.factor.logdet() + (reml_ ? corner_logdet : 0);
        fit.inverse.assign(r_ * r_, 0);
        fit.contrast.assign(r_, 1);
        const double* of_response = &schur[p_ * r_];
        for (Index j = 0; j < p_; ++j) {
            std::copy_n(&corner[j * p_], p_, &fit.inverse[j * r_]);
            fit.contrast[j] = -dot(&corner[j * p_], of_response, p_);
        }
        fit.deviance = dot(of_response, fit.contrast.data(), r_);
        if (!(fit.deviance > 0)) return false;

        fit.residuals = gram_times(by_level(structure_, fit.lambda, fit.slopes, r_), r_);
        for (Index k = 0; k < q_ * r_; ++k) fit.residuals[k] = border_[k] - fit.residuals[k];
        for (Index k = 0; k < q_; ++k) {
            fit.effects.push_back(dot(&fit.slopes[k * r_], fit.contrast.data(), r_));
            fit.scores.push_back(dot(&fit.residuals[k * r_], fit.contrast.data(), r_));
        }
        return true;
    }

    void fill_gradient(Fit& fit, double* out) const {
        std::fill_n(out, structure_.n_slots * structure_.n_slots, 0.0);
        add_logdet_gradient(fit, out);
        add_outer_by_level(structure_, -2 * df_ / fit.deviance, fit.scores, fit.effects, 1, out);
        if (!reml_) return;
        add_outer_by_level(structure_, -2, fit.residuals, times_square(fit.slopes, fit.inverse, r_), r_, out);
    }

    // Adds twice the levels' diagonal blocks of G Lambda M^-1, which need M^-1 only where G is nonzero.
    void add_logdet_gradient(Fit& fit, double* out) const {
        const Triangle& inverse = fit.factor.selected_inverse();
        const Index n_slots = structure_.n_slots;
        for (const Blocks& blocks : blocks_) {
            const Grouping &first = blocks.first, &second = blocks.second;
            for (std::size_t k = 0; k < blocks.places.size(); ++k) {
                const auto place = blocks.places[k];
                const double* g = blocks.at(k);
                for (Index s = 0; s < first.width; ++s)
                    for (Index t = 0; t < second.width; ++t) {
                        const bool is_upper = blocks.is_diagonal() && t < s;
                        const double v = 2 * inverse[is_upper ? structure_.entry(place.first, t, 0, s)
                                                              : structure_.entry(place.first, s, place.offset, t)];
                        for (Index a = 0; a < first.width; ++a)
                            for (Index b = 0; b < second.width; ++b) {
                                const double product = g[a * second.width + b] * v;
                                out[(first.first_slot + a) * n_slots + first.first_slot + s] +=
                                    product * fit.lambda(second, b, t);
                                if (blocks.is_diagonal()) continue;
                                out[(second.first_slot + b) * n_slots + second.first_slot + t] +=
                                    product * fit.lambda(first, a, s);
                            }
                    }
            }
        }
    }

    void fill_information(const Fit& fit, const In<Index, 2>& entries, double* out) const {
        const Index n = extent(entries);
        const Matrix moves = covariance_moves(structure_, fit.lambda, entries, fit.scores);  // V
        const Matrix products = gram_times(moves, n);
        const Matrix loaded = by_level(structure_, fit.lambda.transpose(), products, n);
        Matrix solved = loaded;
        fit.factor.solve(solved.data(), n);
        const Matrix with_fixed = cross(fit.residuals, r_, moves, n, q_);
        const Matrix total = cross(moves, n, products, n, q_), of_effects = cross(loaded, n, solved, n, q_);
        const Matrix of_fixed = cross(with_fixed, n, cross(fit.inverse, r_, with_fixed, n, r_), n, r_);
        for (Index k = 0; k < n * n; ++k) out[k] = (total[k] - of_effects[k] - of_fixed[k]) * df_ / (2 * fit.deviance);
    }

    // M = Lambda' G Lambda + I
    Triangle penalised_gram(const BySlot& lambda) const {
        Triangle matrix(structure_.n_entries());
        for (const Blocks& blocks : blocks_) {
            const Grouping &first = blocks.first, &second = blocks.second;
            for (std::size_t k = 0; k < blocks.places.size(); ++k) {
                const double* g = blocks.at(k);
                for (Index s = 0; s < first.width; ++s)
                    for (Index b = 0; b < second.width; ++b) {
                        double left = 0;
                        for (Index a = 0; a < first.width; ++a) left += lambda(first, a, s) * g[a * second.width + b];
                        for (Index t = blocks.is_diagonal() ? s : 0; t < second.width; ++t)
                            matrix[structure_.entry(blocks.places[k].first, s, blocks.places[k].offset, t)] +=
                                left * lambda(second, b, t);
                    }
            }
        }
        for (Index j = 0; j < q_; ++j) matrix[structure_.diagonal(j)] += 1;
        return matrix;
    }

    // G times a matrix of `count` columns.
    Matrix gram_times(const Matrix& x, Index count) const {
        Matrix out(x.size());
        for (const Blocks& blocks : blocks_)
            for (std::size_t k = 0; k < blocks.places.size(); ++k) {
                const Index first = structure_.columns[blocks.places[k].first];
                const Index second = structure_.columns[blocks.places[k].second];
                const double* g = blocks.at(k);
                for (Index s = first; s < first + blocks.first.width; ++s)
                    for (Index t = second; t < second + blocks.second.width; ++t, ++g) {
                        add_multiple(&out[s * count], *g, &x[t * count], count);
                        if (!blocks.is_diagonal()) add_multiple(&out[t * count], *g, &x[s * count], count);
                    }
            }
        return out;
    }

    // Keeps the blocks of G that are not zero, which leaves out the factor's fill and most of its corner.
    void store_blocks(const Triangle& gram) {
        const auto& groupings = structure_.groupings;
        for (auto first = groupings.begin(); first != groupings.end(); ++first) {
            const std::size_t own = blocks_.size();
            for (auto second = first; second != groupings.end(); ++second) blocks_.push_back({*first, *second, {}, {}});
            for (Index j = first->first_position; j < first->first_position + first->size(); j += first->width) {
                const bool is_sparse = j < structure_.n_sparse;
                const Index height = is_sparse ? structure_.starts[j + 1] - structure_.starts[j] : q_ - j;
                Blocks* blocks = &blocks_[own];
                for (Index offset = 0; offset < height; offset += blocks->second.width) {
                    const Index row = is_sparse ? structure_.rows[structure_.starts[j] + offset] : j + offset;
                    while (row >= blocks->second.first_position + blocks->second.size()) ++blocks;
                    if (offset && blocks->is_diagonal()) continue;  // no row has two levels of one grouping
                    store_block(gram, j, row, offset, *blocks);
                }
            }
        }
    }

    void store_block(const Triangle& gram, Index j, Index row, Index offset, Blocks& blocks) const {
        const std::size_t before = blocks.values.size();
        for (Index s = 0; s < blocks.first.width; ++s)
            for (Index t = 0; t < blocks.second.width; ++t)
                blocks.values.push_back(
                    gram[offset == 0 && t < s ? structure_.entry(j, t, 0, s) : structure_.entry(j, s, offset, t)]);
        if (std::all_of(blocks.values.begin() + before, blocks.values.end(), [](double v) { return v == 0; }))
            blocks.values.resize(before);
        else
            blocks.places.push_back({std::int32_t(j), std::int32_t(row), std::int32_t(offset)});
    }

    const CrossedStructure& structure_;
    Index q_, r_, p_;  // the numbers of effects, of columns in [X y], and of those in X
    double df_;
    bool reml_;
    Matrix border_, gram_;
    std::vector<Blocks> blocks_;
};

}  // namespace
}  // namespace gb::mixed

void gb::bind_linear_mixed(nb::module_& module) {
    using mixed::LinearMixed;
    nb::class_<LinearMixed>(module, "LinearMixed")
        .def(nb::init<const CrossedStructure&, In<double, 2>, In<double, 2>, In<double, 2>, In<double, 2>,
                      double, bool>(),
             nb::keep_alive<1, 2>())
        .def("evaluate", &LinearMixed::evaluate, "loadings"_a, "entries"_a, "modes"_a.noconvert(),
             "inverse"_a.noconvert(), "gradient"_a.noconvert(), "information"_a.noconvert());
}
