// The deviance of ordered classes, and its derivatives.
//
// Predictor k moves the thresholds from k onwards. So it moves both ends of the interval of a class
// above k, the upper end of class k, and neither end of a class below.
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
            select(is_first, high.mean_curvature, upper_rate * (upper_rate - high.turn))};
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

}  // namespace

const OrdinalKernels ordinal_kernels{row_terms};

}  // namespace gb::GB_ISA
