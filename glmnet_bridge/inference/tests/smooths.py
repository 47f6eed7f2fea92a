"""What a summary says of each smooth: its degrees of freedom, its test, and whether k sufficed."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.base import Totals
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.terms.smooths import MOST_SMOOTH_COLUMNS, SmoothTerm
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.cluster_df import ClusterDf
from glmnet_bridge.inference.covariance.multiway import candidates
from glmnet_bridge.inference.tests.clustered_smooths import ClusteredSmooth, Strata, few_clusters
from glmnet_bridge.inference.tests.hypotheses import rao_scott, upper_tail
from glmnet_bridge.inference.tests.score import NullFit, at_fit, derivatives, score_tests
from glmnet_bridge.linalg.blocks import SplineBlock
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import serial_blas

_SLOTS_IN_A_PASS = 400


class SmoothTest(NamedTuple):
    """Effective degrees of freedom, and a test on `df` that the function is zero everywhere."""

    edf: float
    df: float
    statistic: float
    pvalue: float


class SmoothTests(NamedTuple):
    """A test of each curve in each linear predictor, and of each term as a whole.

    `finer` has for each term the p-value of a finer basis, which is NaN if none was tried.
    `design_effects` are the factors by which any clusters raise each term's variance.
    """

    curves: tuple[SmoothTest, ...]
    terms: tuple[SmoothTest, ...]
    finer: tuple[float, ...]
    design_effects: tuple[float, ...]


class Tester:
    """Tests any of the smooths' columns by Wood's (2013) Wald statistic of fractional rank."""

    def __init__(self, fit: NullFit, terms: Sequence[SmoothTerm], inference: Inference) -> None:
        covariance = inference.covariance
        df_denom = inference.default_df
        assert covariance is not None
        estimate = fit.estimate
        basis = fit.estimate.basis
        assert estimate.smoothing is not None
        self._first = terms[0].start
        self._df_denom = df_denom
        smooth_columns = np.arange(self._first, terms[-1].positions.stop)
        self._places = np.arange(estimate.linear.n_sets * len(smooth_columns)).reshape(
            -1, len(smooth_columns)
        )
        at = estimate.positions(smooth_columns)
        self._coefs = basis.to_original(estimate.coefs)[at]
        self._coefs[np.isin(at, estimate.separated)] = np.nan
        self._candidates = [
            candidate.to_original(basis).block(at) for candidate in candidates(covariance)
        ]
        self._covariance = self._candidates[0]
        shares = np.zeros((2, len(self._places), basis.n_columns))
        shrinkages = estimate.smoothing.shrinkage, estimate.smoothing.test_shrinkage
        for out, lost in zip(shares, shrinkages, strict=True):
            out[:, basis.kept] = 1 - lost.reshape(len(out), -1)
        self._edf, self._test_df = shares[..., smooth_columns].reshape(2, -1)
        rows = fit.data.apply(_smooth_columns, estimate, smooth_columns)
        self._gram = rows.total(derivatives, fit.family).matrix.dense()
        self._surfaces = [term for term in terms if len(term.call.inputs) > 1]
        self._fit = fit
        self._positions = at
        self._few_clusters = few_clusters(inference)
        self._strata = None
        if self._few_clusters is not None and fit.cov_type == "survey":
            assert self._few_clusters.spectra is not None
            self._strata = Strata.of(fit.data, self._few_clusters.spectra.labels)
        self._plain = None  # the model-based covariance, kept only if there are clusters
        self._n_clusters = 0
        if robust.is_clustered(fit.cov_type):
            plain = estimate.inverse_information.scaled(fit.dispersion)
            self._plain = plain.to_original(basis).block(at)
            self._n_clusters = robust.count_clusters(fit.data)

    def test(self, columns: Sequence[int] | Indices, predictor: int | None = None) -> SmoothTest:
        """Test some columns, in one of the free linear predictors or else in them all."""
        at = self._at(columns, predictor)
        edf = float(np.maximum(self._edf[at].sum(), 0))
        among = np.ix_(at, at)
        parts = self._coefs[at], self._covariance[among], self._gram[among]
        if not all(np.isfinite(part).all() for part in parts):
            return SmoothTest(edf, math.nan, math.nan, math.nan)
        if self._few_clusters is not None:
            return self._test_with_few_clusters(at, edf, self._few_clusters)
        # Under several clusterings, the most cautious of their tests stands.
        tests = [self._test_under(matrix[among], at, edf) for matrix in self._candidates]
        return max(tests, key=lambda test: np.nan_to_num(test.pvalue, nan=-1))

    def _test_under(self, matrix: Floats, at: Indices, edf: float) -> SmoothTest:
        gram = self._gram[np.ix_(at, at)]
        fitted, covariance = _in_orthonormal_columns(self._coefs[at], matrix, gram)
        components = _components(fitted, covariance)
        if not len(components):
            return SmoothTest(edf, 0.0, math.nan, math.nan)
        rank = min(max(float(self._test_df[at].sum()), 1.0), len(components))
        statistics = _fractional_sums(components, rank)
        reference_df = rank + self._cost_of_smoothness(at, rank)
        is_chi2 = self._df_denom == math.inf
        referred = statistics if is_chi2 else statistics / reference_df
        pvalue = upper_tail(referred, reference_df, self._df_denom).mean()
        statistic = float(statistics.mean()) / (1 if is_chi2 else rank)
        wood_test = SmoothTest(edf, rank, statistic, float(pvalue))
        if self._plain is None:
            return wood_test
        # Smoothness takes the rows as independent, so the rank can be more than clusters support.
        df = min(self._df_denom, max(self._n_clusters - 1, 1))
        other = rao_scott("", float(fitted @ fitted), covariance, df)
        statistic = other.statistic * (other.df if is_chi2 else 1)
        safer = SmoothTest(edf, other.df, statistic, other.pvalue)
        return safer if safer.pvalue > wood_test.pvalue else wood_test

    def _cost_of_smoothness(self, at: Indices, rank: float) -> float:
        """Return what the choice of a surface's smoothness adds to its test's degrees of freedom.

        Wood's test takes the smoothness as known. With a smoothing parameter for each variable,
        a surface can follow noise enough for that to double the test's size. So each of them
        counts as one, as far as the fit has left the unpenalised part. A curve needs no such cost.
        """
        for term in self._surfaces:
            if np.isin(at, self._at(term.positions, None)).all():
                n_unpenalised = np.isin(at, self._at(term.unpenalised, None)).sum()
                return float(np.clip(rank - n_unpenalised, 0, len(term.call.inputs)))
        return 0.0

    def _test_with_few_clusters(self, at: Indices, edf: float, rule: ClusterDf) -> SmoothTest:
        assert self._plain is not None
        estimate = self._fit.estimate
        at = at[~np.isin(self._positions[at], estimate.aliased)]
        sets, columns = np.divmod(self._positions[at], estimate.basis.n_columns)
        kept = estimate.basis.kept
        places = sets * len(kept) + np.searchsorted(kept, columns)
        among = np.ix_(at, at)
        components = _smoothest_first(self._plain[among], self._gram[among])
        if not len(components):
            return SmoothTest(edf, 0.0, math.nan, math.nan)
        dispersion = self._fit.dispersion
        smooth = ClusteredSmooth(estimate, rule, dispersion, places, components, self._strata)
        best, pvalue = smooth.test()
        return SmoothTest(edf, best.df, best.statistic, pvalue)

    def design_effect(self, columns: Sequence[int] | Indices) -> float:
        if self._plain is None:
            return 1.0
        among = np.ix_(at := self._at(columns, None), at)
        # tr(V XᵀWX) is the total weighted variance of the fitted values.
        clustered = np.sum(self._covariance[among] * self._gram[among])
        plain = np.sum(self._plain[among] * self._gram[among])
        return float(clustered / plain) if plain > 0 else 1.0

    def _at(self, columns: Sequence[int] | Indices, predictor: int | None) -> Indices:
        sets = slice(None) if predictor is None else predictor
        return self._places[sets, np.asarray(columns, int) - self._first].ravel()

    def bend(self, penalised: Indices) -> float:
        """Return a rough p-value for a smooth's departure from straight lines."""
        at = self._at(penalised, None)
        covariance = self._covariance[np.ix_(at, at)]
        coefs = self._coefs[at]
        if not (len(at) and (factor := Cholesky(covariance)).positive):
            return math.nan if len(at) else 1.0
        return float(upper_tail(coefs @ factor.solve(coefs), max(self._edf[at].sum(), 1.0)))


def smooth_tests(fit: NullFit, terms: Sequence[SmoothTerm], inference: Inference) -> SmoothTests:
    with serial_blas:
        tester = Tester(fit, terms, inference)
        curves = [columns for term in terms for columns in term.curves.values()]
        return SmoothTests(
            tuple(
                tester.test(curve, k) for k in range(fit.estimate.linear.n_sets) for curve in curves
            ),
            tuple(tester.test(term.positions) for term in terms),
            tuple(finer_basis_pvalues(fit, terms)),
            tuple(tester.design_effect(term.positions) for term in terms),
        )


def _smooth_columns(part: Observations, estimate: Estimate, columns: Indices) -> Observations:
    return at_fit(part, estimate, part.design.select(columns))


def _in_orthonormal_columns(
    coefs: Floats, covariance: Floats, gram: Floats
) -> tuple[Floats, Floats]:
    """Return the fitted values' coordinates, and their covariance."""
    sizes, axes = eigh(gram)
    root = (axes * np.sqrt(np.maximum(sizes, 0))).T
    return root @ coefs, root @ covariance @ root.T


def _smoothest_first(covariance: Floats, gram: Floats) -> Floats:
    """Return contrasts that give the fitted values' principal components, least penalised first."""
    sizes, axes = eigh(gram)
    root = (axes * np.sqrt(np.maximum(sizes, 0))).T[sizes > 1e-12 * sizes.max(initial=0)]
    _, components = eigh(root @ covariance @ root.T)
    # The variances rise, and the least penalised component has the largest.
    return components.T[::-1] @ root


def _components(fitted: Floats, covariance: Floats) -> Floats:
    """Return the fitted values' principal components in standard errors, least penalised first."""
    variances, axes = (ascending[..., ::-1] for ascending in eigh(covariance))
    usable = variances > 1e-14 * abs(variances[0])
    return fitted @ axes[:, usable] / np.sqrt(variances[usable])


def _fractional_sums(components: Floats, rank: float) -> Floats:
    """Return two sums of squares that have the mean and variance of chi-squared on `rank`.

    They differ in the sign of a product of two components, which is arbitrary.
    """
    whole = int(rank)
    total = components[:whole] @ components[:whole]
    part = rank - whole
    if not part:
        return np.array([total, total])
    product = math.sqrt(2 * part * (1 - part)) * components[whole - 1] * components[whole]
    return total + part * components[whole] ** 2 + np.array([product, -product])


def finer_basis_pvalues(fit: NullFit, terms: Sequence[SmoothTerm]) -> Floats:
    """Test each smooth against splines with more knots between its own."""
    if fit.estimate.basis.n_columns > terms[-1].positions.stop:  # it has random effects
        return np.full(len(terms), np.nan)
    pvalues = np.full(len(terms), np.nan)
    totals = fit.data.total(Totals.of, fit.family)
    rounding = fit.nobs * fit.family.least_dispersion(totals)
    if fit.pearson_chi2 is not None and fit.pearson_chi2 <= rounding:
        return pvalues
    batches: list[dict[int, int]] = [{}]
    for at, term in enumerate(terms):
        width = _refined(term.block(dict.fromkeys(term.call.factors, np.empty(0))), 0).n_slots
        if term.has_all_knots and width * fit.estimate.linear.n_sets <= MOST_SMOOTH_COLUMNS:
            if sum(batches[-1].values()) + width > _SLOTS_IN_A_PASS:
                batches.append({})
            batches[-1][at] = width
    for batch in filter(None, batches):
        widths = list(batch.values())
        owners = [terms[at].call.predictor for at in batch]
        blocks_of = partial(_refined_blocks, tuple(terms[at].start for at in batch))
        tests = score_tests(fit, blocks_of, widths, np.repeat(owners, widths))
        pvalues[list(batch)] = [test.pvalue for test in tests]
    return pvalues


def _refined(block: SplineBlock, first: int) -> SplineBlock:
    parts = 3 if len(block.bases) == 1 else 2
    bases = tuple(basis.refined(parts) for basis in block.bases)
    return block._replace(bases=bases).as_bsplines(first)


def _refined_blocks(starts: Sequence[int], design: Design) -> list[SplineBlock]:
    """Refine the smooths whose columns begin at `starts`.

    Within matched sets a smooth is the difference of two blocks, which share their columns.
    """
    blocks: list[SplineBlock] = []
    first = 0
    for start in starts:
        blocks += [
            _refined(spline, first) for spline in design.splines if spline.positions[0] == start
        ]
        first += blocks[-1].n_slots
    return blocks
