#include "bindings/design.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>

using namespace nb::literals;

namespace gb {
namespace {

template <class Array>
Storage storage_of(const Array& array) {
    const auto type = array.dtype();
    if (type == nb::dtype<double>()) return Storage::f64;
    if (type == nb::dtype<float>()) return Storage::f32;
    if (type == nb::dtype<std::int8_t>()) return Storage::i8;
    if (type == nb::dtype<std::int16_t>()) return Storage::i16;
    if (type == nb::dtype<std::int32_t>()) return Storage::i32;
    if (type == nb::dtype<std::int64_t>()) return Storage::i64;
    if (type == nb::dtype<std::uint8_t>() || type == nb::dtype<bool>()) return Storage::u8;
    if (type == nb::dtype<std::uint16_t>()) return Storage::u16;
    if (type == nb::dtype<std::uint32_t>()) return Storage::u32;
    require(type == nb::dtype<std::uint64_t>(), "a column must hold float64, float32, integers or bools");
    return Storage::u64;
}

Column plain_column(const AnyColumn& array) {
    return {storage_of(array), static_cast<const char*>(array.data()),
            array.stride(0) * static_cast<Index>(array.itemsize()), nullptr};
}

void unpack_diagonal(const Design& design, In<double> packed, Out<double> out) {
    const DesignView& view = design.view;
    require(extent(packed) == view.packed_size && extent(out) == view.n_slots, "wrong length");
    const Index origin = view.first_spline_slot, width = view.n_slots - origin;
    for (Index s = 0; s < origin; ++s)
        out(s) = packed(s < view.n_dense ? s * view.pitch + s : view.n_slots * view.pitch + s);
    for (Index s = origin; s < view.n_slots; ++s) out(s) = packed(view.spline_table + s * width + s - origin);
}

// The products of the slots `rows` with the slots `columns`.
void unpack_gram(const Design& design, In<double> packed, In<Index> rows, In<Index> columns, Out<double, 2> out) {
    const DesignView& view = design.view;
    require(extent(packed) == view.packed_size, "the packed Gram has the wrong size");
    require(extent(out, 0) == extent(rows) && extent(out, 1) == extent(columns), "the output has the wrong shape");
    const std::vector<Index> row = places_of(view, rows), column = places_of(view, columns);
    nb::gil_scoped_release released;
    std::fill_n(out.data(), extent(rows) * extent(columns), 0.0);
    unpack_gram_entries(view, packed.data(), row, column, extent(columns), out.data());
}

void matvec(const Design& design, Index start, Index stop, In<double> coefs, Out<double> out) {
    design.check_rows(start, stop);
    require(extent(coefs) == design.view.n_slots && extent(out) == stop - start, "wrong length");
    nb::gil_scoped_release released;
    active_design_kernels().matvec(design.view, start, stop, coefs.data(), out.data());
}

void accumulate(const Design& design, Index start, Index stop, std::optional<In<double>> v,
                std::optional<In<double>> w, Out<double> out) {
    design.check_rows(start, stop);
    const DesignView& view = design.view;
    require(extent(out) == view.n_slots + (w ? view.packed_size : 0), "the output has the wrong length");
    const double *values = per_row(v, stop - start), *weights = per_row(w, stop - start);
    nb::gil_scoped_release released;
    active_design_kernels().accumulate(view, start, stop, values, out.data(), weights, out.data() + view.n_slots);
}

void precise_transpose_matvec(const Design& design, In<double> v, Out<double, 2> out) {
    const DesignView& view = design.view;
    require(extent(v) == view.n_rows && extent(out, 0) == 2 && extent(out, 1) == view.n_slots, "wrong shape");
    nb::gil_scoped_release released;
    active_design_kernels().precise_transpose_matvec(view, 0, view.n_rows, v.data(), out.data(),
                                                     out.data() + view.n_slots);
}

void quadratic_forms(const Design& design, Index start, Index stop, In<double, 2> matrix, Out<double> out,
                     Index block, std::optional<In<double>> diagonal) {
    design.check_rows(start, stop);
    const DesignView& view = design.view;
    require(diagonal ? 0 <= block && block < view.n_blocks : block == -1, "the block is out of range");
    const Index left_out = diagonal ? view.blocks[block].n_cells : 0, width = view.n_slots - left_out;
    require(extent(matrix, 0) == view.n_slots && extent(matrix, 1) == width && extent(out) == stop - start &&
                (!diagonal || extent(*diagonal) == left_out),
            "wrong shape");
    const Bordered bordered{matrix.data(), width, block, diagonal ? diagonal->data() : nullptr};
    nb::gil_scoped_release released;
    active_design_kernels().quadratic_forms(view, start, stop, bordered, out.data());
}

void expand(const Design& design, Index start, Index stop, In<Index> position, Out<double, 2> out) {
    design.check_rows(start, stop);
    require(extent(position) == design.view.n_slots && extent(out) == stop - start, "wrong shape");
    for (Index s = 0; s < extent(position); ++s) require(position(s) < extent(out, 1), "a position is out of range");
    nb::gil_scoped_release released;
    active_design_kernels().expand(design.view, start, stop, position.data(), extent(out, 1), out.data());
}

std::tuple<Index, Index, double> summarise(AnyColumn array) {
    const Column column = plain_column(array);
    nb::gil_scoped_release released;
    const ColumnSummary found = active_design_kernels().summarise(column, extent(array));
    return {found.n_missing, found.n_infinite, found.largest};
}

}  // namespace

std::vector<Index> places_of(const DesignView& view, const In<Index>& slots) {
    std::vector<Index> place(view.n_slots, -1);
    for (Index j = 0; j < extent(slots); ++j) {
        require(0 <= slots(j) && slots(j) < view.n_slots, "a slot is out of range");
        place[slots(j)] = j;
    }
    return place;
}

void unpack_gram_entries(const DesignView& view, const double* sums, const std::vector<Index>& row,
                         const std::vector<Index>& column, Index width, double* out) {
    const auto put = [&](Index s, Index t, double value) {
        if (row[s] >= 0 && column[t] >= 0) out[row[s] * width + column[t]] = value;
        if (row[t] >= 0 && column[s] >= 0) out[row[t] * width + column[s]] = value;
    };
    const Index origin = view.first_spline_slot, n_splines = view.n_slots - origin;
    for (Index s = 0; s < view.n_slots; ++s)
        for (Index t = origin; t < (s < origin ? view.n_slots : s + 1); ++t)
            put(s, t, sums[view.spline_table + s * n_splines + t - origin]);
    for (Index s = 0; s < origin; ++s) {
        for (Index t = 0; t < std::min(s + 1, view.n_dense); ++t) put(s, t, sums[s * view.pitch + t]);
        if (s >= view.n_dense) put(s, s, sums[view.n_slots * view.pitch + s]);
    }
    for (Index a = 0; a < view.n_blocks; ++a)
        for (Index b = 0; b < a; ++b) {
            const Block &down = view.blocks[a], &across = view.blocks[b];
            const double* table = sums + view.cross[a * view.n_blocks + b];
            for (Index s = 0; s < down.n_cells; ++s)
                for (Index t = 0; t < across.n_cells; ++t) put(down.first_slot + s, across.first_slot + t, *table++);
        }
}

Design::Design(Index n_rows, std::vector<RawSource> raw, std::vector<BlockSource> blocks,
               std::vector<SplineSource> splines, std::optional<In<Index>> rows, In<double> shift,
               std::optional<In<double, 2>> derived)
    : view{}, raw_arrays_(std::move(raw)), block_arrays_(std::move(blocks)), spline_arrays_(std::move(splines)),
      rows_(std::move(rows)), shift_(std::move(shift)), derived_(std::move(derived)) {
    require(n_rows >= 0 && (!rows_ || extent(*rows_) == n_rows), "rows needs one position for each row");
    view.n_rows = n_rows;
    if (rows_ && n_rows) {
        const auto [lowest, highest] = std::minmax_element(rows_->data(), rows_->data() + n_rows);
        require(*lowest >= 0, "a row position is negative");
        rows_reach_ = *highest;
        const Index *first = rows_->data(), *last = first + n_rows;
        view.rows_ascend = std::adjacent_find(first, last, std::greater_equal<Index>()) == last;
    }
    for (const auto& array : raw_arrays_) add_raw(array);
    view.n_raw = static_cast<Index>(raw_.size());
    view.n_slots = view.n_dense = view.n_raw + (derived_ ? extent(*derived_) : 0);
    for (const auto& [codes, n_cells, multiplier] : block_arrays_) {
        blocks_.push_back(block_of(codes, n_cells, multiplier));
        view.n_slots += n_cells;
    }
    view.first_spline_slot = view.n_slots;
    for (const auto& source : spline_arrays_) add_spline(source);
    require(view.n_slots < (Index{1} << 30), "the design has too many cells");
    require(extent(shift_) == view.n_dense, "shift needs one value for each dense slot");
    require(!derived_ || extent(*derived_, 1) == view.n_slots, "derived needs a column for each slot");
    view.n_blocks = static_cast<Index>(blocks_.size());
    view.raw = raw_.data();
    view.blocks = blocks_.data();
    view.n_splines = static_cast<Index>(splines_.size());
    view.splines = splines_.data();
    view.shift = shift_.data();
    view.derived = derived_ ? derived_->data() : nullptr;
    lay_out_gram();
}

Column Design::column_of(const MaybeColumn& array) const {
    return array ? on_rows(plain_column(*array), extent(*array)) : Column{};
}

void Design::add_raw(const RawSource& source) {
    if (!source) return raw_.push_back({});
    require(source->ndim() == 1 || source->ndim() == 2, "numeric columns have the wrong shape");
    const int along = static_cast<int>(source->ndim()) - 1;
    const Index item = source->itemsize(), count = along ? extent(*source) : 1;
    const char* data = static_cast<const char*>(source->data());
    const Column first = on_rows({storage_of(*source), data, source->stride(along) * item, nullptr}, extent(*source, along));
    for (Index j = 0; j < count; ++j) {
        raw_.push_back(first);
        raw_.back().data += j * source->stride(0) * item;
    }
}

Column Design::on_rows(Column column, Index length) const {
    if (length != view.n_rows) {
        require(rows_ && rows_reach_ < length, "a column does not cover the rows");
        column.rows = rows_->data();
    }
    return column;
}

Block Design::block_of(const MaybeColumn& codes, Index n_cells, const MaybeColumn& multiplier) const {
    require(0 <= n_cells && n_cells < (Index{1} << 28), "a factor has too many cells");
    require(codes ? storage_of(*codes) >= Storage::i8 : n_cells == 1, "codes must be integers");
    return {column_of(codes), column_of(multiplier), n_cells, view.n_slots};
}

void Design::add_spline(const SplineSource& source) {
    const auto& [margins, codes, n_cells, multiplier] = source;
    require(margins.size() == 1 || margins.size() == 2, "a spline has one or two margins");
    Spline spline{{}, 0, block_of(codes, n_cells, multiplier)};
    Index size = n_cells;
    for (const auto& [x, knots, pieces] : margins) {
        const Index n_knots = extent(knots);
        require(2 <= n_knots && n_knots < (Index{1} << 16), "a spline has too few or too many knots");
        require(extent(pieces, 0) == n_knots + 1 && extent(pieces, 1) == kPiece, "the pieces have the wrong shape");
        spline.margins[spline.n_margins] = {column_of(x), n_knots, knots.data(), pieces.data()};
        size *= spline.margins[spline.n_margins++].n_splines();
    }
    require(size < (Index{1} << 30), "a spline has too many cells");
    splines_.push_back(spline);
    view.n_runs += spline.n_margins == 1 ? 1 : kOrder;
    view.n_slots += size;
}

void Design::lay_out_gram() {
    view.pitch = view.n_dense / 8 * 8 + 8;  // whole vectors, with a place to spare
    view.packed_size = view.n_slots * (view.pitch + 1);
    cross_.resize(view.n_blocks * view.n_blocks);
    for (Index a = 0; a < view.n_blocks; ++a)
        for (Index b = 0; b < a; ++b) {
            cross_[a * view.n_blocks + b] = view.packed_size;
            view.packed_size += blocks_[a].n_cells * blocks_[b].n_cells;
        }
    view.cross = cross_.data();
    view.spline_table = view.packed_size;
    view.packed_size += view.n_slots * (view.n_slots - view.first_spline_slot);
}

void bind_design(nb::module_& module) {
    nb::class_<Design>(module, "Design")
        .def(nb::init<Index, std::vector<RawSource>, std::vector<BlockSource>, std::vector<SplineSource>,
                      std::optional<In<Index>>, In<double>, std::optional<In<double, 2>>>(),
             "n_rows"_a, "raw"_a, "blocks"_a, "splines"_a, "rows"_a.none(), "shift"_a, "derived"_a.none())
        .def_prop_ro("packed_size", [](const Design& design) { return design.view.packed_size; })
        .def("matvec", matvec, "start"_a, "stop"_a, "coefs"_a, "out"_a.noconvert())
        .def("accumulate", accumulate, "start"_a, "stop"_a, "v"_a.none(), "w"_a.none(), "out"_a.noconvert())
        .def("precise_transpose_matvec", precise_transpose_matvec, "v"_a, "out"_a.noconvert())
        .def("unpack_gram", unpack_gram, "packed"_a, "rows"_a, "columns"_a, "out"_a.noconvert())
        .def("unpack_diagonal", unpack_diagonal, "packed"_a, "out"_a.noconvert())
        .def("quadratic_forms", quadratic_forms, "start"_a, "stop"_a, "matrix"_a, "out"_a.noconvert(),
             "block"_a = -1, "diagonal"_a.none() = nb::none())
        .def("expand", expand, "start"_a, "stop"_a, "position"_a, "out"_a.noconvert());
    module.def("summarise", summarise);
}

}  // namespace gb
