"""What the summary says of hidden="auto": what was tried, and what was chosen."""

from glmnet_bridge.fitting.ensemble.fit import EnsembleEstimate
from glmnet_bridge.inference.summary import TextTable, format_estimates
from glmnet_bridge.predictors.blend import KINDS, Blend
from glmnet_bridge.results.parts.network.summary import importance_note
from glmnet_bridge.results.summary import Facts

# The blend's GLM is not `fit.glm`, which the same summary shows as the plain GLM.
_SHOWN_AS = {KINDS[0]: "shrunk GLM"}


def facts(estimate: EnsembleEstimate) -> Facts:
    blend = estimate.predictor
    network = blend.encoded[0]
    sizes = (len(network.encoding.sizes), *network.architecture.hidden, len(network.level))
    sparsity = next(
        candidate.strength for candidate in estimate.candidates if candidate.kind == KINDS[2]
    )
    return {
        "Layers": " - ".join(map(str, sizes)),
        "Activation": network.architecture.activation,
        "Sparsity": f"{sparsity:g}",
        "Method": "auto",
        "No. Epochs": None,
        "Folds": len(blend.glms),
        "No. Weights": blend.n_params,
    }


def notes(estimate: EnsembleEstimate, n_rows: int, n_fitted: int) -> list[str]:
    """Say what was chosen. The effects were averaged over `n_rows` of the `n_fitted`."""
    blend = estimate.predictor
    intervals = (
        "Intervals are from the spread among the folds, as if no levels were shrunk. They "
        "do not allow for the bias of smoothing, which is greatest where a curve turns sharply."
    )
    two_glms = "The shrunk GLM pulls each factor's levels together; the plain GLM, .glm, does not."
    notes = [_choice(blend), two_glms, f"{intervals} {importance_note(n_rows, n_fitted)}"]
    if blend.links is not None:
        notes.append(f"To keep every mean valid, training used the {blend.links[0]} link.")
    return notes


def candidates_table(estimate: EnsembleEstimate) -> TextTable:
    weights = dict(zip(KINDS, estimate.predictor.weights, strict=True))
    glm = estimate.candidates[0]
    # The whole table has the decimal places that its smallest standard error needs.
    least_error = min((error for *_, error in estimate.candidates if error > 0), default=0.0)
    rows = []
    for kind, _, deviance, error in estimate.candidates:
        name = _capitalised(_SHOWN_AS.get(kind, kind))
        mean, *change = format_estimates([deviance, deviance - glm.deviance, error], least_error)
        weight = f"{weights[kind]:.0%}" if kind in weights else ""
        shown = ["", ""] if kind == glm.kind else change
        rows.append((name, mean, *shown, weight))
    return TextTable(("On held-out rows", "mean deviance", "difference", "std err", "weight"), rows)


def _capitalised(name: str) -> str:
    return name[0].upper() + name[1:]


def _choice(blend: Blend) -> str:
    folds = f"averaged over {len(blend.glms)} folds"
    if blend.is_glm:
        return (
            "No network clearly beat the shrunk GLM on held-out rows, so this fit is the shrunk "
            f"GLM, {folds}."
        )
    weights = zip(KINDS, blend.weights, strict=True)
    shares = (f"{weight:.0%} {_SHOWN_AS.get(kind, kind)}" for kind, weight in weights if weight)
    return (
        f"This fit is {' + '.join(shares)}, {folds}. The encoded network reads each numeric "
        "predictor through a piecewise-linear curve, and is flat beyond the training range. The "
        "chosen model's score is optimistic; gb.compare gives a fair comparison."
    )
