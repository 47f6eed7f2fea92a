// Products with a design, a tile at a time.
#include "blas.hpp"
#include "kernels/gram.hpp"

namespace gb::GB_ISA {
namespace {

void copy_padded(const double* from, const Tile& tile, double* to) {
    for (Index i = 0; i < tile.padded; ++i) to[i] = i < tile.count ? from[i] : 0;
}

void matvec(const DesignView& design, Index start, Index stop, const double* coefs, double* out) {
    Tile tile(design);
    alignas(64) double product[kTileRows];
    for (Index at = start; at < stop; at += kTileRows) {
        tile.load_rows(at, stop);
        tile.matvec(coefs, product);
        std::memcpy(out + (at - start), product, tile.count * sizeof(double));
    }
}

void accumulate(const DesignView& design, Index start, Index stop, const double* v, double* sums,
                const double* w, double* packed) {
    Tile tile(design);
    Gram gram(tile, w ? packed : nullptr);
    alignas(64) double values[kTileRows]{}, weights[kTileRows];
    for (Index at = start; at < stop; at += kTileRows) {
        tile.load_rows(at, stop);
        if (v) copy_padded(v + (at - start), tile, values);
        if (w) copy_padded(w + (at - start), tile, weights);
        w ? gram.add(weights, values, sums) : tile.add_transpose_matvec(values, sums);
    }
    gram.finish(sums);
}

// What the coded blocks add to row i's quadratic form.
double coded_form(const Tile& tile, Index i, const Bordered& matrix) {
    const DesignView& design = tile.design;
    const Index wide = matrix.block, left_out = design.n_slots - matrix.width;
    const auto slot = [&](Index b) { return design.blocks[b].first_slot + tile.codes(b)[i]; };
    const auto value = [&](Index b) { return tile.multiplier(b) ? tile.multiplier(b)[i] : 1.0; };
    const auto row = [&](Index b) { return matrix.entries + slot(b) * matrix.width; };
    const auto column = [&](Index b) { return b > wide ? slot(b) - left_out : slot(b); };
    double form = 0;
    for (Index a = 0; a < design.n_blocks; ++a) {
        const double* own = row(a);
        double earlier = 0;
        for (Index j = 0; j < design.n_dense; ++j) earlier += own[j] * tile.column(j)[i];
        for (Index b = 0; b < a; ++b) earlier += (b == wide ? row(b)[column(a)] : own[column(b)]) * value(b);
        const double square = a == wide ? matrix.diagonal[tile.codes(a)[i]] : own[column(a)];
        form += value(a) * (2 * earlier + square * value(a));
    }
    return form;
}

// What the splines add to it. Their slots come after any block whose columns are left out.
double spline_form(const Tile& tile, Index i, const Bordered& matrix) {
    const DesignView& design = tile.design;
    const Index left_out = design.n_slots - matrix.width;
    const auto product = [&](Index slot) {
        return tile.splines.row_product(i, matrix.entries + slot * matrix.width, left_out);
    };
    double earlier = 0;
    for (Index j = 0; j < design.n_dense; ++j) earlier += product(j) * tile.column(j)[i];
    for (Index b = 0; b < design.n_blocks; ++b)
        earlier += product(design.blocks[b].first_slot + tile.codes(b)[i]) *
                   (tile.multiplier(b) ? tile.multiplier(b)[i] : 1.0);
    return 2 * earlier + tile.splines.quadratic_form(i, matrix.entries, matrix.width, left_out);
}

void quadratic_forms(const DesignView& design, Index start, Index stop, const Bordered& matrix, double* out) {
    Tile tile(design);
    const Index width = design.n_dense;
    Scratch<double> product(width * kTilePitch);
    for (Index at = start; at < stop; at += kTileRows) {
        tile.load_rows(at, stop);
        tile.hold_all();
        double* forms = out + (at - start);
        for (Index i = 0; i < tile.count; ++i) forms[i] = coded_form(tile, i, matrix);
        if (design.n_runs)
            for (Index i = 0; i < tile.count; ++i) forms[i] += spline_form(tile, i, matrix);
        blas::gemm('N', 'N', tile.count, width, width, 1.0, tile.column(0), kTilePitch, matrix.entries,
                   matrix.width, 0.0, product.data(), kTilePitch);
        for (Index j = 0; j < width; ++j)
            for (Index i = 0; i < tile.count; ++i) forms[i] += product[j * kTilePitch + i] * tile.column(j)[i];
    }
}

void expand(const DesignView& design, Index start, Index stop, const Index* position, Index width, double* out) {
    Tile tile(design);
    for (Index at = start; at < stop; at += kTileRows) {
        tile.load_rows(at, stop);
        tile.hold_all();
        for (Index i = 0; i < tile.count; ++i) {
            double* row = out + (at - start + i) * width;
            for (Index j = 0; j < design.n_dense; ++j)
                if (position[j] >= 0) row[position[j]] = tile.column(j)[i];
            for (Index b = 0; b < design.n_blocks; ++b) {
                const Index to = position[design.blocks[b].first_slot + tile.codes(b)[i]];
                if (to >= 0) row[to] = tile.multiplier(b) ? tile.multiplier(b)[i] : 1.0;
            }
            tile.splines.for_each(i, [&](Index slot, double value) {
                if (position[slot] >= 0) row[position[slot]] = value;
            });
        }
    }
}

void precise_transpose_matvec(const DesignView& design, Index start, Index stop, const double* v, double* high,
                              double* low) {
    Tile tile(design);
    alignas(64) double values[kTileRows];
    for (Index at = start; at < stop; at += kTileRows) {
        tile.load_rows(at, stop);
        tile.hold_all();
        copy_padded(v + (at - start), tile, values);
        tile.add_precise_transpose_matvec(values, high, low);
    }
}

ColumnSummary summarise(const Column& column, Index length) {
    Vec missing = 0.0, infinite = 0.0, largest = 0.0;
    const auto see = [&](Vec value) {
        const Vec size = xsimd::abs(value);
        missing = xsimd::select(size != size, missing + 1.0, missing);
        infinite = xsimd::select(size == kInfinity, infinite + 1.0, infinite);
        largest = xsimd::max(largest, xsimd::select(size < kInfinity, size, Vec(0.0)));
    };
    Index at = 0;
    if (column.storage == Storage::f64 && column.stride == 8)
        for (; at + kLanes <= length; at += kLanes) {
            prefetch_to_l1(column.data + 8 * at + 2048);
            see(load(reinterpret_cast<const double*>(column.data) + at));
        }
    alignas(64) double values[kTileRows];
    for (; at < length; at += kTileRows) {
        const Index count = lesser(kTileRows, length - at);
        read(column, at, count, values);
        for (Index i = count; i % kLanes; ++i) values[i] = 0;
        for (Index i = 0; i < count; i += kLanes) see(load(values + i));
    }
    return {static_cast<Index>(xsimd::reduce_add(missing)), static_cast<Index>(xsimd::reduce_add(infinite)),
            xsimd::reduce_max(largest)};
}

}  // namespace

const DesignKernels design_kernels{matvec, accumulate, precise_transpose_matvec, quadratic_forms, expand, summarise};

}  // namespace gb::GB_ISA
