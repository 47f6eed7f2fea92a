"""The test of a smooth that holds with few clusters.

Smoothness is chosen as if the rows were independent. So a curve may follow the clusters' shared
errors, and a test of the fitted curve would take those for an effect. This test does not use the
fitted smoothness. It replaces the smooth by its q smoothest components, with no penalty, and tests
those by HTZ. It does so for a few values of q, and combines their p-values by Simes's rule.

Each such model is one step of Newton's method from the fit. In the whitened coefficients of
`cluster_spectra`, with H the information less the smooth's own penalty and U the score less the
other penalties' gradient, the step δ maximises Uᵀδ - δᵀHδ / 2 while the other components are zero.
That takes only each cluster's score and information, and no pass over the rows.

A survey's clusters are its sampling units. Their scores are then taken about their strata's means.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.cluster_df import ClusterDf
from glmnet_bridge.inference.covariance.linearised import inverse_root
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.inference.covariance.spectra import Batch, Spectra
from glmnet_bridge.inference.tests.hypotheses import JointTest, referred
from glmnet_bridge.linalg.observations import Dataset, Observations

_MOST_CLUSTERS = 500  # with more, the test of the fitted curve holds
_CLUSTERS_FOR_EACH = 3  # component
_GROWTH = 3  # of q, from one test to the next


def few_clusters(inference: Inference) -> ClusterDf | None:
    """Return the fit's one clustering, if this is the test for it."""
    rule = inference.sandwich.rule if inference.sandwich else None
    if rule is None or len(rule.ways) > 1 or not inference.uses_t:
        return None
    [way] = rule.ways
    has_every_cluster = way.spectra is not None and way.spectra.light is None
    return way if has_every_cluster and way.most_df < _MOST_CLUSTERS else None


class Strata(NamedTuple):
    """For each sampling unit: its stratum, the n units of that, and their sampling fraction f."""

    codes: Indices
    sizes: Floats
    fractions: Floats

    @classmethod
    def of(cls, data: Dataset, units: Indices) -> Self:
        table = pd.concat(data.gather(_strata_of_units)).groupby(level=0).first().loc[units]
        return cls(pd.factorize(table["code"])[0], table["n"].to_numpy(), table["f"].to_numpy())

    @property
    def df(self) -> int:
        """The number of units less that of strata."""
        return len(self.codes) - int(self.codes.max() + 1)

    def meat(self, spectra: Spectra, power: float) -> Floats:
        """Return Σ (1 - f) n / (n - 1) (t_g - t̄)(t_g - t̄)ᵀ, with t̄ the mean of g's stratum.

        A unit that has no rows in the fit has a score of zero, and counts among the n.
        """
        scores = np.concatenate([batch.adjusted_scores(power) for batch in spectra.batches])
        totals = np.zeros((self.codes.max() + 1, scores.shape[1]))
        np.add.at(totals, self.codes, scores)
        means = totals[self.codes] / self.sizes[:, None]
        factors = (1 - self.fractions) * self.sizes / np.maximum(self.sizes - 1, 1)
        return (scores.T * factors) @ (scores - means)

    def reference(self, unstratified: Reference, count: int) -> Reference:
        """Take from a test of `count` contrasts the degrees of freedom that the strata cost.

        That is the same share as they cost the design: see `covariance.subgroups`.
        """
        if not unstratified.df > 0:
            return unstratified
        of_units = unstratified.df + count - 1
        wishart_df = min(of_units, (of_units + 1) * self.df / len(self.codes))
        df = max(wishart_df - count + 1, 0.0)
        return Reference(df, df / wishart_df)


def _strata_of_units(rows: Observations) -> pd.DataFrame:
    assert rows.strata is not None
    fractions = 0.0 if rows.sampling_fractions is None else rows.sampling_fractions
    columns = {"code": rows.strata[:, 0], "n": rows.strata[:, 1], "f": fractions}
    return pd.DataFrame(columns, index=rows.cluster).groupby(level=0).first()


@dataclass(frozen=True, eq=False)
class ClusteredSmooth:
    """A smooth whose working coefficients are at some `places`.

    Its `components` are contrasts of those, with the smoothest first. Only a survey has `strata`.
    """

    estimate: Estimate
    rule: ClusterDf
    dispersion: float
    places: Indices
    components: Floats
    strata: Strata | None = None

    def test(self) -> tuple[JointTest, float]:
        """Return the test that has the least p-value, and the corrected p-value."""
        n_straight = max(int(np.count_nonzero(self._penalty[self.places] == 0)), 1)
        df = self.rule.most_df if self.strata is None else self.strata.df
        with_one_bend = n_straight + (df > n_straight + 1)  # or a parabola could never be found
        affordable = max(int(df + 1) // _CLUSTERS_FOR_EACH, with_one_bend)
        most = min(len(self.components), affordable)
        counts = [min(n_straight, most)]
        while counts[-1] < most:
            counts.append(min(_GROWTH * counts[-1], most))
        # With few clusters, a last test that adds few components costs more power than it gives.
        if most < len(self.components) and len(counts) > 2 and counts[-1] < 2 * counts[-2]:
            counts.pop()
        tests = [test for test in map(self._test_of, counts) if not math.isnan(test.pvalue)]
        if not tests:
            return JointTest("", math.nan, counts[0]), math.nan
        tests.sort(key=lambda test: test.pvalue)
        simes = min(len(tests) * test.pvalue / rank for rank, test in enumerate(tests, 1))
        return tests[0], simes

    @property
    def _penalty(self) -> Floats:
        assert self.estimate.smoothing is not None
        return self.estimate.smoothing.penalty

    def _test_of(self, count: int) -> JointTest:
        assert self.rule.spectra is not None
        batches = self.rule.spectra.batches
        whitener = self.rule.whitener
        own = whitener[self.places]
        coefs = self.estimate.coefs[self.places]
        information = np.eye(own.shape[1]) - (own.T * self._penalty[self.places]) @ own
        gradient = self._penalty * self.estimate.coefs
        gradient[self.places] = 0
        score = sum(batch.scores.sum(axis=0) for batch in batches) - gradient @ whitener

        kept, dropped = np.split(self.components, [count])
        step, free = _steps_to_zero(dropped @ own, dropped @ coefs)
        root = free @ inverse_root(free.T @ information @ free)
        step += root @ (root.T @ (score - information @ step))
        stepped = tuple(_after(batch, step, root) for batch in batches)
        spectra = self.rule.spectra._replace(batches=stepped)

        # The other penalties' share of the information allows for their bias, as in any sandwich.
        of_rows = sum(batch.weighted_sum(batch.leverages) for batch in spectra.batches)
        of_penalties = self.dispersion * (np.eye(root.shape[1]) - of_rows)
        if self.strata is None:
            meat = spectra.meat(self.rule.power, self.dispersion) + of_penalties
        else:
            meat = self.strata.meat(spectra, self.rule.power) + of_penalties
        contrasts = kept @ own @ root
        estimates = kept @ (coefs + own @ step)
        wald = estimates @ np.linalg.lstsq(contrasts @ meat @ contrasts.T, estimates, rcond=None)[0]
        rule = ClusterDf.of(contrasts, spectra, self.rule.power, int(self.rule.most_df + 1))
        reference = rule.joint(np.eye(count))
        if self.strata is not None:
            reference = self.strata.reference(reference, count)
        return referred("", float(wald), count, reference)


def _steps_to_zero(contrasts: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return a step that takes some contrasts to zero, and the steps that leave them there."""
    if not len(contrasts):
        return np.zeros(contrasts.shape[1]), np.eye(contrasts.shape[1])
    lengths = np.linalg.norm(contrasts, axis=1)
    unit_contrasts = contrasts / lengths[:, None]
    step = np.linalg.lstsq(unit_contrasts, -values / lengths, rcond=None)[0]
    return step, null_space(unit_contrasts)


def _after(batch: Batch, step: Floats, root: Floats) -> Batch:
    """Return the clusters after a `step`, in the coefficients that `root` whitens."""
    scores = batch.scores - batch.times(batch.leverages, step)
    return Batch.of_roots(batch.roots() @ root, scores @ root)
