"""The rows that a model was fitted to."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.distributed import is_dask_frame, needs_memory
from glmnet_bridge.errors import DataError, DataWarning, public_call, warn
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.families import Binomial, Custom, Family
from glmnet_bridge.families.links import RATIO_LINKS
from glmnet_bridge.formula import DesignSpec, ModelFrame, build_frame, caller_namespace
from glmnet_bridge.formula.domains import learn_domains
from glmnet_bridge.models.offsets import count_offsets, warn_of_repeated_offset


class RowCounts(NamedTuple):
    """How many rows were used and left out. `nobs` counts frequency weights."""

    nobs: float
    n_rows: int
    n_missing: int
    n_zero_weight: int


@dataclass(frozen=True, eq=False)
class Training:
    """A spec, the rows under it as a dataset, and their `origin`: a model frame or a Dask frame."""

    spec: DesignSpec
    data: Dataset
    counts: RowCounts
    origin: Any

    @property
    def in_memory(self) -> bool:
        return isinstance(self.origin, ModelFrame)

    @property
    def frame(self) -> ModelFrame:
        """The rows themselves, for work that cannot be done as a sum over partitions."""
        if not self.in_memory:
            raise needs_memory(public_call())
        return self.origin

    def domains(self) -> dict[str, tuple[Any, ...]]:
        """Return the fields of each number's `Domain`, as a file can hold them."""
        found = learn_domains(self.representative_rows())
        return {name: tuple(domain) for name, domain in found.items()}

    def representative_rows(self) -> ModelFrame:
        """Return the rows or, if they are partitioned, a sample that includes their extremes."""
        if self.in_memory:
            return self.origin
        from glmnet_bridge.distributed.sampling import sample_with_extremes

        return self.spec.other_rows(sample_with_extremes(self.spec, self.origin))

    @classmethod
    def of(cls, frame: ModelFrame) -> "Training":
        n_rows = len(frame.y)
        nobs = n_rows if frame.freq_weights is None else float(frame.freq_weights.sum())
        nobs = int(nobs) if nobs == int(nobs) else nobs
        counts = RowCounts(nobs, n_rows, frame.n_missing, frame.n_zero_weight)
        return cls(frame.spec, Observations.of(frame), counts, frame)

    def require_same(self, counts: RowCounts, mark: tuple[float, float]) -> None:
        """Refuse to stand for rows that had other counts, or another `fingerprint`."""
        if self.counts.n_rows != counts.n_rows:
            fault = f"it used {counts.n_rows:,} rows, and these give {self.counts.n_rows:,}"
        elif math.dist(self.data.total(fingerprint), mark) > 1e-12 * (counts.n_rows + 100):
            fault = "some of their values differ"
        else:
            return
        raise DataError(f"These are not the rows that the model was fitted to: {fault}.")


def fingerprint(part: Observations) -> tuple[float, float]:
    """Give each row an angle that depends on all its values, and add up the unit vectors.

    Unlike a hash, this survives reordering, partitioning and rounding. Saved models hold it, so
    it must never change.
    """
    design = part.design
    vectors = enumerate([part.y, part.weights, part.offset, part.frequencies], start=-4)
    angles = np.zeros(part.n_rows)
    for position, values in [*vectors, *design.dense]:
        if values is not None:
            angles += (2 + math.sin(position)) * np.arcsinh(design.used(values), dtype=np.float64)
    for block in design.coded:
        turns = np.sqrt(design.used(block.codes).astype(np.float64) + 2)
        if block.multiplier is not None:
            turns += np.arcsinh(design.used(block.multiplier), dtype=np.float64)
        angles += (2 + math.sin(block.positions[0])) * turns
    return float(np.cos(angles).sum()), float(np.sin(angles).sum())


def read_training(formula: str, data: Any, family: Family | None, **arguments: Any) -> Training:
    """Build the rows for a family, or with None for classes. `arguments` are `build_frame`'s."""
    kind: Any = (
        "classes" if family is None else "binomial" if isinstance(family, Binomial) else "numeric"
    )
    arguments |= {"response": kind, "namespace": caller_namespace()}
    if is_dask_frame(data):
        from glmnet_bridge.distributed.reading import read_partitions

        spec, partitions, census = read_partitions(formula, data, **arguments)
        nobs = int(census.nobs) if census.nobs == int(census.nobs) else census.nobs
        training = Training(spec, partitions, RowCounts(nobs, *census[1:]), data)
    else:
        training = Training.of(build_frame(formula, data, **arguments))
    if kind == "numeric":
        assert family is not None
        _check_response(training, family)
    if family is not None and not family.estimates_scale and not isinstance(family, Custom):
        _check_counts(training, family)
    if family is not None and "exposure" in training.spec.arguments:
        _check_exposure(family)
    if family is not None and count_offsets(training.spec) > 1:
        warn_of_repeated_offset(training.representative_rows())
    return training


def _outside(part: Observations, family: Family) -> tuple[int, Floats]:
    outside = part.y[~family._supports(part.y)]
    return len(outside), outside[:1]


def _check_response(training: Training, family: Family) -> None:
    counts, examples = zip(*training.data.gather(_outside, family), strict=True)
    if not sum(counts):
        return
    example = np.concatenate(examples)[0]
    way_out = "family='tweedie', which allows zeros" if example == 0 else "family='gaussian'"
    raise DataError(
        f"The {family.name} family needs {family._support}, but {training.spec.response_name!r} "
        f"has {sum(counts):,} other value{'s' * (sum(counts) > 1)}, such as {example:g}. "
        f"Correct or drop those rows, or pass {way_out}."
    )


def _check_exposure(family: Family) -> None:
    if family.link.name not in RATIO_LINKS:
        warn(
            f"The log of exposure= is added to the linear predictor, so under the "
            f"{family.link.name} link the mean is not proportional to it. Pass link='log', or if "
            "that sum is what you mean, pass the log as offset=.",
            DataWarning,
        )


def _has_fractions(part: Observations) -> int:
    """Say whether the counts are fractional, both as given and times their prior weights."""
    if (part.y == np.rint(part.y)).all():
        return 0
    counts = part.y * (part.prior_weights() if part.trials is None else part.trials)
    return int(not np.allclose(counts, np.rint(counts), rtol=1e-9, atol=0.01))


def _check_counts(training: Training, family: Family) -> None:
    if training.data.total(_has_fractions):
        binomial = isinstance(family, Binomial)
        warn(
            f"The {'successes' if binomial else 'counts'} in {training.spec.response_name!r} are "
            f"not whole numbers, so the {family.name} variance and standard errors may not hold. "
            f"Pass the {'trials as weights=' if binomial else 'counts with exposure='}, or use "
            f"family='quasi{'binomial' if binomial else 'poisson'}'.",
            DataWarning,
        )
