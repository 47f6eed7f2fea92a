"""How much of a network's gain another model keeps, on rows that all are refitted without."""

import numpy as np

from glmnet_bridge._typing import Label
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.folds import NEVER, keeping_sets_whole, split_rows
from glmnet_bridge.results.held_out import cross_validate, paired_margin
from glmnet_bridge.results.parts.distilled import DistilledPart

_FOLDS = 5
_AMPLE = 20_000  # held-out observations, after which no more folds are refitted


def measure_share(
    glm: FormulaResults,
    network: FormulaResults,
    own: FormulaResults,
    seed: int,
    progress: bool | None,
) -> DistilledPart:
    fits: dict[Label, FormulaResults] = {"The GLM": glm, "The network": network, own.formula: own}
    frames = {name: fit._rows().frame for name, fit in fits.items()}
    frame = network._rows().frame
    clusterings = keeping_sets_whole(frame.observations.clusterings, frame)
    n_units = int(clusterings[0].max()) + 1 if clusterings else int(own.nobs)
    n_folds = min(_FOLDS, n_units)
    split = split_rows(list(frames.values()), n_folds, clusterings, seed)
    n_used = -(-_AMPLE * n_folds // int(own.nobs))
    used = np.unique(split.folds[split.folds != NEVER])[:n_used]
    split = split._replace(folds=np.where(np.isin(split.folds, used), split.folds, NEVER))
    arranged = {name: split.arrange(frame) for name, frame in frames.items()}
    records = cross_validate(fits, arranged, split, progress)
    deviances = np.array([record.deviances for record in records.values()])
    scored = np.flatnonzero(np.isfinite(deviances).all(axis=0))
    copies = np.ones(len(scored)) if split.copies is None else split.copies[scored]
    groups = [clusters[scored] for clusters in clusterings]
    gains = deviances[0, scored] - deviances[1, scored]
    margin = paired_margin(gains, copies, groups, n_folds, 0.05)
    count = float(copies.sum())
    of_glm, of_network, of_own = (deviances[:, scored].sum(axis=1) / count).tolist()
    return DistilledPart(of_glm, of_network, of_own, margin, count)
