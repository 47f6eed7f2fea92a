// The deviance and score of an ensemble's encoded network with one output, in one pass over a batch.
//
// It is the graph of predictors/network.py: with E and e the tables of two embeddings, x a row's hat
// functions, and f the activation,
//
//     eta = offset + gain * (e'x + b3 + w' f(b2 + W f(E'x))).
//
// The general walk of network.hpp runs its vectors across rows, so must transpose every embedding.
// Here the widths are fixed, and vectors run across units from end to end.
#pragma once

#include "network.hpp"

namespace gb {

constexpr Index kFirstUnits = 64, kSecondUnits = 32;

// The layers of a flat vector of parameters, or of their scores.
template <class T>
struct EncodedLayers {
    EncodedLayers(T* flat, Index table_rows)
        : table(flat), weights(table + table_rows * kFirstUnits), biases(weights + kSecondUnits * kFirstUnits),
          output_weights(biases + kSecondUnits), output_bias(output_weights + kSecondUnits), direct(output_bias + 1) {}

    T *table, *weights, *biases, *output_weights, *output_bias, *direct;  // E, W, b2, w, b3 and e
};

struct EncodedBatch {
    Index n_inputs;
    const Index* starts;        // input j has rows [starts[j], starts[j + 1]) of each table
    const char* interpolates;   // whether an input ever lies between two rows
    const float* positions;     // [row][input], each within its input's rows
    Response response;
    Likelihood likelihood;
    Nonlinearity activation;    // silu or softplus
    double gain, score_scale;
    Index n_rows;
    const Index* rows;          // those of the batch
};

struct EncodedNetworkKernels {
    // Returns the deviance, and adds to the layers of `score` unless that is null.
    double (*evaluate)(const EncodedBatch&, const EncodedLayers<const float>&, const EncodedLayers<float>* score);
};

GB_KERNELS(EncodedNetworkKernels, encoded_network_kernels)

}  // namespace gb
