"""A network's summary, and what a user must be told about its fit."""

import math
from collections.abc import Iterator
from typing import Any

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import AliasingWarning, ConvergenceWarning, SeparationWarning, listed
from glmnet_bridge.inference.robust import covariance_facts
from glmnet_bridge.inference.summary import (
    Summary,
    Table,
    format_count,
    format_number,
    format_total,
)
from glmnet_bridge.inference.wald import critical_value
from glmnet_bridge.models.glm.cautions import Caution, weight_cautions
from glmnet_bridge.models.iterated.estimate import NetworkEstimate
from glmnet_bridge.models.iterated.options import METHOD_NAMES, STOCHASTIC
from glmnet_bridge.models.marginal import chord_notes


def network_cautions(fit: Any) -> list[Caution]:
    estimate, found = fit._estimate, []
    if fit.aliased:
        message = (
            f"Aliased: {listed(fit.aliased, 30)}. Each is a combination of earlier columns, so is "
            "not an input to the network, and its weights are left NaN."
        )
        found.append(Caution(message, AliasingWarning))
    if estimate.glm_separated and fit.skip:
        message = (
            "Separation: the GLM fits some rows exactly, so has no finite estimate. The network's "
            "direct path was given a light penalty, which decides the predictions for such rows."
        )
        found.append(Caution(message, SeparationWarning))
    if estimate.on_boundary:
        message = (
            f"Some fitted means are at the limit of what the {fit.family.link.name} link allows, "
            "where training can stick and standard errors do not hold. The "
            f"{fit.family._default_link} link may avoid this."
        )
        found.append(Caution(message, ConvergenceWarning))
    if not fit.converged:
        step = "epoch" if fit.method in STOCHASTIC else "iteration"
        message = (
            f"The fit has not converged, so its numbers are not to be trusted: at {step} "
            f"{fit.n_iter:,}, {METHOD_NAMES[fit.method]} {estimate.status.value}."
        )
        found.append(Caution(message, ConvergenceWarning))
    return found + weight_cautions(fit)


def summarise(fit: Any, alpha: float) -> Summary:
    estimate, network = fit._estimate, fit._predictor
    sizes = (len(network.scaling.spread), *fit.hidden, len(network.level))
    left = [
        *fit._response_facts(),
        *fit._family_facts(),
        ("Layers", " - ".join(map(str, sizes))),
        ("Activation", fit.activation),
        ("Direct Path", "yes" if fit.skip else "no"),
        ("Penalty", _penalty_fact(estimate)),
        *fit._row_facts(),
    ]
    right = [
        ("Method", METHOD_NAMES[fit.method]),
        ("Converged", "yes" if fit.converged else "NO"),
        ("No. Epochs" if fit.method in STOCHASTIC else "No. Iterations", format_count(fit.n_iter)),
        ("Restarts", format_count(len(estimate.restart_deviances))),
        ("No. Weights", format_count(fit.n_params)),
        ("Effective Df", _tenths(fit.effective_df)),
        ("Df Residuals", _tenths(fit.df_resid)),
        *fit._fit_facts(),
        *covariance_facts(fit.cov_type, estimate.sandwich),
    ]
    labels = {row.label for row in fit._variables.rows}
    notes = [caution.message for caution in fit._cautions()]
    notes += [_penalty_note(fit), *_restart_notes(fit), _variables_note(fit)]
    notes += chord_notes(fit._domains or {}, labels) if labels else []
    notes += estimate.sandwich.notes() if estimate.sandwich else []
    notes += fit._row_notes() + fit._kl_notes()
    tables = [_deviance_table(fit), *_effect_tables(fit, alpha)]
    return Summary("Iterated GLM Results", left, right, tables, notes)


def _effect_tables(fit: Any, alpha: float) -> Iterator[Table]:
    rows, importance, n_rows = fit._variables
    if not n_rows:
        return
    critical, name = critical_value(alpha, fit._wald_df), fit._spec.response_name
    headings = ("", "effect", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]", "importance")
    outcomes = fit.classes if fit._link is None else [fit.event]
    for position, outcome in enumerate(outcomes):
        # Importance belongs to a variable, so only its first row shows it.
        lines, unshown = [], {key: format_number(value) for key, value in importance.items()}
        for _, variable, label, value, error in (row for row in rows if row.outcome == position):
            numbers = value, error, value - critical * error, value + critical * error
            lines.append((label, *map(format_number, numbers), unshown.pop(variable, "")))
        mean = f"the mean of {name}" if outcome is None else f"P({name} = {outcome})"
        yield Table(headings, lines, f"Average effects on {mean}")


def _variables_note(fit: Any) -> str:
    if not fit._variables.n_rows:
        return "The rows are partitioned. For average effects, call effects(data=) on a sample."
    if replicates := len(fit._estimate.replicates):
        source = f"Intervals are from {replicates:,} bootstrap replicates."
    elif fit._working_covariance is None:
        source = "Laplace's approximation is not available here; .bootstrap() gives intervals."
    elif fit._estimate.sandwich is not None:
        source = "Intervals are from a sandwich covariance, which takes the penalty as known."
    else:
        source = (
            "Intervals are Laplace's approximation, which takes the penalty and the family's "
            "variance as right and can be narrow; see cov_type='HC1' and .bootstrap()."
        )
    n_rows = fit._variables.n_rows
    sample = f" Both are from a sample of {n_rows:,} rows." * (n_rows < fit._counts.n_rows)
    return (
        f"{source} An effect can average to zero and still matter: importance is the rise in mean "
        f"deviance when the variable is shuffled.{sample}"
    )


def _tenths(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:,.1f}"


def _deviance_table(fit: Any) -> Table:
    scale, null = getattr(fit, "scale", 1.0) or 1.0, fit.null_deviance
    models = [
        ("Null model", null, null / (2 * scale)),
        ("GLM", fit.glm_deviance, fit.glm_deviance / (2 * scale)),
        ("Network", fit.deviance, fit.kl_divergence),
    ]
    rows = [
        (name, format_total(deviance), format_total(kl), f"{1 - deviance / null:.1%}")
        for name, deviance, kl in models
    ]
    return Table(("On the training rows", "deviance", "KL divergence", "explained"), rows)


def _penalty_fact(estimate: NetworkEstimate) -> str:
    if not estimate.choice.rules:
        return "infinite"
    kind, strength = estimate.choice.rules[-1]
    return f"{strength:.3g}" if kind == "ridge" else "one for each term"


def _penalty_note(fit: Any) -> str:
    rules, n_folds, candidates = fit._estimate.choice
    if fit._options.penalty != "auto":
        return "The penalty was given, not chosen from the data."
    if fit.method in STOCHASTIC:
        stopped = not math.isnan(fit.history["held_out_deviance"].sum(skipna=False))
        if stopped:
            return "The penalty and the epoch were chosen by the deviance of held-out rows."
        return "The penalty is a default, as there are too few rows to hold some out."
    by_evidence = "Each term's penalty was set by marginal likelihood"
    if not candidates:
        return f"{by_evidence}; see .penalties."
    how = f"{n_folds}-fold cross-validation" if n_folds > 1 else "a held-out fifth of the rows"
    simpler = "the GLM" if fit.skip else "the null model"
    if not rules:
        return (
            f"In {how} no network clearly beat {simpler}, so the hidden units are switched off "
            f"and this fit is {simpler}; see .tuning."
        )
    chosen = next(each for each in candidates if (each.kind, each.strength) == rules[-1])
    opening = "The penalty was" if chosen.kind == "ridge" else f"{by_evidence}, under a rule"
    return (
        f"{opening} chosen by {how}: mean held-out deviance {chosen.deviance:.4g}, against "
        f"{candidates[0].deviance:.4g} for {simpler}. Choosing flatters the winner; gb.compare "
        "gives a fair verdict."
    )


def _restart_notes(fit: Any) -> list[str]:
    estimate = fit._estimate
    deviances, (typical, largest) = estimate.restart_deviances, estimate.restart_spread
    if len(deviances) < 2:
        return []
    if estimate.screened:
        # The others stopped while overfitted to the sample, so say nothing about other optima.
        return [
            "The restarts were tried on a sample of the rows, and only the best was trained to "
            "the end. To see how far another start would differ, fit with another seed."
        ]
    note = (
        f"{_restart_range(deviances, fit.null_deviance)} Their fitted means differ by "
        f"{typical:.2g} (root mean square), and at most by {largest:.2g}. Another seed can move a "
        "prediction as far."
    )
    if hasattr(fit, "get_prediction"):
        note += " Before relying on one row's, see its interval from .get_prediction()."
    return [note]


def _restart_range(deviances: Floats, null_deviance: float) -> str:
    if failures := int((~(deviances <= null_deviance)).sum()):
        return f"Of the {len(deviances)} restarts, {failures} did no better than the null model."
    return f"The restarts' deviances run from {deviances.min():.6g} to {deviances.max():.6g}."
