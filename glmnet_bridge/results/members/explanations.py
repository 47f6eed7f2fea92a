"""Why a row has its prediction."""

from typing import Any, Literal

import pandas as pd

from glmnet_bridge._typing import Label, RowValues, TableLike
from glmnet_bridge.errors import check_choice, check_count, check_flag
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.results.explanation import (
    by_variable,
    explanation,
    largest,
    mean_falls,
    of_one_predictor,
    own_background,
    summarised,
    what_is_predicted,
)
from glmnet_bridge.results.members.responses import ResponseMembers
from glmnet_bridge.results.parts.random_effects import with_random


class ExplanationMembers(ResponseMembers):
    """The Shapley values of one fit, or their average over the fits of several imputations."""

    def explain(
        self,
        rows: TableLike | None = None,
        *,
        background: TableLike | None = None,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
        random: bool = True,
    ) -> pd.DataFrame:
        """Split each row's linear predictor into a base and a contribution from each variable.

        The contributions are interventional Shapley values against the training rows. They are
        exact for terms of one variable and for ordinary interactions, and estimated for a network.
        A row's values are always the same, whatever rows are beside it.

        Parameters
        ----------
        rows : table, optional
            By default, the rows that the fit used.
        background : table, optional
            Rows to compare with in place of the training rows, such as the applicants who were
            accepted. They need no response.
        offset, exposure, unseen
            As for `predict`.
        random : bool
            If false, random effects are zero, and their groupings are not read.

        Returns
        -------
        DataFrame
            A column for each raw variable, groupings and offsets included, and `base`, the mean
            linear predictor of the background. Each row adds up to ``predict(which="linear")``.
            With several linear predictors, the columns are by predictor and then by variable. A
            variable that is itself named "base" has its name in backticks.

        Notes
        -----
        A product of more than six variables is approximated, as is a function of several such as
        ``I(a > b)``. A term must be defined when its variables are taken from different rows. So
        ``np.log(price - loan)`` may be refused: compute it as a column. A row with no finite linear
        predictor gets NaN, and separated rows are left out of the background.

        A grouping such as ``school:class`` counts as one variable. Matched sets are explained in
        log odds, up to a constant for each set. A Cox model is explained in the log of the relative
        hazard, with no column for strata. A pooled fit averages its imputations' explanations. For
        a product, explain its ``frequency`` and its ``severity``, which add up under the log link.

        At a point on a path, an interaction's cells of under five rows are pooled in the
        background. For a fit on Dask, interactions, groupings, offsets and networks are compared
        with a sample of the training rows. A file from a release before 0.3 needs `background`, or
        its training rows.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"y": [1, 2, 5, 6], "x": [0, 1, 0, 1], "g": list("aabb")}
        >>> fit = gb.fit("y ~ x + g", table, family="gaussian")
        >>> fit.explain({"x": [0], "g": ["b"]}).round(2)
             x    g  base
        0 -0.5  2.0   3.5
        """
        tables = []
        for fit in self._fits_for(rows):
            view = with_random(fit, check_flag("random", random), default=True)
            summary = (
                own_background(fit) if background is None else summarised(view, background, unseen)
            )
            tables.append(explanation(view, summary, rows, offset, exposure, unseen))
        first, *others = tables
        return sum(others, first) / len(tables) if others else first

    def reasons(
        self,
        rows: TableLike | None = None,
        top: int = 3,
        *,
        direction: Literal["raise", "lower"] = "raise",
        outcome: Label = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Name the variables that raise each row's prediction most, by `explain`.

        Parameters
        ----------
        rows : table, optional
            By default, the rows that the fit used.
        top : int
            How many to name.
        direction : {"raise", "lower"}
            Pass "lower" if the modelled event is the good outcome, such as repayment, or if the
            prediction is of the time that a row survives.
        outcome : optional
            Which linear predictor, if `explain` gives several.
        **options
            Those of `explain`.

        Returns
        -------
        DataFrame
            `reason_1`, `reason_2` and so on, strongest first. A variable that moves the prediction
            the other way is never a reason, so a row with too few has missing values. The
            table's corner says what they are reasons for.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"y": [1, 2, 5, 6], "x": [0, 1, 0, 1], "g": list("aabb")}
        >>> fit = gb.fit("y ~ x + g", table, family="gaussian")
        >>> fit.reasons({"x": [1], "g": ["b"]}, top=2)
        raising y reason_1 reason_2
        0                g        x
        """
        count = check_count("top", top)
        check_choice("direction", direction, ("raise", "lower"))
        table = by_variable(of_one_predictor(self.explain(rows, **options), outcome))
        fit = self._fits_for(rows)[0]
        is_negated = (direction == "lower") != mean_falls(fit, outcome)
        verb = "raising" if direction == "raise" else "lowering"
        title = f"{verb} {what_is_predicted(fit, outcome)}"
        return largest(-table if is_negated else table, count).rename_axis(columns=title)
