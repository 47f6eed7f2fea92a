"""A fit's `Inference`: the covariance of its parameters, and the distributions of its tests.

Let θ be the parameters that a predictor differentiates in, and V their covariance. For a linear
predictor they are the working coefficients. A contrast is a row c, or a matrix C of q rows. Then

    (c θ̂ − c θ) / √(c V cᵀ)                      is referred to t on `df(c)`, and
    (C θ̂ − C θ)ᵀ (C V Cᵀ)⁻¹ (C θ̂ − C θ) × s / q  is referred to F(q, d),

where d and s are `reference(C)`. Infinite degrees of freedom give z and chi-squared.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.covariance.cluster_df import ClusterRule
from glmnet_bridge.inference.covariance.reference import DegreesOfFreedom, Reference
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.base import FittedPredictor

_ENTRIES_AT_ONCE = 2**22
_AMPLE_DF = 100


@dataclass(frozen=True, eq=False)
class Inference:
    """What every standard error, test and interval of a fit rests on.

    Attributes
    ----------
    covariance : Covariance or None
        That of the parameters. Without it or replicates, standard errors are NaN.
    default_df : float
        The degrees of freedom of any contrast for which `rule` has none.
    rule : DegreesOfFreedom or None
        Gives each contrast degrees of freedom of its own.
    sandwich : Sandwich or None
        Set if the covariance is robust. It counts the clusters.
    replicates : tuple of predictors
        Refits whose variance, times `inflation`, stands in for the covariance.
    most_df : float
        A limit on what the `rule` gives.
    """

    covariance: Covariance | None = None
    default_df: float = math.inf
    rule: DegreesOfFreedom | None = None
    sandwich: Sandwich | None = None
    replicates: tuple[FittedPredictor, ...] = ()
    inflation: float = 1.0
    most_df: float = math.inf

    @classmethod
    def robust(cls, sandwich: Sandwich, default_df: float) -> Self:
        return cls(sandwich.covariance, default_df, sandwich.rule, sandwich)

    @classmethod
    def bootstrap(cls, replicates: tuple[FittedPredictor, ...]) -> Self:
        return cls(default_df=len(replicates) - 1, replicates=replicates)

    @classmethod
    def jackknife(cls, replicates: tuple[FittedPredictor, ...]) -> Self:
        """Use refits that each leave out one group of rows."""
        count = len(replicates)
        return cls(default_df=count - 1, replicates=replicates, inflation=(count - 1) ** 2 / count)

    @property
    def uses_t(self) -> bool:
        return self.rule is not None or self.default_df != math.inf

    @property
    def rank(self) -> float:
        """The most contrasts that the replicates or the clusters allow to be tested together."""
        if self.replicates:
            return len(self.replicates) - 1
        return math.inf if self.sandwich is None else self.sandwich.df

    def df(self, contrasts: Floats) -> Floats:
        """Return the degrees of freedom of t for each row of `contrasts`."""
        if self.rule is None:
            return np.full(len(contrasts), self.default_df)
        return self._completed(self.rule.each(contrasts))

    def _completed(self, dfs: Floats) -> Floats:
        return np.where(np.isnan(dfs), self.default_df, np.minimum(dfs, self.most_df))

    def df_of_many(self, count: int, contrasts_at: Callable[[slice], Floats]) -> Floats | float:
        """Return `df` of `count` contrasts, which are formed in batches, and only if they matter.

        If all contrasts have the same degrees of freedom, return that one number.
        """
        if self.rule is None or not count:
            return self.default_df
        width = contrasts_at(slice(0, 1)).shape[1]
        batches = row_chunks(count, at_most=_ENTRIES_AT_ONCE // max(width, 1) + 1)
        return np.concatenate([self.df(contrasts_at(batch)) for batch in batches])

    def reference(self, contrasts: Floats) -> Reference:
        """Return the distribution of the Wald statistic of some independent contrasts."""
        if self.rule is None:
            return Reference(self.default_df)
        reference = self.rule.joint(contrasts)
        if math.isnan(reference.df):
            return Reference(self.default_df)
        return reference._replace(df=min(reference.df, self.most_df))

    def for_many_rows(self) -> Self:
        """Return the inference for predictions, of which there may be millions.

        Under clustering, a cautious df then stands wherever it widens an interval by about 1%.
        """
        if not isinstance(self.rule, ClusterRule):
            return self
        return replace(self, rule=self.rule.content_with(_AMPLE_DF))

    def df_of_rows(self, design: Design) -> Floats | float:
        """Return `df` for each row of a design of working columns."""
        rule = self.for_many_rows().rule
        if isinstance(rule, ClusterRule):
            dfs = rule.of_products(lambda matrix: design.matvec(matrix.T))
        elif isinstance(rule, Satterthwaite):
            dfs = rule.of_rows(design)
        else:
            return self.df_of_many(design.n_rows, design.to_dense)
        return self._completed(dfs)

    def with_df_at_most(self, limit: float) -> Self:
        """Cap the degrees of freedom of the contrasts that have none of their own."""
        return replace(self, default_df=min(self.default_df, limit))

    def among_replicates(self, values: Iterable[Floats]) -> Floats:
        """Return the variance of an estimate, given what each replicate makes of it."""
        return self.inflation * np.var(list(values), axis=0, ddof=1)
