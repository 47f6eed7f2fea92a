"""What a fit says of its groupings: random effects, absorbed effects, matched sets and subjects."""

import pandas as pd

from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.absorbed import AbsorbedPart
from glmnet_bridge.results.parts.correlation import CorrelationPart
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.matched import MatchedPart
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.parts.variance_report import VarianceReport


class GroupMembers(FittedModel):
    """The groups' effects and variances, and counts of the groups that say nothing."""

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each random slope, and for any residual: `variance`, `sd` and its 95% interval.

        The interval is symmetric on the log scale. For a variance of zero, the upper limit is
        where the likelihood has fallen far enough, with the other variances held.
        """
        return self._variance_report("variance_components").components(0.05)

    @property
    def random_correlations(self) -> pd.Series:
        """The correlation of each pair of slopes that have one, by grouping."""
        return self._variance_report("random_correlations").correlations()

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, its levels' `estimate`, `std_error`, `rows` and 95% interval.

        The standard errors allow for the uncertainty of the fixed effects and the variances.
        `conditional_sd` takes those as known, as lme4 does. With several slopes, the index begins
        with the slope.
        """
        self._require("random_effects")
        return self._part(RandomEffectsPart).effects(self, 0.05)

    @property
    def icc(self) -> pd.Series:
        """Each grouping's share of the variance: the intraclass correlation.

        It is for random intercepts in a Gaussian model or, on the latent scale, a binomial or
        ordinal one.
        Otherwise, or with a Gaussian's weights, it differs from row to row, and is NaN.
        """
        return self._variance_report("icc").intraclass()

    @property
    def singular(self) -> list[str]:
        """What lies on its boundary: variances of zero, and correlations of 1 or -1."""
        return list(self._variance_report("singular").singular())

    @property
    def reml(self) -> bool:
        """Whether the variances, and a linear model's `llf`, are by REML."""
        self._require("reml")
        linear = self._find(LinearPart)
        return self.family.is_least_squares if linear is None else linear.options.reml

    @property
    def fixed_effects(self) -> dict[str, pd.Series | pd.DataFrame]:
        """Each grouping's effects by level, in a column for each of several linear predictors.

        The first grouping holds the intercept. In each other, the first level of each connected
        set is zero. A separated level's effect is infinite.
        """
        self._require("fixed_effects")
        return self._part(AbsorbedPart).effects(self)

    @property
    def n_separated(self) -> int:
        """The number of rows in groups whose responses all lie at one limit, such as all zeros.

        In a multinomial, it is those in groups that lack a class.

        Rows at a limit say nothing about the coefficients. They stay in `nobs`, but are left out of
        an estimated dispersion and its degrees of freedom. R's fixest drops them from both.
        """
        self._require("n_separated")
        return self._part(AbsorbedPart).n_separated(self)

    @property
    def n_sets(self) -> int:
        """The number of matched sets."""
        self._require("n_sets")
        return self._part(MatchedPart).n_sets(self)

    @property
    def n_uninformative(self) -> int:
        """The number of sets that are all events or have none, and so do not count."""
        self._require("n_uninformative")
        return self._part(MatchedPart).n_uninformative(self)

    @property
    def correlation(self) -> float | pd.DataFrame:
        """The correlation within subjects: one number, or if unstructured a matrix by visit.

        Under AR(1) it is that of successive visits. For GEE it is the working correlation.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"y": [1.0, 3, 4, 6, 8, 10], "id": list("aabbcc")}
        >>> fit = gb.fit("y ~ 1", table, family="gaussian", correlation="exchangeable(id)")
        >>> round(fit.correlation, 2), fit.n_subjects
        (0.85, 3)
        """
        self._require("correlation")
        return self._part(CorrelationPart).correlation(self)

    @property
    def visit_covariance(self) -> pd.DataFrame:
        """The residual covariance of the visits, in a Gaussian fit that leaves it unstructured."""
        self._require("visit_covariance")
        return self._part(CorrelationPart).covariance(self)

    @property
    def n_subjects(self) -> int:
        """The number of subjects of ``correlation=`` that have a row in the fit."""
        self._require("n_subjects")
        return self._part(CorrelationPart).dependence.n_subjects

    def _variance_report(self, request: str) -> VarianceReport:
        self._require(request)
        return self._part(RandomEffectsPart).report(self)
