// The sums of `fitting/marginal/quadrature.py`, whose notation and terms ("leaf", "path") are used here.
//
// 1. Evaluate each leaf's integrand at every node of the effects on its path.
// 2. Sum over the nodes one grouping at a time, from the innermost out, which gives the excess.
// 3. Multiply the conditional probabilities back in, which gives each node's posterior probability.
// 4. Take the posterior means that the gradient needs.
#include "bindings/quadrature.hpp"

namespace gb::mixed {
namespace {

Index power(Index base, Index exponent) { return exponent ? base * power(base, exponent - 1) : 1; }

// A group of the innermost grouping. Its small matrices are over the effects on its path.
struct Leaf {
    std::vector<Index> rows;
    const std::int32_t* path = nullptr;  // the columns of Z, which are also their positions
    Matrix root;                         // S
    Matrix scores, width_scores;         // by node and row
    Matrix moments;                      // T, or before pooling this leaf's part of it
};

class Nodes {
public:
    Nodes(const AtModes& at, const Rule& rule)
        : at_(at), rule_(rule), structure_(at.factor.structure), d_(structure_.n_slots),
          n_(power(rule.n_nodes, d_)), grid_(n_ * d_), n_sharing_(structure_.size) {
        for (Index node = 0; node < n_; ++node)
            for (Index j = 0, rest = node; j < d_; ++j, rest /= rule.n_nodes)
                grid_[node * d_ + j] = rule.nodes[rest % rule.n_nodes];
        find_leaves();
    }

    Integral integral() {
        const auto& groupings = structure_.groupings;
        for (const Grouping& grouping : groupings) masses_.emplace_back(grouping.n_levels * n_nodes_of(grouping));
        for (Leaf& leaf : leaves_) evaluate(leaf);
        Integral out{-2 * sum_out_groupings(), Matrix(structure_.n_rows), Matrix(structure_.size), Matrix(d_ * d_),
                     Matrix(structure_.n_rows * d_), Matrix(at_.thresholds ? structure_.n_rows : 0)};
        multiply_conditionals();
        for (Leaf& leaf : leaves_) add_means(leaf, out);
        add_row_products(out);
        return out;
    }

private:
    // A group's integrand depends on the nodes of its own effects and of the groups around it.
    Index n_nodes_of(const Grouping& grouping) const { return power(rule_.n_nodes, d_ - grouping.first_slot); }

    // The entries of `masses_`, one for each node, of the group of grouping g that contains a leaf.
    double* masses_of(std::size_t g, const Leaf& leaf) {
        const Grouping& grouping = structure_.groupings[g];
        const Index level = (leaf.path[grouping.first_slot] - grouping.first_column) / grouping.width;
        return &masses_[g][level * n_nodes_of(grouping)];
    }

    // The penalty on an effect is divided equally among the leaves that have it on their paths.
    double share(const Leaf& leaf, Index j) const { return 1.0 / n_sharing_[leaf.path[j]]; }

    // Finds each leaf's rows, its path, and its block of S.
    void find_leaves() {
        const Grouping& first = structure_.groupings[0];
        const Index n_groupings = static_cast<Index>(structure_.groupings.size());
        leaves_.resize(first.n_levels);
        for (Index i = 0; i < structure_.n_rows; ++i)
            leaves_[structure_.row_positions[i * n_groupings] / first.width].rows.push_back(i);
        const auto is_empty = [](const Leaf& leaf) { return leaf.rows.empty(); };
        leaves_.erase(std::remove_if(leaves_.begin(), leaves_.end(), is_empty), leaves_.end());
        for (Leaf& leaf : leaves_) {
            leaf.path = &structure_.rows[structure_.starts[structure_.row_positions[leaf.rows[0] * n_groupings]]];
            for (Index j = 0; j < d_; ++j) ++n_sharing_[leaf.path[j]];
            leaf.root.assign(d_ * d_, 0);  // L'S = I, by back substitution
            for (Index j = d_ - 1; j >= 0; --j) {
                const double* column = &at_.factor.factor[structure_.starts[leaf.path[j]]];
                double* row = &leaf.root[j * d_];
                row[j] = 1;
                for (Index k = j + 1; k < d_; ++k) add_multiple(row, -column[k - j], &leaf.root[k * d_], d_);
                for (Index k = j; k < d_; ++k) row[k] /= column[0];
            }
        }
    }

    // Finds minus half the change in the penalised deviance at each node, and the rows' scores there.
    void evaluate(Leaf& leaf) {
        const Index m = static_cast<Index>(leaf.rows.size()), count = m * n_;
        double* log_integrand = masses_of(0, leaf);
        Matrix step(d_);
        work_.resize(6 * count);  // by node and row: y, weights, eta, deviances, scores, and any widths' scores
        double *y = work_.data(), *weights = y + count, *eta = weights + count, *deviances = eta + count;
        for (Index node = 0; node < n_; ++node) {
            for (Index j = 0; j < d_; ++j) {
                step[j] = dot(&leaf.root[j * d_], &grid_[node * d_], d_);
                log_integrand[node] -= share(leaf, j) * step[j] * (at_.effects[leaf.path[j]] + step[j] / 2);
            }
            for (Index r = 0; r < m; ++r) {
                const Index i = leaf.rows[r];
                y[node * m + r] = at_.response.y[i];
                weights[node * m + r] = at_.response.weights ? at_.response.weights[i] : 1;
                eta[node * m + r] = at_.eta[i] + dot(&at_.loaded[i * d_], step.data(), d_);
            }
        }
        double *scores = deviances + count, *spare = scores + count;
        if (at_.thresholds) {
            at_.thresholds->row_terms(1, count, y, weights, eta, deviances, count);
            leaf.width_scores.assign(spare, spare + count);
        } else {
            active_family_kernels().row_terms(std::get<Likelihood>(at_.model), Curvature::none, count, y, weights, eta,
                                              deviances, scores, spare);
        }
        leaf.scores.assign(scores, scores + count);
        for (Index node = 0; node < n_; ++node) {
            for (Index r = 0; r < m; ++r) log_integrand[node] -= (*deviances++ - at_.deviances[leaf.rows[r]]) / 2;
            if (std::isnan(log_integrand[node])) log_integrand[node] = -INFINITY;  // a far node may be impossible
        }
    }

    // Calls visit(leaf) with one leaf of each group of grouping g.
    template <class Visit>
    void for_groups(std::size_t g, Visit visit) {
        std::vector<bool> is_done(structure_.size);
        for (const Leaf& leaf : leaves_) {
            const Index column = leaf.path[structure_.groupings[g].first_slot];
            if (!is_done[column]) visit(leaf);
            is_done[column] = true;
        }
    }

    // Returns the log of the integral, and leaves each group's probabilities given the groups around it.
    double sum_out_groupings() {
        double total = 0;
        for (std::size_t g = 0; g < masses_.size(); ++g) {
            const Grouping& grouping = structure_.groupings[g];
            const Index n_own = power(rule_.n_nodes, grouping.width), n_outer = n_nodes_of(grouping) / n_own;
            Matrix log_weights(n_own);
            for (Index k = 0; k < n_own; ++k)
                for (Index j = 0, rest = k; j < grouping.width; ++j, rest /= rule_.n_nodes)
                    log_weights[k] += rule_.log_factors[rest % rule_.n_nodes];
            for_groups(g, [&](const Leaf& leaf) {
                double* outer = g + 1 < masses_.size() ? masses_of(g + 1, leaf) : &total;
                for (Index node = 0; node < n_outer; ++node) {
                    double* own = masses_of(g, leaf) + node * n_own;
                    add_multiple(own, 1, log_weights.data(), n_own);
                    const double largest = *std::max_element(own, own + n_own);
                    double sum = 0;
                    for (Index k = 0; k < n_own; ++k) {
                        own[k] = std::isinf(largest) ? 0 : std::exp(own[k] - largest);
                        sum += own[k];
                    }
                    for (Index k = 0; sum > 0 && k < n_own; ++k) own[k] /= sum;
                    outer[node] += largest + std::log(sum);
                }
            });
        }
        return total;
    }

    // Turns those into posterior probabilities, from the outermost grouping in.
    void multiply_conditionals() {
        for (std::size_t g = masses_.size() - 1; g-- > 0;) {
            const Grouping& grouping = structure_.groupings[g];
            const Index n_own = power(rule_.n_nodes, grouping.width), n_all = n_nodes_of(grouping);
            for_groups(g, [&](const Leaf& leaf) {
                double *own = masses_of(g, leaf), *outer = masses_of(g + 1, leaf);
                for (Index node = 0; node < n_all; ++node) own[node] *= outer[node / n_own];
            });
        }
    }

    // Adds a leaf's posterior means: of its rows' scores s, of the step Sz, and of its part of T.
    void add_means(Leaf& leaf, Integral& out) {
        const Index m = static_cast<Index>(leaf.rows.size());
        const double* posterior = masses_of(0, leaf);
        Matrix mean_z(d_), mean_zz(d_ * d_), mean_score_z(d_ * d_), level_scores(d_);
        for (Index node = 0; node < n_; ++node) {
            if (!(posterior[node] > 0)) continue;  // where the scores need not be finite
            const double* z = &grid_[node * d_];
            std::fill(level_scores.begin(), level_scores.end(), 0.0);
            for (Index r = 0; r < m; ++r) {
                const double score = posterior[node] * leaf.scores[node * m + r];
                out.scores[leaf.rows[r]] += score;
                add_multiple(level_scores.data(), score, &at_.values[leaf.rows[r] * d_], d_);
            }
            for (Index r = 0; at_.thresholds && r < m; ++r)
                out.width_scores[leaf.rows[r]] += posterior[node] * leaf.width_scores[node * m + r];
            for (Index j = 0; j < d_; ++j) {
                mean_z[j] += posterior[node] * z[j];
                add_multiple(&mean_zz[j * d_], posterior[node] * z[j], z, d_);
                add_multiple(&mean_score_z[j * d_], level_scores[j], z, d_);
            }
        }

        // Row j of E[gz'] is that of Lambda' E[Z's z'], less this leaf's share of E[uz'].
        leaf.moments.assign(d_ * d_, 0);
        Matrix of_score(d_);
        for (Index j = 0; j < d_; ++j) {
            out.mean_steps[leaf.path[j]] = dot(&leaf.root[j * d_], mean_z.data(), d_);
            std::fill(of_score.begin(), of_score.end(), 0.0);
            add_multiple(of_score.data(), -share(leaf, j) * at_.effects[leaf.path[j]], mean_z.data(), d_);
            for (Index k = 0; k < d_; ++k) {
                out.loading_gradient[j * d_ + k] -= 2 * dot(&mean_score_z[j * d_], &leaf.root[k * d_], d_);
                add_multiple(of_score.data(), at_.lambda.values[k * d_ + j], &mean_score_z[k * d_], d_);
                add_multiple(of_score.data(), -share(leaf, j) * leaf.root[j * d_ + k], &mean_zz[k * d_], d_);
            }
            for (Index k = 0; k < d_; ++k)
                add_multiple(&leaf.moments[k * d_], leaf.root[j * d_ + k], of_score.data(), d_);
        }
    }

    // Pools T over the leaves that share each effect, and multiplies each row of Z Lambda by STS'.
    void add_row_products(Integral& out) {
        Matrix pooled(structure_.size * d_), whitened(d_), product(d_);
        for (const Leaf& leaf : leaves_)
            for (Index j = 0; j < d_; ++j) add_multiple(&pooled[leaf.path[j] * d_], 1, &leaf.moments[j * d_], d_);
        for (Leaf& leaf : leaves_) {
            for (Index j = 0; j < d_; ++j)
                for (Index k = j; k < d_; ++k)
                    leaf.moments[j * d_ + k] = leaf.moments[k * d_ + j] = pooled[leaf.path[j] * d_ + k];
            for (const Index i : leaf.rows) {
                std::fill(whitened.begin(), whitened.end(), 0.0);
                for (Index j = 0; j < d_; ++j)
                    add_multiple(whitened.data(), at_.loaded[i * d_ + j], &leaf.root[j * d_], d_);
                for (Index j = 0; j < d_; ++j) product[j] = dot(&leaf.moments[j * d_], whitened.data(), d_);
                for (Index j = 0; j < d_; ++j)
                    out.row_products[i * d_ + j] = dot(&leaf.root[j * d_], product.data(), d_);
            }
        }
    }

    const AtModes& at_;
    const Rule& rule_;
    const CrossedStructure& structure_;
    const Index d_, n_;  // the effects on a path, and the nodes of all of them together
    Matrix grid_;        // z for each node, with the innermost effect moving fastest
    std::vector<Index> n_sharing_;  // the leaves that have each effect on their paths
    std::vector<Leaf> leaves_;
    std::vector<Matrix> masses_;  // for each grouping, by group and node: logs, then probabilities
    Matrix work_;
};

}  // namespace

Integral integrate(const AtModes& at, const Rule& rule) { return Nodes(at, rule).integral(); }

}  // namespace gb::mixed
