#include "kernels/links.hpp"

namespace gb::GB_ISA {
namespace {

using xsimd::select;

void set_bends(LinkValues& out) {
    out.mean_curvature = out.rate * (out.rate - out.turn);
    out.rest_curvature = out.rest_rate * (out.rest_rate + out.turn);
}

// Completes a link whose mean is not confined to (0, 1).
void set_rest(Vec rest, Vec log_rest, LinkValues& out) {
    out.log_rest = log_rest;
    out.rest_rate = out.slope / rest;
    out.feasible = out.feasible & (rest > 0.0);
    set_bends(out);
}

void finish_power(Needs needs, LinkValues& out) {
    if (needs == Needs::mean) return;
    out.rate = out.slope / out.mean;
    out.log_mean = xsimd::log(out.mean);
    out.feasible = out.feasible & (out.mean > 0.0);
    if (needs == Needs::probability) set_rest(1.0 - out.mean, xsimd::log1p(-out.mean), out);
}

// Completes a symmetric link from its smaller tail and the density's ratio to that tail.
void set_tails(Vec eta, Vec tail, Vec log_tail, Vec log_bulk, Vec tail_rate, LinkValues& out) {
    const auto low = eta < 0.0;
    const Vec bulk = 1.0 - tail;
    out.slope = tail * tail_rate;
    const Vec bulk_rate = out.slope / bulk;
    out.mean = select(low, tail, bulk);
    out.log_mean = select(low, log_tail, log_bulk);
    out.log_rest = select(low, log_bulk, log_tail);
    out.rate = select(low, tail_rate, bulk_rate);
    out.rest_rate = select(low, bulk_rate, tail_rate);
    out.feasible = eta == eta;
    set_bends(out);
}

// exp(x^2 / 2) P(Z > x) for x >= 0. The polynomial is the Chebyshev fit of (1 + x) times that, in
// (x - 5) / (x + 5), with an error of 1e-17.
Vec scaled_normal_tail(Vec x) {
    static constexpr double kHighestFirst[] = {
        -3.988633866227266e-10, -2.8233272271969625e-10, 4.500725396314803e-09,  3.6280682429071063e-09,
        -3.1201472120360345e-08, -2.6287875975546976e-08, 1.9663442632529953e-07, 1.2788049454826979e-07,
        -1.307768274408861e-06, -7.034836923242546e-08,  9.060011716336456e-06,  -9.896096712880942e-06,
        -5.360765287042417e-05, 0.00018233414474988252,  7.791615095747831e-06,  -0.0016760723444742155,
        0.006522000665119207,   -0.015170415402525146,   0.02453696324390185,    -0.02640104296630763,
        0.010002352385220747,   0.03103036842596369,     -0.09155228183400893,   0.46151582985003775};
    const Vec t = (x - 5.0) / (x + 5.0);
    Vec sum = 0.0;
    for (const double coefficient : kHighestFirst) sum = xsimd::fma(sum, t, Vec(coefficient));
    return sum / (1.0 + x);
}

// |eta|, held where its square is still finite. NaN stays NaN.
Vec magnitude(Vec eta) { return select(xsimd::abs(eta) > 1e150, Vec(1e150), xsimd::abs(eta)); }

void probit(Vec eta, Needs, LinkValues& out) {
    const Vec x = magnitude(eta), scaled = scaled_normal_tail(x), exponent = -0.5 * x * x;
    const Vec tail = scaled * xsimd::exp(exponent);
    out.turn = -eta;
    set_tails(eta, tail, xsimd::log(scaled) + exponent, xsimd::log1p(-tail), 0.3989422804014327 / scaled, out);
}

void cauchit(Vec eta, Needs, LinkValues& out) {
    const Vec x = magnitude(eta), angle = xsimd::atan(1.0 / x), spread = 1.0 + x * x;
    const Vec tail = select(xsimd::isinf(eta), Vec(0.0), angle * 0.3183098861837907);
    out.turn = -2.0 * eta / spread;
    set_tails(eta, tail, xsimd::log(tail), xsimd::log1p(-tail), 1.0 / (spread * angle), out);
}

// log(1 - e), given e and 1 - e.
Vec log_of_rest(Vec e, Vec rest) { return select(e < 0.5, xsimd::log1p(-e), xsimd::log(rest)); }

void cloglog(Vec eta, Needs, LinkValues& out) {
    const Vec hazard = xsimd::exp(select(eta > 700.0, Vec(700.0), eta)), rest = xsimd::exp(-hazard);
    const auto tiny = eta < -37.0;  // here the mean equals the hazard, which may underflow
    out.mean = -xsimd::expm1(-hazard);
    out.slope = hazard * rest;
    out.turn = 1.0 - hazard;
    out.log_mean = select(tiny, eta, log_of_rest(rest, out.mean));
    out.log_rest = -hazard;
    out.rate = select(tiny, Vec(1.0), out.slope / out.mean);
    out.rest_curvature = out.rest_rate = hazard;
    out.mean_curvature =
        select(hazard < 1e-5, hazard * (0.5 - hazard / 6.0), out.rate * (out.rate - out.turn));
    out.feasible = eta == eta;
}

// The mirror image of cloglog: its mean at eta is the other's rest at -eta.
void loglog(Vec eta, Needs needs, LinkValues& out) {
    LinkValues mirror;
    cloglog(-eta, needs, mirror);
    out.mean = xsimd::exp(mirror.log_rest);
    out.slope = mirror.slope;
    out.turn = -mirror.turn;
    out.log_mean = mirror.log_rest;
    out.log_rest = mirror.log_mean;
    out.rate = mirror.rest_rate;
    out.rest_rate = mirror.rate;
    out.mean_curvature = mirror.rest_curvature;
    out.rest_curvature = mirror.mean_curvature;
    out.feasible = mirror.feasible;
}

void log(Vec eta, Needs needs, LinkValues& out) {
    out.slope = out.mean = xsimd::exp(eta);
    out.turn = out.rate = 1.0;
    out.log_mean = eta;
    out.feasible = eta == eta;
    if (needs != Needs::probability) return;
    const Vec rest = -xsimd::expm1(eta);
    set_rest(rest, log_of_rest(out.mean, rest), out);
}

void identity(Vec eta, Needs needs, LinkValues& out) {
    out.mean = eta;
    out.slope = 1.0;
    out.turn = 0.0;
    out.feasible = eta == eta;
    finish_power(needs, out);
}

void inverse(Vec eta, Needs needs, LinkValues& out) {
    out.mean = 1.0 / eta;
    out.slope = -out.mean * out.mean;
    out.turn = -2.0 * out.mean;
    out.feasible = eta != 0.0;
    finish_power(needs, out);
}

void inverse_squared(Vec eta, Needs needs, LinkValues& out) {
    out.mean = 1.0 / xsimd::sqrt(eta);
    out.slope = -0.5 * out.mean / eta;
    out.turn = -1.5 / eta;
    out.feasible = eta > 0.0;
    finish_power(needs, out);
}

void sqrt(Vec eta, Needs needs, LinkValues& out) {
    out.mean = eta * eta;
    out.slope = 2.0 * eta;
    out.turn = 1.0 / eta;
    out.feasible = eta > 0.0;
    finish_power(needs, out);
}

}  // namespace

InverseLink inverse_of(Link link) {
    static constexpr InverseLink kInOrder[] = {logit,    probit,  cloglog,         cauchit, log,
                                               identity, inverse, inverse_squared, sqrt,    loglog};
    return kInOrder[static_cast<int>(link)];
}

}  // namespace gb::GB_ISA
