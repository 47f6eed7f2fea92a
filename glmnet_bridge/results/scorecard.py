"""A logistic model as a table of whole points."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from glmnet_bridge._typing import TableLike
from glmnet_bridge.errors import DataError, FormulaError, check_choice, listed
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.rating.points import Characteristic, Scaling, points_of
from glmnet_bridge.inference.rating.relativities import BASE, index_by_variable, level_index
from glmnet_bridge.results.exportable import Dialect, require_extra
from glmnet_bridge.results.fitted import FittedModel


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard:
    """Whole points for each level of each variable, as a fit's `scorecard` returns them.

    A row's score is the base plus the points of its levels. A higher score is a lower risk.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> loans = {"bad": [1, 0, 1, 0], "home": ["rent", "rent", "own", "own"], "n": [2, 50, 1, 50]}
    >>> card = gb.fit("bad ~ home", loans, freq_weights="n").scorecard()
    >>> card.frame["points"].to_dict()
    {('(base)', ''): 580, ('home', 'own'): 20, ('home', 'rent'): 0}
    """

    _fit: FittedModel
    _scaling: Scaling
    _base: int
    _characteristics: tuple[Characteristic, ...]

    @classmethod
    def _of(cls, fit: FittedModel, scaling: Scaling) -> "Scorecard":
        spec = fit._spec
        spec.require_row_wise(spec.design_parts)
        if spec.offset_names:
            raise FormulaError(
                f"A scorecard has no points for {listed(spec.offset_names)}. Make it a term, or to "
                "correct for sampling, fit with survey_weights=."
            )
        if fit.separated:
            raise DataError(
                f"The points of {listed(fit.separated)} would be infinite, as for a level with no "
                "events. Pool rare levels with lump(), or fit with firth=True."
            )
        if fit._domains is None:
            fit._rows()  # an old file lacks the numbers' ranges, and this says how to give them
        base, characteristics = points_of(spec, fit._components, fit._domains or {}, scaling)
        return cls(fit, scaling, base, tuple(characteristics))

    @property
    def frame(self) -> pd.DataFrame:
        """The `points`, indexed by variable and level, after the base at ``("(base)", "")``."""
        levels = {BASE: level_index([""])}
        levels |= {each.name: level_index(each.levels) for each in self._characteristics}
        points = np.concatenate([[self._base], *(each.points for each in self._characteristics)])
        return pd.DataFrame({"points": points}, index_by_variable(levels))

    def score(self, rows: TableLike | None = None, *, unseen: Unseen = "raise") -> pd.Series:
        """Return each row's total points: NaN where the fit's `predict` gives NaN.

        Parameters
        ----------
        rows : table, optional
            By default, the rows that the fit used.
        unseen : {"raise", "nan", "base"}
            As for `predict`.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> loans = {"bad": [1, 0, 1, 0], "home": list("rroo"), "n": [2, 50, 1, 50]}
        >>> gb.fit("bad ~ home", loans, freq_weights="n").scorecard().score({"home": ["o"]}).item()
        600
        """
        fit = self._fit
        new = fit._determined(fit._rows_to_predict(rows, None, None, unseen), "linear")
        used = Rows(new.source, fit._rows().frame.kept if rows is None else new.kept)
        used.unseen = {}  # any that are left are to pass as the reference level
        totals = np.full(used.n, self._base)
        with probing():  # the rows have given their warnings already
            for characteristic in self._characteristics:
                totals += characteristic.points[characteristic.codes(fit._spec, used)]
        return new.in_place(totals).rename("score")

    def to_sql(self, dialect: Dialect = "duckdb") -> str:
        """Return one SQL expression for the score, from the raw columns. It needs sqlglot.

        It is NULL in the rows for which ``score(unseen="nan")`` is NaN.

        Parameters
        ----------
        dialect : {"duckdb", "postgres", "sqlite"}

        Examples
        --------
        >>> import sqlite3
        >>> import glmnet_bridge as gb
        >>> loans = {"bad": [1, 0, 1, 0], "home": list("rroo"), "n": [2, 50, 1, 50]}
        >>> sql = gb.fit("bad ~ home", loans, freq_weights="n").scorecard().to_sql("sqlite")
        >>> database = sqlite3.connect(":memory:")
        >>> database.execute(f"SELECT {sql} FROM (SELECT 'o' AS home)").fetchall()
        [(600.0,)]
        >>> database.close()
        """
        check_choice("dialect", dialect, get_args(Dialect))
        require_extra("sqlglot", "sql")
        from glmnet_bridge.export.points import describe_score
        from glmnet_bridge.export.sql import to_sql

        fit = self._fit
        has_singles = dialect != "sqlite"
        prediction = fit._prediction_to_export("mean", None, None, None, True, has_singles)
        score = describe_score(
            prediction, fit._spec, self._base, self._characteristics, has_singles
        )
        return to_sql(score, dialect)

    def __repr__(self) -> str:
        points, odds, pdo = self._scaling
        event = self._fit._spec.response_name
        event += "" if self._fit.event is None else f" = {self._fit.event}"
        return (
            f"Scorecard: {points:g} points are odds of {odds:g} to 1 against {event}, and {pdo:g} "
            f"more double them.\n{self.frame.to_string(max_rows=200)}"
        )
