"""A network's summary, and what a user must be told about its fit."""

import math
from collections.abc import Iterator, Sequence

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import ConvergenceWarning, SeparationWarning
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.ensemble.fit import EnsembleEstimate
from glmnet_bridge.fitting.network.estimate import NetworkEstimate
from glmnet_bridge.fitting.network.options import METHOD_NAMES, STOCHASTIC, Options
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.effects.importance import VariableEffects
from glmnet_bridge.inference.summary import TextTable, format_estimates, format_total
from glmnet_bridge.results.cautions import Caution, aliasing_caution, convergence_caution
from glmnet_bridge.results.summary import (
    COVARIANCE,
    FAMILY,
    RESPONSE,
    ROWS,
    SETS,
    Facts,
    SummaryHeader,
)
from glmnet_bridge.solvers.objective import Status

LAYOUT = SummaryHeader(
    "Iterated GLM Results",
    (*RESPONSE, *FAMILY, "Layers", "Activation", "Direct Path", "Penalty", "Sparsity", *ROWS),
    (
        *(
            "Method",
            "Converged",
            "No. Epochs",
            "No. Iterations",
            "Restarts",
            "Folds",
            "No. Weights",
        ),
        *(*SETS, "Effective Df", "Df Residuals", "Scale", "Log-Likelihood", *COVARIANCE),
    ),
)
_NOT_AN_INPUT = "is not an input to the network, and its weights are left NaN."


def network_cautions(
    estimate: NetworkEstimate | EnsembleEstimate,
    aliased: Sequence[str],
    family: Family,
    n_iter: int,
) -> list[Caution]:
    cautions = [aliasing_caution(aliased, _NOT_AN_INPUT)] if aliased else []
    if (
        isinstance(estimate, NetworkEstimate)
        and estimate.glm_separated
        and estimate.network.architecture.skip
    ):
        message = (
            "Separation: the GLM fits some rows exactly, so has no finite estimate. The network's "
            "direct path was given a light penalty, which decides the predictions for such rows."
        )
        cautions.append(Caution(message, SeparationWarning))
    if isinstance(estimate, NetworkEstimate) and estimate.on_boundary:
        message = (
            f"Some fitted means are at the limit of what the {family.link.name} link allows, "
            "where training can stick and standard errors do not hold. The "
            f"{family.default_link} link may avoid this."
        )
        cautions.append(Caution(message, ConvergenceWarning))
    if estimate.status is not Status.CONVERGED:
        step = "epoch" if estimate.method in STOCHASTIC else "iteration"
        cautions.append(
            convergence_caution(METHOD_NAMES[estimate.method], estimate.status, n_iter, step)
        )
    return cautions


def facts(estimate: NetworkEstimate) -> Facts:
    network = estimate.network
    architecture = estimate.network.architecture
    sizes = (len(network.scaling.spread), *architecture.hidden, len(network.level))
    return {
        "Layers": " - ".join(map(str, sizes)),
        "Activation": architecture.activation,
        "Direct Path": architecture.skip,
        "Penalty": _penalty_fact(estimate),
        "Method": METHOD_NAMES[estimate.method],
        "Restarts": len(estimate.restart_deviances),
        "No. Weights": len(network.params),
    }


def effect_tables(
    variables: VariableEffects,
    spec: DesignSpec,
    outcomes: Sequence[Label],
    alpha: float,
    critical: float,
) -> Iterator[TextTable]:
    (rows, importance, n_rows) = variables
    name = spec.response_name
    if not n_rows:
        return
    headings = ("", "effect", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]", "importance")
    for position, outcome in enumerate(outcomes):
        # Importance belongs to a variable, so only its first row shows it.
        lines = []
        # They end together, where the largest has three digits.
        largest = max(filter(math.isfinite, importance.values()), default=0.0)
        written = format_estimates(list(importance.values()), error=largest / 10)
        unshown = dict(zip(importance, written, strict=True))
        for _, variable, label, value, error in (row for row in rows if row.outcome == position):
            numbers = value, error, value - critical * error, value + critical * error
            lines.append((label, *format_estimates(numbers, error), unshown.pop(variable, "")))
        mean = f"the mean of {name}" if outcome is None else f"P({name} = {outcome})"
        mean = f"the log odds of {name} = {outcome}" if spec.layout.matched else mean
        mean = "the log hazard" if spec.layout.baselines else mean
        yield TextTable(headings, lines, f"Average effects on {mean}")


def variables_note(
    estimate: NetworkEstimate, n_rows: int, n_fitted: int, can_bootstrap: bool, is_robust: bool
) -> str:
    if not n_rows:
        return "The rows are partitioned. For average effects, call effects(data=) on a sample."
    has_covariance = estimate.inverse_information is not None and not estimate.on_boundary
    if replicates := len(estimate.replicates):
        source = f"Intervals are from {replicates:,} bootstrap replicates."
    elif not has_covariance and can_bootstrap:
        source = "Laplace's approximation is not available here; .bootstrap() gives intervals."
    elif not has_covariance:
        source = "Laplace's approximation is not available here, so there are no intervals."
    elif is_robust:
        source = "Intervals are from a sandwich covariance, which takes the penalty as known."
    else:
        source = "Intervals are Laplace's approximation."
    return f"{source} {importance_note(n_rows, n_fitted)}"


def monotone_notes(monotone: dict[str, str], spec: DesignSpec, family: Family) -> list[str]:
    if not monotone:
        return []
    subject = "the predicted mean"
    if family.has_thresholds:
        subject = "the chance of exceeding any class"
    elif family.response_kind == "survival":
        subject = "the predicted hazard" if family.has_baseline_hazard else "the predicted time"
    elif spec.layout.matched:
        subject = "the predicted odds ratio"
    clauses = []
    for direction in ("increasing", "decreasing"):
        if names := [name for name in monotone if monotone[name] == direction]:
            clauses.append(f"{direction} in {', '.join(names)}")
    return [
        f"Monotone: {subject} is {', and '.join(clauses)}, or else flat, whatever the other "
        "variables' values. Any GLM within this fit is constrained too, but .glm is not. "
        "Intervals ignore the constraints, so may cross zero."
    ]


def importance_note(n_rows: int, n_fitted: int) -> str:
    sample = f" Both are from a sample of {n_rows:,} rows." * (n_rows < n_fitted)
    return (
        "An effect can average to zero and still matter: importance is the rise in mean "
        f"deviance when the variable is shuffled.{sample}"
    )


def tenths(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:,.1f}"


def deviance_table(deviances: dict[str, float], kl: float, family: Family) -> TextTable:
    """Lay out those of the null model, the GLM and the fit, whose KL at a scale of 1 is `kl`."""
    if not family.has_saturated_model:
        rows = [(name, format_total(deviance)) for name, deviance in deviances.items()]
        heading = "-2 log-likelihood" if family.has_divergence_at_dispersion else "deviance"
        return TextTable(("On the training rows", heading), rows)
    null, glm, _ = deviances.values()
    kls = null / 2, glm / 2, kl
    shown = [
        (name, format_total(deviance), format_total(divergence), f"{1 - deviance / null:z.1%}")
        for (name, deviance), divergence in zip(deviances.items(), kls, strict=True)
    ]
    heading = "KL at a scale of 1" if family.estimates_scale else "KL divergence"
    return TextTable(("On the training rows", "deviance", heading, "explained"), shown)


def _penalty_fact(estimate: NetworkEstimate) -> str:
    if not estimate.choice.rules:
        return "infinite"
    kind, strength = estimate.choice.rules[-1]
    return {"ridge": f"{strength:.3g}", "by type": "mostly on factors"}.get(
        kind, "one for each term"
    )


def penalty_note(estimate: NetworkEstimate, options: Options) -> str:
    rules, n_folds, candidates, _ = estimate.choice
    if options.penalty != "auto":
        return "The penalty was given, not chosen from the data."
    if estimate.method in STOCHASTIC:
        if rules[-1].kind == "by type":
            return "The penalties are defaults, and the epoch was chosen on held-out rows."
        if not any(
            math.isnan(getattr(epoch, "held_out_deviance", 0)) for epoch in estimate.history
        ):
            return "The penalty and the epoch were chosen by the deviance of held-out rows."
        return "The penalty is a default, as there are too few rows to hold some out."
    by_evidence = "Each term's penalty was set by marginal likelihood"
    if not candidates:
        return f"{by_evidence}; see .penalties."
    how = f"{n_folds}-fold cross-validation" if n_folds > 1 else "a held-out fifth of the rows"
    simpler = "the GLM" if estimate.network.architecture.skip else "the null model"
    if not rules:
        return (
            f"In {how} no network clearly beat {simpler}, so the hidden units are switched off "
            f"and this fit is {simpler}; see .tuning."
        )
    chosen = next(
        candidate for candidate in candidates if (candidate.kind, candidate.strength) == rules[-1]
    )
    opening = "The penalty was" if chosen.kind == "ridge" else f"{by_evidence}, under a rule"
    return (
        f"{opening} chosen by {how}: mean held-out deviance {chosen.deviance:.4g}, against "
        f"{candidates[0].deviance:.4g} for {simpler}. The chosen model's score is optimistic; "
        "gb.compare gives a fair comparison."
    )


def restart_notes(
    estimate: NetworkEstimate, null_deviance: float, has_intervals: bool
) -> list[str]:
    deviances = estimate.restart_deviances
    (typical, largest) = estimate.restart_spread
    if len(deviances) < 2:
        return []
    if estimate.screened:
        # The others stopped while overfitted to the sample, so say nothing about other optima.
        return [
            "The restarts were tried on a sample of the rows, and only the best was trained to "
            "the end. To see how far another start would differ, fit with another seed."
        ]
    note = (
        f"{_restart_range(deviances, null_deviance)} Their fitted means differ by "
        f"{typical:.2g} (root mean square), and at most by {largest:.2g}. Another seed can move a "
        "prediction as far."
    )
    if has_intervals:
        note += " Before relying on one row's, see its interval from .get_prediction()."
    return [note]


def _restart_range(deviances: Floats, null_deviance: float) -> str:
    if failures := int((~(deviances <= null_deviance)).sum()):
        return f"Of the {len(deviances)} restarts, {failures} did no better than the null model."
    return f"The restarts' deviances run from {deviances.min():.6g} to {deviances.max():.6g}."
