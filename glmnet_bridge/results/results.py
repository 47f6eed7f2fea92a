"""The one class of results, and how it is put together from what a fitter found."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeGuard

from glmnet_bridge._typing import Functions, Plain, TableLike
from glmnet_bridge.errors import check_count, check_flag
from glmnet_bridge.fitting.training import RowCounts, Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.monotone import linear_signs
from glmnet_bridge.inference.effects.surface_interactions import Decomposition
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.results.common_summary import (
    balance_notes,
    common_facts,
    deviance_notes,
    hidden_facts,
    reference_notes,
)
from glmnet_bridge.results.distillation import Distiller
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.members.assessment import AssessmentMembers
from glmnet_bridge.results.members.diagnostics import DiagnosticMembers
from glmnet_bridge.results.members.explanations import ExplanationMembers
from glmnet_bridge.results.members.groups import GroupMembers
from glmnet_bridge.results.members.survival import SurvivalMembers
from glmnet_bridge.results.members.terms import TermMembers
from glmnet_bridge.results.members.training import TrainingMembers
from glmnet_bridge.results.part import Fitted, Part
from glmnet_bridge.results.parts.absorbed import AbsorbedPart
from glmnet_bridge.results.parts.baseline import ParametricBaselinePart
from glmnet_bridge.results.parts.correlation import CorrelationPart
from glmnet_bridge.results.parts.cox_baseline import CoxBaselinePart
from glmnet_bridge.results.parts.distilled import DistilledPart
from glmnet_bridge.results.parts.matched import MatchedPart
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.parts.risk_sets import RiskSetsPart
from glmnet_bridge.results.parts.smooths import SmoothsPart
from glmnet_bridge.results.share import measure_share
from glmnet_bridge.storage.schema import Record
from glmnet_bridge.supported.features import Feature


@dataclass(frozen=True, eq=False, repr=False)
class Results(
    TermMembers,
    DiagnosticMembers,
    GroupMembers,
    TrainingMembers,
    SurvivalMembers,
    AssessmentMembers,
    ExplanationMembers,
):
    """A fitted model: a GLM, an additive or mixed model, a point on a path, or a network.

    Every fit has every attribute and method. One that has no meaning for a fit is refused by name,
    with what to use instead, and is left out of ``dir(fit)``. Results are immutable.

    Attributes
    ----------
    family : families.Family
        With its link and any estimated shape, such as the negative binomial's `theta`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> fit.params.round(3).to_dict()
    {'Intercept': 0.916, 'x': 0.956}
    >>> round(fit.deviance, 4), round(2 * fit.kl_divergence, 4)
    (0.2784, 0.2784)

    A multinomial's `params` has a column for each class but the reference, and its `tidy` is
    indexed by class and then coefficient. Elsewhere one coefficient is named as in ``"car:wet"``.

    >>> trips = {"by": ["bus", "car", "foot"] * 2, "wet": [0, 0, 0, 1, 1, 1]}
    >>> fit = gb.fit("by ~ wet", trips, family="multinomial", freq_weights=[4, 4, 8, 5, 10, 2])
    >>> fit.tidy(exponentiate=True).loc[("foot", "wet"), "estimate"].round(2).item()
    0.2

    With random effects, `params` are the fixed effects. Fitted values, residuals, the deviance and
    effects are conditional on each group's estimated effects.

    >>> table = {"y": [1.0, 3, 4, 6, 8, 10], "x": [0, 1] * 3, "g": list("aabbcc")}
    >>> fit = gb.fit("y ~ (1 | g)", table, family="gaussian")
    >>> fit.variance_components["variance"].round(2).to_dict()
    {'g: Intercept': 11.33, 'Residual': 2.0}

    Absorbed effects hold the intercept, so `params` has none.

    >>> fit = gb.fit("y ~ x", table, family="gaussian", absorb="g")
    >>> fit.params.round(2).to_dict(), fit.fixed_effects["g"].round(2).to_dict()
    ({'x': 2.0}, {'a': 1.0, 'b': 4.0, 'c': 8.0})
    """

    _kind = "fit"

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        exponentiate : bool
            Show estimates and limits as ratios, as `tidy` does. A network has none.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> fit.summary().title
        'Generalized Linear Model Regression Results'
        """
        if check_flag("exponentiate", exponentiate):
            self._require("summary(exponentiate=True)")
        tables = [table for part in self._parts for table in part.tables(self, alpha, exponentiate)]
        facts = dict(common_facts(self))
        for part in self._parts:
            facts.update(part.facts(self))
        facts.update(hidden_facts(self._spec))
        # Notes on particular terms come before those on the fit as a whole.
        in_order = (*self._others, self._main)
        notes = [note for part in in_order for note in part.notes(self, exponentiate)]
        return self._summarise(self._main.layout(self), facts, tables, notes)

    def _closing_notes(self) -> list[str]:
        return [
            *balance_notes(self),
            *reference_notes(self._spec),
            *super()._closing_notes(),
            *deviance_notes(self),
        ]

    # From a network back to a formula

    @cached_property
    def glm(self) -> "Results":
        """A network's linear model of the same formula and rows, with any random effects."""
        return self._of(self._rows(), self._network("glm").fit_glm(self))

    def distil(
        self,
        max_interactions: int = 5,
        *,
        progress: bool | None = None,
        data: TableLike | None = None,
    ) -> "Results":
        """Return an additive model of what the network found, fitted to the same rows.

        Its `formula` has linear terms where those suffice, smooths for nonlinear effects, the pairs
        that interact, and no variable that does nothing. Its `share` is the part of the network's
        gain over the GLM that it keeps on held-out rows, for which all three are fitted again. Any
        ``monotone=`` constraints are kept, as the shapes of smooths.

        The terms are chosen by their p-values, so those are NaN in the result. To test the terms,
        fit its `formula` to other rows.

        Parameters
        ----------
        max_interactions : int
        progress : bool, optional
            Show a progress bar. By default a terminal or notebook gets one after two seconds.
        data : table, optional
            The training rows, for a network loaded from a file.

        Examples
        --------
        >>> import numpy as np
        >>> import glmnet_bridge as gb
        >>> a, b, c, noise = np.random.default_rng(0).normal(size=(4, 400))
        >>> table = {"y": np.sin(2 * a) + b + noise / 2, "a": a, "b": b, "c": c}
        >>> gb.fit("y ~ a + b + c", table, family="gaussian", hidden=4).distil().formula
        'y ~ s(a) + b'
        """
        network = self._network("distil()")
        most = check_count("max_interactions", max_interactions, 0)
        fit = self._given(data)
        frame = fit._rows().frame
        relative = fit._surface.relative
        matching = () if relative is None else relative.matched
        signs = linear_signs(fit.family, network.options.monotone)
        distiller = Distiller.of(frame, fit.glm._refit, network.estimate.aliased, matching, signs)
        additive = distiller.distil(Decomposition(frame, fit._surface), most)
        part = measure_share(fit.glm, fit, additive, network.options.seed, progress)
        return replace(additive, _others=(*additive._others, part))._emit_warnings()

    @property
    def share(self) -> float:
        """Of a fit from `distil`, the part of the network's held-out gain that it keeps.

        It can exceed 1, and is NaN if the network has no clear gain. It is a little optimistic,
        since the terms were chosen on all the rows.
        """
        self._require("share")
        return self._part(DistilledPart).share

    # Putting results together

    @classmethod
    def _of(cls, training: Training, fitted: Fitted) -> Self:
        """Return the results of fitting some rows."""
        return cls._assembled(training.spec, training.counts, training, fitted)

    @classmethod
    def _assembled(
        cls, spec: DesignSpec, counts: RowCounts, training: Training | None, fitted: Fitted
    ) -> Self:
        """Add to the main part those that the model's terms call for."""
        others: list[Part] = []
        if spec.layout.smooths:
            others.append(SmoothsPart())
        if fitted.variances is not None:
            others.append(RandomEffectsPart(fitted.variances))
        if fitted.absorption is not None:
            others.append(AbsorbedPart(*fitted.absorption))
        if spec.layout.matched:
            others.append(MatchedPart())
        if spec.layout.baselines:
            others += [RiskSetsPart(), CoxBaselinePart()]
        elif spec.response.is_survival:
            others.append(ParametricBaselinePart())
        if fitted.dependence is not None:
            others.append(CorrelationPart(fitted.dependence))
        return cls(spec, counts, training, fitted.family, fitted.main, tuple(others))

    def _refit(self, frame: ModelFrame) -> Self:
        training = Training.of(frame)
        return self._of(training, self._main.refit(self, training))

    @property
    def _description(self) -> str:
        """The kind of fit, as a user knows it."""
        for feature, description in _DESCRIPTIONS.items():
            if self._has(feature):
                return description
        return "a GLM"

    # Saving. Each part's keys stand under its own name, and all the statistics stand together.

    def _saved(self) -> Plain:
        parts = {part.key: _record_of(type(part)).write(part) for part in self._parts}
        statistics = _statistics_record(map(type, self._parts)).write(self._statistics())
        fields = Record(Results, **self._schema).write(self)
        return {**fields, "parts": parts, "statistics": statistics}

    @classmethod
    def _restored(cls, saved: Plain, functions: Functions) -> Self:
        # Imported late, since it imports the networks' code.
        from glmnet_bridge.results.parts.kinds import kinds_saved_as

        saved_parts = saved.pop("parts")
        kinds = kinds_saved_as(saved_parts)
        main, *others = (_record_of(kind).read(saved_parts[kind.key], functions) for kind in kinds)
        statistics = _statistics_record(kinds).read(saved.pop("statistics"), functions)
        fit = Record(cls, **cls._schema).read(
            saved, functions, _training=None, _main=main, _others=tuple(others)
        )
        return fit._with_cached_statistics(statistics)

    @classmethod
    def _layout(cls) -> Plain:
        from glmnet_bridge.results.parts.kinds import PARTS

        return {
            **Record(cls, **cls._schema).describe(),
            "parts": {key: _record_of(kind).describe() for key, kind in PARTS.items()},
            "statistics": _statistics_record(PARTS.values()).describe(),
        }


_DESCRIPTIONS = {
    Feature.NETWORK: "a network",
    Feature.ELASTIC_NET: "a penalised fit",
    Feature.RANDOM_EFFECTS: "a mixed model",
    Feature.RISK_SETS: "a Cox model",
    Feature.MATCHED_SETS: "a fit to matched sets",
    Feature.CORRELATION: "a fit with correlation=",
    Feature.ABSORBED_EFFECTS: "a fit with absorb=",
    Feature.SMOOTHS: "an additive model",
    Feature.REFERENCE_CLASS: "a multinomial fit",
}


def _record_of(kind: type[Part]) -> Record:
    return Record(kind, **kind.schema)


def _statistics_record(kinds: Iterable[type[Part]]) -> Record:
    schema = dict(FittedModel._statistics_schema)
    for kind in kinds:
        schema.update(kind.statistics_schema)
    return Record(dict, **schema)


def has_feature(fit: object, feature: Feature) -> TypeGuard[Results]:
    """Say whether something is one fitted model, and has a feature."""
    return isinstance(fit, Results) and fit._has(feature)
