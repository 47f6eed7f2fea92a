// The deviance of ordered classes, and its derivatives.
//
// There are two forms. `row_terms` gives a value for every row and linear predictor. Predictor k moves
// the thresholds from k onwards. So it moves both ends of the interval of a class above k, the upper
// end of class k, and neither end of a class below. `interval_terms` reads only each row's own interval.
#include "ordinal.hpp"

#include "kernels/links.hpp"

namespace gb::GB_ISA {
namespace {

using xsimd::select;
using Lanes = Vec::batch_bool_type;

// The log of an interval's probability, the density at each end over that probability, and minus
// the log's second derivative in each end.
struct Interval {
    Vec log_share, lower_rate, upper_rate, lower_curvature, upper_curvature;
    Vec lower_turn, upper_turn;  // the slope of the log density
};

// Takes the difference of whichever tails are the smaller.
Interval interval(InverseLink inverse, Vec lower, Vec upper, Lanes is_first, Lanes is_last) {
    LinkValues low, high;
    inverse(lower, Needs::probability, low);
    inverse(upper, Needs::probability, high);
    const Lanes from_above = is_last | (~is_first & (lower > 0.0)), is_open = is_first | is_last;
    const Vec log_wide = select(from_above, low.log_rest, high.log_mean);
    const Vec log_ratio = select(from_above, high.log_rest, low.log_mean) - log_wide;
    const Vec ratio = select(is_open, Vec(0.0), xsimd::exp(log_ratio));
    const Vec kept = select(is_open, Vec(1.0), -xsimd::expm1(log_ratio)), over = 1.0 / kept;
    const Vec lower_rate = select(from_above, low.rest_rate, low.rate * ratio) * over;
    const Vec upper_rate = select(from_above, high.rest_rate * ratio, high.rate) * over;
    return {log_wide + xsimd::log(kept), lower_rate, upper_rate,
            select(is_last, low.rest_curvature, lower_rate * (lower_rate + low.turn)),
            select(is_first, high.mean_curvature, upper_rate * (upper_rate - high.turn)),
            low.turn,
            high.turn};
}

// A vector's worth of rows, of which the last may have fewer.
class Rows {
public:
    Rows(Link link, const OrdinalRows& all) : all_(all), inverse_(inverse_of(link)), held_(2 * all.count * kLanes) {}

    void evaluate(Index at, Curvature kind) {
        at_ = at, size_ = lesser(kLanes, all_.n - at);
        const Vec y = read(all_.y, 0);
        Vec lower = 0.0, upper = 0.0, end = -read(all_.eta, 0);
        for (Index k = 0; k < all_.count; ++k) {
            const Vec gap = k ? xsimd::exp(read(all_.eta, k)) : Vec(0.0);
            end += gap;
            store(held_ + 2 * k * kLanes, k ? gap : Vec(-1.0));
            store(held_ + (2 * k + 1) * kLanes, end);
            upper = select(y == double(k), end, upper);
            lower = select(y == double(k + 1), end, lower);
        }
        const Interval own = interval(inverse_, lower, upper, y == 0.0, y == double(all_.count));
        weight_ = all_.weights ? read(all_.weights, 0) : Vec(1.0);
        const Lanes sound = (own.log_share > -kInfinity) & (own.lower_rate + own.upper_rate < kInfinity);
        counts_ = weight_ > 0.0;
        write(all_.deviance, 0, select(sound, -2.0 * own.log_share, Vec(kInfinity)));
        counts_ = counts_ & sound;
        observed(y, own, kind == Curvature::observed);
        if (kind == Curvature::expected) expected();
        for (Index k = 0; kind != Curvature::none && k < all_.count; ++k) put(all_.slope, k, slope(k));
    }

private:
    void observed(Vec y, const Interval& own, bool with_curvature) {
        const Vec mixed = own.upper_curvature - own.lower_rate * own.upper_rate;
        const Vec both = mixed + own.lower_curvature - own.lower_rate * own.upper_rate;
        for (Index k = 0; k < all_.count; ++k) {
            const auto by_class = [&](Vec above, Vec at) {
                return slope(k) * select(y > double(k), above, select(y == double(k), at, Vec(0.0)));
            };
            const Vec score = by_class(own.upper_rate - own.lower_rate, own.upper_rate);
            write(all_.score, k, score);
            if (!with_curvature) continue;
            write(all_.cross, k, by_class(both, mixed));
            write(all_.diagonal, k, slope(k) * by_class(both, own.upper_curvature) - (k ? score : Vec(0.0)));
        }
    }

    // The mean of the scores' products, from the last class down.
    void expected() {
        Vec above = 0.0;
        for (Index k = all_.count; k >= 0; --k) {
            const Vec lower = k ? end(k - 1) : Vec(0.0), upper = k < all_.count ? end(k) : Vec(0.0);
            const Interval each = interval(inverse_, lower, upper, Lanes(k == 0), Lanes(k == all_.count));
            const Vec share = xsimd::exp(each.log_share), net = each.upper_rate - each.lower_rate;
            const auto mean = [&](Vec a, Vec b) { return select(share > 0.0, share * a * b, Vec(0.0)); };
            if (k < all_.count) {
                write(all_.cross, k, slope(k) * (above + mean(each.upper_rate, net)));
                write(all_.diagonal, k, slope(k) * slope(k) * (above + mean(each.upper_rate, each.upper_rate)));
            }
            above += mean(net, net);
        }
    }

    Vec slope(Index k) const { return load(held_ + 2 * k * kLanes); }
    Vec end(Index k) const { return load(held_ + (2 * k + 1) * kLanes); }

    Vec read(const double* table, Index k) const {
        const double* from = table + k * all_.n + at_;
        if (size_ == kLanes) return load(from);
        double padded[kLanes]{};
        std::memcpy(padded, from, size_ * sizeof(double));
        return load(padded);
    }

    void write(double* table, Index k, Vec values) const { put(table, k, weight_ * values); }

    void put(double* table, Index k, Vec values) const {
        double* to = table + k * all_.n + at_;
        values = select(counts_, values, Vec(0.0));
        if (size_ == kLanes) return store(to, values);
        double padded[kLanes];
        store(padded, values);
        std::memcpy(to, padded, size_ * sizeof(double));
    }

    const OrdinalRows& all_;
    InverseLink inverse_;
    Scratch<double> held_;  // each predictor's slope, and its threshold less the regression
    Index at_ = 0, size_ = 0;
    Vec weight_;
    Lanes counts_;
};

void row_terms(Link link, Curvature kind, const OrdinalRows& all) {
    Rows rows(link, all);
    for (Index at = 0; at < all.n; at += kLanes) rows.evaluate(at, kind);
}

// A vector's worth of rows, each with the interval (-a, w - a) of its own class.
struct Ends {
    Vec lower, upper, log_kept, odds;
    Lanes is_first, is_last;
};

// The logit's probability is a product, P = (1 - A)(1 - B)(1 - exp(-w)), where A and B are the
// probabilities below and above the interval. So its log is a sum, and nothing cancels.
template <int order>
inline void logit_terms(const Ends& ends, Vec* out) {
    struct Tail {
        Vec excess, odds, mass, slope, bend;  // -log(1 - mass) is excess + log(1 + odds)
    };
    const auto tail_at = [](Vec x, Lanes is_open) {
        x = select(is_open, Vec(0.0), x);
        const Vec odds = select(is_open, Vec(0.0), xsimd::exp(-xsimd::abs(x))), bulk = 1.0 / (1.0 + odds);
        const Vec mass = select(x > 0.0, bulk, odds * bulk), slope = odds * bulk * bulk;
        return Tail{select(x < 0.0, Vec(0.0), x), odds, mass, slope, slope * (1.0 - 2.0 * mass)};
    };
    const Tail below = tail_at(ends.lower, ends.is_first), above = tail_at(-ends.upper, ends.is_last);
    const Vec of_odds = xsimd::log1p(below.odds + above.odds + below.odds * above.odds), q = ends.odds;
    out[kDeviance] = 2.0 * (below.excess + above.excess + of_odds - ends.log_kept);
    out[kScoreA] = below.mass - above.mass;
    out[kScoreW] = above.mass + q;
    if constexpr (order >= 2) {
        out[kAA] = below.slope + above.slope;
        out[kAW] = -above.slope;
        out[kWW] = above.slope + q * (1.0 + q);
    }
    if constexpr (order >= 3) {
        out[kAAA] = above.bend - below.bend;
        out[kAAW] = -above.bend;
        out[kAWW] = above.bend;
        out[kWWW] = -above.bend - q * (1.0 + q) * (1.0 + 2.0 * q);
    }
}

// f'' / f for the density f of a link other than the logit, given its turn f' / f at x.
Vec density_bend(Link link, Vec x, Vec turn) {
    switch (link) {
        case Link::probit: return turn * turn - 1.0;
        case Link::cloglog: return turn * turn + turn - 1.0;
        case Link::loglog: return turn * turn - turn - 1.0;
        default: return 2.0 * turn * turn - 2.0 / (1.0 + x * x);  // the cauchit
    }
}

// With m1, m2 and m3 the derivatives of P in a shift of both ends, over P, those of log P are
// m1, m2 - m1^2 and m3 - 3 m1 m2 + 2 m1^3. The upper end's share of each is r, rt and rc.
template <int order>
inline void link_terms(Link link, const Ends& ends, Vec* out) {
    const Vec lower = select(ends.is_first, Vec(0.0), ends.lower), upper = select(ends.is_last, Vec(0.0), ends.upper);
    const Interval own = interval(inverse_of(link), lower, upper, ends.is_first, ends.is_last);
    const auto times = [](Vec rate, Vec factor) { return select(rate > 0.0, rate * factor, Vec(0.0)); };
    const Vec r = own.upper_rate, m1 = r - own.lower_rate;
    out[kDeviance] = -2.0 * own.log_share;
    out[kScoreA] = -m1;
    out[kScoreW] = r;
    if constexpr (order >= 2) {
        const Vec rt = times(r, own.upper_turn), m2 = rt - times(own.lower_rate, own.lower_turn);
        const Vec of_open = select(ends.is_first, own.upper_curvature, own.lower_curvature);
        out[kAA] = select(ends.is_first | ends.is_last, of_open, m1 * m1 - m2);
        out[kAW] = rt - r * m1;
        out[kWW] = r * r - rt;
        if constexpr (order >= 3) {
            const Vec rc = times(r, density_bend(link, upper, own.upper_turn));
            const Vec m3 = rc - times(own.lower_rate, density_bend(link, lower, own.lower_turn));
            out[kAAA] = m3 - 3.0 * m1 * m2 + 2.0 * m1 * m1 * m1;
            out[kAAW] = 2.0 * rt * m1 + r * (m2 - 2.0 * m1 * m1) - rc;
            out[kAWW] = rc - rt * (m1 + 2.0 * r) + 2.0 * r * r * m1;
            out[kWWW] = 3.0 * r * rt - 2.0 * r * r * r - rc;
        }
    }
}

// The rows from `at`, which fill a vector.
template <int order, bool is_logit>
inline void interval_lanes(Link link, const IntervalRows& rows, Index at) {
    double start[kLanes], width[kLanes], log_kept[kLanes], odds[kLanes];
    for (Index lane = 0; lane < kLanes; ++lane) {
        const ClassInterval& own = rows.classes[static_cast<Index>(rows.y[at + lane])];
        start[lane] = own.start;
        width[lane] = own.width;
        log_kept[lane] = own.log_kept;
        odds[lane] = own.odds;
    }
    const Vec y = load(rows.y + at), lower = load(start) - load(rows.eta + at);
    const Ends ends{lower, lower + load(width), load(log_kept), load(odds), y == 0.0, y == double(rows.n_classes - 1)};
    Vec terms[n_interval_tables(order)];
    is_logit ? logit_terms<order>(ends, terms) : link_terms<order>(link, ends, terms);

    const Vec weight = rows.weights ? load(rows.weights + at) : Vec(1.0);
    const Lanes sound = (terms[kDeviance] < kInfinity) & (xsimd::abs(terms[kScoreA]) + terms[kScoreW] < kInfinity);
    const Lanes counts = weight > 0.0;
    store(rows.out + at, select(counts, select(sound, weight * terms[kDeviance], Vec(kInfinity)), Vec(0.0)));
    for (Index table = 1; table < n_interval_tables(order); ++table)
        store(rows.out + table * rows.pitch + at, select(counts & sound, weight * terms[table], Vec(0.0)));
}

template <int order, bool is_logit>
void intervals_of(Link link, const IntervalRows& rows) {
    Index at = 0;
    for (; at + kLanes <= rows.n; at += kLanes) interval_lanes<order, is_logit>(link, rows, at);
    if (at == rows.n) return;

    // The last few rows are padded with rows of no weight.
    double y[kLanes]{}, weights[kLanes]{}, eta[kLanes]{}, out[n_interval_tables(order) * kLanes];
    for (Index i = at; i < rows.n; ++i) {
        y[i - at] = rows.y[i];
        weights[i - at] = rows.weights ? rows.weights[i] : 1;
        eta[i - at] = rows.eta[i];
    }
    interval_lanes<order, is_logit>(link, {kLanes, rows.n_classes, rows.classes, y, weights, eta, out, kLanes}, 0);
    for (Index table = 0; table < n_interval_tables(order); ++table)
        std::memcpy(rows.out + table * rows.pitch + at, out + table * kLanes, (rows.n - at) * sizeof(double));
}

void interval_terms(Link link, int order, const IntervalRows& rows) {
    using Kernel = void (*)(Link, const IntervalRows&);
    static constexpr Kernel kByOrder[][2] = {{intervals_of<1, false>, intervals_of<1, true>},
                                             {intervals_of<2, false>, intervals_of<2, true>},
                                             {intervals_of<3, false>, intervals_of<3, true>}};
    kByOrder[order - 1][link == Link::logit](link, rows);
}

}  // namespace

const OrdinalKernels ordinal_kernels{row_terms, interval_terms};

}  // namespace gb::GB_ISA
