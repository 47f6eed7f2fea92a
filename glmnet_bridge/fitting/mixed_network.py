"""A network and random effects, fitted in turn, each with the other as its offset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.ensemble.fit import EnsembleEstimate
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import deviance_of
from glmnet_bridge.fitting.linear import LinearFit, fit_mixed_beside
from glmnet_bridge.fitting.marginal.left_out import GivenEffects, LeftOut
from glmnet_bridge.fitting.marginal.mixed import LaplaceSearch
from glmnet_bridge.fitting.network.among_groups import error_among_groups
from glmnet_bridge.fitting.network.estimate import NetworkEstimate
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.monotone import Monotone
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.writing import count_values, quoted, right_side, usable_variables
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import add_offset
from glmnet_bridge.predictors.base import Differentiable, FittedPredictor
from glmnet_bridge.predictors.blend import Blend
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import Network
from glmnet_bridge.solvers.constrained import project

_MOST_ROUNDS = 3
_SETTLED = 0.01  # the mean square of the effects' last move, as a share of the noise
_MOSTLY = 0.5  # of a variable's variance, which lies between groups
_MARGIN = 1e-9  # standard errors by which a constraint is kept, so that rounding cannot break it

Trainer = Callable[[Training], NetworkEstimate | EnsembleEstimate]


class NetworkAndMixedFit(NamedTuple):
    """The `network`, and the mixed model that has it as an offset: as fitted, and as `groups`."""

    network: NetworkEstimate | EnsembleEstimate
    mixed: LinearFit
    groups: "GroupEffects"


def alternate(
    training: Training, options: GLMOptions, train: Trainer, monotone: Monotone | None = None
) -> NetworkAndMixedFit:
    """End on the mixed model, so that a network that finds nothing leaves exactly that model."""
    frame = training.frame
    rows = training.frame.observations

    def mixed_model(
        frame: ModelFrame, beside: Floats | None = None
    ) -> tuple[LinearFit, LaplaceSearch]:
        return fit_mixed_beside(frame.observations, Terms.of(frame.spec), options, beside)

    linear, search = mixed_model(frame)
    if (curved := _with_curves_between_groups(frame)) is not frame:
        _, search = mixed_model(curved)
    left_out = LeftOut.of(search, rows.n_rows)
    fixed = fixed_part(rows.design, frame.spec)
    for _ in range(_MOST_ROUNDS):
        network = train(_given_effects(training, left_out, options.family))
        before = left_out
        eta = network.predictor.linear_predictor(fixed, rows.offset)
        mixed, search = mixed_model(frame, eta)
        dispersion = search.modes.dispersion
        left_out = LeftOut.of(search, rows.n_rows)
        moved = np.sum(left_out.weights * (left_out.effects - before.effects) ** 2)
        if moved < _SETTLED * training.counts.nobs * dispersion:
            break
    given_effects = GivenEffects.of(search, mixed.estimate, before)
    covariance = mixed.estimate.inverse_information
    folds = network.predictor.by_fold() if isinstance(network, EnsembleEstimate) else ()
    of_folds = (fold.linear_predictor(fixed, rows.offset) - eta for fold in folds)
    shifts = np.array(list(map(given_effects.coefficients, of_folds)))
    undone = None
    weights_error = None
    if isinstance(network, NetworkEstimate) and network.inverse_information is not None:
        pull_back = partial(cast(Differentiable, network.predictor).pull_back, fixed)
        slopes = np.array([pull_back(by_row) for by_row in given_effects.projections(rows.n_rows)])
        undone = Undone(search.placement.fixed, slopes)
        assert network.ridge is not None
        used = fixed if search.used is None else fixed.take(search.used)
        weights_error = error_among_groups(network.network, network.ridge, used, search.modes)
    groups = replace(mixed.estimate, inverse_information=covariance.scaled(dispersion))
    if monotone is not None:
        coefs = _monotone_coefs(groups, network.predictor, monotone)
        groups = replace(groups, linear=replace(groups.linear, params=coefs))
        deviance = deviance_of(replace(rows, offset=eta), mixed.family, groups)
        groups = replace(groups, deviance=deviance)
    network = replace(
        network,
        deviance=groups.deviance,
        glm_deviance=linear.estimate.deviance,
        effective_df=network.effective_df + _random_df(groups, frame.spec),
    )
    return NetworkAndMixedFit(network, mixed, GroupEffects(groups, shifts, undone, weights_error))


def _monotone_coefs(groups: Estimate, network: FittedPredictor, monotone: Monotone) -> Floats:
    """Return the mixed model's nearest coefficients under which its sum with a network is monotone.

    Its slopes may take back those of the network's linear part, and no more. Nearness is in
    standard errors, so the other coefficients and the groups' effects make up for the change.
    """
    basis = groups.basis
    if np.isin(monotone.columns, np.r_[basis.aliased, groups.separated]).any():
        raise DataError(
            "Beside random effects, monotone= needs a finite slope for each of its variables, but "
            "one is aliased or separates the response. Leave out that variable, or its constraint."
        )
    constraints = monotone.rows
    rows = basis.to_working_rows(constraints)
    of_network = _linear_part(network)
    slack = constraints[:, : len(of_network)] @ of_network
    slack -= _MARGIN * np.sqrt(groups.inverse_information.variances(rows))
    shift = np.linalg.lstsq(rows, slack, rcond=None)[0]
    return project(groups.coefs + shift, groups.inverse_information, rows)[0] - shift


def _linear_part(predictor: FittedPredictor) -> Floats:
    """Return coefficients of the design's columns, without which a predictor is still monotone."""
    match predictor:
        case LinearPredictor(basis=basis) if basis is not None:
            return basis.to_original(predictor.params)
        case Network(scaling=scaling):
            weights = predictor.graph.unpack(predictor.params)["direct"]["weights"][0]
            slopes = weights * predictor.gain[0, 0] / scaling.spread
            n_intercepts = len(scaling.basis.kept) - len(slopes)
            return scaling.basis.to_original(np.pad(slopes, (n_intercepts, 0)))
        case Blend(links=None):
            members = predictor.weighted_members()
            parts = [weight * _linear_part(member) for weight, member in members]
            return np.sum([part for part in parts if len(part)] or [np.empty(0)], axis=0)
    return np.empty(0)  # as for an encoded network, which is flat beyond its knots


class Undone(NamedTuple):
    """How far the fixed coefficients at `places` would fall, for a unit rise in each weight."""

    places: Indices
    slopes: Floats


class GroupEffects(NamedTuple):
    """The mixed model that has the network as an offset.

    Its covariance includes the dispersion. It would undo the linear part of any error in the
    network, so only the rest of that error adds to its own. For an ensemble, `shifts` has that part
    of each fold, as coefficients. For one network, `undone` has it for each weight. In a file of
    format 2, which lacks it, the covariance has an approximation to that part taken off instead.

    For effects and curves, `weights_error` replaces the network's inverse information.
    """

    linear: Estimate
    shifts: Floats
    undone: Undone | None = None
    weights_error: Covariance | None = None

    def undone_by_row(self, design: Design, slopes: Floats) -> Floats | float:
        """Return the part that is undone of each row's gradient of Σⱼ slopesⱼ ηⱼ in the weights."""
        if self.undone is None:
            return 0.0
        predictor = self.linear.linear
        in_coefs = np.empty((design.n_rows, len(self.undone.places)))
        for column, place in enumerate(self.undone.places):
            unit = replace(predictor, params=np.eye(1, len(predictor.params), place)[0])
            eta = unit.linear_predictor(design, None)
            in_coefs[:, column] = np.sum(slopes * eta.reshape(slopes.shape), axis=1)
        return in_coefs @ self.undone.slopes

    def added_to(
        self, replicates: Sequence[FittedPredictor], spec: DesignSpec
    ) -> tuple["NetworkWithGroups", ...]:
        """Return each fold's network, with the mixed model that would have followed it."""
        predictor = self.linear.linear
        sums = []
        for network, shift in zip(replicates, self.shifts, strict=True):
            shifted = replace(predictor, params=predictor.params - shift)
            sums.append(NetworkWithGroups(network, replace(self.linear, linear=shifted), spec))
        return tuple(sums)


@dataclass(frozen=True, eq=False)
class NetworkWithGroups:
    """A network of the fixed columns, plus a linear predictor of all the columns.

    Gradients are in the network's weights or, if `in_groups`, in the linear coefficients.
    """

    network: FittedPredictor
    groups: Estimate
    spec: DesignSpec
    undone: Undone | None = None
    in_groups: bool = False

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        of_network = self.network.linear_predictor(fixed_part(design, self.spec), offset)
        return of_network + self.groups.linear_predictor(design, None)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        if self.in_groups:
            return self.groups.pull_back(design, cotangent)
        network = cast(Differentiable, self.network)
        gradient = network.pull_back(fixed_part(design, self.spec), cotangent)
        if self.undone is None:
            return gradient
        in_coefs = self.groups.pull_back(design, cotangent)
        return gradient - in_coefs[self.undone.places] @ self.undone.slopes


def fixed_part(design: Design, spec: DesignSpec) -> Design:
    return design.select(np.arange(spec.layout.n_fixed))


def without_groupings(spec: DesignSpec) -> DesignSpec:
    layout = spec.layout
    layout = layout._replace(column_names=layout.column_names[: layout.n_fixed], grouped=())
    return replace(spec, layout=layout, groupings={})


def _random_df(groups: Estimate, spec: DesignSpec) -> float:
    n_fixed = spec.layout.n_fixed - len(groups.aliased_columns)
    return groups.edf - n_fixed * groups.linear.n_sets


def _given_effects(training: Training, left_out: LeftOut, family: Family) -> Training:
    frame = training.frame
    if family.has_reference_class:  # which has no offset of its own
        offset = np.zeros((len(frame.y), len(family.predictors)))
        offset[:, left_out.predictors] = left_out.effects
    else:
        offset = np.zeros(len(frame.y)) if frame.offset is None else frame.offset.copy()
        add_offset(offset.reshape(len(offset), -1), left_out.effects[:, 0])
    frame = replace(
        frame,
        spec=without_groupings(frame.spec),
        design=fixed_part(frame.design, frame.spec),
        offset=offset,
        weights=left_out.shares * (1 if frame.weights is None else frame.weights),
    )
    return Training(frame.spec, frame.observations, training.counts, frame)


def _with_curves_between_groups(frame: ModelFrame) -> ModelFrame:
    """Smooth each group-level numeric predictor, or the groups' effects would hide its curve."""
    spec = frame.spec
    rows = Scenario.of(frame)
    groupings = [level_codes(frame.design, term.start) for term in spec.layout.random]
    curves = [
        f"s({quoted(name)})"
        for name in usable_variables(frame)
        if rows.variable(name).kind != "categorical"
        and count_values(numbers := rows.numbers(name), 5) == 5
        and max(_share_between(numbers, codes) for codes in groupings) > _MOSTLY
    ]
    random = [term.call.name for term in spec.layout.random]
    return frame.reformulated(" + ".join(right_side(spec) + curves + random)) if curves else frame


def _share_between(numbers: Floats, codes: Indices) -> float:
    counts = np.bincount(codes)
    within = numbers - (np.bincount(codes, numbers) / np.maximum(counts, 1))[codes]
    df = len(codes) - np.count_nonzero(counts)
    return 1 - float(within @ within / df / numbers.var()) if df else 0.0
