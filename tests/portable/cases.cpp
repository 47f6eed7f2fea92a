#include "cases.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "coordinate.hpp"
#include "encoded_network.hpp"
#include "network.hpp"
#include "ordinal.hpp"
#include "path.hpp"
#include "stochastic.hpp"

namespace {

using namespace gb;
using Doubles = std::vector<double>;

constexpr Index kRows = 301;  // a whole tile and a ragged one

std::mt19937 generator;  // whose sequence the standard fixes, unlike those of its distributions
std::vector<Answer> answers;

template <class T = double>
std::vector<T> uniform(Index count, double low, double high) {
    std::vector<T> values(count);
    for (T& value : values) value = static_cast<T>(low + (high - low) * (generator() / 4294967296.0));
    return values;
}

template <class T>
void record(const std::string& name, const std::vector<T>& values, double tolerance = sizeof(T) == 8 ? 1e-12 : 1e-5) {
    answers.push_back({name, Doubles(values.begin(), values.end()), tolerance});
}

template <class T>
Column column_of(Storage storage, const T* values) {
    return {storage, reinterpret_cast<const char*>(values), sizeof(T), nullptr};
}

// Dense columns, a factor of five levels, and a spline.
struct Problem {
    explicit Problem(Index n_dense) : x(uniform(n_dense * kRows, -1, 1)), shift(uniform(n_dense, -0.1, 0.1)) {
        for (Index j = 0; j < n_dense; ++j) raw.push_back(column_of(Storage::f64, x.data() + j * kRows));
        block = {column_of(Storage::i16, codes.data()), {}, 5, n_dense};
        spline = {{{column_of(Storage::f32, z.data()), 3, knots.data(), pieces.data()}, {}}, 1, {{}, {}, 1, n_dense + 5}};
        view.n_rows = kRows;
        view.n_raw = view.n_dense = n_dense;
        view.n_blocks = view.n_splines = view.n_runs = 1;
        view.first_spline_slot = n_dense + 5;
        view.n_slots = view.first_spline_slot + spline.margins[0].n_splines();
        view.raw = raw.data();
        view.blocks = &block;
        view.splines = &spline;
        view.shift = shift.data();
        view.pitch = n_dense / 8 * 8 + 8;
        view.spline_table = view.n_slots * (view.pitch + 1);
        view.packed_size = view.spline_table + view.n_slots * spline.margins[0].n_splines();
    }

    // The products of every slot with the dense ones before it, and with the spline's.
    Doubles gram_from(const Doubles& packed) const {
        Doubles gram;
        for (Index s = 0; s < view.first_spline_slot; ++s) {
            for (Index t = 0; t <= s && t < view.n_dense; ++t) gram.push_back(packed[s * view.pitch + t]);
        }
        const Index width = view.n_slots - view.first_spline_slot;
        for (Index s = 0; s < view.n_slots; ++s)
            for (Index t = 0; t < width && (s < view.first_spline_slot || view.first_spline_slot + t <= s); ++t)
                gram.push_back(packed[view.spline_table + s * width + t]);
        return gram;
    }

    Doubles x, shift, knots{-0.5, 0, 0.5}, pieces = uniform(4 * kPiece, -1, 1);
    std::vector<float> z = uniform<float>(kRows, -1, 1);
    std::vector<std::int16_t> codes = uniform<std::int16_t>(kRows, 0, 5);
    std::vector<Column> raw;
    Block block;
    Spline spline;
    DesignView view{};
};

void check_design(Index n_dense) {
    const Problem problem(n_dense);
    const DesignView& view = problem.view;
    const std::string name = " of " + std::to_string(n_dense) + " columns";
    const Doubles coefs = uniform(view.n_slots, -0.2, 0.2), y = uniform(kRows, 0, 1), weights = uniform(kRows, 1, 2);
    Doubles eta(kRows), score(view.n_slots), packed(view.packed_size);
    active_design_kernels().matvec(view, 0, kRows, coefs.data(), eta.data());
    record("matvec" + name, eta);
    const double deviance =
        active_family_kernels().fused_pass({Family::binomial, 0, Link::logit}, Curvature::expected, view, 0, kRows,
                                           {y.data(), weights.data(), nullptr}, coefs.data(), score.data(), packed.data(),
                                           nullptr);
    record("deviance" + name, Doubles{deviance});
    record("score" + name, score);
    record("Gram" + name, problem.gram_from(packed));
}

// Every product is cancelled by another but for its last bits, which only a compensated sum keeps.
void check_compensated_sum() {
    Problem problem(1);
    problem.shift[0] = 0;
    Doubles v = uniform(kRows, 1, 2), high(problem.view.n_slots), low(problem.view.n_slots);
    for (Index i = 0; i < 150; ++i) {
        problem.x[150 + i] = problem.x[i];
        v[150 + i] = -v[i] + 0x1p-50;
    }
    v[300] = 0;
    active_design_kernels().precise_transpose_matvec(problem.view, 0, kRows, v.data(), high.data(), low.data());
    record("compensated sum", Doubles{high[0] + low[0]}, 1e-9);
}

void check_likelihood(const std::string& name, Likelihood likelihood) {
    const Doubles eta = uniform(kRows, 0.1, 0.9), y = uniform(kRows, 0.01, 0.99), weights = uniform(kRows, 1, 2);
    Doubles terms(3 * kRows);
    active_family_kernels().row_terms(likelihood, Curvature::observed, kRows, y.data(), weights.data(), eta.data(),
                                      &terms[0], &terms[kRows], &terms[2 * kRows]);
    record(name + " with link " + std::to_string(static_cast<int>(likelihood.link)), terms);
}

void check_families() {
    for (const Link link : {Link::logit, Link::probit, Link::cloglog, Link::loglog, Link::cauchit}) {
        check_likelihood("binomial", {Family::binomial, 0, link});
        const Doubles tails = uniform(kRows, -30, 3);
        Doubles logs(kRows);
        active_family_kernels().link_values(link, LinkQuantity::log_mean, kRows, tails.data(), logs.data());
        record("tail of link " + std::to_string(static_cast<int>(link)), logs);
    }
    for (const Link link : {Link::log, Link::identity, Link::inverse, Link::inverse_squared, Link::sqrt}) {
        check_likelihood("Gaussian", {Family::gaussian, 0, link});
        check_likelihood("Tweedie", {Family::power, 1.5, link});
        check_likelihood("negative binomial", {Family::negative_binomial, 2, link});
    }
}

void check_ordinal() {
    const Index count = 3, size = count * kRows;
    const auto classes = uniform<int>(kRows, 0, count + 1);
    const Doubles y(classes.begin(), classes.end()), weights = uniform(kRows, 1, 2), eta = uniform(size, -1, 1);
    Doubles terms(kRows + 4 * size);
    double* const tables = &terms[kRows];
    active_ordinal_kernels().row_terms(Link::logit, Curvature::observed,
                                       {kRows, count, y.data(), weights.data(), eta.data(), terms.data(), tables,
                                        tables + size, tables + 2 * size, tables + 3 * size});
    record("ordinal", terms);
}

// Four classes between common thresholds, with the derivatives up to each order.
void check_intervals(Link link) {
    const auto between = [](double start, double width) {
        return ClassInterval{start, width, std::log1p(-std::exp(-width)), 1 / std::expm1(width)};
    };
    const ClassInterval intervals[] = {{0, 0, 0, 0}, between(0, 0.7), between(0.7, 0.5), {1.2, 0, 0, 0}};
    const auto classes = uniform<int>(kRows, 0, 4);
    const Doubles y(classes.begin(), classes.end()), weights = uniform(kRows, 1, 2), eta = uniform(kRows, -1, 1);
    for (const int order : {1, 2, 3}) {
        Doubles tables(n_interval_tables(order) * kRows);
        active_ordinal_kernels().interval_terms(link, order,
                                                {kRows, 4, intervals, y.data(), weights.data(), eta.data(), tables.data(), kRows});
        record("intervals of link " + std::to_string(static_cast<int>(link)) + " to order " + std::to_string(order), tables);
    }
}

void check_coordinate_descent() {
    const Index size = 21;
    const Doubles l1(size, 0.3), l2(size, 0.1), lower(size, -0.5), upper(size, 0.5);
    Doubles gram(size * size, 0.2), point(size), score = uniform(size, -1, 1);
    for (Index j = 0; j < size; ++j) gram[j * size + j] = 1;
    active_coordinate_kernels().descend_gram(
        {size, l1.data(), l2.data(), lower.data(), upper.data(), point.data(), score.data(), 1e-26, 0, 1000}, gram.data());
    record("coordinate descent", point, 1e-9);

    std::vector<Index> members(size), starts;
    std::iota(members.begin(), members.end(), 0);
    for (Index first = 0; first <= size; first += 3) starts.push_back(first);
    const Doubles group_l1(size, 0.9);
    point.assign(size, 0);
    score = uniform(size, -1, 1);
    active_coordinate_kernels().descend_groups(
        {size, group_l1.data(), l2.data(), lower.data(), upper.data(), point.data(), score.data(), 1e-26, 0, 1000},
        {size / 3, starts.data(), members.data()}, gram.data());
    record("group descent", point, 1e-7);
}

// Record the deviances along a path with `size` coefficients, and destroy its solver.
void record_path(const std::string& name, PathSolver* solver, Index size, const Doubles& lambdas) {
    const Index n = lambdas.size();
    Doubles deviances(n), values(n * size);
    std::vector<Index> counts(n), coordinates(n * size);
    const Index n_solved = active_path_kernels().solve(
        solver, {n, lambdas.data(), -9, 0, deviances.data(), counts.data(), n * size, coordinates.data(), values.data()});
    active_path_kernels().destroy(solver);
    if (n_solved < n) deviances.assign(n, 0);  // an answer of zeros never agrees
    record(name, deviances, 1e-6);
}

// A logistic path with one output, or a multinomial one with several, without an intercept.
void check_path(Index n_outputs) {
    const Index p = 150, size = n_outputs * p;
    const Problem problem(p);
    Doubles y = uniform(kRows, 0, n_outputs > 1 ? n_outputs : 2), scores(size);
    for (double& value : y) value = static_cast<int>(value);
    for (Index at = 0; at < size; ++at)
        for (Index i = 0; i < kRows; ++i) {
            const double residual = n_outputs > 1 ? (y[i] == at / p) - 1.0 / n_outputs : y[i] - 0.5;
            scores[at] += problem.x[at % p * kRows + i] * residual / kRows;
        }
    const Doubles ones(size, 1), zeros(size), l2(size, 0.1), lower(size, -0.4), upper(size, 9), weights(kRows, 1.0 / kRows);
    std::vector<Index> slots(p);
    std::iota(slots.begin(), slots.end(), 0);
    const Likelihood logistic{Family::binomial, 0, Link::logit};
    PathSolver* solver = active_path_kernels().on_rows(
        {n_outputs, p, ones.data(), l2.data(), lower.data(), upper.data(), zeros.data(), scores.data(), 1, 0.1, 1e-15, 0, 100, size},
        {&problem.view, slots.data(), zeros.data(), ones.data(), ones.data(), n_outputs > 1 ? nullptr : &logistic,
         {y.data(), weights.data(), nullptr}});
    record_path("path of " + std::to_string(n_outputs), solver, size, {0.04, 0.035, 0.03, 0.02, 0.015, 0.01, 0.002});
}

// Least squares on columns that all have the same correlation.
void check_path_on_gram() {
    const Index p = 45;
    const Doubles ones(p, 1), zeros(p), l2(p, 0.1), lower(p, -0.05), upper(p, 9), scores = uniform(p, -0.1, 0.1);
    Doubles gram(p * p, 0.2);
    for (Index j = 0; j < p; ++j) gram[j * p + j] = 1;
    PathSolver* solver = active_path_kernels().on_gram(
        {1, p, ones.data(), l2.data(), lower.data(), upper.data(), zeros.data(), scores.data(), 1, 0.1, 1e-15, 0, 100, p},
        gram.data());
    record_path("path on a Gram", solver, p, {0.08, 0.06, 0.04, 0.02, 0.002});
}

Op operation(OpKind kind, Features source, Features target, Index units, Index params) {
    Op op{};
    op.kind = kind;
    op.source = source;
    op.target = target;
    op.units = units;
    op.params = params;
    op.biased = op.first_write = op.last_read = true;
    return op;
}

// Two inputs, an embedding of 19 units, an activation, and a dense layer of three.
template <class T>
void check_network(const Walker<T>& walker, Nonlinearity function) {
    constexpr Index units = 19, n_table = 8 * units, n_params = n_table + 3 * (units + 1), n_features = 2 + 2 * units + 3;
    const Features input{0, 2}, embedded{2, units}, hidden{2 + units, units}, output{2 + 2 * units, 3};
    const Index starts[] = {0, 4, 8};
    Index patch[units];
    std::iota(patch, patch + units, 0);
    Op ops[] = {operation(OpKind::embed, input, embedded, units, 0), operation(OpKind::activate, embedded, hidden, 1, 0),
                operation(OpKind::linear, hidden, output, 3, n_table)};
    ops[0].corners = {starts, 3};
    ops[0].fixed_source = true;
    ops[1].function = function;
    ops[2].corners = {starts, 1};
    ops[2].patch = {patch, units};

    const auto params = uniform<T>(n_params, -1, 1), inputs = uniform<T>(2 * kRows, 0, 3), pull = uniform<T>(3 * kRows, -1, 1);
    std::vector<T> values(320 * n_features), adjoints(64 * n_features), outputs(3 * kRows), gradient(n_params);
    Walk<T> walk{};
    walk.network = {ops, 3, n_features, n_params, 0, input, output};
    walk.end = 3;
    walk.n_rows = kRows;
    walk.tile_rows = 64;
    walk.values = values.data();
    walk.adjoints = adjoints.data();
    walk.params = params.data();
    walk.given = {inputs.data(), 2, 1};
    walk.result = {outputs.data(), 3, 1};
    walker.forward(walk);
    walk.given = {pull.data(), 3, 1};
    walk.result = {};
    walk.gradient = gradient.data();
    walker.backward(walk);
    const std::string name = std::to_string(8 * sizeof(T)) + "-bit network " + std::to_string(static_cast<int>(function));
    record(name, outputs);
    record(name + "'s gradient", gradient);
}

void check_adam() {
    const auto score = uniform<float>(kRows, -1, 1);
    auto state = uniform<float>(4 * kRows, 0.1, 1);
    active_stochastic_kernels().adam32({kRows, score.data(), &state[0], &state[kRows], &state[2 * kRows], &state[3 * kRows],
                                        0.5f, 0.9f, 0.99f, 0.1f, 1e-8f, 0.99f, 0.1f});
    record("Adam", state);
}

// The table of a numeric input and a factor, with enough units for a whole vector and a ragged one.
void check_embedding_table() {
    const Index units = 19, n_rows = 9, size = n_rows * units, starts[] = {0, 5, n_rows};
    const float scales[] = {0.5f, 0}, shares[] = {0.1f, 0.2f, 0.4f, 0.2f, 0.1f, 0.4f, 0.3f, 0.2f, 0.1f};
    const Increments layout{2, units, starts, scales, shares};
    const StochasticKernels& kernels = active_stochastic_kernels();
    auto values = uniform<float>(size, -1, 1);
    record("norm", std::vector<float>{kernels.norm(size, values.data())});
    kernels.shrink_rows(n_rows, units, 2.4f, values.data());  // about the length of a row, so some vanish
    record("shrunken rows", values);
    kernels.to_table(layout, values.data());
    record("table", values);
    kernels.to_increments(layout, values.data());
    record("increments", values);
}

void check_encoded_network(Nonlinearity activation) {
    const Index starts[] = {0, 5, 10}, rows[] = {0, 7, 8, 100, kRows - 1};
    const char interpolates[] = {true, true};
    const auto positions = uniform<float>(2 * kRows, 0, 4);
    const auto y = uniform(kRows, -1, 1), offset = uniform(kRows, -1, 1);
    const auto params = uniform<float>(10 * (kFirstUnits + 1) + kSecondUnits * (kFirstUnits + 2) + 1, -0.5, 0.5);
    std::vector<float> score(params.size());
    const EncodedLayers<float> layers(score.data(), 10);
    const EncodedBatch batch{2, starts, interpolates, positions.data(), {y.data(), nullptr, offset.data()},
                             {Family::gaussian, 0, Link::identity}, activation, 1, 1, 5, rows};
    score.push_back(float(active_encoded_network_kernels().evaluate(batch, {params.data(), 10}, &layers)));
    record("an encoded network", score);
}

}  // namespace

std::vector<Answer> run_cases() {
    generator.seed(1);
    answers.clear();
    for (const Index n_dense : {7, 120}) check_design(n_dense);  // the register-blocked Gram, and BLAS's
    check_compensated_sum();
    check_families();
    check_ordinal();
    for (const Link link : {Link::logit, Link::probit, Link::cloglog, Link::loglog, Link::cauchit}) check_intervals(link);
    check_coordinate_descent();
    for (const Index n_outputs : {1, 3}) check_path(n_outputs);
    check_path_on_gram();
    for (const auto function : {Nonlinearity::logistic, Nonlinearity::tanh, Nonlinearity::softplus, Nonlinearity::silu}) {
        check_network(active_network_kernels().in_float, function);
        check_network(active_network_kernels().in_double, function);
    }
    check_adam();
    check_embedding_table();
    for (const auto activation : {Nonlinearity::silu, Nonlinearity::softplus}) check_encoded_network(activation);
    return answers;
}
