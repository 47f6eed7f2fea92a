// Activations, applied to each entry.
#pragma once

#include "kernels/layer_tile.hpp"

namespace gb::GB_ISA::layers {

// Call visit(value from source, slope from value).
template <class T, class Visit>
inline void with_function(Nonlinearity function, Visit visit) {
    using B = Batch<T>;
    const B zero(T(0)), one(T(1));
    switch (function) {
        case Nonlinearity::logistic:
            return visit([=](B x) { return one / (one + xsimd::exp(-x)); }, [=](B z) { return z * (one - z); });
        case Nonlinearity::tanh:
            return visit([](B x) { return xsimd::tanh(x); }, [=](B z) { return one - z * z; });
        case Nonlinearity::relu:
            return visit([=](B x) { return xsimd::select(x < zero, zero, x); },
                         [=](B z) { return xsimd::select(z > zero, one, zero); });
        case Nonlinearity::softplus:
            return visit([=](B x) { return xsimd::max(x, zero) + xsimd::log1p(xsimd::exp(-xsimd::abs(x))); },
                         [](B z) { return -xsimd::expm1(-z); });
        case Nonlinearity::link: return;
    }
}

template <class T>
void activate_forward(const Op& op, const LayerTile<T> tile) {
    const Index count = op.source.size * tile.rows;
    with_function<T>(op.function, [=](auto value, auto) {
        for (Index i = 0; i < count; i += kWidth<T>) store(tile.target + i, value(load(tile.source + i)));
    });
}

template <class T>
void activate_backward(const Op& op, const LayerTile<T> tile) {
    const Index count = op.source.size * tile.rows;
    const bool in_place = tile.source == tile.target;
    with_function<T>(op.function, [=](auto, auto slope) {
        for (Index i = 0; i < count; i += kWidth<T>) {
            const Batch<T> term = load(tile.target_adjoint + i) * slope(load(tile.target + i));
            store(tile.source_adjoint + i, in_place ? term : term + load(tile.source_adjoint + i));
        }
    });
}

}  // namespace gb::GB_ISA::layers
