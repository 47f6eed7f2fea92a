"""A fitted network with random effects."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NoReturn, Self, cast

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, TableLike
from glmnet_bridge.errors import public_call
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import QUIETLY
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.inference.effects import Averages
from glmnet_bridge.inference.gradients import Source
from glmnet_bridge.inference.marginal import Margins, Measured
from glmnet_bridge.inference.prediction import linear_variances
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.inference.surface import Surface, Uncertainty
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.models.glm.cautions import glm_cautions
from glmnet_bridge.models.glm.mixed import MixedResults
from glmnet_bridge.models.glm.mixed_options import with_mixed_options
from glmnet_bridge.models.glm.mixed_report import RandomEffectsResults
from glmnet_bridge.models.glm.schema import ESTIMATE, VARIANCES
from glmnet_bridge.models.glm.variances import VarianceReport
from glmnet_bridge.models.iterated.estimate import NetworkEstimate
from glmnet_bridge.models.iterated.mixed_estimate import alternate, fixed_part, without_groupings
from glmnet_bridge.models.iterated.results import IteratedGLMResults
from glmnet_bridge.models.iterated.summary import importance_note
from glmnet_bridge.predictors.base import Differentiable, FittedPredictor
from glmnet_bridge.predictors.network import Architecture
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.storage.schema import ARRAY, Schema


@dataclass(frozen=True, eq=False)
class _Sum:
    """A network of the fixed columns plus a linear predictor of all, differentiated in one."""

    network: FittedPredictor
    groups: Estimate
    spec: DesignSpec
    in_groups: bool = False

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        own = self.network.linear_predictor(fixed_part(design, self.spec), offset)
        return own + self.groups.linear_predictor(design, None)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        if self.in_groups:
            return self.groups.pull_back(design, cotangent)
        return cast(Differentiable, self.network).pull_back(
            fixed_part(design, self.spec), cotangent
        )


class _Margins(Margins):
    """The network's errors take the random effects as known, so theirs are added."""

    def measure(self, average: Callable[..., Averages]) -> Measured:
        found, sources, df = super().measure(average)
        predictor = replace(cast(_Sum, self.surface.predictor), in_groups=True)
        surface = self.surface._replace(predictor=predictor)
        moved = average(self.frame, surface, domains=self.domains)
        if not (sources and moved.gradients):
            return Measured(found, sources, df)
        of_groups = Source(moved.gradients, predictor.groups.inverse_information)
        return Measured(found, [*sources, of_groups], df)


@dataclass(frozen=True, eq=False, repr=False)
class IteratedMixedResults(RandomEffectsResults, IteratedGLMResults):
    """A fitted network with random effects added to its output.

    Its `glm` is the mixed model of the same formula. Deviances, likelihoods and effects are
    conditional on each group's estimated effects.

    Examples
    --------
    >>> import numpy as np
    >>> import glmnet_bridge as gb
    >>> rng = np.random.default_rng(0)
    >>> x, g = rng.normal(size=600), np.arange(600) // 10
    >>> y = np.sin(2 * x) + rng.normal(size=60)[g] + rng.normal(0, 0.3, 600)
    >>> fit = gb.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family="gaussian", hidden=4)
    >>> fit.variance_components["sd"].round(1).to_dict()
    {'g: Intercept': 1.0, 'Residual': 0.3}
    """

    _linear: Estimate = field(kw_only=True)
    _shifts: Floats = field(kw_only=True)

    _kind = "mixed network"
    _schema: ClassVar[Schema] = IteratedGLMResults._schema | {
        "linear": ESTIMATE,
        "shifts": ARRAY,
        "variances": VARIANCES,
    }

    @classmethod
    def _fit(
        cls, training: Training, given: Family, architecture: Architecture | None, options: Options
    ) -> Self:
        if not (architecture is None or architecture.skip):
            raise ValueError("Random effects need the network's direct path. Leave skip= out.")
        network, mixed, shifts = alternate(
            training,
            _mixed_options(training, given, options),
            lambda rows: IteratedGLMResults._fit(rows, given, architecture, options)._estimate,
        )
        assert mixed.variances is not None
        parts = training.spec, training.counts, training, mixed.family, network, options, given
        return cls(*parts, _variances=mixed.variances, _linear=mixed.estimate, _shifts=shifts)

    @cached_property
    def glm(self) -> MixedResults:
        """The mixed model of the same formula and rows."""
        rows = self._rows()
        return MixedResults._fit(rows, _mixed_options(rows, self._given_family, self._options))

    @property
    def converged(self) -> bool:
        """Whether the network and the search for the variances both did."""
        return super().converged and self._linear.status is Status.CONVERGED

    @property
    def layer_weights(self) -> dict[str, pd.DataFrame]:
        """Each layer's weights, as for any network. The random effects are not among them."""
        tables, spec = self._alone.layer_weights, self._spec
        coefs = self._linear.params().reshape(-1, len(spec.column_names))[:, : spec.layout.n_fixed]
        tables["output"].loc[list(spec.parametric_names)] += np.nan_to_num(coefs.T, nan=0.0)
        return tables

    def bootstrap(self, *args: object, **options: object) -> NoReturn:
        """Refuse, since reweighting rows would ignore their groups."""
        self._refuse("Use the fit's own intervals, which do")

    def distil(self, *args: object, **options: object) -> NoReturn:
        """Refuse, since the search for terms would ignore the groups."""
        self._refuse("See interactions() and effect_curve(), and write s(x) where a curve bends")

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        """
        return self._with_variances(super().summary(alpha, exponentiate=exponentiate), alpha)

    def _notes_on_training(self, estimate: NetworkEstimate) -> list[str]:
        source = "Laplace's approximation is not available here, so there are no intervals."
        if self._uncertainty.covariance is not None:
            source = "Intervals are Laplace's approximation, which takes the penalty as right."
        importance = importance_note(self._variables.n_rows, self._counts.n_rows)
        return [*super()._notes_on_training(estimate)[:-1], f"{source} {importance}"]

    def _closing_notes(self) -> list[str]:
        note = (
            "The network was trained and tuned with the effects that the other rows imply. The "
            "mixed model then estimated every linear term afresh, and shrinks none of those."
        )
        return [note, *super()._closing_notes()]

    def _refuse(self, way_out: str) -> NoReturn:
        name = self._spec.layout.random[0].call.name
        raise ValueError(f"{public_call()} does not allow for {name}. {way_out}.")

    @property
    def _alone(self) -> IteratedGLMResults:
        parts = self.family, self._estimate, self._options, self._given_family
        return IteratedGLMResults(without_groupings(self._spec), self._counts, None, *parts)

    @property
    def _groups(self) -> Estimate:
        return self._linear

    def _with_groups(self, groups: Estimate) -> Self:
        return replace(self, _linear=groups)

    @property
    def _report(self) -> VarianceReport:
        """The mixed model's residual variance does not count the network's degrees of freedom."""
        variances = self._variances._replace(dispersion=self.scale)
        return super()._report._replace(variances=variances) if self.scale > 0 else super()._report

    @property
    def _surface(self) -> Surface:
        own, groups = super()._surface, self._linear
        predictor = _Sum(own.predictor, groups, self._spec)
        return Surface(
            predictor, self.family, groups.alias_probe, groups.separation, own.flat_outside
        )

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        own, linear, replicates = super()._uncertainty, self._linear.linear, []
        for network, shift in zip(own.replicates, self._shifts, strict=True):
            groups = replace(self._linear, linear=replace(linear, params=linear.params - shift))
            replicates.append(_Sum(network, groups, self._spec))
        return own._replace(replicates=tuple(replicates))

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        return _Margins(*super()._margins(data, unseen))

    def _linear_variances(self, design: Design) -> Floats:
        own = super()._linear_variances(
            design if self._ensemble else fixed_part(design, self._spec)
        )
        return own + linear_variances(design, self._linear, self._linear.inverse_information)

    @property
    def _lost(self) -> tuple[list[str], list[str]]:
        names = self.family.coefficient_names(self._spec.column_names)
        return self.aliased, [names[j] for j in self._linear.separated]

    def _cautions(self) -> list[Caution]:
        own = glm_cautions(self._linear, [], self._lost[1], self.family, "irls", self.df_resid)
        return super()._cautions() + own


def _mixed_options(training: Training, family: Family, options: Options) -> GLMOptions:
    own = GLMOptions(family, QUIETLY, cov_type=options.cov_type)
    return with_mixed_options(own, training, None, None)
