// Adam's step, the increments in which an embedding is trained, and an encoded network's batches.
#include "stochastic.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "bindings/design.hpp"
#include "encoded_network.hpp"

namespace gb {
namespace {

using namespace nb::literals;

// `state` has three rows: the velocity, the squares and the average.
template <class T>
void adam_step(Out<T> params, In<T> score, Out<T, 2> state, double score_scale, double momentum,
               double square_decay, double rate, double floor, double retained, double novelty) {
    const Index size = extent(params);
    require(extent(score) == size && extent(state) == 3 && extent(state, 1) == size,
            "the arrays of a step differ in size");
    T* const rows = state.data();
    const AdamStep<T> step{size, score.data(), params.data(), rows, rows + size, rows + 2 * size,
                           T(score_scale), T(momentum), T(square_decay), T(rate), T(floor), T(retained), T(novelty)};
    const nb::gil_scoped_release released;
    if constexpr (std::is_same_v<T, float>) active_stochastic_kernels().adam32(step);
    else active_stochastic_kernels().adam64(step);
}

template <class T>
void bind_adam(nb::module_& module) {
    module.def("adam_step", adam_step<T>, "params"_a.noconvert(), "score"_a.noconvert(), "state"_a.noconvert(),
               "score_scale"_a, "momentum"_a, "square_decay"_a, "rate"_a, "floor"_a, "retained"_a, "novelty"_a);
}

class IncrementLayout {
public:
    IncrementLayout(In<Index> starts, In<float> scales, In<float> shares)
        : starts_(starts.data(), starts.data() + starts.size()),
          scales_(scales.data(), scales.data() + scales.size()),
          shares_(shares.data(), shares.data() + shares.size()) {
        require(starts_.size() == scales_.size() + 1 && starts_.front() == 0 && starts_.back() == extent(shares),
                "the inputs do not cover the table");
        for (std::size_t j = 0; j < scales_.size(); ++j) require(starts_[j] < starts_[j + 1], "an input has no rows");
    }

    void to_table(Out<float, 2> values) const { run(active_stochastic_kernels().to_table, values); }
    void to_increments(Out<float, 2> gradient) const { run(active_stochastic_kernels().to_increments, gradient); }

    const std::vector<Index>& starts() const { return starts_; }
    Increments of_units(Index units) const {
        return {Index(scales_.size()), units, starts_.data(), scales_.data(), shares_.data()};
    }

private:
    void run(void (*kernel)(const Increments&, float*), const Out<float, 2>& table) const {
        require(extent(table) == starts_.back(), "the table has the wrong number of rows");
        kernel(of_units(extent(table, 1)), table.data());
    }

    std::vector<Index> starts_;
    std::vector<float> scales_, shares_;
};

// Working memory that starts on a cache line, so that no vector of a table's row straddles two.
class AlignedFloats {
public:
    explicit AlignedFloats(Index size) : memory_(size + kLine / sizeof(float)) {}
    float* data() {
        void* start = memory_.data();
        std::size_t room = memory_.size() * sizeof(float);
        return static_cast<float*>(std::align(kLine, sizeof(float), start, room));
    }

private:
    static constexpr std::size_t kLine = 64;
    std::vector<float> memory_;
};

// The deviance of some rows under an encoded network, as a function of its tables' increments and
// its other weights. Use it from one thread.
class EncodedDeviance {
public:
    EncodedDeviance(const IncrementLayout& layout, Nonlinearity activation, const Likelihood& likelihood,
                    In<float, 2> positions, In<double> y, std::optional<In<double>> weights, In<double> offset,
                    double gain, double score_scale)
        : layout_(layout), positions_(positions), y_(y), offset_(offset), prior_(weights),
          table_rows_(layout.starts().back()),
          n_params_(table_rows_ * (kFirstUnits + 1) + kSecondUnits * (kFirstUnits + 2) + 1),
          interpolates_(extent(positions, 1)), weights_(n_params_), score_(n_params_) {
        const Index n_rows = extent(positions), n_inputs = extent(positions, 1);
        const Index* const starts = layout_.starts().data();
        require(activation == Nonlinearity::silu || activation == Nonlinearity::softplus, "unknown activation");
        require(n_inputs + 1 == Index(layout_.starts().size()), "each input needs its rows of the table");
        for (Index i = 0; i < n_rows; ++i)
            for (Index j = 0; j < n_inputs; ++j) {
                const float position = positions(i, j);
                require(position >= 0 && position <= double(starts[j + 1] - starts[j] - 1), "a position is outside its table");
                interpolates_[j] |= position != float(Index(position));
            }
        const Response response{per_row(y, n_rows), per_row(weights, n_rows), per_row(offset, n_rows)};
        batch_ = {n_inputs, starts, interpolates_.data(), positions.data(), response, likelihood, activation,
                  gain, score_scale, 0, nullptr};
    }
    EncodedDeviance(const EncodedDeviance&) = delete;

    double deviance(In<float> params, In<Index> rows) {
        check(extent(params), rows);
        const nb::gil_scoped_release released;
        return evaluate(params.data(), rows.data(), extent(rows), false);
    }

    // Take a step of Adam on each batch, shrink the rows of the first table, and clip to any bounds.
    // Batch k is the next sizes[k] of `rows`, and constants[k] are the last arguments of `adam_step`.
    // Return the sums of the batches' deviances and gradient norms.
    std::pair<double, double> descend(Out<float> params, Out<float, 2> state, In<Index> rows, In<Index> sizes,
                                      In<double, 2> constants, In<double> shrinkage,
                                      std::optional<In<float, 2>> bounds) {
        const Index n = n_params_, n_batches = extent(sizes);
        check(extent(params), rows);
        require(extent(state) == 3 && extent(state, 1) == n, "the state does not match the network");
        require(!bounds || (extent(*bounds) == 2 && extent(*bounds, 1) == n), "the bounds do not match the network");
        require(extent(constants) == n_batches && extent(constants, 1) == 7 && extent(shrinkage) == n_batches,
                "each batch needs its constants");
        Index rows_left = extent(rows);
        for (Index k = 0; k < n_batches; rows_left -= sizes(k++))
            require(sizes(k) > 0 && sizes(k) <= rows_left, "a batch is out of range");

        const nb::gil_scoped_release released;
        const StochasticKernels& kernels = active_stochastic_kernels();
        float *const values = params.data(), *const moments = state.data();
        const Index* batch = rows.data();
        double deviance = 0, gradient_norms = 0;
        for (Index k = 0; k < n_batches; batch += sizes(k++)) {
            deviance += evaluate(values, batch, sizes(k), true);
            gradient_norms += kernels.norm(n, score_.data()) / double(sizes(k));
            if (!std::isfinite(deviance + gradient_norms)) break;
            const auto constant = [&](Index which) { return float(constants(k, which)); };
            kernels.adam32({n, score_.data(), values, moments, moments + n, moments + 2 * n, constant(0), constant(1),
                            constant(2), constant(3), constant(4), constant(5), constant(6)});
            if (shrinkage(k) > 0) kernels.shrink_rows(table_rows_, kFirstUnits, float(shrinkage(k)), values);
            if (bounds) {
                const float *const lower = bounds->data(), *const upper = lower + n;
                for (Index i = 0; i < n; ++i) values[i] = std::min(std::max(values[i], lower[i]), upper[i]);
            }
        }
        return {deviance, gradient_norms};
    }

private:
    void check(Index n_params, const In<Index>& rows) const {
        require(n_params == n_params_, "the parameters do not match the network");
        const auto is_row = [&](Index row) { return 0 <= row && row < extent(y_); };
        require(std::all_of(rows.data(), rows.data() + extent(rows), is_row), "a row is out of range");
    }

    // Return the deviance of some rows, and leave their score in `score_` if it is wanted.
    double evaluate(const float* params, const Index* rows, Index n_rows, bool with_score) {
        batch_.n_rows = n_rows;
        batch_.rows = rows;
        const auto evaluate_batch = active_encoded_network_kernels().evaluate;
        std::copy_n(params, n_params_, weights_.data());
        on_tables(active_stochastic_kernels().to_table, {weights_.data(), table_rows_});
        const EncodedLayers<const float> layers(weights_.data(), table_rows_);
        if (!with_score) return evaluate_batch(batch_, layers, nullptr);

        const EncodedLayers<float> score(score_.data(), table_rows_);
        std::fill_n(score_.data(), n_params_, 0.0f);
        const double deviance = evaluate_batch(batch_, layers, &score);
        on_tables(active_stochastic_kernels().to_increments, score);
        return deviance;
    }

    void on_tables(void (*kernel)(const Increments&, float*), const EncodedLayers<float>& layers) const {
        kernel(layout_.of_units(kFirstUnits), layers.table);
        kernel(layout_.of_units(1), layers.direct);
    }

    const IncrementLayout layout_;
    // The arrays into which `batch_` points.
    const In<float, 2> positions_;
    const In<double> y_, offset_;
    const std::optional<In<double>> prior_;
    const Index table_rows_, n_params_;
    std::vector<char> interpolates_;
    AlignedFloats weights_, score_;
    EncodedBatch batch_{};
};

}  // namespace

void bind_stochastic(nb::module_& module) {
    bind_adam<float>(module);
    bind_adam<double>(module);
    module.def("shrink_rows", [](Out<float, 2> values, float amount) {
        active_stochastic_kernels().shrink_rows(extent(values), extent(values, 1), amount, values.data());
    }, "values"_a.noconvert(), "amount"_a);
    nb::class_<IncrementLayout>(module, "Increments")
        .def(nb::init<In<Index>, In<float>, In<float>>())
        .def("to_table", &IncrementLayout::to_table, "values"_a.noconvert())
        .def("to_increments", &IncrementLayout::to_increments, "gradient"_a.noconvert());
    nb::class_<EncodedDeviance>(module, "EncodedDeviance")
        .def(nb::init<const IncrementLayout&, Nonlinearity, const Likelihood&, In<float, 2>, In<double>,
                      std::optional<In<double>>, In<double>, double, double>(),
             "increments"_a, "activation"_a, "likelihood"_a, "positions"_a, "y"_a, "weights"_a.none(), "offset"_a,
             "gain"_a, "score_scale"_a)
        .def("deviance", &EncodedDeviance::deviance, "params"_a, "rows"_a)
        .def("descend", &EncodedDeviance::descend, "params"_a.noconvert(), "state"_a.noconvert(), "rows"_a, "sizes"_a,
             "constants"_a, "shrinkage"_a, "bounds"_a.none());
}

}  // namespace gb
