"""What any fit with random effects reports of them."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from glmnet_bridge._typing import RowValues, TableLike
from glmnet_bridge.errors import check_flag
from glmnet_bridge.fitting.estimate import Estimate, Variances
from glmnet_bridge.formula.unseen import Unseen
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.models.glm.variances import VarianceReport
from glmnet_bridge.results.assessed import AssessedResults
from glmnet_bridge.results.model import ModelResults
from glmnet_bridge.results.prediction import Which


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffectsResults(AssessedResults):
    """The variances and random effects of a linear model or a network."""

    _variances: Variances = field(kw_only=True)

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each random slope, and for any residual: `variance`, `sd` and its 95% interval.

        The interval is symmetric on the log scale. For a variance of zero it has no upper limit.
        """
        return self._report.components(0.05)

    @property
    def random_correlations(self) -> pd.Series:
        """The correlation of each pair of slopes that have one, by grouping."""
        return self._report.correlations()

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, its levels' `estimate`, `std_error` and number of `rows`.

        The errors take the other parameters as known. With several slopes, the index begins with
        the slope.
        """
        return self._report.effects(self._groups.params())

    @property
    def icc(self) -> pd.Series:
        """Each grouping's share of the variance: the intraclass correlation.

        It is for random intercepts in a Gaussian model or, on the latent scale, a binomial or
        ordinal one.
        Otherwise, or with a Gaussian's weights, it differs from row to row, and is NaN.
        """
        return self._report.intraclass()

    @property
    def singular(self) -> list[str]:
        """What lies on its boundary: variances of zero, and correlations of 1 or -1."""
        return list(self._report.singular())

    def predict(
        self,
        new: TableLike | None = None,
        which: Which = "mean",
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
        random: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """Return a prediction for each row. A level that was not seen has random effects of zero.

        Parameters
        ----------
        new, which, offset, exposure, unseen
            As for any fit.
        random : bool
            If false, all the random effects are zero, and `new` needs no groupings. That is the
            mean of a typical group, which under a curved link is not the average over groups.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"y": [1.0, 3, 4, 6, 8, 10], "g": list("aabbcc")}
        >>> fit = gb.fit("y ~ (1 | g)", table, family="gaussian")
        >>> fit.predict({"g": ["a", "new"]}).round(2).tolist()
        [2.27, 5.33]
        """
        fit = self if check_flag("random", random) else self._without_random_effects()
        return ModelResults.predict(
            fit, new, which, offset=offset, exposure=exposure, unseen=unseen
        )

    @property
    def _effect_labels(self) -> list[str]:
        return ["given each group's effect"]

    @property
    @abstractmethod
    def _groups(self) -> Estimate:
        """The linear part of the predictor, which holds the random effects."""

    @abstractmethod
    def _with_groups(self, groups: Estimate) -> Self: ...

    def _without_random_effects(self) -> Self:
        spec, groups = self._spec, self._groups
        params = groups.coefs.reshape(groups.linear.n_sets, -1).copy()
        params[:, spec.layout.n_fixed - len(spec.column_names) :] = 0
        unread = {name: each._replace(parts=()) for name, each in spec.groupings.items()}
        fixed = replace(groups, linear=replace(groups.linear, params=params.ravel()))
        return replace(self._with_groups(fixed), _spec=replace(spec, groupings=unread))

    @property
    def _report(self) -> VarianceReport:
        return VarianceReport(self._spec, self.family, self._variances)

    def _with_variances(self, summary: Summary, alpha: float) -> Summary:
        note = "The deviance, fitted values and effects are conditional on each group's effect."
        at = len(self._cautions())
        notes = [*summary.notes[:at], *self._report.notes(), note, *summary.notes[at:]]
        return replace(summary, body=[*summary.body, *self._report.tables(alpha)], notes=notes)
