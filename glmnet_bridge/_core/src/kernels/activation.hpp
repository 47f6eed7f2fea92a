// Activations, applied to each entry.
#pragma once

#include "kernels/layer_tile.hpp"
#include "kernels/links.hpp"

namespace gb::GB_ISA::layers {

// One exponential and one division, without the branches of xsimd's own. NaN stays NaN.
template <class T>
inline Batch<T> hyperbolic_tangent(Batch<T> x) {
    const Batch<T> size = xsimd::abs(x);
    const Batch<T> excess = xsimd::expm1(xsimd::select(size > T(20), Batch<T>(T(40)), size + size));
    return xsimd::copysign(excess / (excess + T(2)), x);
}

// Call visit(value from source, slope from value).
template <class T, class Visit>
inline void with_function(Nonlinearity function, Visit visit) {
    using B = Batch<T>;
    const B zero(T(0)), one(T(1));
    switch (function) {
        case Nonlinearity::logistic:
            return visit([=](B x) { return one / (one + xsimd::exp(-x)); }, [=](B z) { return z * (one - z); });
        case Nonlinearity::tanh:
            return visit([](B x) { return hyperbolic_tangent(x); }, [=](B z) { return one - z * z; });
        case Nonlinearity::relu:
            return visit([=](B x) { return xsimd::select(x < zero, zero, x); },
                         [=](B z) { return xsimd::select(z > zero, one, zero); });
        case Nonlinearity::softplus:
            return visit([=](B x) { return xsimd::max(x, zero) + xsimd::log1p(xsimd::exp(-xsimd::abs(x))); },
                         [](B z) { return -xsimd::expm1(-z); });
        case Nonlinearity::silu:
        case Nonlinearity::link: return;
    }
}

// x times its logistic. It is not monotone, so its slope needs the source too.
template <class T>
inline Batch<T> silu(Batch<T> x) { return x / (T(1) + xsimd::exp(-x)); }

template <class T>
inline Batch<T> silu_slope(Batch<T> x, Batch<T> value) {
    const Batch<T> logistic = xsimd::select(xsimd::abs(x) < T(1e-20), Batch<T>(T(0.5)), value / x);
    return xsimd::fma(value, T(1) - logistic, logistic);
}

// Call visit(position, the inverse link's values there). Links work in double precision.
template <class T, class Visit>
inline void with_link(Link link, const T* eta, Index count, Visit visit) {
    const InverseLink inverse = inverse_of(link);
    LinkValues values;
    for (Index i = 0; i < count; i += kLanes) {
        inverse(Vec::load_unaligned(eta + i), Needs::mean, values);
        visit(i, values);
    }
}

template <class T>
void activate_forward(const Op& op, const LayerTile<T> tile) {
    const Index count = op.source.size * tile.rows;
    if (op.function == Nonlinearity::link)
        return with_link(op.link, tile.source, count, [=](Index i, const LinkValues& values) {
            values.mean.store_unaligned(tile.target + i);
        });
    if (op.function == Nonlinearity::silu)
        for (Index i = 0; i < count; i += kWidth<T>) store(tile.target + i, silu(load(tile.source + i)));
    with_function<T>(op.function, [=](auto value, auto) {
        for (Index i = 0; i < count; i += kWidth<T>) store(tile.target + i, value(load(tile.source + i)));
    });
}

template <class T>
void activate_backward(const Op& op, const LayerTile<T> tile) {
    const Index count = op.source.size * tile.rows;
    if (op.function == Nonlinearity::link)
        return with_link(op.link, tile.source, count, [=](Index i, const LinkValues& values) {
            const Vec term = Vec::load_unaligned(tile.target_adjoint + i) * values.slope;
            (term + Vec::load_unaligned(tile.source_adjoint + i)).store_unaligned(tile.source_adjoint + i);
        });
    if (op.function == Nonlinearity::silu)
        for (Index i = 0; i < count; i += kWidth<T>) {
            const Batch<T> slope = silu_slope(load(tile.source + i), load(tile.target + i));
            add_to(tile.source_adjoint + i, load(tile.target_adjoint + i) * slope);
        }
    const bool in_place = tile.source == tile.target;
    with_function<T>(op.function, [=](auto, auto slope) {
        for (Index i = 0; i < count; i += kWidth<T>) {
            const Batch<T> term = load(tile.target_adjoint + i) * slope(load(tile.target + i));
            store(tile.source_adjoint + i, in_place ? term : term + load(tile.source_adjoint + i));
        }
    });
}

}  // namespace gb::GB_ISA::layers
