"""The summary of a network fitted to images."""

from glmnet_bridge import nn
from glmnet_bridge.errors import listed
from glmnet_bridge.inference.summary import TextTable, format_count, format_number
from glmnet_bridge.models.images.labels import LabelCoding
from glmnet_bridge.models.images.objective import ImageScore
from glmnet_bridge.nn.layers import Layer
from glmnet_bridge.results.summary import Facts, SummaryHeader
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.solvers.stochastic import Schedule

LAYOUT = SummaryHeader(
    "Image Network Results",
    ("Network", "Parameters", "Training images", "Deviance", "Null deviance", "KL divergence"),
    ("Method", "Learning rate", "Batch size", "Epochs run", "Stopped", "Epoch kept"),
)
_STOPPED = {Status.CONVERGED: "early", Status.MAXITER: "at last epoch", Status.DIVERGED: "diverged"}


def training_facts(schedule: Schedule, status: Status, n_epochs: int, best_epoch: int) -> Facts:
    return {
        "Method": "Adam" if schedule.method == "adam" else "SGD",
        "Learning rate": f"{float(schedule.peak_rate):g}",
        "Batch size": schedule.batch_size,
        "Epochs run": f"{n_epochs} of {schedule.epochs}",
        "Stopped": _STOPPED[status],
        "Epoch kept": str(best_epoch),
    }


def layers(graph: nn.Graph) -> TextTable:
    table = graph.table()
    by_name = graph.layers
    rows = [
        [name, _settings(by_name.get(name)), _format_sizes(shape), format_count(count), sources]
        for name, _, sources, shape, count in table.itertuples()
    ]
    is_chain = list(table.sources[1:]) == list(table.index[:-1])
    headings = ["layer", "settings", "output", "parameters"]
    if not is_chain:
        headings.append("from")
    return TextTable(headings, [row[: len(headings)] for row in rows])


def _settings(layer: Layer | None) -> str:
    match layer:
        case nn.Convolution(_, size, stride, padding):
            parts = [_format_sizes(size)]
            if stride != (1, 1):
                parts.append(f"stride {_format_sizes(stride)}")
            if padding != (0, 0):
                parts.append(f"padding {_format_sizes(padding)}")
            return ", ".join(parts)
        case nn.MaxPool(size, stride):
            return _format_sizes(size) + (
                f", stride {_format_sizes(stride)}" if stride != size else ""
            )
        case nn.Activation(function):
            return function
        case nn.Dropout(rate):
            return f"rate {rate:g}"
    return ""


def _format_sizes(sizes: object) -> str:
    return "x".join(map(str, sizes)) if isinstance(sizes, tuple) else str(sizes)


def scores(coding: LabelCoding, training: ImageScore, held_out: ImageScore | None) -> TextTable:
    errors = ["error"] if coding.length is None else ["string error", "character error"]
    rows = [
        [
            name,
            format_count(score.nobs),
            format_number(score.deviance / score.nobs),
            format_number(score.kl_divergence / score.nobs),
            *(f"{share:.2%}" for share in (score.error, score.character_error)[: len(errors)]),
        ]
        for name, score in [("training", training), ("held out", held_out)]
        if score is not None
    ]
    return TextTable(["", "images", "mean deviance", "mean KL", *errors], rows)


def notes(coding: LabelCoding, held_out: ImageScore | None, best_epoch: int) -> list[str]:
    length = coding.length
    classes = coding.classes
    if length is None:
        notes = [f"Labels are {len(classes):,} classes: {listed(classes, most=10)}."]
    else:
        notes = [
            f"Labels are strings of length {length}, with a softmax at each position over "
            f"{len(classes):,} characters: {listed(classes, most=10)}."
        ]
    if held_out is None:
        notes.append("No images were held out; use evaluate() on fresh ones to judge the fit.")
    else:
        notes.append(
            "The held-out images chose the epoch, so their figures are a little optimistic."
        )
    if best_epoch == 0:
        notes.append("No epoch improved on the start: these weights are untrained.")
    return notes
