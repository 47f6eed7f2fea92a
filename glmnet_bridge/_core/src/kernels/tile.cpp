#include "kernels/tile.hpp"

namespace gb::GB_ISA {
namespace {

template <class From, class To>
void convert(const Column& column, Index start, Index count, To* __restrict out) {
    const auto at = [data = column.data](Index bytes) {
        From value;
        std::memcpy(&value, data + bytes, sizeof value);  // the caller's array may be unaligned
        return static_cast<To>(value);
    };
    const Index stride = column.stride, size = sizeof(From);
    const Index* rows = column.rows;
    if (rows && stride == size)
        for (Index i = 0; i < count; ++i) out[i] = at(rows[start + i] * size);
    else if (rows)
        for (Index i = 0; i < count; ++i) out[i] = at(rows[start + i] * stride);
    else if (stride == size)
        for (Index i = 0; i < count; ++i) out[i] = at((start + i) * size);
    else
        for (Index i = 0; i < count; ++i) out[i] = at((start + i) * stride);
}

template <class To>
void read_integers(const Column& column, Index start, Index count, To* out) {
    switch (column.storage) {
        case Storage::i8: return convert<std::int8_t>(column, start, count, out);
        case Storage::i16: return convert<std::int16_t>(column, start, count, out);
        case Storage::i32: return convert<std::int32_t>(column, start, count, out);
        case Storage::i64: return convert<std::int64_t>(column, start, count, out);
        case Storage::u8: return convert<std::uint8_t>(column, start, count, out);
        case Storage::u16: return convert<std::uint16_t>(column, start, count, out);
        case Storage::u32: return convert<std::uint32_t>(column, start, count, out);
        default: return convert<std::uint64_t>(column, start, count, out);
    }
}

// The rounding error of the product p = a * b, exactly.
Vec product_error(Vec a, Vec b, Vec p) {
#ifdef GB_HAS_FMA
    return xsimd::fma(a, b, -p);
#else
    const auto upper_half = [](Vec x) {
        const Vec spread = x * 134217729.0;  // 2^27 + 1, after Dekker
        return spread - (spread - x);
    };
    const Vec a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
    return ((a1 * b1 - p) + a1 * b2 + a2 * b1) + a2 * b2;
#endif
}

// (high, low) += a * b, in twice the working precision.
void add_product(Vec a, Vec b, double* high, double* low) {
    const Vec product = a * b, before = load(high), sum = before + product, taken = sum - before;
    const Vec sum_error = (before - (sum - taken)) + (product - taken);
    store(high, sum);
    store(low, load(low) + (sum_error + product_error(a, b, product)));
}

// The same for one product.
void add_one_product(double a, double b, double& high, double& low) {
    double highs[kLanes] = {high}, lows[kLanes] = {low};
    add_product(a, b, highs, lows);
    high = highs[0];
    low = lows[0];
}

}  // namespace

void read(const Column& column, Index start, Index count, double* out) {
    switch (column.storage) {
        case Storage::ones:
            for (Index i = 0; i < count; ++i) out[i] = 1;
            return;
        case Storage::f64: return convert<double>(column, start, count, out);
        case Storage::f32: return convert<float>(column, start, count, out);
        default: return read_integers(column, start, count, out);
    }
}

void read_codes(const Block& block, Index start, Index count, std::int32_t* cells) {
    read_integers(block.codes, start, count, cells);
    std::uint32_t highest = 0;
    for (Index i = 0; i < count; ++i) {
        const auto cell = static_cast<std::uint32_t>(cells[i]);
        highest = cell > highest ? cell : highest;
    }
    if (highest >= block.n_cells) throw std::out_of_range("a factor's code is out of range");
}

Tile::Tile(const DesignView& view)
    : design(view),
      splines(view),
      dense_((view.n_dense + kSpareColumns) * kTilePitch),
      multipliers_(view.n_blocks * kTileRows),
      codes_(view.n_blocks * kTileRows),
      sources_(view.n_dense) {}

void Tile::load_rows(Index start, Index stop) {
    start_ = start;
    count = lesser(kTileRows, stop - start);
    padded = round_up(count, 4 * kLanes);
    for (Index block = 0; block < design.n_blocks; ++block) load_block(block);
    splines.load_rows(start, count);
    for (Index slot = 0; slot < design.n_dense; ++slot) load_dense(slot);
}

void Tile::load_block(Index block) {
    const Block& source = design.blocks[block];
    read_codes({as_run(source.codes), {}, source.n_cells, 0}, start_, count, codes_ + block * kTileRows);
    if (multiplier(block)) read(as_run(source.multiplier), start_, count, multipliers_ + block * kTileRows);
    const Ahead codes = announce(source.codes);
    for (Index row = 0; row < kTileRows; row += 64) codes.prefetch(row);
}

// Where this tile's positions are consecutive, the column can be read without them.
Column Tile::as_run(const Column& column) const {
    const Index* rows = column.rows;
    if (!rows || !design.rows_ascend || rows[start_ + count - 1] - rows[start_] != count - 1) return column;
    return {column.storage, column.data + (rows[start_] - start_) * column.stride, column.stride, nullptr};
}

void Tile::load_dense(Index slot) {
    double* __restrict out = dense_ + slot * kTilePitch;
    const double shift = design.shift[slot];
    const Index rows = count;
    const Column* raw = slot < design.n_raw ? design.raw + slot : nullptr;
    sources_[slot] = {out, 0.0, raw ? announce(*raw) : nowhere()};
    const Column run = raw ? as_run(*raw) : Column{};
    sources_[slot].shift = shift;
    if (run.storage == Storage::f64 && run.stride == 8 && !run.rows && rows == padded) {
        sources_[slot].values = reinterpret_cast<const double*>(run.data + 8 * start_);
        return;
    }
    raw ? read(run, start_, rows, out) : derive(slot);
    for (Index i = rows; i < padded; ++i) out[i] = shift;
}

template <bool kHold>
double Tile::product(Index slot, const double* v) const {
    const double* values = sources_[slot].values;
    const Vec shift = sources_[slot].shift;
    double* held = dense_ + slot * kTilePitch;
    Vec sum[4] = {0.0, 0.0, 0.0, 0.0};
    for (Index i = 0, rows = padded; i < rows; i += 4 * kLanes)
        for (int k = 0; k < 4; ++k) {
            const Index row = i + k * kLanes;
            const Vec value = load(values + row) - shift;
            if (kHold) store(held + row, value);
            sum[k] = xsimd::fma(value, load(v + row), sum[k]);
        }
    return xsimd::reduce_add((sum[0] + sum[1]) + (sum[2] + sum[3]));
}

double Tile::hold(Index slot, const double* v) {
    const double sum = product<true>(slot, v);
    sources_[slot].values = column(slot);
    sources_[slot].shift = 0;
    return sum;
}

void Tile::hold_all() {
    for (Index slot = 0; slot < design.n_dense; ++slot) hold(slot, column(design.n_dense));
}

// A derived column is what is left when nearly collinear columns cancel, so it is summed in twice
// the working precision, from the columns as they were given.
void Tile::derive(Index slot) {
    const double* multiples = design.derived + (slot - design.n_raw) * design.n_slots;
    alignas(64) double high[kTileRows]{}, low[kTileRows]{}, values[kTileRows]{};
    for (Index j = 0; j < design.n_raw; ++j) {
        if (multiples[j] == 0) continue;
        read(design.raw[j], start_, count, values);
        for (Index i = 0; i < padded; i += kLanes) add_product(load(values + i), multiples[j], high + i, low + i);
    }
    for (Index block = 0; block < design.n_blocks; ++block) {
        const double* of_cell = multiples + design.blocks[block].first_slot;
        const double* times = multiplier(block);
        for (Index i = 0; i < count; ++i) values[i] = of_cell[codes(block)[i]];
        for (Index i = 0; i < padded; i += kLanes)
            add_product(load(values + i), times ? load(times + i) : Vec(1.0), high + i, low + i);
    }
    double* out = dense_ + slot * kTilePitch;
    if (design.n_runs) splines.add_matvec(multiples, high);
    for (Index i = 0; i < count; ++i) out[i] = high[i] + low[i];
}

// Some processors drop a prefetch to the second cache unless its page is known. One to the first
// cache looks the page up.
Ahead Tile::announce(const Column& column) const {
    const Index next = start_ + kTileRows, last = next + kTileRows - 1;
    if (!column.data || last >= design.n_rows) return nowhere();
    const auto at = [&](Index row) { return column.data + (column.rows ? column.rows[row] : row) * column.stride; };
    prefetch_to_l1(at(next));
    prefetch_to_l1(at(last));
    return {at(next), column.stride};
}

void Tile::matvec(const double* coefs, double* __restrict out, bool prefetch) const {
    for (Index i = 0; i < padded; i += 4 * kLanes) {
        Vec sum[4] = {0.0, 0.0, 0.0, 0.0};
        for (Index j = 0; j < design.n_dense; ++j) {
            const Source& source = sources_[j];
            if (prefetch)
                for (Index row = 0; row < 4 * kLanes; row += 8) source.upcoming.prefetch(i + row);
            for (int k = 0; k < 4; ++k)
                sum[k] = xsimd::fma(load(source.values + i + k * kLanes) - source.shift, Vec(coefs[j]), sum[k]);
        }
        for (int k = 0; k < 4; ++k) store(out + i + k * kLanes, sum[k]);
    }
    const Index rows = count;
    for (Index block = 0; block < design.n_blocks; ++block) {
        const double* of_cell = coefs + design.blocks[block].first_slot;
        const std::int32_t* cells = codes(block);
        if (const double* times = multiplier(block))
            for (Index i = 0; i < rows; ++i) out[i] += of_cell[cells[i]] * times[i];
        else
            for (Index i = 0; i < rows; ++i) out[i] += of_cell[cells[i]];
    }
    if (design.n_runs) splines.add_matvec(coefs, out);
}

void Tile::add_transpose_matvec(const double* v, double* sums) const {
    for (Index j = 0; j < design.n_dense; ++j) sums[j] += product<false>(j, v);
    add_cell_totals(v, sums);
}

void Tile::add_cell_totals(const double* v, double* sums) const {
    const Index rows = count;
    for (Index block = 0; block < design.n_blocks; ++block) {
        double* of_cell = sums + design.blocks[block].first_slot;
        const std::int32_t* cells = codes(block);
        if (const double* times = multiplier(block))
            for (Index i = 0; i < rows; ++i) of_cell[cells[i]] += v[i] * times[i];
        else
            for (Index i = 0; i < rows; ++i) of_cell[cells[i]] += v[i];
    }
    if (design.n_runs) splines.add_transpose_matvec(v, sums);
}

void Tile::add_precise_transpose_matvec(const double* v, double* high, double* low) const {
    for (Index j = 0; j < design.n_dense; ++j) {
        double highs[kLanes]{}, lows[kLanes]{};
        for (Index i = 0; i < padded; i += kLanes) add_product(load(column(j) + i), load(v + i), highs, lows);
        for (Index lane = 0; lane < kLanes; ++lane) {
            add_one_product(highs[lane], 1, high[j], low[j]);
            low[j] += lows[lane];
        }
    }
    for (Index block = 0; block < design.n_blocks; ++block)
        for (Index i = 0; i < count; ++i) {
            const Index slot = design.blocks[block].first_slot + codes(block)[i];
            add_one_product(v[i], multiplier(block) ? multiplier(block)[i] : 1, high[slot], low[slot]);
        }
    for (Index i = 0; i < count; ++i)
        splines.for_each(i, [&](Index slot, double value) { add_one_product(v[i], value, high[slot], low[slot]); });
}

}  // namespace gb::GB_ISA
