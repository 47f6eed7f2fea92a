// Each family's deviance and its derivatives, and the pass that sums them over a design.
#include "kernels/gram.hpp"
#include "kernels/links.hpp"

namespace gb::GB_ISA {
namespace {

using xsimd::select;

struct Terms {
    Vec deviance, score, expected, observed;
};

// a * b, where a zero `a` wins over an infinite `b`: 0 log 0 = 0.
Vec times(Vec a, Vec b) { return select(a == 0.0, Vec(0.0), a * b); }

// log(1 + gap), or `far` where that is the more accurate. Deviances are second order in the gap, so
// near zero it needs its relative accuracy.
Vec log_ratio(Vec gap, Vec far) { return select(xsimd::abs(gap) < 0.5, xsimd::log1p(gap), far); }

// y log(y / m) - (y - m), given m - y and log m.
Vec divergence(Vec y, Vec excess, Vec log_mean) {
    return excess - times(y, log_ratio(excess / y, log_mean - xsimd::log(y)));
}

Terms gaussian(Vec y, Vec, const LinkValues& link, double) {
    const Vec residual = y - link.mean, expected = link.slope * link.slope;
    return {residual * residual, residual * link.slope, expected, expected - residual * link.slope * link.turn};
}

// 1 - y. A proportion near 1 has lost the digits of its rare failures, but if the weight makes those
// a whole number to within that rounding, the whole number has them.
Vec failure_share(Vec y, Vec weight) {
    const Vec plain = 1.0 - y, counted = xsimd::nearbyint(plain * weight) / weight;
    return select(xsimd::abs(counted - plain) <= 1.2e-16, counted, plain);
}

Terms proportions(Vec y, Vec weight, LinkValues link) {
    const auto event = y == 1.0;
    const Vec other = failure_share(y, weight);
    const Vec excess = select(link.mean < 0.5, link.mean - y, other - xsimd::exp(link.log_rest));
    const Vec mixed = divergence(y, excess, link.log_mean) + divergence(other, -excess, link.log_rest);
    return {2.0 * select(event, -link.log_mean, select(y == 0.0, -link.log_rest, mixed)),
            times(y, link.rate) - times(other, link.rest_rate), link.rate * link.rest_rate,
            times(y, link.mean_curvature) + times(other, link.rest_curvature)};
}

inline Terms binomial(Vec y, Vec weight, const LinkValues& link, double) {
    const auto event = y == 1.0;
    if (!xsimd::all(event | (y == 0.0))) return proportions(y, weight, link);
    return {-2.0 * select(event, link.log_mean, link.log_rest), select(event, link.rate, -link.rest_rate),
            link.rate * link.rest_rate, select(event, link.mean_curvature, link.rest_curvature)};
}

// The derivatives of any family with a positive mean m and variance V, from the residual times
// m / V, from m^2 / V, and from m V' / V.
Terms with_derivatives(Vec deviance, Vec residual, Vec precision, Vec elasticity, const LinkValues& link) {
    const Vec score = residual * link.rate, expected = precision * link.rate * link.rate;
    return {deviance, score, expected, expected - score * (link.turn - link.rate * elasticity)};
}

Terms poisson(Vec y, Vec, const LinkValues& link, double) {
    return with_derivatives(2.0 * divergence(y, link.mean - y, link.log_mean), y - link.mean, link.mean, 1.0, link);
}

Terms gamma(Vec y, Vec, const LinkValues& link, double) {
    const Vec gap = (y - link.mean) / link.mean;
    return with_derivatives(2.0 * (gap - log_ratio(gap, xsimd::log(y) - link.log_mean)), gap, 1.0, 2.0, link);
}

Terms inverse_gaussian(Vec y, Vec, const LinkValues& link, double) {
    const Vec reciprocal = 1.0 / link.mean, gap = (y - link.mean) * reciprocal;
    return with_derivatives(gap * gap / y, gap * reciprocal, reciprocal, 3.0, link);
}

Terms tweedie(Vec y, Vec, const LinkValues& link, double power) {
    const double a = 1 - power, b = 2 - power;
    const Vec mean_a = xsimd::exp(a * link.log_mean), mean_b = xsimd::exp(b * link.log_mean);
    const Vec r = log_ratio((y - link.mean) / link.mean, xsimd::log(y) - link.log_mean);
    const Vec scaled_y = times(y, mean_a);
    const Vec half = scaled_y * xsimd::expm1(a * r) / a - mean_b * xsimd::expm1(b * r) / b;
    return with_derivatives(2.0 * select(y == 0.0, mean_b / b, half), scaled_y - mean_b, mean_b, power, link);
}

Terms negative_binomial(Vec y, Vec, const LinkValues& link, double theta) {
    const Vec residual = y - link.mean, total = link.mean + theta, share = theta / total;
    const Vec log_totals = log_ratio(residual / total, xsimd::log((y + theta) / total));
    // log(y / m) - log_totals, as one ratio: the two cancel when counts are far above theta.
    const Vec log_shares = log_ratio(theta * residual / ((y + theta) * link.mean),
                                     xsimd::log(y) - link.log_mean - log_totals);
    return with_derivatives(2.0 * (times(y, log_shares) - theta * log_totals), residual * share,
                            link.mean * share, 2.0 - share, link);
}

// `n` is a whole number of vectors.
template <Terms (*family)(Vec, Vec, const LinkValues&, double), Needs needs, bool is_logit = false>
void terms_of(const Likelihood& model, Curvature kind, Index n, const double* y, const double* weights,
              const double* eta, double* deviance, double* score, double* curvature) {
    const InverseLink inverse = inverse_of(model.link);
    LinkValues link;
    for (Index i = 0; i < n; i += kLanes) {
        is_logit ? logit(load(eta + i), needs, link) : inverse(load(eta + i), needs, link);
        const Terms terms = family(load(y + i), load(weights + i), link, model.shape);
        // A separated row has reached its response, in the limit, and adds nothing.
        const auto arrived = (xsimd::abs(load(eta + i)) == kInfinity) & (link.mean == load(y + i));
        const Vec weight = select(arrived, Vec(0.0), load(weights + i));
        const Vec second = kind == Curvature::observed ? terms.observed : terms.expected;
        const auto sound = link.feasible & (terms.deviance < kInfinity) & (xsimd::abs(terms.score) < kInfinity);
        store(deviance + i, times(weight, select(sound, xsimd::max(terms.deviance, Vec(0.0)), Vec(kInfinity))));
        store(score + i, times(weight, terms.score));
        store(curvature + i, times(weight, second));
    }
}

auto terms_for(const Likelihood& model) {
    switch (model.family) {
        case Family::gaussian: return terms_of<gaussian, Needs::mean>;
        case Family::binomial:
            return model.link == Link::logit ? terms_of<binomial, Needs::probability, true>
                                             : terms_of<binomial, Needs::probability>;
        case Family::negative_binomial: return terms_of<negative_binomial, Needs::logs>;
        default: break;
    }
    if (model.shape == 1) return terms_of<poisson, Needs::logs>;
    if (model.shape == 2) return terms_of<gamma, Needs::logs>;
    return model.shape == 3 ? terms_of<inverse_gaussian, Needs::logs> : terms_of<tweedie, Needs::logs>;
}

// A tile's worth of rows, padded with rows of no weight.
struct Rows {
    alignas(64) double y[kTileRows], weights[kTileRows], eta[kTileRows]{};
    alignas(64) double deviance[kTileRows], score[kTileRows], curvature[kTileRows];

    void evaluate(const Likelihood& model, Curvature kind, const Response& response, Index at, Index count) {
        const Index padded = round_up(count, 4 * kLanes);
        std::memcpy(y, response.y + at, count * sizeof(double));
        if (response.weights) std::memcpy(weights, response.weights + at, count * sizeof(double));
        else for (Index i = 0; i < count; ++i) weights[i] = 1;
        if (response.offset) for (Index i = 0; i < count; ++i) eta[i] += response.offset[at + i];
        for (Index i = count; i < padded; ++i) y[i] = weights[i] = 0;
        terms_for(model)(model, kind, padded, y, weights, eta, deviance, score, curvature);
    }
};

void row_terms(const Likelihood& model, Curvature kind, Index n, const double* y, const double* weights,
               const double* eta, double* deviance, double* score, double* curvature) {
    Rows rows;
    for (Index at = 0; at < n; at += kTileRows) {
        const Index count = lesser(kTileRows, n - at), bytes = count * sizeof(double);
        std::memcpy(rows.eta, eta + at, bytes);
        rows.evaluate(model, kind, {y, weights, nullptr}, at, count);
        std::memcpy(deviance + at, rows.deviance, bytes);
        std::memcpy(score + at, rows.score, bytes);
        std::memcpy(curvature + at, rows.curvature, bytes);
    }
}

double fused_pass(const Likelihood& model, Curvature kind, const DesignView& design, Index start, Index stop,
                  const Response& response, const double* coefs, double* score, double* packed, RowResults* kept) {
    const bool with_gram = kind != Curvature::none;
    Tile tile(design);
    Gram gram(tile, with_gram ? packed : nullptr);
    Rows rows;
    double deviance = 0;
    for (Index at = start; at < stop && deviance < kInfinity; at += kTileRows) {
        tile.load_rows(at, stop);
        tile.matvec(coefs, rows.eta, !with_gram);
        rows.evaluate(model, kind, response, at - start, tile.count);
        deviance += total(rows.deviance, tile.padded);
        if (kept) {
            std::memcpy(kept->scores + (at - start), rows.score, tile.count * sizeof(double));
            kept->total_curvature += total(rows.curvature, tile.padded);
        }
        with_gram ? gram.add(rows.curvature, rows.score, score) : tile.add_transpose_matvec(rows.score, score);
    }
    gram.finish(score);
    return deviance;
}

void link_values(Link link, LinkQuantity quantity, Index n, const double* eta, double* out) {
    static constexpr Vec LinkValues::*kFields[] = {&LinkValues::mean, &LinkValues::slope, &LinkValues::turn,
                                                   &LinkValues::log_mean, &LinkValues::log_rest};
    const auto field = kFields[static_cast<int>(quantity)];
    const Needs needs = quantity < LinkQuantity::log_mean    ? Needs::mean
                        : quantity == LinkQuantity::log_mean ? Needs::logs
                                                             : Needs::probability;
    const InverseLink inverse = inverse_of(link);
    LinkValues values;
    Index i = 0;
    for (; i + kLanes <= n; i += kLanes) {
        inverse(load(eta + i), needs, values);
        store(out + i, values.*field);
    }
    if (i == n) return;
    double last[kLanes]{};
    std::memcpy(last, eta + i, (n - i) * sizeof(double));
    inverse(load(last), needs, values);
    store(last, values.*field);
    std::memcpy(out + i, last, (n - i) * sizeof(double));
}

}  // namespace

const FamilyKernels family_kernels{link_values, row_terms, fused_pass};

}  // namespace gb::GB_ISA
