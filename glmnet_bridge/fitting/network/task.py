"""All that is fixed before the hidden units are trained: the rows, the scales and the GLM.

A network's linear predictor is

    η = offset + level + f(x; w) × gain,

where x holds the standardised inputs and f is the graph of layers, with a direct linear path under
`skip`. The constant `level` is the starting model's η at the centre of the inputs, and `gain` gives
outputs of order 1 their natural size. Training minimises

    D(w) + φ Σ_g λ_g ‖w_g‖²,

with D the deviance, φ the GLM's dispersion, and a penalty λ_g for each *group* g of weights. The
intercept and the direct path belong to no group and are normally unpenalised, so that the network
contains the GLM. See Bishop (2006), Pattern Recognition and Machine Learning, chapter 5.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.network.baseline import Baseline
from glmnet_bridge.fitting.network.deviance import NetworkDeviance
from glmnet_bridge.fitting.network.monotone import weight_bounds
from glmnet_bridge.fitting.objective import Deviance, Dispersion, Penalised
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.monotone import Monotone
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.inputs import ScaledRows, Scaling, kept_if_small
from glmnet_bridge.predictors.network import Architecture, Network
from glmnet_bridge.solvers.bounds import Bounds, newton_within
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.progress import Progress

#: The groups after those of the terms, counted from the end of an array of penalties.
DEEP_WEIGHTS = -3
OUTPUT_WEIGHTS = -2
HIDDEN_BIASES = -1
_N_LAYER_GROUPS = 3

_SAMPLE_ROWS = 8_000  # the fewest from which the information is estimated
_SAMPLE_ROWS_FOR_EACH_WEIGHT = 40
_LEAST_DISPERSION = 1e-4  # of the GLM's; a fit to noiseless data would otherwise never converge
_SEPARATED_RIDGE = 1 / 2.5**2  # a normal prior of standard deviation 2.5 on each scaled input
_STABILISING_RIDGE = 1e-4
_LINEAR = Architecture(())
_CONSTANT = Scaling(Basis.shifted(np.zeros(1), None), np.zeros(1), np.ones(1))
_EXACT_FIT = Control(maxiter=30, progress=False)


@dataclass(frozen=True, eq=False)
class Task:
    """A network to train.

    Attributes
    ----------
    network : Network
        With its hidden layers at zero, so that it is the GLM, or without `skip` the null model.
    dispersion : float
        The GLM's dispersion, by which penalties are multiplied.
    fixed_ridge : array
        The penalty on the direct path, which is zero unless the GLM is separated.
    groups : array of int
        Which penalty each parameter takes, or -1 for none. There is one for each term's weights
        into the first layer, then one each for deeper weights, output weights and hidden biases.
    information_scale : float
        What the deviance is divided by to give a mean loss of like curvature for any response.
    input_signs : array or None
        The way that the network must move with each input: 1, -1, or 0 for either.
    """

    data: Dataset
    family: Family
    network: Network
    totals: Totals
    dispersion: float
    fixed_ridge: Floats
    groups: Indices
    information_scale: float
    progress: Progress
    input_signs: Floats | None = None

    @cached_property
    def bounds(self) -> Bounds | None:
        """The bounds on the weights, if the network must be monotone."""
        return None if self.input_signs is None else weight_bounds(self.network, self.input_signs)

    @property
    def n_params(self) -> int:
        return len(self.groups)

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def gram_cost(self) -> float:
        """The number of multiplications in one row's share of the information matrix."""
        return self.n_params**2 * len(self.network.gain)

    @property
    def thinning(self) -> int:
        """One row in this many is enough to estimate the information."""
        return self.data.n_rows // max(_SAMPLE_ROWS, _SAMPLE_ROWS_FOR_EACH_WEIGHT * self.n_params)

    @property
    def scale(self) -> Dispersion:
        """The dispersion by which solvers measure standard errors: deviance / n, with a floor.

        Where the family fixes φ, the floor is 1, or the mean weight if that is less. A family with
        no saturated model uses the floor alone, since its deviance says nothing of dispersion.
        """
        nobs, weight, _ = self.totals
        if self.family.estimates_scale:
            return Dispersion(1 / nobs, _LEAST_DISPERSION * self.dispersion)
        return Dispersion(self.family.has_saturated_model / nobs, min(1.0, weight / nobs))

    def deviance_to_beat(self, mean_deviance: float, share: float) -> float:
        """Return a mean deviance that is better than this one by a `share` of it.

        Without a saturated model a deviance has no natural zero, so the share is of 1.
        """
        if self.family.has_saturated_model:
            return mean_deviance * (1 - share)
        return mean_deviance - share

    def on(self, data: Dataset) -> "Task":
        """Return the same task on other rows."""
        totals = data.total(Totals.of, self.family)
        information_scale = self.information_scale * totals.weight / self.totals.weight
        return replace(self, data=data, totals=totals, information_scale=information_scale)

    def with_layers(self, hidden: tuple[int, ...]) -> "Task":
        """Return the same task for other hidden layers. The groups keep their numbers."""
        old = self.network
        network = replace(old, architecture=replace(old.architecture, hidden=hidden))
        params = np.zeros(network.graph.n_params)
        fixed_ridge = np.zeros(network.graph.n_params)
        for key, at in network.positions.get("direct", {}).items():
            old_positions = old.positions["direct"][key]
            params[at] = old.params[old_positions]
            fixed_ridge[at] = self.fixed_ridge[old_positions]
        network = replace(network, params=params)
        term_of_inputs = self.groups[old.positions["hidden_1"]["weights"][0]]
        groups = _assign_groups(network, term_of_inputs, self.n_groups - _N_LAYER_GROUPS)
        return replace(self, network=network, fixed_ridge=fixed_ridge, groups=groups)

    def ridge(self, penalties: Floats | float) -> Floats:
        """Return each parameter's λ, from one penalty for all groups or one for each."""
        by_parameter = penalties if np.ndim(penalties) == 0 else np.asarray(penalties)[self.groups]
        return np.where(self.groups < 0, self.fixed_ridge, by_parameter)

    def penalty(self, penalties: Floats | float) -> Ridge:
        """Return the penalty on the deviance's scale: φ λ for each parameter."""
        return Ridge(self.dispersion * self.ridge(penalties))

    def unpenalised_objective(self, thinning: int = 1) -> NetworkDeviance:
        """Return D(w), with its information estimated from one row in `thinning`."""
        exact = Deviance(self.data, self.family.joint_likelihood, self.network, self.scale)
        return NetworkDeviance(exact, thinning)

    def deviance(self, params: Floats) -> float:
        return self.data.total(self.network.deviance, self.family.joint_likelihood, params)

    def plain_ridge(self) -> float:
        """Return, to one digit, the λ of a standard normal prior: the relative dispersion."""
        # `wired` leaves out weights from one linear predictor's columns to another predictor.
        n_glm_params = int(self.network.wired(self.groups < 0).sum())
        ratio = self.relative_dispersion(self.network.params, df=n_glm_params)
        return float(f"{ratio:.1g}")

    def relative_dispersion(
        self, params: Floats, df: float, sample: Dataset | None = None
    ) -> float:
        """Return the dispersion that the rows' scores show, as a multiple of φ.

        That is Σ score² / Σ information × n / (n - df) / φ. Unlike the deviance, it also shows
        overdispersed counts and survey weights, which would otherwise overstate the
        information in the data and so weaken the penalties.
        """
        rows = sample or self.data
        network = replace(self.network, params=params)
        by_output = rows.total(_score_squares_and_information, network, self.family)
        squares, information = by_output.sum(axis=1)
        nobs = self.totals.nobs
        ratio = 1.0
        if information:
            ratio = squares / information * nobs / max(nobs - df, 1) / self.dispersion
        return max(ratio, self.scale.least / self.dispersion)

    def random_start(self, seed: tuple[int, ...]) -> Floats:
        """Return weights with random hidden layers. Zero output weights keep the fit the GLM's."""
        rng = np.random.default_rng(seed)
        params = self.network.params.copy()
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
                # Keep every unit's input between 1 and 3, well clear of the pole at zero.
                reach = max(self.data.gather(_largest_input)) if depth == 1 else 1.0
                weights /= reach * np.abs(weights).sum(axis=1, keepdims=True)
                bias[...] = 2
        params = self.network.wired(params)
        return params if self.bounds is None else self.bounds.reflected(params)

    def refit_glm_part(self, params: Floats, slopes: bool = True) -> Floats:
        """Return `params` with the intercept, and with `slopes` the direct path, solved for.

        Given the hidden units, those weights are a GLM whose offset is the rest of the network.
        """
        network = self.network
        layer = network.positions["direct" if network.architecture.skip else "output"]
        slopes = network.architecture.skip and (slopes or "bias" not in layer)
        free = np.concatenate([at.ravel() for at in layer.values()]) if slopes else layer["bias"]
        refitted = params.copy()
        refitted[free] = 0
        data = self.data.apply(_as_offset, replace(network, params=refitted), slopes)

        linear = replace(network, architecture=_LINEAR)
        if not slopes:
            linear = replace(linear, scaling=_CONSTANT, owners=None)
        deviance = NetworkDeviance(Deviance(data, self.family.joint_likelihood, linear, self.scale))
        objective = Penalised(deviance, Ridge(self.dispersion * self.fixed_ridge[free]))
        bounds = None if self.bounds is None else self.bounds.among(free)
        refitted[free] = newton_within(objective, params[free], bounds, _EXACT_FIT).params
        return refitted


def _largest_input(part: ScaledRows) -> float:
    return float(np.abs(part.inputs).max(initial=0))


def _as_offset(part: ScaledRows, network: Network, with_inputs: bool) -> ScaledRows:
    """Return the rows with the network's linear predictor, less its level, as their offset."""
    offset = network.on_rows(part)
    inputs = part.inputs if with_inputs else np.ones((part.n_rows, 1))
    return replace(part, offset=offset - network.level, inputs=inputs)


def _score_squares_and_information(part: ScaledRows, network: Network, family: Family) -> Floats:
    """Return two rows: for each output of the graph, Σ score² and its expectation."""
    terms = family.joint_likelihood.evaluate(network.on_rows(part), part.response)
    scores = network.to_outputs(terms.score).reshape(part.n_rows, len(network.gain))
    roots = map(network.to_outputs, terms.curvature.by_row().roots())
    expected = sum(np.sum(root**2, axis=0) for root in roots)
    return np.array([1 / part.frequencies_or_ones() @ scores**2, expected])


def make_task(
    data: Dataset,
    spec: DesignSpec,
    architecture: Architecture,
    glm: Baseline,
    progress: Progress,
    monotone: Monotone | None = None,
) -> Task:
    """Return the task of training `architecture` onwards from a fitted GLM."""
    glm.require_something_to_learn(spec)
    if monotone is not None:
        glm = glm.in_basis_of(monotone)
    family = glm.family
    scaling = Scaling.learn(data, glm.basis, family.joint_likelihood.is_relative)
    rows = kept_if_small(data.apply(ScaledRows.under, scaling), scaling)
    totals = data.total(Totals.of, family)
    network, information_scale = _glm_as_network(rows, scaling, architecture, glm, totals)
    owners = spec.layout.owners
    if owners is not None:
        network = replace(
            network, owners=owners[scaling.columns], spread_output=spread_output(spec, family)
        )
    groups = _assign_groups(network, _term_of_columns(spec)[scaling.columns], len(spec.terms))
    fixed_ridge = _fixed_ridge(network, spec)
    if family.joint_likelihood.is_relative:
        fixed_ridge[_unidentified_weights(network, glm)] = 1.0
    dispersion = glm_dispersion(glm, totals)
    task = Task(
        rows, family, network, totals, dispersion, fixed_ridge, groups, information_scale, progress
    )
    if monotone is not None:
        task = replace(task, input_signs=monotone.signs[scaling.columns])
    if not architecture.skip:
        return task
    params = network.params.copy()
    direct = network.positions["direct"]["weights"]
    if glm.coefs is None:
        # The GLM is separated, so has no finite coefficients to start from. A ridge gives it some.
        fixed_ridge[direct] = _SEPARATED_RIDGE
    elif task.bounds is None or (task.bounds.clip(params) == params).all():
        return task
    else:  # the GLM breaks a constraint. With no slopes it does not, and every mean is valid.
        params[direct[0]] = 0
    return replace(task, network=replace(network, params=task.refit_glm_part(params)))


def spread_output(spec: DesignSpec, family: Family) -> int | None:
    """Return the dispersion's linear predictor, if it has terms for hidden units to read."""
    output = family.dispersion_predictor
    if output is None or not spec.slopes[spec.layout.owners == output].any():
        return None
    return output


def _fixed_ridge(network: Network, spec: DesignSpec) -> Floats:
    """Return the ridge on the direct path, if each linear predictor has its own formula.

    A weight that has no effect, such as one from another formula's column (outside the `wiring`),
    gets a ridge of 1, which holds it at zero. The linear predictors after the first get a tiny one,
    to stop them from drifting to infinity.
    """
    ridge = np.zeros(len(network.params))
    if network.wiring is not None:
        weights, bias = network.positions["direct"].values()
        ridge[weights[1:]] = _STABILISING_RIDGE
        ridge[bias[1:]] = _STABILISING_RIDGE
        is_constant = ~spec.slopes[network.scaling.columns]
        ridge[weights[:, is_constant]] = 1.0
        ridge[~network.wiring] = 1.0
    return ridge


def _unidentified_weights(network: Network, glm: Baseline) -> Indices:
    """Return the unpenalised weights that cancel from a likelihood conditional on matched sets."""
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
    """Return the network that predicts as the GLM does, and the task's `information_scale`."""
    level = glm.null_level
    slopes = None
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
        return rows.total(
            _score_squares_and_information, with_gain(np.eye(len(level))), glm.family
        )[1]

    gain, information_scale = glm.family.natural_units(curvatures, totals.weight, glm.null_deviance)
    return with_gain(gain), information_scale


def glm_dispersion(glm: Baseline, totals: Totals) -> float:
    """Return φ: the GLM's deviance over its residual degrees of freedom, or 1 if φ is fixed."""
    if not glm.family.estimates_scale:
        return 1.0
    df_resid = totals.nobs - len(glm.basis.kept)
    if df_resid < 1:
        return glm.null_deviance / totals.nobs
    return max(glm.deviance, 1e-12 * glm.null_deviance) / df_resid


def _term_of_columns(spec: DesignSpec) -> Indices:
    term_of = np.empty(len(spec.column_names), np.int64)
    for number, term in enumerate(spec.terms.values()):
        term_of[term.positions] = number
    return term_of


def _assign_groups(network: Network, term_of_inputs: Indices, n_terms: int) -> Indices:
    """Return each parameter's group, as `Task.groups` describes it."""
    n_groups = n_terms + _N_LAYER_GROUPS
    groups = np.full(len(network.params), -1)
    for name, layer in network.graph.unpack(groups).items():
        if name == "output":
            layer["weights"][...] = n_groups + OUTPUT_WEIGHTS
        elif name != "direct":
            is_first = name == "hidden_1"
            layer["weights"][...] = term_of_inputs if is_first else n_groups + DEEP_WEIGHTS
            layer["bias"][...] = n_groups + HIDDEN_BIASES
    return groups
