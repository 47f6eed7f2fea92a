// A network as the core sees it: a list of operations on runs of numbered features.
//
// Rows are cut into tiles, and a tile holds each feature's rows side by side. Vectors therefore run
// across rows, and are full however few channels or units a layer has.
#pragma once

#include "family.hpp"

namespace gb {

enum class OpKind { linear, activate, place, max_pool, dropout, moments, normalise, embed };

// The first few have slopes that follow from their values, so they may overwrite their source.
enum class Nonlinearity { logistic, tanh, relu, softplus, silu, link };

struct Features {
    Index start, size;
};

struct Table {
    const Index* at;
    Index size;
};

// linear     target[u, p] = bias[u] + sum over k of weight[u, k] * source[corners[p] + patch[k]]
// max_pool   target[p] = max over k of source[corners[p] + patch[k]]
// place      target[corners[i]] += source[i], which pads, adds and concatenates
// embed      target[u] = sum over j of weight[corners[j] + source[j], u], interpolating between rows
// moments    sums each channel and its squares, for a `normalise` that follows
struct Op {
    OpKind kind;
    Features source, target;
    Index units;             // filters, dense units or channels
    Index params, state;     // where this operation's entries start in the flat vectors
    Table corners, patch;
    Nonlinearity function;
    Link link;
    double rate;
    bool biased;
    bool first_write;        // of the target, going forwards
    bool last_read;          // of the source, so the first to reach it going backwards
    bool fixed_source;       // no parameter moves the source
};

struct Network {
    const Op* ops;
    Index n_ops, n_features, n_params, n_state;
    Features input, output;
};

// A matrix with a row for each row of data, and strides counted in elements.
template <class T>
struct Strided {
    T* data;
    Index row_stride, column_stride;
};

// One walk over operations [begin, end) for a chunk of rows. Null pointers mean "not wanted".
template <class T>
struct Walk {
    Network network;
    Index begin, end;
    Index n_rows, tile_rows;   // tile_rows is a power of two, at least 16
    T* values;                 // [tile][feature][row]
    T* adjoints;               // the same, or one tile's worth if adjoint_stride is 0
    Index adjoint_stride;
    const T* params;
    const T* state;            // each normalised channel's mean, then each one's variance
    bool training;
    std::uint64_t seed;        // of the dropout masks
    Strided<const T> given;       // the inputs going forwards, the cotangent going backwards
    Strided<T> result;            // the outputs going forwards, the inputs' gradient going backwards
    double* moments;           // laid out as `state`; so is `pull`
    const T* pull;             // intercept and slope, in the source, of the gradient through moments
    T* gradient;
    T* jacobian;               // [parameter][row]
    T* gram;                   // one triangle is added to
};

template <class T>
struct Walker {
    void (*forward)(const Walk<T>&);
    void (*backward)(const Walk<T>&);
};

struct NetworkKernels {
    Walker<float> in_float;
    Walker<double> in_double;
};

GB_KERNELS(NetworkKernels, network_kernels)

}  // namespace gb
