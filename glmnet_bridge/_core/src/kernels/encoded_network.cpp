// An encoded network forwards and backwards, a tile of rows at a time. Matrices are [row][unit].
#include "encoded_network.hpp"

#include "kernels/simd.hpp"

namespace gb::GB_ISA {
namespace {

using Floats = Batch<float>;
constexpr Index kStep = kWidth<float>;
constexpr Index kTileRows = 32;  // whose values and slopes stay in the first-level cache
constexpr int kFirstVectors = kFirstUnits / kStep;
#ifdef GB_HAS_32_REGISTERS
constexpr int kSums = 16;  // that a block of a product keeps in registers
#else
constexpr int kSums = 8;
#endif

// C += A B, where B and C have `Columns` columns, and A[i][k] is a[i * RowStride + k * DepthStride].
template <Index Rows, Index Depth, Index Columns, Index RowStride, Index DepthStride>
void add_product(const float* a, const float* b, float* c) {
    constexpr int across = lesser(Columns / kStep, kSums / 4), down = kSums / across;
    for (Index row = 0; row < Rows; row += down)
        for (Index column = 0; column < Columns; column += across * kStep) {
            float* const block = c + row * Columns + column;
            Floats sum[down][across];
            GB_UNROLL for (int i = 0; i < down; ++i)
                GB_UNROLL for (int v = 0; v < across; ++v) sum[i][v] = load(block + i * Columns + v * kStep);
            for (Index k = 0; k < Depth; ++k) {
                Floats right[across];
                GB_UNROLL for (int v = 0; v < across; ++v) right[v] = load(b + k * Columns + column + v * kStep);
                GB_UNROLL for (int i = 0; i < down; ++i) {
                    const Floats left(a[(row + i) * RowStride + k * DepthStride]);
                    GB_UNROLL for (int v = 0; v < across; ++v) sum[i][v] = xsimd::fma(left, right[v], sum[i][v]);
                }
            }
            GB_UNROLL for (int i = 0; i < down; ++i)
                GB_UNROLL for (int v = 0; v < across; ++v) store(block + i * Columns + v * kStep, sum[i][v]);
        }
}

// exp(x) to a few units in the last place, as 2^n exp(r) with |r| <= log(2) / 2. It saturates at
// exp(±30), which spares it xsimd's special cases and keeps subnormal numbers out of the scores.
inline Floats bounded_exp(Floats x) {
    const Floats bounded = xsimd::min(xsimd::max(x, Floats(-30)), Floats(30));
    const Floats n = xsimd::nearbyint(bounded * 1.44269504f);
    const Floats r = xsimd::fma(n, Floats(-0.693147181f), bounded);
    Floats series(1.0f / 720);
    for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
        series = xsimd::fma(series, r, Floats(term));
    return xsimd::bitwise_cast<float>(xsimd::bitwise_cast<std::int32_t>(series) + (xsimd::to_int(n) << 23));
}

// Replace each value by its activation, and note the slope there.
void activate(Nonlinearity activation, Index count, float* values, float* slopes) {
    if (activation == Nonlinearity::silu)
        for (Index i = 0; i < count; i += kStep) {
            const Floats x = load(values + i), logistic = 1.0f / (1.0f + bounded_exp(-x));
            store(values + i, x * logistic);
            store(slopes + i, xsimd::fma(x * logistic, 1.0f - logistic, logistic));
        }
    else
        for (Index i = 0; i < count; i += kStep) {
            const Floats x = load(values + i), odds = bounded_exp(-xsimd::abs(x));
            store(values + i, xsimd::max(x, Floats(0)) + xsimd::log1p(odds));
            store(slopes + i, xsimd::select(x < 0.0f, odds, Floats(1)) / (1.0f + odds));
        }
}

class Pass {
public:
    Pass(const EncodedBatch& batch, const EncodedLayers<const float>& layers)
        : batch_(batch), layers_(layers), picks_(kTileRows * batch.n_inputs) {
        for (Index u = 0; u < kSecondUnits; ++u)
            for (Index k = 0; k < kFirstUnits; ++k) transposed_[k * kSecondUnits + u] = layers.weights[u * kFirstUnits + k];
    }

    // Run the tile that begins at `first` of the batch's rows, and return its deviance.
    double forward(Index first) {
        n_live_ = lesser(kTileRows, batch_.n_rows - first);
        const Index* const rows = batch_.rows + first;
        for (Index r = 0; r < n_live_; ++r) {
            // A batch's rows are far apart in memory, so ask for the next tile's.
            const Index next = rows[lesser(kTileRows + r, batch_.n_rows - first - 1)];
            prefetch_to_l2(batch_.positions + next * batch_.n_inputs);
            prefetch_to_l2(batch_.positions + (next + 1) * batch_.n_inputs - 1);
            prefetch_to_l2(batch_.response.y + next);
            prefetch_to_l2(batch_.response.offset + next);
            if (batch_.response.weights) prefetch_to_l2(batch_.response.weights + next);
            embed(r, batch_.positions + rows[r] * batch_.n_inputs);
        }
        std::memset(first_ + n_live_ * kFirstUnits, 0, (kTileRows - n_live_) * kFirstUnits * sizeof(float));
        activate(batch_.activation, kTileRows * kFirstUnits, first_, first_slopes_);

        for (Index r = 0; r < kTileRows; ++r)
            std::memcpy(second_ + r * kSecondUnits, layers_.biases, kSecondUnits * sizeof(float));
        add_product<kTileRows, kFirstUnits, kSecondUnits, kFirstUnits, 1>(first_, transposed_, second_);
        activate(batch_.activation, kTileRows * kSecondUnits, second_, second_slopes_);
        return deviance(rows);
    }

    // Add the tile's scores. Each layer's slopes are multiplied, in place, into its adjoints.
    void backward(const EncodedLayers<float>& score) {
        for (Index r = 0; r < kTileRows; ++r) {
            outputs_[r] = r < n_live_ ? float(batch_.score_scale * batch_.gain * row_scores_[r]) : 0;
            *score.output_bias += outputs_[r];
        }
        for (Index u = 0; u < kSecondUnits; u += kStep) {
            const Floats weights = load(layers_.output_weights + u);
            Floats of_weights = load(score.output_weights + u), of_biases = load(score.biases + u);
            for (Index r = 0; r < kTileRows; ++r) {
                const Index at = r * kSecondUnits + u;
                const Floats adjoint = load(second_slopes_ + at) * weights * outputs_[r];
                store(second_slopes_ + at, adjoint);
                of_weights = xsimd::fma(Floats(outputs_[r]), load(second_ + at), of_weights);
                of_biases += adjoint;
            }
            store(score.output_weights + u, of_weights);
            store(score.biases + u, of_biases);
        }
        add_product<kSecondUnits, kTileRows, kFirstUnits, 1, kSecondUnits>(second_slopes_, first_, score.weights);
        std::memset(first_, 0, sizeof first_);
        add_product<kTileRows, kSecondUnits, kFirstUnits, kSecondUnits, 1>(second_slopes_, layers_.weights, first_);
        for (Index r = 0; r < n_live_; ++r) scatter(r, score);
    }

private:
    // Two rows of a table, and the share of the second.
    struct Pick {
        std::int32_t low, high;
        float share;
    };

    void embed(Index r, const float* positions) {
        Floats sum[kFirstVectors];
        GB_UNROLL for (int v = 0; v < kFirstVectors; ++v) sum[v] = 0.0f;
        float direct = 0;
        const auto add = [&](Index row, float share) {
            const float* const from = layers_.table + row * kFirstUnits;
            GB_UNROLL for (int v = 0; v < kFirstVectors; ++v) sum[v] = xsimd::fma(Floats(share), load(from + v * kStep), sum[v]);
            direct += share * layers_.direct[row];
        };
        Pick* const picks = picks_ + r * batch_.n_inputs;
        for (Index j = 0; j < batch_.n_inputs; ++j) {
            const auto whole = std::int32_t(positions[j]), low = std::int32_t(batch_.starts[j] + whole);
            const float share = positions[j] - float(whole);
            const std::int32_t high = low + (share > 0);
            picks[j] = {low, high, share};
            add(low, 1 - share);
            if (batch_.interpolates[j]) add(high, share);
        }
        GB_UNROLL for (int v = 0; v < kFirstVectors; ++v) store(first_ + r * kFirstUnits + v * kStep, sum[v]);
        outputs_[r] = direct;
    }

    // The transpose of `embed`.
    void scatter(Index r, const EncodedLayers<float> score) const {
        Floats adjoint[kFirstVectors];
        GB_UNROLL for (int v = 0; v < kFirstVectors; ++v) {
            const Index at = r * kFirstUnits + v * kStep;
            adjoint[v] = load(first_ + at) * load(first_slopes_ + at);
        }
        const float of_output = outputs_[r];
        const auto add = [&](Index row, float share) {
            float* const to = score.table + row * kFirstUnits;
            GB_UNROLL for (int v = 0; v < kFirstVectors; ++v)
                store(to + v * kStep, xsimd::fma(Floats(share), adjoint[v], load(to + v * kStep)));
            score.direct[row] += share * of_output;
        };
        const Index n_inputs = batch_.n_inputs;
        const char* const interpolates = batch_.interpolates;
        const Pick* const picks = picks_ + r * n_inputs;
        for (Index j = 0; j < n_inputs; ++j) {
            const Pick pick = picks[j];
            add(pick.low, 1 - pick.share);
            if (interpolates[j]) add(pick.high, pick.share);
        }
    }

    // The output layer and the likelihood, which leaves each row's score in eta.
    double deviance(const Index* rows) {
        const Response& response = batch_.response;
        double eta[kTileRows], y[kTileRows], weights[kTileRows], deviances[kTileRows], curvatures[kTileRows];
        for (Index r = 0; r < n_live_; ++r) {
            Floats sum(0.0f);
            for (Index u = 0; u < kSecondUnits; u += kStep)
                sum = xsimd::fma(load(second_ + r * kSecondUnits + u), load(layers_.output_weights + u), sum);
            const float output = xsimd::reduce_add(sum) + *layers_.output_bias + outputs_[r];
            eta[r] = response.offset[rows[r]] + batch_.gain * output;
            y[r] = response.y[rows[r]];
            weights[r] = response.weights ? response.weights[rows[r]] : 1;
        }
        family_kernels.row_terms(batch_.likelihood, Curvature::none, n_live_, y, weights, eta, deviances, row_scores_,
                                 curvatures);
        double total = 0;
        for (Index r = 0; r < n_live_; ++r) total += deviances[r];
        return total;
    }

    const EncodedBatch batch_;
    const EncodedLayers<const float> layers_;
    const Scratch<Pick> picks_;
    Index n_live_ = 0;  // the tile's other rows have zero adjoints
    alignas(64) float transposed_[kFirstUnits * kSecondUnits];
    alignas(64) float first_[kTileRows * kFirstUnits], first_slopes_[kTileRows * kFirstUnits];
    alignas(64) float second_[kTileRows * kSecondUnits], second_slopes_[kTileRows * kSecondUnits];
    float outputs_[kTileRows];  // the direct path going forwards, the output's adjoint going backwards
    double row_scores_[kTileRows];
};

double evaluate(const EncodedBatch& batch, const EncodedLayers<const float>& layers, const EncodedLayers<float>* score) {
    Pass pass(batch, layers);
    double deviance = 0;
    for (Index first = 0; first < batch.n_rows; first += kTileRows) {
        deviance += pass.forward(first);
        if (score) pass.backward(*score);
    }
    return deviance;
}

}  // namespace

const EncodedNetworkKernels encoded_network_kernels{evaluate};

}  // namespace gb::GB_ISA
