"""A Cox model's baseline hazard, which is estimated from the training rows after the fit."""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.marginal.random_effects import slopes_of
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.survival.baseline import Baseline, Quantity
from glmnet_bridge.inference.survival.outcomes import CoxOutcome, TimeOutcome, TrainingRows
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.baseline import BaselinePart
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.supported.features import Feature


@dataclass(frozen=True, eq=False)
class CoxBaselinePart(BaselinePart):
    """A hazard that jumps at the event times, and is unknown after a stratum's follow-up."""

    risk_sign = 1

    @once_per_fit
    def baseline(self, fit: FittedModel) -> Baseline:
        return risk_set_rows(fit).baseline(fit._predictor, fit._main.surface(fit).alias_probe)

    @once_per_fit
    def population_factors(self, fit: FittedModel) -> Floats | None:
        """Return what each cause's baseline is multiplied by, for averages over frailties.

        The baseline goes with the groups' modes, which add up to zero. But a group's conditional
        distribution is skewed, and its mean is below its mode by e v² / 2, where v is its variance
        and e its expected events. Lowering the log baseline by δ raises it by e v δ. At the
        maximum of the marginal likelihood the means add up to zero, so δ = Σ e v² / (2 Σ e v).
        """
        random = fit._find(RandomEffectsPart)
        if random is None:
            return None
        counts, _ = risk_set_rows(fit).counts(fit._predictor)
        design = fit._observations.design
        terms = fit._spec.layout.random
        of_effects = random.variances.errors.reshape(len(counts), -1) ** 2
        variances = np.zeros((len(counts), design.n_rows))
        for term in terms:
            firsts = np.array(term.positions[:: term.n_levels]) - terms[0].start
            effects = level_codes(design, term.start)[:, None] + firsts
            variances += (of_effects[:, effects] * slopes_of(term, design) ** 2).sum(axis=2)
        shares = variances * [own.expected() for own in counts]
        totals = np.maximum(shares.sum(axis=1), 1e-300)
        return np.exp(-(shares * variances).sum(axis=1) / (2 * totals))

    def expected_events(self, fit: FittedModel) -> Floats:
        counts, _ = risk_set_rows(fit).counts(fit._predictor)
        weights = fit._observations.weights_or_ones()
        return np.column_stack([of_cause.expected() / weights for of_cause in counts])

    def known_until(self, fit: FittedModel, strata: Indices) -> Floats:
        return np.append(self.baseline(fit).last_times, np.nan).take(strata, mode="clip")

    def curve_surface(self, fit: FittedModel) -> Surface:
        """Leave aliases to the outcome, which knows what the baseline has taken up."""
        return fit._main.surface(fit)._replace(alias_probe=None)

    def curve_inference(self, fit: FittedModel) -> Inference:
        inference = fit._inference
        has_errors = inference.covariance is not None or bool(inference.replicates)
        if fit._training is not None or not has_errors:
            return inference
        warn(
            "The standard errors of a Cox model's risks need the training rows, which a saved "
            "model lacks, so they are NaN. Pass those to load(), or use fit.with_data(data).",
            DataWarning,
        )
        return Inference()

    def _outcome(self, fit: FittedModel, quantity: Quantity, with_errors: bool) -> TimeOutcome:
        baseline = self.baseline(fit)
        factors = self.population_factors(fit)
        return CoxOutcome(
            quantity=quantity,
            is_separated=bool(fit.separated),
            baseline=baseline,
            fitted=fit._predictor,
            training=risk_set_rows(fit, with_errors=True) if with_errors else None,
            population_factors=np.ones(len(baseline.centre)) if factors is None else factors,
            alias_probe=fit._main.surface(fit).alias_probe,
        )


def risk_set_rows(fit: FittedModel, with_errors: bool = False) -> TrainingRows:
    """Return a Cox model's training rows, and `with_errors` what their influence needs."""
    rows = TrainingRows(fit._observations, fit.family.constructor_arguments()["ties"])
    if not (with_errors and is_robust(fit)):
        return rows
    estimate = getattr(fit._main, "estimate", None)
    return rows._replace(is_robust=True, bread=getattr(estimate, "inverse_information", None))


def is_robust(fit: FittedModel) -> bool:
    """Say whether the rows' influences give the errors. Frailties model the dependence instead."""
    if fit._has(Feature.RANDOM_EFFECTS):
        return False
    return fit._inference.sandwich is not None or fit._observations.cluster is not None
