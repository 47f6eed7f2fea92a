// Inverse links. Each tail is computed directly, so no mean is ever clipped or taken from 1.
#pragma once

#include "family.hpp"
#include "kernels/simd.hpp"

namespace gb::GB_ISA {

// With m the mean, r = 1 - m the rest, and primes for derivatives in the linear predictor:
struct LinkValues {
    Vec mean, slope;  // m, m'
    Vec turn;         // m'' / m'
    Vec log_mean;
    Vec rate;  // m' / m
    Vec::batch_bool_type feasible;

    // Filled only for probabilities.
    Vec log_rest;
    Vec rest_rate;             // m' / r
    Vec mean_curvature, rest_curvature;  // -(log m)'', -(log r)''
};

enum class Needs { mean, logs, probability };  // each includes those before it

using InverseLink = void (*)(Vec eta, Needs needs, LinkValues& out);

InverseLink inverse_of(Link link);

// The commonest is here, so that its family can inline it.
inline void logit(Vec eta, Needs needs, LinkValues& out) {
    using xsimd::select;
    const auto low = eta < 0.0;
    const Vec odds = xsimd::exp(-xsimd::abs(eta)), bulk = 1.0 / (1.0 + odds), tail = odds * bulk;
    out.rest_rate = out.mean = select(low, tail, bulk);
    out.rate = select(low, bulk, tail);
    out.mean_curvature = out.rest_curvature = out.slope = tail * bulk;
    out.turn = out.rate - out.mean;
    out.feasible = eta == eta;
    if (needs == Needs::mean) return;
    const Vec log_bulk = -xsimd::log1p(odds);
    out.log_mean = select(low, log_bulk + eta, log_bulk);
    out.log_rest = select(low, log_bulk, log_bulk - eta);
}

}  // namespace gb::GB_ISA
