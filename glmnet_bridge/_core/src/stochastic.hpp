// The passes over all the parameters that each mini-batch needs.
#pragma once

#include "dispatch.hpp"

namespace gb {

// One step of Adam, up a score, with decoupled weight decay and a moving average of the parameters.
template <class T>
struct AdamStep {
    Index size;
    const T* score;
    T *params, *velocity, *squares, *average;
    T score_scale, momentum, square_decay;
    T rate, floor;  // the step is rate * velocity / (sqrt(squares) + floor)
    T retained;     // the share of each parameter that weight decay leaves
    T novelty;      // the share of the average that the new parameters take
};

// An embedding's table as increments. Input j has rows [starts[j], starts[j + 1]). Where its scale is
// positive, a row is the scaled sum of the increments so far, and otherwise it is its own increment.
// Each input's rows are then centred, under `shares` that sum to 1.
struct Increments {
    Index n_inputs, units;
    const Index* starts;
    const float *scales, *shares;
};

struct StochasticKernels {
    void (*adam32)(const AdamStep<float>&);
    void (*adam64)(const AdamStep<double>&);
    void (*to_table)(const Increments&, float* values);
    void (*to_increments)(const Increments&, float* gradient);  // the transpose
    // The group lasso's proximal step: take `amount` off the length of each row.
    void (*shrink_rows)(Index n_rows, Index units, float amount, float* values);
    float (*norm)(Index size, const float* values);
};

GB_KERNELS(StochasticKernels, stochastic_kernels)

}  // namespace gb
