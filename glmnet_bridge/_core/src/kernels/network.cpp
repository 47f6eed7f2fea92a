// Forward and backward walks of a network, a tile of rows at a time so that it stays in cache.
#include "kernels/activation.hpp"
#include "kernels/cross_products.hpp"
#include "kernels/embedding_layer.hpp"
#include "kernels/linear_layer.hpp"
#include "kernels/simple_layers.hpp"

namespace gb::GB_ISA {
namespace layers {
namespace {

// Rows of the Jacobian gathered for their products; a multiple of every tile's.
constexpr Index kGramRows = 256;

template <class T>
class TileWalk {
public:
    TileWalk(const Walk<T>& walk, Index first_row)
        : walk_(walk), rows_(walk.tile_rows), first_row_(first_row),
          live_rows_(lesser(rows_, walk.n_rows - first_row)),
          values_(walk.values + first_row * walk.network.n_features),
          adjoints_(walk.adjoints + first_row / rows_ * walk.adjoint_stride) {}

    void forward() const {
        const Network& network = walk_.network;
        if (walk_.given.data) read_given(values_, network.input, true);
        for (Index i = walk_.begin; i < walk_.end; ++i) forward(network.ops[i]);
        if (walk_.result.data) write_result(values_, network.output);
    }

    void backward(T* jacobian) const {
        const Network& network = walk_.network;
        if (walk_.given.data) read_given(adjoints_, network.output, false);
        for (Index i = walk_.end; i-- > walk_.begin;) {
            const Op& op = network.ops[i];
            if (walk_.gradient) add_gradient(op, walk_.gradient + op.params);
            if (jacobian) write_jacobian(op, jacobian + op.params * kGramRows);
            if (walk_.result.data || !op.fixed_source) backward(op);
        }
        if (walk_.result.data) write_result(adjoints_, network.input);
    }

private:
    LayerTile<T> tile_of(const Op& op) const {
        const Index source = op.source.start * rows_, target = op.target.start * rows_;
        return {rows_, live_rows_, first_row_, values_ + source, values_ + target,
                adjoints_ + source, adjoints_ + target};
    }

    // Spare rows repeat a real input: zeros could be outside an activation's domain.
    void read_given(T* features, Features slot, bool repeat_last) const {
        const Strided<const T> given = walk_.given;
        for (Index j = 0; j < slot.size; ++j) {
            const T* const from = given.data + first_row_ * given.row_stride + j * given.column_stride;
            T* const to = features + (slot.start + j) * rows_;
            if (given.row_stride == 1) std::memcpy(to, from, live_rows_ * sizeof(T));
            else for (Index r = 0; r < live_rows_; ++r) to[r] = from[r * given.row_stride];
            for (Index r = live_rows_; r < rows_; ++r) to[r] = repeat_last ? to[live_rows_ - 1] : T(0);
        }
    }

    void write_result(const T* features, Features slot) const {
        const Strided<T> result = walk_.result;
        for (Index j = 0; j < slot.size; ++j) {
            const T* const from = features + (slot.start + j) * rows_;
            T* const to = result.data + first_row_ * result.row_stride + j * result.column_stride;
            for (Index r = 0; r < live_rows_; ++r) to[r * result.row_stride] = from[r];
        }
    }

    void forward(const Op& op) const {
        const LayerTile<T> tile = tile_of(op);
        const T* const params = walk_.params + op.params;
        switch (op.kind) {
            case OpKind::linear: return Linear<T>(op, tile).forward(params);
            case OpKind::embed: return Embedding<T>(op, tile).forward(params);
            case OpKind::activate: return activate_forward(op, tile);
            case OpKind::place: return place_forward(op, tile);
            case OpKind::max_pool: return max_pool_forward(op, tile);
            case OpKind::normalise: return BatchNorm<T>(op, tile, walk_.state).forward(params);
            case OpKind::dropout:
                clear(tile.target, op.target.size * rows_);
                return add_thinned(op, tile, walk_, tile.source, tile.target);
            case OpKind::moments:
                if (walk_.moments) BatchNorm<T>(op, tile, walk_.state).add_moments(walk_.moments + op.state);
        }
    }

    void backward(const Op& op) const {
        const LayerTile<T> tile = tile_of(op);
        const T* const params = walk_.params + op.params;
        if (op.last_read) clear(tile.source_adjoint, op.source.size * rows_);
        switch (op.kind) {
            case OpKind::linear: return Linear<T>(op, tile).backward(params);
            case OpKind::embed: return Embedding<T>(op, tile).backward(params);
            case OpKind::activate: return activate_backward(op, tile);
            case OpKind::place: return place_backward(op, tile);
            case OpKind::max_pool: return max_pool_backward(op, tile);
            case OpKind::normalise: return BatchNorm<T>(op, tile, walk_.state).backward(params);
            case OpKind::dropout:
                return add_thinned(op, tile, walk_, tile.target_adjoint, tile.source_adjoint);
            case OpKind::moments:
                if (walk_.pull) BatchNorm<T>(op, tile, walk_.state).pull_through_moments(walk_.pull + op.state);
        }
    }

    void add_gradient(const Op& op, T* gradient) const {
        if (op.kind == OpKind::linear) Linear<T>(op, tile_of(op)).add_gradient(gradient);
        if (op.kind == OpKind::embed) Embedding<T>(op, tile_of(op)).add_gradient(gradient);
        if (op.kind == OpKind::normalise) BatchNorm<T>(op, tile_of(op), walk_.state).add_gradient(gradient);
    }

    void write_jacobian(const Op& op, T* out) const {
        if (op.kind == OpKind::linear) Linear<T>(op, tile_of(op)).jacobian(out, kGramRows);
        if (op.kind == OpKind::embed) Embedding<T>(op, tile_of(op)).jacobian(out, kGramRows);
        if (op.kind == OpKind::normalise) BatchNorm<T>(op, tile_of(op), walk_.state).jacobian(out, kGramRows);
    }

    const Walk<T>& walk_;
    const Index rows_, first_row_, live_rows_;
    T *const values_, *const adjoints_;
};

template <class T>
void forward(const Walk<T>& walk) {
    for (Index row = 0; row < walk.n_rows; row += walk.tile_rows) TileWalk<T>(walk, row).forward();
}

template <class T>
void backward_by_row(const Walk<T>& walk) {
    const Index n_params = walk.network.n_params;
    const Scratch<T> block(n_params * kGramRows);
    for (Index first = 0; first < walk.n_rows; first += kGramRows) {
        const Index count = lesser(kGramRows, walk.n_rows - first);
        for (Index row = 0; row < count; row += walk.tile_rows)
            TileWalk<T>(walk, first + row).backward(block.data() + row);
        // The spare rows of a tile have zero adjoints, and so add nothing.
        const ColumnTile<T> columns{block, n_params, round_up(count, kWidth<T>), kGramRows};
        if (walk.gram) add_cross_products(columns, walk.gram, n_params);
        if (walk.jacobian)
            for (Index j = 0; j < n_params; ++j)
                std::memcpy(walk.jacobian + j * walk.n_rows + first, block.data() + j * kGramRows, count * sizeof(T));
    }
}

template <class T>
void backward(const Walk<T>& walk) {
    if (walk.jacobian || walk.gram) return backward_by_row(walk);
    for (Index row = 0; row < walk.n_rows; row += walk.tile_rows) TileWalk<T>(walk, row).backward(nullptr);
}

}  // namespace
}  // namespace layers

const NetworkKernels network_kernels{{layers::forward<float>, layers::backward<float>},
                                     {layers::forward<double>, layers::backward<double>}};

}  // namespace gb::GB_ISA
