// Adam's step, and an embedding's table from its increments.
#include "stochastic.hpp"

#include <cmath>

#include "kernels/simd.hpp"

namespace gb::GB_ISA {
namespace {

template <class T>
void adam(const AdamStep<T>& given) {
    const AdamStep<T> step = given;
    // Without this, a dead unit's moments and weights would decay into slow, subnormal numbers.
    const Batch<T> tiny(T(1e-25));
    const auto update = [&](const T* score_at, T* params_at, T* velocity_at, T* squares_at, T* average_at) {
        const Batch<T> score = load(score_at) * step.score_scale;
        const Batch<T> velocity = load(velocity_at) * step.momentum + score + tiny;
        const Batch<T> squares = load(squares_at) * step.square_decay + score * score + tiny;
        const Batch<T> params =
            load(params_at) * step.retained + velocity * step.rate / (xsimd::sqrt(squares) + step.floor);
        store(velocity_at, velocity);
        store(squares_at, squares);
        store(params_at, params);
        store(average_at, load(average_at) * (1 - step.novelty) + params * step.novelty);
    };
    constexpr Index width = Batch<T>::size;
    Index i = 0;
    for (; i + width <= step.size; i += width)
        update(step.score + i, step.params + i, step.velocity + i, step.squares + i, step.average + i);
    T score[width] = {}, last[4][width] = {};
    T* const arrays[] = {step.params + i, step.velocity + i, step.squares + i, step.average + i};
    const Index bytes = (step.size - i) * sizeof(T);
    std::memcpy(score, step.score + i, bytes);
    for (int k = 0; k < 4; ++k) std::memcpy(last[k], arrays[k], bytes);
    update(score, last[0], last[1], last[2], last[3]);
    for (int k = 0; k < 4; ++k) std::memcpy(arrays[k], last[k], bytes);
}

void add_multiple(float factor, const float* __restrict from, Index count, float* __restrict to) {
    for (Index u = 0; u < count; ++u) to[u] += factor * from[u];
}

void multiply(float factor, Index count, float* values) {
    for (Index u = 0; u < count; ++u) values[u] *= factor;
}

void to_table(const Increments& layout, float* values) {
    const Index units = layout.units;
    const Scratch<float> means(layout.n_inputs * units);
    for (Index j = 0; j < layout.n_inputs; ++j) {
        const Index first = layout.starts[j], end = layout.starts[j + 1];
        float* const mean = means + j * units;
        if (layout.scales[j] > 0) {
            multiply(layout.scales[j], (end - first) * units, values + first * units);
            for (Index k = first + 1; k < end; ++k) add_multiple(1, values + (k - 1) * units, units, values + k * units);
        }
        for (Index k = first; k < end; ++k) add_multiple(layout.shares[k], values + k * units, units, mean);
        for (Index k = first; k < end; ++k) add_multiple(-1, mean, units, values + k * units);
    }
}

void to_increments(const Increments& layout, float* gradient) {
    const Index units = layout.units;
    const Scratch<float> totals(layout.n_inputs * units);
    for (Index j = 0; j < layout.n_inputs; ++j) {
        const Index first = layout.starts[j], end = layout.starts[j + 1];
        float* const total = totals + j * units;
        for (Index k = first; k < end; ++k) add_multiple(1, gradient + k * units, units, total);
        for (Index k = first; k < end; ++k) add_multiple(-layout.shares[k], total, units, gradient + k * units);
        if (layout.scales[j] > 0) {
            for (Index k = end - 1; k > first; --k)
                add_multiple(1, gradient + k * units, units, gradient + (k - 1) * units);
            multiply(layout.scales[j], (end - first) * units, gradient + first * units);
            // Centring removes the first increment, so all that is left of its gradient is rounding.
            multiply(0, units, gradient + first * units);
        }
    }
}

inline float norm(Index size, const float* values) {
    constexpr Index width = Batch<float>::size;
    Batch<float> squares(0.0f);
    Index i = 0;
    for (; i + width <= size; i += width) squares = xsimd::fma(load(values + i), load(values + i), squares);
    float total = xsimd::reduce_add(squares);
    for (; i < size; ++i) total += values[i] * values[i];
    return sqrtf(total);
}

void shrink_rows(Index n_rows, Index units, float amount, float* values) {
    for (float* row = values; row < values + n_rows * units; row += units) {
        const float length = norm(units, row);
        multiply(length > amount ? 1 - amount / length : 0, units, row);
    }
}

}  // namespace

const StochasticKernels stochastic_kernels{adam<float>, adam<double>, to_table, to_increments, shrink_rows, norm};

}  // namespace gb::GB_ISA
