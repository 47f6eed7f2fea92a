"""Saving: each kind of results declares the schema of what it holds."""

import os
from pathlib import Path
from typing import Any, ClassVar, Self

from glmnet_bridge._typing import Functions, Plain
from glmnet_bridge.storage.files import write_model
from glmnet_bridge.storage.schema import Field, Record, Schema

_DESCRIPTIONS = {
    "circuit": "a circuit",
    "comparison": "a comparison",
    "images": "an image network",
    "mcculloch-pitts": "a McCulloch-Pitts neuron",
    "path": "a whole path",
    "product": "a product of two means",
}


class Savable:
    """A dataclass that files know as `_kind`, and whose fields they hold as `_schema` says."""

    _kind: ClassVar[str]
    _schema: ClassVar[Schema]

    @property
    def _description(self) -> str:
        """The kind of results, as messages name it."""
        return _DESCRIPTIONS.get(self._kind, f"a {self._kind} fit")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with no pickle and no training rows in it, for `glmnet_bridge.load`.

        A file already at `path` is replaced only once the new one is whole.

        Notes
        -----
        Beside the estimates and the summary's figures, the file holds each factor's levels, and
        each group's label, effect and size. Of a numeric predictor it holds the minimum, maximum
        and standard deviation, any means, medians and knots, and the edges of each band with one
        value in it. A time to an event adds the last follow-up time, and a Cox model every distinct
        event time. Each decile of the predictions is placed midway between two of them.
        Explanations add the mean of each term, the share of rows in each cell of an interaction,
        and synthetic rows. A network's follow each variable's distribution and their rank
        correlations.

        Your own variables are kept if the formula reads them: of an object, only the attributes
        that it names. A Polars or PyArrow column comes back as a pandas Series.

        Labels that are not a level of any term are left out, except in three cases. A Categorical
        keeps all its categories if a term could depend on them, as ``g.cat.codes`` does. A
        network's summary has a row for each label that a term such as ``g.isin(...)`` reads. A term
        such as ``I((g == "a") * x)`` keeps the labels that at least five rows share. Clusters'
        scores are left out too, but the covariance reveals those of a cluster that alone links
        several levels.

        A comparison drops its rows and predictions. A perceptron drops ``params_history``, since
        its updates would reveal training rows. A formula that could not be loaded, such as one that
        calls ``.apply``, is refused: move that part into a function of your own.

        Examples
        --------
        >>> import tempfile
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/risk.gb")
        ...     gb.load(f"{folder}/risk.gb").params.equals(fit.params)
        True
        """
        write_model(Path(path).expanduser(), Saved().write(self))

    def _saved(self) -> Plain:
        return Record(type(self), **self._schema).write(self)

    @classmethod
    def _restored(cls, saved: Plain, functions: Functions) -> Self:
        return Record(cls, **cls._schema).read(saved, functions)

    @classmethod
    def _layout(cls) -> Plain:
        return Record(cls, **cls._schema).describe()


class Saved(Field):
    """Results of one of some kinds, which the key "kind" tells apart."""

    def __init__(self, *kinds: type[Savable]) -> None:
        self.kinds = {each._kind: each for each in kinds}

    def write(self, value: Savable) -> Plain:
        return {"kind": value._kind, **value._saved()}

    def read(self, saved: Plain, functions: Functions) -> Any:
        rest = {key: each for key, each in saved.items() if key != "kind"}
        return self.kinds[saved["kind"]]._restored(rest, functions)

    def describe(self) -> Plain:
        return {f"kind {name}": each._layout() for name, each in self.kinds.items()}
