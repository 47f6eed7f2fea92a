// A checked list of a network's operations, and the tapes on which chunks of rows run through it.
#include "network.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>

#include "bindings/common.hpp"

namespace gb {
namespace {

using namespace nb::literals;

constexpr Index kMostEntries = Index(1) << 30;  // so that no product of two sizes overflows
constexpr Index kTileBytes = 256 * 1024;

bool lies_within(Index start, Index size, Index limit) {
    return start >= 0 && size >= 0 && size <= limit && start <= limit - size;
}

class Program {
public:
    // `ops` are the named tuples of nn/program.py.
    Program(const nb::list& ops, Index n_features, Index n_params, Index n_state, nb::handle input,
            nb::handle output)
        : network_{nullptr, Index(ops.size()), n_features, n_params, n_state, {}, {}} {
        for (const Index size : {n_features, n_params, n_state})
            require(lies_within(0, size, kMostEntries), "the network is too large");
        network_.input = read_slot(input);
        network_.output = read_slot(output);
        for (const nb::handle op : ops) check(ops_.emplace_back(read_op(op)));
        network_.ops = ops_.data();
    }
    Program(const Program&) = delete;

    const Network& network() const { return network_; }

private:
    Features read_slot(nb::handle pair) const {
        const auto [start, size] = nb::cast<std::pair<Index, Index>>(pair);
        require(size > 0 && lies_within(start, size, network_.n_features), "a slot is out of range");
        return {start, size};
    }

    Table read_table(nb::handle array) {
        const auto from = nb::cast<In<Index>>(array);
        const auto& table = tables_.emplace_back(from.data(), from.data() + from.size());
        for (const Index entry : table) require(lies_within(0, entry, kMostEntries), "an index is out of range");
        return {table.data(), Index(table.size())};
    }

    Op read_op(nb::handle op) {
        const auto index = [&](const char* name) { return nb::cast<Index>(op.attr(name)); };
        const auto flag = [&](const char* name) { return nb::cast<bool>(op.attr(name)); };
        return {nb::cast<OpKind>(op.attr("kind")), read_slot(op.attr("source")), read_slot(op.attr("target")),
                index("units"), index("params"), index("state"),
                read_table(op.attr("corners")), read_table(op.attr("patch")),
                nb::cast<Nonlinearity>(op.attr("function")), nb::cast<Link>(op.attr("link")),
                nb::cast<double>(op.attr("rate")),
                flag("biased"), flag("first_write"), flag("last_read"), flag("fixed_source")};
    }

    static Index reach(Table table) {
        require(table.size > 0 && table.size <= kMostEntries, "an operation lacks a table");
        return *std::max_element(table.at, table.at + table.size);
    }

    void check(const Op& op) const {
        require(op.units > 0 && op.units <= kMostEntries, "an operation has no units");
        Index n_params = 0, n_state = 0, n_targets = op.source.size;
        switch (op.kind) {
            case OpKind::linear:
                n_params = op.units * (op.patch.size + op.biased);
                [[fallthrough]];
            case OpKind::max_pool:
                require(reach(op.corners) + reach(op.patch) < op.source.size, "a patch leaves its source");
                n_targets = op.units * op.corners.size;
                break;
            case OpKind::place:
                require(op.corners.size == op.source.size && reach(op.corners) < op.target.size,
                        "a place is outside its target");
                n_targets = op.target.size;
                break;
            case OpKind::normalise:
                n_params = 2 * op.units;
                [[fallthrough]];
            case OpKind::moments:
                require(op.source.size % op.units == 0, "channels differ in size");
                n_state = 2 * op.units;
                break;
            case OpKind::embed:
                require(op.corners.size == op.source.size + 1, "each input needs its rows of the table");
                for (Index j = 0; j < op.source.size; ++j)
                    require(op.corners.at[j] < op.corners.at[j + 1], "an input has no rows in the table");
                n_params = op.units * reach(op.corners);
                n_targets = op.units;
                break;
            case OpKind::dropout: require(op.rate >= 0 && op.rate < 1, "the rate is not in [0, 1)"); break;
            case OpKind::activate: break;
        }
        require(op.target.size == n_targets, "a target has the wrong size");
        require(lies_within(op.params, n_params, network_.n_params), "parameters are out of range");
        require(lies_within(op.state, n_state, network_.n_state), "state is out of range");
    }

    Network network_;
    std::vector<Op> ops_;
    std::vector<std::vector<Index>> tables_;
};

template <class T>
class Tape {
public:
    using Given = std::optional<nb::ndarray<const T, nb::ndim<2>, nb::device::cpu>>;
    using Result = std::optional<Out<T, 2>>;

    // A `staged` tape keeps every tile's adjoints, so that a backward walk can pause.
    Tape(const Program& program, Index n_rows, bool staged) {
        require(lies_within(0, n_rows, kMostEntries), "too many rows for one tape");
        const Network& network = program.network();
        Index tile_rows = 16;
        while (tile_rows < std::min<Index>(n_rows, 128) &&
               2 * tile_rows * network.n_features * Index(sizeof(T)) <= kTileBytes)
            tile_rows *= 2;
        const Index tile_size = tile_rows * network.n_features;
        const Index size = (n_rows + tile_rows - 1) / tile_rows * tile_size;
        const Index padding = 64 / sizeof(T);
        memory_.reset(new T[size + (staged ? size : tile_size) + padding]);
        const auto misalignment = reinterpret_cast<std::uintptr_t>(memory_.get()) % 64 / sizeof(T);
        walk_.network = network;
        walk_.n_rows = n_rows;
        walk_.tile_rows = tile_rows;
        walk_.values = memory_.get() + padding - misalignment;
        walk_.adjoints = walk_.values + size;
        walk_.adjoint_stride = staged ? tile_size : 0;
    }

    void forward(In<T> params, In<T> state, Index begin, Index end, std::optional<std::uint64_t> seed,
                 Given inputs, Result outputs, std::optional<Out<double>> moments) const {
        const Network& network = walk_.network;
        Walk<T> walk = start(params, state, begin, end, seed);
        walk.given = rows_of<const T>(inputs, network.input);
        walk.result = rows_of<T>(outputs, network.output);
        walk.moments = data_of(moments, network.n_state);
        const nb::gil_scoped_release released;
        walker().forward(walk);
    }

    void backward(In<T> params, In<T> state, Index begin, Index end, std::optional<std::uint64_t> seed,
                  Given cotangent, std::optional<Out<T>> gradient, std::optional<In<T>> pull,
                  Result input_gradient, Result jacobian, Result gram) const {
        const Network& network = walk_.network;
        Walk<T> walk = start(params, state, begin, end, seed);
        walk.given = rows_of<const T>(cotangent, network.output);
        walk.result = rows_of<T>(input_gradient, network.input);
        walk.gradient = data_of(gradient, network.n_params);
        walk.pull = data_of(pull, network.n_state);
        walk.jacobian = data_of(jacobian, network.n_params * walk.n_rows);
        walk.gram = data_of(gram, network.n_params * network.n_params);
        const nb::gil_scoped_release released;
        walker().backward(walk);
        if (walk.gram) mirror(walk.gram, network.n_params);
    }

private:
    static const Walker<T>& walker() {
        if constexpr (std::is_same_v<T, float>) return active_network_kernels().in_float;
        else return active_network_kernels().in_double;
    }

    static void mirror(T* gram, Index n) {
        for (Index i = 0; i < n; ++i)
            for (Index j = 0; j < i; ++j) gram[j * n + i] = gram[i * n + j];
    }

    template <class Array>
    static typename Array::Scalar* data_of(const std::optional<Array>& array, Index size) {
        require(!array || Index(array->size()) == size, "an array does not match the network");
        return array ? array->data() : nullptr;
    }

    template <class U, class Array>
    Strided<U> rows_of(const std::optional<Array>& array, Features slot) const {
        if (!array) return {};
        require(extent(*array) == walk_.n_rows && extent(*array, 1) == slot.size,
                "an array does not match the tape");
        return {array->data(), array->stride(0), array->stride(1)};
    }

    Walk<T> start(In<T> params, In<T> state, Index begin, Index end, std::optional<std::uint64_t> seed) const {
        const Network& network = walk_.network;
        require(extent(params) == network.n_params && extent(state) == network.n_state,
                "the parameters do not match the network");
        require(0 <= begin && begin <= end && end <= network.n_ops, "operations are out of range");
        Walk<T> walk = walk_;
        walk.begin = begin;
        walk.end = end;
        walk.params = params.data();
        walk.state = state.data();
        walk.training = seed.has_value();
        walk.seed = seed.value_or(0);
        return walk;
    }

    std::unique_ptr<T[]> memory_;
    Walk<T> walk_{};
};

template <class T>
void bind_tape(nb::module_& module, const char* name) {
    const auto optional = [](const char* argument) { return nb::arg(argument).noconvert() = nb::none(); };
    nb::class_<Tape<T>>(module, name)
        .def(nb::init<const Program&, Index, bool>(), nb::keep_alive<1, 2>())
        .def("forward", &Tape<T>::forward, "params"_a, "state"_a, "begin"_a, "end"_a, "seed"_a.none(),
             optional("inputs"), optional("outputs"), optional("moments"))
        .def("backward", &Tape<T>::backward, "params"_a, "state"_a, "begin"_a, "end"_a, "seed"_a.none(),
             optional("cotangent"), optional("gradient"), optional("pull"), optional("input_gradient"),
             optional("jacobian"), optional("gram"));
}

}  // namespace

void bind_network(nb::module_& module) {
    nb::enum_<OpKind>(module, "OpKind")
        .value("linear", OpKind::linear)
        .value("activate", OpKind::activate)
        .value("place", OpKind::place)
        .value("max_pool", OpKind::max_pool)
        .value("dropout", OpKind::dropout)
        .value("moments", OpKind::moments)
        .value("normalise", OpKind::normalise)
        .value("embed", OpKind::embed);
    nb::enum_<Nonlinearity>(module, "Nonlinearity")
        .value("logistic", Nonlinearity::logistic)
        .value("tanh", Nonlinearity::tanh)
        .value("relu", Nonlinearity::relu)
        .value("softplus", Nonlinearity::softplus)
        .value("silu", Nonlinearity::silu)
        .value("link", Nonlinearity::link);
    nb::class_<Program>(module, "Program")
        .def(nb::init<const nb::list&, Index, Index, Index, nb::handle, nb::handle>());
    bind_tape<float>(module, "Tape32");
    bind_tape<double>(module, "Tape64");
}

}  // namespace gb
