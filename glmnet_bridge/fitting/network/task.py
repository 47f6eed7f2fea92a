"""All that is fixed before the hidden units are trained: the rows, the scales and the GLM."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.network.baseline import Baseline
from glmnet_bridge.fitting.network.likelihood import Likelihood
from glmnet_bridge.fitting.objective import Deviance, Dispersion, Penalised
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.inputs import ScaledRows, Scaling, kept_if_small
from glmnet_bridge.predictors.network import Architecture, Network
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.progress import Progress

_SAMPLE_ROWS, _SAMPLE_ROWS_FOR_EACH_WEIGHT = 8_000, 40
_LEAST_DISPERSION = 1e-4  # of the GLM's; data without noise would otherwise be chased for ever
_SEPARATED_RIDGE = 1 / 2.5**2  # a normal prior of standard deviation 2.5 on each scaled input
_FAINT_RIDGE = 1e-4
_LINEAR = Architecture(())
_CONSTANT = Scaling(Basis.shifted(np.zeros(1), None), np.zeros(1), np.ones(1))
_EXACTLY = Control(maxiter=30, progress=False)


@dataclass(frozen=True, eq=False)
class Task:
    """A network to train.

    Attributes
    ----------
    network : Network
        With its hidden layers at zero, so that it is the GLM, or without `skip` the null model.
    unit : float
        The GLM's dispersion, by which penalties are multiplied.
    fixed_ridge : array
        The penalty on the direct path, which is zero unless the GLM is separated.
    groups : array of int
        Which penalty each parameter takes, or -1 for none. There is one for each term's weights
        into the first layer, then one each for deeper weights, output weights and hidden biases.
    mass : float
        What the deviance is divided by to give a mean loss of like curvature for any response.
    """

    data: Dataset
    family: Family
    network: Network
    totals: Totals
    unit: float
    fixed_ridge: Floats
    groups: Indices
    mass: float
    progress: Progress

    @property
    def n_params(self) -> int:
        return len(self.groups)

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def gram_cost(self) -> float:
        """The products in the information of one row."""
        return self.n_params**2 * len(self.network.gain)

    @property
    def thinning(self) -> int:
        """One row in this many is enough to estimate the information."""
        return self.data.n_rows // max(_SAMPLE_ROWS, _SAMPLE_ROWS_FOR_EACH_WEIGHT * self.n_params)

    @property
    def scale(self) -> Dispersion:
        """Measures standard errors by the network's own dispersion, down to a floor."""
        nobs, weight, _ = self.totals
        if self.family.estimates_scale:
            return Dispersion(1 / nobs, _LEAST_DISPERSION * self.unit)
        return Dispersion(self.family._has_saturated_model / nobs, min(1.0, weight / nobs))

    def lowered(self, mean_deviance: float, share: float) -> float:
        """Take a share off a mean deviance: of 1, if no saturated model gives it a zero."""
        saturates = self.family._has_saturated_model
        return mean_deviance * (1 - share) if saturates else mean_deviance - share

    def on(self, data: Dataset) -> "Task":
        """Return the same task on other rows."""
        totals = data.total(Totals.of, self.family)
        mass = self.mass * totals.weight / self.totals.weight
        return replace(self, data=data, totals=totals, mass=mass)

    def with_layers(self, hidden: tuple[int, ...]) -> "Task":
        """Return the same task for other hidden layers. The groups keep their numbers."""
        old = self.network
        network = replace(old, architecture=replace(old.architecture, hidden=hidden))
        params, fixed_ridge = np.zeros((2, network.graph.n_params))
        for key, at in network.positions.get("direct", {}).items():
            before = old.positions["direct"][key]
            params[at], fixed_ridge[at] = old.params[before], self.fixed_ridge[before]
        network = replace(network, params=params)
        terms = self.groups[old.positions["hidden_1"]["weights"][0]]
        groups = _groups(network, terms, self.n_groups - 3)
        return replace(self, network=network, fixed_ridge=fixed_ridge, groups=groups)

    def ridge(self, penalties: Floats | float) -> Floats:
        """Spread one penalty, or one for each group, over the parameters."""
        each = penalties if np.ndim(penalties) == 0 else np.asarray(penalties)[self.groups]
        return np.where(self.groups < 0, self.fixed_ridge, each)

    def penalty(self, penalties: Floats | float) -> Ridge:
        return Ridge(self.unit * self.ridge(penalties))

    def likelihood(self, thinning: int = 1) -> Likelihood:
        return Likelihood(
            Deviance(self.data, self.family.joint_likelihood, self.network, self.scale), thinning
        )

    def deviance(self, params: Floats) -> float:
        return self.data.total(self.network.deviance, self.family.joint_likelihood, params)

    def plain_ridge(self) -> float:
        """Return, to one digit, the penalty that is a standard normal prior on each weight."""
        ratio = self.relative_dispersion(
            self.network.params, int(self.network.wired(self.groups < 0).sum())
        )
        return float(f"{ratio:.1g}")

    def relative_dispersion(
        self, params: Floats, df: float, sample: Dataset | None = None
    ) -> float:
        """Return the scores' variance over what the information says it should be, in `unit`s.

        This also shows overdispersed counts and survey weights, which would otherwise pass for a
        wealth of evidence.
        """
        rows, network = sample or self.data, replace(self.network, params=params)
        squares, curvature = rows.total(_score_sizes, network, self.family).sum(axis=1)
        nobs = self.totals.nobs
        ratio = squares / curvature * nobs / max(nobs - df, 1) / self.unit if curvature else 1.0
        return max(ratio, self.scale.least / self.unit)

    def random_start(self, seed: tuple[int, ...]) -> Floats:
        """Draw the hidden layers. The output weights stay at zero, so the fit is unchanged."""
        rng, params = np.random.default_rng(seed), self.network.params.copy()
        layers = self.network.graph.unpack(params)
        activation = self.network.architecture.activation
        for depth in range(1, len(self.network.architecture.hidden) + 1):
            weights, bias = layers[f"hidden_{depth}"].values()
            weights[...] = rng.standard_normal(weights.shape) / math.sqrt(weights.shape[1])
            bias[...] = 0.5 * rng.standard_normal(bias.shape)
            if activation in ("logistic", "logit"):  # which is tanh, twice as wide
                weights *= 2
            elif activation in ("log", "sqrt"):  # which grow fast
                weights *= 0.3
            elif self.network.architecture.has_pole:
                reach = max(self.data.gather(_largest_input)) if depth == 1 else 1.0
                weights /= reach * np.abs(weights).sum(axis=1, keepdims=True)
                bias[...] = 2
        return self.network.wired(params)

    def refit_glm_part(self, params: Floats, slopes: bool = True) -> Floats:
        """Solve for the intercept and the direct path, which given the hidden units are a GLM."""
        network = self.network
        layer = network.positions["direct" if network.architecture.skip else "output"]
        slopes = network.architecture.skip and (slopes or "bias" not in layer)
        at = np.concatenate([part.ravel() for part in layer.values()]) if slopes else layer["bias"]
        rest = params.copy()
        rest[at] = 0
        data = self.data.apply(_as_offset, replace(network, params=rest), slopes)
        linear = replace(network, architecture=_LINEAR)
        if not slopes:
            linear = replace(linear, scaling=_CONSTANT, owners=None)
        deviance = Likelihood(Deviance(data, self.family.joint_likelihood, linear, self.scale))
        objective = Penalised(deviance, Ridge(self.unit * self.fixed_ridge[at]))
        rest[at] = newton.minimise(objective, params[at], _EXACTLY).params
        return rest


def _largest_input(part: ScaledRows) -> float:
    return float(np.abs(part.inputs).max(initial=0))


def _as_offset(part: ScaledRows, network: Network, with_inputs: bool) -> ScaledRows:
    offset = network.on_rows(part)
    inputs = part.inputs if with_inputs else np.ones((part.n_rows, 1))
    return replace(part, offset=offset - network.level, inputs=inputs)


def _score_sizes(part: ScaledRows, network: Network, family: Family) -> Floats:
    """Return the sums of the squared scores of the graph's outputs, and their expectations."""
    terms = family.joint_likelihood.evaluate(network.on_rows(part), part.response)
    scores = network.to_outputs(terms.score).reshape(part.n_rows, len(network.gain))
    roots = map(network.to_outputs, terms.curvature.by_row().roots())
    expected = sum(np.sum(root**2, axis=0) for root in roots)
    return np.array([1 / part.frequencies_or_ones() @ scores**2, expected])


def set_task(
    data: Dataset, spec: DesignSpec, architecture: Architecture, glm: Baseline, progress: Progress
) -> Task:
    glm.require_something_to_learn(spec)
    family = glm.family
    scaling = Scaling.learn(data, glm.basis, family.joint_likelihood.is_relative)
    rows = kept_if_small(data.apply(ScaledRows.under, scaling), scaling)
    totals = data.total(Totals.of, family)
    network, mass = _glm_as_network(rows, scaling, architecture, glm, totals)
    if (owners := spec.layout.owners) is not None:
        network = replace(network, owners=owners[scaling.columns])
    groups = _groups(network, _term_of_columns(spec)[scaling.columns], len(spec.terms))
    fixed_ridge = _ridge_of_parts(network, spec)
    if family.joint_likelihood.is_relative:
        fixed_ridge[_unseen_weights(network, glm)] = 1.0
    unit = dispersion_of(glm, totals)
    task = Task(rows, family, network, totals, unit, fixed_ridge, groups, mass, progress)
    if glm.coefs is not None or not architecture.skip:
        return task
    fixed_ridge[network.positions["direct"]["weights"]] = _SEPARATED_RIDGE
    return replace(task, network=replace(network, params=task.refit_glm_part(network.params)))


def _ridge_of_parts(network: Network, spec: DesignSpec) -> Floats:
    """Hold the direct weights that do nothing, and stop those of later predictors from drifting."""
    ridge = np.zeros(len(network.params))
    if network.wiring is not None:
        weights, bias = network.positions["direct"].values()
        ridge[weights[1:]] = ridge[bias[1:]] = _FAINT_RIDGE
        ridge[weights[:, ~spec.slopes[network.scaling.columns]]] = ridge[~network.wiring] = 1.0
    return ridge


def _unseen_weights(network: Network, glm: Baseline) -> Indices:
    """Return the unpenalised weights that a relative likelihood does not depend on."""
    if not network.architecture.skip:
        return network.positions["output"]["bias"]
    return network.positions["direct"]["weights"][0, np.isin(network.scaling.columns, glm.unseen)]


def _glm_as_network(
    rows: Dataset,
    scaling: Scaling,
    architecture: Architecture,
    glm: Baseline,
    totals: Totals,
) -> tuple[Network, float]:
    level, slopes = glm.null_level, None
    if architecture.skip and glm.coefs is not None:
        slopes = glm.coefs[len(glm.coefs) - len(scaling.spread) :]
        level = scaling.centre @ slopes + (0 if glm.basis.intercept is None else glm.coefs[0])
    elif architecture.skip and glm.basis.intercept is None:
        level = np.zeros_like(level)

    def with_gain(gain: Floats) -> Network:
        network = Network(architecture, scaling, level, gain, np.empty(0))
        params = np.zeros(network.graph.n_params)
        if slopes is not None:
            direct = network.graph.unpack(params)["direct"]["weights"]
            direct[...] = (scaling.spread[:, None] * slopes @ np.linalg.pinv(gain)).T
        return replace(network, params=params)

    def curvatures() -> Floats:
        return rows.total(_score_sizes, with_gain(np.eye(len(level))), glm.family)[1]

    gain, mass = glm.family._units(curvatures, totals.weight, glm.null_deviance)
    return with_gain(gain), mass


def dispersion_of(glm: Baseline, totals: Totals) -> float:
    if not glm.family.estimates_scale:
        return 1.0
    spare = totals.nobs - len(glm.basis.kept)
    if spare < 1:
        return glm.null_deviance / totals.nobs
    return max(glm.deviance, 1e-12 * glm.null_deviance) / spare


def _term_of_columns(spec: DesignSpec) -> Indices:
    term_of = np.empty(len(spec.column_names), np.int64)
    for number, term in enumerate(spec.terms.values()):
        term_of[term.positions] = number
    return term_of


def _groups(network: Network, term_of_inputs: Indices, n_terms: int) -> Indices:
    groups = np.full(len(network.params), -1)
    for name, layer in network.graph.unpack(groups).items():
        if name == "output":
            layer["weights"][...] = n_terms + 1
        elif name != "direct":
            first = name == "hidden_1"
            layer["weights"][...] = term_of_inputs if first else n_terms
            layer["bias"][...] = n_terms + 2
    return groups
