// Chooses the groupings that are eliminated sparsely, and finds where their factor fills in.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "bindings/crossed.hpp"

namespace gb {
namespace {

constexpr double sparse_slowness = 20;    // of a scattered operation, against one in LAPACK
constexpr double most_operations = 1e12;  // in LAPACK's, as for a dense corner of 10,000
constexpr double most_entries = 1 << 27;  // of the sparse parts of the inverse

using Positions = std::vector<std::int32_t>;

// An order of elimination, of which the first `n_sparse` positions are sparse.
struct Plan {
    std::vector<Grouping> groupings;
    Index n_sparse = 0;
    Positions row_positions;
    std::vector<Index> starts{0};
    Positions rows;
    double operations = 0, entries = 0;
};

// Numbers the positions, and finds those of each row.
Plan ordered(std::vector<Grouping> groupings, Index n_sparse_groupings, const In<Index, 2>& slots) {
    Plan plan;
    const Index n = static_cast<Index>(groupings.size());
    Index position = 0;
    for (Index g = 0; g < n; ++g) {
        groupings[g].first_position = position;
        position += groupings[g].size();
        if (g < n_sparse_groupings) plan.n_sparse = position;
    }
    plan.row_positions.resize(extent(slots) * n);
    for (Index i = 0; i < extent(slots); ++i)
        for (Index g = 0; g < n; ++g) {
            const Index within = slots(i, groupings[g].first_slot) - groupings[g].first_column;
            plan.row_positions[i * n + g] = static_cast<std::int32_t>(groupings[g].first_position + within);
        }
    plan.groupings = std::move(groupings);
    return plan;
}

// Lists the rows of each sparse position: its own level's later effects, those that it shares a row
// of Z with, and its children's in the elimination tree. Returns false once over `budget`.
bool find_fill(Plan& plan, Index size, double budget) {
    const auto& groupings = plan.groupings;
    const Index n = static_cast<Index>(groupings.size());
    const Index n_rows = static_cast<Index>(plan.row_positions.size()) / n;

    // Linked lists. A row of Z need only be listed at its first level, whose fill joins the others.
    std::vector<Index> first_row(groupings[0].size(), -1), next_row(n > 1 ? n_rows : 0);
    for (Index i = 0; n > 1 && i < n_rows; ++i) next_row[i] = std::exchange(first_row[plan.row_positions[i * n]], i);
    std::vector<Index> first_child(plan.n_sparse, -1), next_child(plan.n_sparse), seen_by(size, -1);

    for (const Grouping& grouping : groupings) {
        const Index end = std::min(grouping.first_position + grouping.size(), plan.n_sparse);
        for (Index j = grouping.first_position; j < end; ++j) {
            const auto add = [&](Index row) {
                if (std::exchange(seen_by[row], j) != j) plan.rows.push_back(static_cast<std::int32_t>(row));
            };
            const Index slot = (j - grouping.first_position) % grouping.width;
            for (Index t = slot; t < grouping.width; ++t) add(j + t - slot);
            for (Index i = j < groupings[0].size() ? first_row[j] : -1; i >= 0; i = next_row[i])
                for (Index g = 1; g < n; ++g)
                    for (Index t = 0; t < groupings[g].width; ++t) add(plan.row_positions[i * n + g] + t);
            for (Index child = first_child[j]; child >= 0; child = next_child[child])
                for (Index e = plan.starts[child] + 1; e < plan.starts[child + 1]; ++e) add(plan.rows[e]);
            std::sort(plan.rows.begin() + plan.starts[j], plan.rows.end());
            plan.starts.push_back(static_cast<Index>(plan.rows.size()));

            const Index count = plan.starts[j + 1] - plan.starts[j];
            const Index parent = count > 1 ? plan.rows[plan.starts[j] + 1] : size;
            if (parent < plan.n_sparse) next_child[j] = std::exchange(first_child[parent], j);
            plan.operations += sparse_slowness * count * count;
            if (plan.operations > budget) return false;
        }
    }
    return true;
}

// Counts the entries of R and S: a position has one for each ancestor, and for the last one's rows.
double inverse_entries(const Plan& plan) {
    std::vector<double> counts(plan.n_sparse);
    for (Index j = plan.n_sparse - 1; j >= 0; --j) {
        const Index count = plan.starts[j + 1] - plan.starts[j];
        const Index parent = count > 1 ? plan.rows[plan.starts[j] + 1] : plan.n_sparse;
        counts[j] = parent < plan.n_sparse ? 1 + counts[parent] : count;
    }
    return std::accumulate(counts.begin(), counts.end(), 0.0);
}

// Starts with the first grouping alone, and adds each other one that saves both time and memory.
// A grouping that the earlier ones are nested in does so, and so does one crossed in small blocks.
Plan best_plan(const std::vector<Grouping>& groupings, Index size, const In<Index, 2>& slots) {
    const auto costed = [&](const std::vector<Grouping>& order, Index n_sparse_groupings,
                            double budget) -> std::optional<Plan> {
        Plan plan = ordered(order, n_sparse_groupings, slots);
        if (!find_fill(plan, size, budget)) return std::nullopt;
        plan.entries = inverse_entries(plan);
        if (n_sparse_groupings > 1 && plan.entries > most_entries) return std::nullopt;
        const double n_corner = static_cast<double>(size - plan.n_sparse);
        plan.operations += std::pow(n_corner, 3);
        plan.entries += std::pow(n_corner, 2);
        return plan;
    };
    Plan best = *costed(groupings, 1, std::numeric_limits<double>::infinity());
    Index n_chosen = 1;
    for (Index g = 1; g < static_cast<Index>(groupings.size()); ++g) {
        std::vector<Grouping> order = best.groupings;
        std::rotate(order.begin() + n_chosen, order.begin() + g, order.begin() + g + 1);
        auto plan = costed(order, n_chosen + 1, std::min(best.operations, most_operations));
        if (plan && plan->operations <= best.operations && plan->entries <= best.entries) {
            best = std::move(*plan);
            ++n_chosen;
        }
    }
    return best;
}

}  // namespace

CrossedStructure::CrossedStructure(In<Index, 2> slots, In<Index> n_levels, In<Index> widths)
    : n_rows(extent(slots)), n_slots(0) {
    const Index n = extent(widths);
    require(n > 0 && extent(n_levels) == n, "wrong length");
    for (Index g = 0; g < n; ++g) {
        require(n_levels(g) >= 0 && n_levels(g) <= INT32_MAX && widths(g) > 0 && widths(g) <= INT32_MAX, "wrong size");
        groupings.push_back({n_levels(g), widths(g), size, n_slots});
        size += groupings.back().size();
        n_slots += widths(g);
        require(size <= INT32_MAX, "there are too many effects");
    }
    require(extent(slots, 1) == n_slots, "wrong shape");
    nb::gil_scoped_release released;
    for (Index i = 0; i < n_rows; ++i)
        for (const Grouping& grouping : groupings) {
            const Index within = slots(i, grouping.first_slot) - grouping.first_column;
            const bool begins_level = grouping.width == 1 || within % grouping.width == 0;
            require(within >= 0 && within < grouping.size() && begins_level, "a slot is out of range");
        }

    Plan plan = best_plan(groupings, size, slots);
    groupings = std::move(plan.groupings);
    n_sparse = plan.n_sparse;
    starts = std::move(plan.starts);
    rows = std::move(plan.rows);
    row_positions = std::move(plan.row_positions);
    for (const Grouping& grouping : groupings)
        for (Index k = 0; k < grouping.size(); ++k) columns.push_back(grouping.first_column + k);

    const auto offset_of = [&](Index j, Index row) -> Index {
        if (j >= n_sparse) return row - j;
        const auto begin = rows.begin() + starts[j];
        return std::lower_bound(begin, rows.begin() + starts[j + 1], row) - begin;
    };
    row_offsets.reserve(n_rows * (n * (n - 1) / 2));
    for (Index i = 0; i < n_rows; ++i)
        for (Index a = 0; a < n; ++a)
            for (Index b = a + 1; b < n; ++b)
                row_offsets.push_back(
                    static_cast<std::int32_t>(offset_of(row_positions[i * n + a], row_positions[i * n + b])));
}

bool CrossedStructure::is_nested() const {
    if (n_corner()) return false;
    const Index n = static_cast<Index>(groupings.size());
    for (Index g = 0; g < n; ++g) {
        const Grouping& grouping = groupings[g];
        if (grouping.first_position != grouping.first_column) return false;
        for (Index i = 0; i < n_rows; ++i) {
            const Index j = row_positions[i * n + g];
            if (starts[j + 1] - starts[j] != n_slots - grouping.first_slot) return false;
        }
    }
    return true;
}

Triangle CrossedStructure::gram(const double* values, const double* weighted) const {
    Triangle sums(n_entries());
    for (Index i = 0; i < n_rows; ++i, values += n_slots, weighted += n_slots)
        for_slot_pairs(i, [&](Index at, Index s, Index t) { sums[at] += weighted[s] * values[t]; });
    return sums;
}

}  // namespace gb
