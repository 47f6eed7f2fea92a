// Adam's step, and the increments in which an embedding is trained.
#include "stochastic.hpp"

#include <vector>

#include "bindings/common.hpp"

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

private:
    void run(void (*kernel)(const Increments&, float*), const Out<float, 2>& table) const {
        require(extent(table) == starts_.back(), "the table has the wrong number of rows");
        kernel({Index(scales_.size()), extent(table, 1), starts_.data(), scales_.data(), shares_.data()}, table.data());
    }

    std::vector<Index> starts_;
    std::vector<float> scales_, shares_;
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
}

}  // namespace gb
