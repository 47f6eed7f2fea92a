"""Predictions outside Python: as SQL, or as an ONNX graph."""

from __future__ import annotations

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from glmnet_bridge._typing import Label
from glmnet_bridge.errors import (
    DataError,
    FormulaError,
    check_choice,
    check_flag,
    described,
    listed,
    public_call,
)
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.results.prediction import OfPart, check_which
from glmnet_bridge.results.savable import Savable

if TYPE_CHECKING:
    from glmnet_bridge.export.description import Description
    from glmnet_bridge.export.graph import OpNode

Dialect: TypeAlias = Literal["duckdb", "postgres", "sqlite"]
Exported: TypeAlias = Literal["mean", "rate", OfPart]


class Exportable(Savable):
    """A fit whose prediction can be described, and so written in another language."""

    def to_sql(
        self,
        dialect: Dialect = "duckdb",
        *,
        which: Exported = "mean",
        outcome: Label = None,
        offset: str | None = None,
        exposure: str | None = None,
        random: bool = True,
    ) -> str:
        """Return one SQL expression for the mean, from the raw columns. It needs sqlglot.

        It is NULL in rows for which `predict` gives no number: those with a missing value or an
        unseen level, or in which a term is not finite. A Cox model's is its linear predictor.

        Parameters
        ----------
        dialect : {"duckdb", "postgres", "sqlite"}
        which : {"mean", "rate", "prob-zero", "prob-main", "mean-main", "mean-nonzero"}
            "rate" is the mean for one unit of exposure. The last four are for a fit with ``zero=``
            or ``hurdle=``, as in `predict`.
        outcome : optional
            The class whose probability is wanted, if the response has several, or the cause.
        offset, exposure : str, optional
            The columns that hold them. Needed if the fit had them as values.
        random : bool
            If false, random effects are zero, and their groupings are not read.

        Notes
        -----
        A term may use ``C``, ``center``, ``scale``, ``standardize``, ``bs``, ``cr``, ``cc``,
        ``te``, ``ns``, ``poly``, ``band``, ``lump``, ``cbind``, ``offset`` and ``pd.cut``, with
        arithmetic, comparisons and logical operators. It may use logs, exponentials, roots,
        ``abs``, ``sin``, ``cos`` and ``tan``, and NumPy's ``arctan``, ``tanh``, ``arcsinh``,
        ``sign``, ``floor``, ``ceil``, ``trunc``, ``round``, ``minimum``, ``maximum``, ``clip``,
        ``where``, ``select``, ``isin``, ``digitize`` and ``interp``. It may call the methods
        ``isin``, ``between``, ``clip``, ``round``, ``abs``, ``astype``, ``where``, ``mask``,
        ``fillna``, ``replace``, and ``map`` by a table. Statistics such as ``x.mean()`` keep their
        training values.

        A stored NaN is a missing value, and a value that could overflow gives NULL. A ``REAL``
        column is compared in single precision, so 0.7 is not below a band's edge at 0.7. Arithmetic
        is in double precision, though integers that are levels keep every digit. Text matches
        exactly, under any collation, and PostgreSQL's ``char(n)`` with or without its padding. A
        timestamp without a time zone is in UTC. A date in a term is in the zone that its column had
        in the fit.

        PostgreSQL needs numbers to have a numeric type. SQLite needs its mathematical functions,
        from version 3.35. There, a date is ISO text or blank, a duration is a number of days, and
        text that cannot be read gives NULL.

        An expression may have a million characters. That holds a factor of 15,000 levels, or a
        network with two layers of 16 units on 20 inputs. SQLite also limits how deeply it is
        nested.

        Examples
        --------
        >>> import sqlite3
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
        >>> database = sqlite3.connect(":memory:")
        >>> query = f"SELECT ROUND({fit.to_sql('sqlite')}, 3) FROM (SELECT 1 AS x)"
        >>> database.execute(query).fetchall()
        [(6.5,)]
        >>> database.close()
        """
        check_choice("dialect", dialect, get_args(Dialect))
        require_extra("sqlglot", "sql")
        from glmnet_bridge.export.sql import to_sql

        has_singles = dialect != "sqlite"
        description = self._prediction_to_export(
            which, outcome, offset, exposure, random, has_singles
        )
        if description.classes:
            raise ValueError(
                "A SQL expression has one value, and this model has a prediction for each of "
                f"{listed(description.classes)}. Choose one with outcome=."
            )
        return to_sql(description, dialect)

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        which: Exported = "mean",
        outcome: Label = None,
        offset: str | None = None,
        exposure: str | None = None,
        random: bool = True,
    ) -> None:
        """Write the prediction as an ONNX model. It needs the package onnx.

        There is an input of shape (n,) for each raw variable: strings for text, and otherwise
        doubles. The output, "mean", has a column for each of any classes. It is NaN in rows for
        which `predict` gives no number. A missing value is NaN, or for text the empty string.

        Parameters
        ----------
        path : str or path
        which, outcome, offset, exposure, random
            As for `to_sql`.

        Notes
        -----
        A Boolean is 0 or 1, a duration is in days, and a date is in days since 1970 in UTC. A
        column is compared in single precision only if the fit had it as float32. Levels that are
        integers beyond 2⁵³ are refused. The order of any classes is the JSON list "classes" in the
        model's metadata. The graph uses opset 19 and ``ai.onnx.ml`` 4, and has been run only on
        ONNX Runtime's CPU provider.

        Examples
        --------
        >>> import tempfile
        >>> import onnxruntime
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ g", {"y": [2, 3, 6, 7], "g": list("aabb")}, family="poisson")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.to_onnx(f"{folder}/claims.onnx")
        ...     runtime = onnxruntime.InferenceSession(f"{folder}/claims.onnx")
        >>> runtime.run(["mean"], {"g": ["b", "unseen"]})[0].round(3)
        array([6.5, nan])
        """
        description = self._prediction_to_export(
            which, outcome, offset, exposure, random, has_singles=False
        )
        for spec in self._specs:
            _refuse_blank_beside_missing(spec)
        save_onnx(description, path)

    @property
    def _specs(self) -> tuple[DesignSpec, ...]:
        """Those of the formulas that the prediction reads."""
        return (self._spec,)  # type: ignore[attr-defined]

    def _prediction_to_export(
        self: Any,
        which: str,
        outcome: Label,
        offset: object,
        exposure: object,
        random: bool,
        has_singles: bool,
        known_inputs: Iterable[OpNode] = (),
    ) -> Description:
        from glmnet_bridge.export.description import describe

        if which == "linear" and getattr(self, "_spec", None) and self._spec.layout.baselines:
            which = "mean"  # a Cox model's one prediction
        check_choice("which", which, get_args(Exported))
        if isinstance(random, str) and random == "average":
            raise ValueError(
                "An average over groups is an integral, and cannot be exported. Pass random=True "
                "or random=False."
            )
        fit = _one_model(self, check_flag("random", random))
        fit = fit._without_strata() if fit._spec.layout.strata else fit
        part = which if which in get_args(OfPart) else None
        if part is not None:
            check_which(part, False, has_two_parts=bool(fit.family.zero_part_argument))
        spec = fit._per_unit("which='rate'") if which == "rate" else fit._spec
        columns = spec.row_arguments({"offset": offset, "exposure": exposure})
        if unnamed := [name for name, column in columns.items() if not isinstance(column, str)]:
            raise DataError(f"In {public_call()}(), {unnamed[0]}= must be the name of a column.")
        description = describe(spec, fit._surface, columns, has_singles, known_inputs, part)
        return description if outcome is None else description.of_class(outcome)


def _one_model(fit: Any, random: bool) -> Any:
    if hasattr(fit, "_choose_first"):
        fit._choose_first("export")
    if not hasattr(type(fit), "_surface"):
        raise ValueError(
            f"There is no family, and so no mean to export, in {described(fit)}. To use it "
            "elsewhere, save() it."
        )
    if (sets := fit._spec.layout.matched) is not None:
        raise FormulaError(
            f"{sets.call.name} cannot be exported: a row's chance depends on the rest of its set. "
            "The odds ratios are in tidy(exponentiate=True)."
        )
    if not (random or fit._spec.layout.random):
        raise ValueError("This model has no random effects, so it would ignore random=.")
    return fit if random else fit._without_random_effects()


def _refuse_blank_beside_missing(spec: DesignSpec) -> None:
    for name in spec.fills.keys() & spec.inputs.keys():
        if "" in spec.inputs[name].levels:
            raise DataError(
                f"{name!r} has a blank level and missing values, which ONNX cannot tell apart. "
                "Rename that level."
            )


def save_onnx(description: Description, path: str | os.PathLike[str]) -> None:
    require_extra("onnx", "onnx")
    from glmnet_bridge.export.onnx import write_onnx

    write_onnx(description, Path(path).expanduser())


def require_extra(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise ImportError(
            f"{public_call()}() needs {package}: pip install 'glmnet_bridge[{extra}]'."
        )
