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

}  // namespace gb::GB_ISA
