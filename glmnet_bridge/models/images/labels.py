"""Labels as codes: a row for each image, and a column for each softmax."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import DataError, DataWarning, listed, warn


@dataclass(frozen=True)
class LabelCoding:
    """The classes; or, if labels are read by character, the characters and the strings' length."""

    classes: tuple[Any, ...]
    length: int | None = None

    @classmethod
    def learn(cls, labels: pd.Series, by_character: bool | None) -> "LabelCoding":
        """Return the coding of these labels. Classes are sorted, or in a Categorical's order."""
        if by_character is None:
            by_character = _should_read_by_character(labels)
        if by_character:
            coding = cls(tuple(sorted(set("".join(_strings(labels))))), _usual_length(labels))
        else:
            _refuse_measurements(labels)
            coding = cls(
                tuple(pd.Categorical(labels).remove_unused_categories().categories.tolist())
            )
        if len(coding.classes) < 2:
            raise DataError(
                f"The labels hold only {listed(coding.classes)}; two classes are needed."
            )
        if not by_character and len(coding.classes) > max(len(labels) / 2, 50):
            warn(
                f"There are {len(coding.classes):,} classes among {len(labels):,} images. If the "
                "labels are codes to be read digit by digit, pass them as strings of one length.",
                DataWarning,
            )
        return coding

    @property
    def shape(self) -> tuple[int, int]:
        """The number of softmaxes, and of classes in each."""
        return self.length or 1, len(self.classes)

    def encode(self, labels: pd.Series) -> Indices:
        """Return the codes, refusing labels that the network has no output for."""
        values = labels.tolist()
        if self.length is not None:
            _refuse_ragged(_strings(labels), self.length)
            values = list("".join(values))
        code_of = {value: code for code, value in enumerate(self.classes)}
        unknown = [value for value in dict.fromkeys(values) if value not in code_of]
        if unknown:
            raise DataError(
                f"The labels hold {listed(unknown)}, which the training labels did not; "
                f"those held {listed(self.classes)}."
            )
        return np.array([code_of[value] for value in values], np.int64).reshape(-1, self.shape[0])

    def decode(self, codes: Indices) -> pd.Series:
        """Return the labels that codes stand for."""
        if self.length is None:
            return pd.Series(self.classes).take(codes[:, 0]).reset_index(drop=True)
        return pd.Series(["".join(row) for row in np.array(self.classes, object)[codes]], dtype=str)

    def columns(self) -> pd.Index:
        """Return the names of the network's outputs."""
        if self.length is None:
            return pd.Index(self.classes)
        levels = [range(self.length), self.classes]
        return pd.MultiIndex.from_product(levels, names=["position", "character"])


def as_labels(labels: Any, n_images: int) -> pd.Series:
    """Return the labels as a Series, after checking that there is one for each image."""
    shape = np.asarray(labels, dtype=object).shape
    if len(shape) == 2 and shape[1] == 1:
        labels = np.asarray(labels)[:, 0]
        shape = shape[:1]
    if len(shape) != 1:
        hint = " For indicator columns, pass labels.argmax(axis=1)." if len(shape) == 2 else ""
        raise DataError(f"labels must hold a class or string for each image; got {shape}.{hint}")
    if shape[0] != n_images:
        raise DataError(f"There are {n_images:,} images and {shape[0]:,} labels.")
    series = pd.Series(labels).reset_index(drop=True)
    if series.isna().any():
        missing = np.flatnonzero(series.isna()).tolist()
        raise DataError(
            f"Labels are missing at positions {listed(missing)}; leave those images out."
        )
    if pd.api.types.infer_dtype(series) == "bytes":  # as HDF5 files hold strings
        return pd.Series([label.decode() for label in series])
    if series.dtype == object and not all(map(pd.api.types.is_scalar, series)):
        raise DataError("Each label must be one class or one string; join lists of characters.")
    return series


def _should_read_by_character(labels: pd.Series) -> bool:
    """Return whether the labels look like strings to spell out, and not like names of classes.

    Class names such as "cat" and "dog" are few, and recur.
    """
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return False
    distinct = labels.unique().tolist()
    if not all(isinstance(label, str) for label in distinct) or max(map(len, distinct)) < 2:
        return False
    if len(distinct) > max(len(labels) / 2, 2):
        return True
    length = _usual_length(labels)
    usual = [label for label in distinct if len(label) == length]
    # Spelling is chosen where it needs fewer outputs than there would be classes.
    return len(usual) > sum(len(set(column)) for column in zip(*usual, strict=True))


def _strings(labels: pd.Series) -> list[str]:
    values = labels.tolist()
    for position, value in enumerate(values):
        if not isinstance(value, str) or not value:
            raise DataError(f"Label {position} is {value!r}, which has no characters to read.")
    return values


def _usual_length(labels: pd.Series) -> int:
    return int(np.bincount([len(label) for label in labels]).argmax())


def _refuse_ragged(strings: list[str], length: int) -> None:
    ragged = [position for position, label in enumerate(strings) if len(label) != length]
    if ragged:
        raise DataError(
            f"Labels read by character must all have length {length}, and those at positions "
            f"{listed(ragged, 4)} do not: {listed((strings[i] for i in ragged), 4)}. Pad them with "
            "str.ljust or, if they name classes, fit with by_character=False."
        )


def _refuse_measurements(labels: pd.Series) -> None:
    if labels.dtype.kind != "f":
        return
    fractions = labels[labels % 1 != 0]
    if len(fractions):
        raise DataError(
            f"Labels such as {fractions.iloc[0]:g} look like measurements. If they are classes, "
            "pass pd.Categorical(labels)."
        )
