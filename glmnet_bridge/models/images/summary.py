"""The summary of a network fitted to images."""

from typing import TYPE_CHECKING

from glmnet_bridge import nn
from glmnet_bridge.errors import listed
from glmnet_bridge.inference.summary import (
    Summary,
    Table,
    format_count,
    format_number,
    format_total,
)
from glmnet_bridge.nn.layers import Layer
from glmnet_bridge.solvers.objective import Status

if TYPE_CHECKING:
    from glmnet_bridge.models.images.results import ImageResults

_STOPPED = {Status.CONVERGED: "early", Status.MAXITER: "at last epoch", Status.DIVERGED: "diverged"}


def summarise(result: "ImageResults") -> Summary:
    """Lay out the training, the layers and the scores."""
    schedule = result.schedule
    left = [
        ("Network", result.network),
        ("Parameters", format_count(result.graph.n_params)),
        ("Training images", format_count(result.nobs)),
        ("Deviance", format_total(result.deviance)),
        ("Null deviance", format_total(result.null_deviance)),
        ("KL divergence", format_total(result.kl_divergence)),
    ]
    right = [
        ("Method", "Adam" if schedule.method == "adam" else "SGD"),
        ("Learning rate", f"{float(schedule.peak_rate):g}"),
        ("Batch size", format_count(schedule.batch_size)),
        ("Epochs run", f"{result.n_iter} of {schedule.epochs}"),
        ("Stopped", _STOPPED[result.status]),
        ("Epoch kept", str(result.best_epoch)),
    ]
    tables = [_layers(result.graph), _scores(result)]
    return Summary("Image Network Results", left, right, tables, _notes(result))


def _layers(graph: nn.Graph) -> Table:
    table, layers = graph.table(), graph.layers
    rows = [
        [name, _settings(layers.get(name)), _by(shape), format_count(count), sources]
        for name, _, sources, shape, count in table.itertuples()
    ]
    is_chain = list(table.sources[1:]) == list(table.index[:-1])
    headings = ["layer", "settings", "output", "parameters"] + ["from"] * (not is_chain)
    return Table(headings, [row[: len(headings)] for row in rows])


def _settings(layer: Layer | None) -> str:
    match layer:
        case nn.Convolution(_, size, stride, padding):
            steps = f", stride {_by(stride)}" if stride != (1, 1) else ""
            return _by(size) + steps + (f", padding {_by(padding)}" if padding != (0, 0) else "")
        case nn.MaxPool(size, stride):
            return _by(size) + (f", stride {_by(stride)}" if stride != size else "")
        case nn.Activation(function):
            return function
        case nn.Dropout(rate):
            return f"rate {rate:g}"
    return ""


def _by(sizes: object) -> str:
    return "x".join(map(str, sizes)) if isinstance(sizes, tuple) else str(sizes)


def _scores(result: "ImageResults") -> Table:
    errors = ["error"] if result.coding.length is None else ["string error", "character error"]
    rows = [
        [
            name,
            format_count(score.nobs),
            format_number(score.deviance / score.nobs),
            format_number(score.deviance / score.nobs / 2),
            *(f"{share:.2%}" for share in (score.error, score.character_error)[: len(errors)]),
        ]
        for name, score in [("training", result.training), ("held out", result.held_out)]
        if score is not None
    ]
    return Table(["", "images", "mean deviance", "mean KL", *errors], rows)


def _notes(result: "ImageResults") -> list[str]:
    length, classes = result.coding.length, result.classes
    if length is None:
        notes = [f"Labels are {len(classes):,} classes: {listed(classes, most=10)}."]
    else:
        notes = [
            f"Labels are strings of length {length}, with a softmax at each position over "
            f"{len(classes):,} characters: {listed(classes, most=10)}."
        ]
    if result.held_out is None:
        notes.append("No images were held out; use evaluate() on fresh ones to judge the fit.")
    else:
        notes.append("The held-out images chose the epoch, so their figures flatter it a little.")
    if result.best_epoch == 0:
        notes.append("No epoch improved on the start: these weights are untrained.")
    return notes
