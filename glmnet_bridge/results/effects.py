"""What a fit says of each variable, by averaging its predictions."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices, Label, TableLike
from glmnet_bridge.errors import DataError, check_choice, check_flag, check_positive, listed
from glmnet_bridge.families import Link
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.data.levels import label
from glmnet_bridge.formula.response_scale import response_scale
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.additive_interaction import additive_interaction
from glmnet_bridge.inference.effects.averages import Question, Settings, Subgroups, Values
from glmnet_bridge.inference.effects.caption import Caption, quantity_name
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.population import Random
from glmnet_bridge.inference.rating.one_way import classified, column_of
from glmnet_bridge.inference.ratios import GEOMETRIC_RATIO, require_ratio_of_means
from glmnet_bridge.inference.survival.horizon import Horizon, OfTime
from glmnet_bridge.inference.survival.times import Time
from glmnet_bridge.inference.tests.multiplicity import check_correction
from glmnet_bridge.inference.tests.wald import ratio_label
from glmnet_bridge.results.means import Means

Scale: TypeAlias = Literal["difference", "ratio", "odds_ratio"]
_LINKS = {"difference": "identity", "ratio": "log", "odds_ratio": "logit"}
_MOST_SUBGROUPS = 100


class Asked(NamedTuple):
    """The arguments that effects and curves share, as the user gave them."""

    at: Settings
    scale: Scale
    by: str | None
    per: float | None
    data: TableLike | None
    horizon: Horizon | None = None


class MarginalEffects(Means):
    """Effects and curves, from the `_margins` of a model or of several pooled."""

    def effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Settings = None,
        alpha: float = 0.05,
        data: TableLike | None = None,
        scale: Scale = "difference",
        by: str | None = None,
        values: Mapping[str, Sequence[Label]] | None = None,
        contrast: Literal["reference", "pairwise"] = "reference",
        correction: str | None = None,
        per: float | None = None,
        unseen: Unseen = "raise",
        random: Random = "average",
        time: Time | None = None,
        which: OfTime = "risk",
        cause: Label = None,
    ) -> pd.DataFrame:
        """Return the average marginal effect of each raw variable on the mean.

        A numeric predictor's effect is the slope of the mean, through every term that reads it. A
        factor has a row for each level, such as ``race[black]``: the change from its reference
        level. Under ``band`` or ``lump``, the levels are those of the summary. A predictor that is
        only 0 or 1 gets the change from 0 to 1. One that acts only through conditions, as in
        ``I(age >= 65)``, has a row for each band of values, such as ``age[65 to 89]``.

        Parameters
        ----------
        variables : str or list of str, optional
            By default, those in `values` if that is given, and otherwise all but `by`.
        at : dict, optional
            Values to give some variables, or the exposure, in every row. A list of values adds a
            level to the index.
        alpha : float
            The intervals cover 1 - alpha.
        data : table, optional
            Other rows to average over, which need no response. A model loaded from a file or
            fitted on Dask needs some.
        scale : {"difference", "ratio", "odds_ratio"}
            How two averages are compared. A slope becomes a ratio for one unit. The standard error
            of a ratio is that of its log. For a response such as ``log(y)``, a ratio is of the
            geometric means of y.
        by : str, optional
            Average within each level of this column. `pvalue_interaction` then tests that an
            effect is the same in all of them. For a column outside the model, pass `data`.
        values : dict, optional
            The values to compare, as in ``{"age": (50, 60)}``. The first is the reference.
        contrast : {"reference", "pairwise"}
            Compare each level with the reference, or with every other.
        correction : {"tukey", "dunnett", "holm", "bonferroni", "fdr_bh"}, optional
            Correct the p-values for each variable's number of contrasts: Tukey's method is for all
            pairs, and Dunnett's for the reference. All but the last also widen the intervals.
        per : float, optional
            Give rates for so much exposure, such as 1000 years. Rows then count by their exposure.
        unseen : {"raise", "nan", "base"}
            What becomes of rows of `data` with a level that the fit did not have: an error, leaving
            them out, or taking the reference level. The last two warn, and count the rows.
        random : {"average", True, False}
            For a mixed model: average over the population of groups, keep each row in its own
            groups, or set the random effects to zero. Only True needs groupings in `data`.
        time : number or timedelta, optional
            For a ``Surv`` response, give effects on the risk of the event by this time. The
            standard errors allow for the uncertainty of a Cox model's baseline hazard.
        which : {"risk", "survival", "rmst"}
            What is averaged at that time. "rmst" is the restricted mean survival time: the mean
            time without an event of any cause, up to `time`.
        cause : optional
            Of several competing causes, the one whose risk is wanted.

        Returns
        -------
        DataFrame
            With the columns of ``tidy()``. For a multinomial, the index begins with the class.
            Under the log link, a difference that is averaged over groups has a skewed interval, and
            its `statistic` is that of the difference as a share of the mean.

        Notes
        -----
        A date's slope is per day. If a variable also enters the offset, its effect includes the
        change in the offset. Where there is no usable derivative, the effect is the change per unit
        over one standard deviation, centred on each value. That applies to a variable in both a
        step function and a continuous term, in very many steps, or under a root where it can be
        zero.

        Each row counts by its weight, trials and frequency. A ratio of geometric means needs
        ``log``, ``log2`` or ``log10`` in the formula, so do not take the log beforehand.

        Standard errors come from the delta method under the fit's ``cov_type``, and treat the
        predictors as fixed. The test in `pvalue_interaction` does allow for their sampling
        variation, and is on the `scale` asked for. A point on a penalised path has no standard
        errors. An effect that needs an aliased coefficient, or is that of a separating numeric
        predictor, is NaN. A separated level has its limiting effect, and no standard error.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import spector
        >>> fit = gb.fit("GRADE ~ GPA + TUCE + PSI", spector.load_pandas().data)
        >>> fit.effects()["estimate"].round(3).to_dict()
        {'GPA': 0.363, 'TUCE': 0.012, 'PSI': 0.358}
        >>> fit.effects("PSI", scale="ratio")["estimate"].round(2).to_dict()
        {'PSI': 2.99}
        """
        check_choice("contrast", contrast, ("reference", "pairwise"))
        check_correction(correction, contrast)
        asked = Asked(at, scale, by, per, data, Horizon.given(time, which, cause))
        fit = self._for_question(asked, random)
        margins = fit._margins(data, unseen)
        chosen = _checked_values(values)
        question = fit._question(asked)
        if variables is None:
            of_mean = self._spec.mean_variables or self._spec.variables
            variables = list(chosen) or [name for name in of_mean if name != by]
        names = [variables] if isinstance(variables, str) else list(variables)
        if unused := [name for name in chosen if name not in names]:
            raise ValueError(f"values= has {listed(unused)}, which is not among the variables.")
        table = margins.effects(names, question, chosen, contrast == "pairwise", correction, alpha)
        rows = Scenario.of(margins.frame)
        references = dict.fromkeys(names, "")
        float_factors = []
        for name in names:
            if name in chosen or not (levels := rows.levels(name)):
                continue
            if contrast == "reference":
                references[name] = label(levels[0])
            if any(isinstance(level, float) for level in levels):
                float_factors.append(name)
        caption = fit._caption(asked, alpha, correction, references)
        caption = caption._replace(float_factors=tuple(float_factors))
        return caption.attached_to(fit._labelled_effects(table, scale, per, correction))

    def effect_curve(
        self,
        variable: str,
        values: Values = None,
        *,
        points: int = 50,
        at: Settings = None,
        alpha: float = 0.05,
        data: TableLike | None = None,
        reference: Label = None,
        scale: Scale = "difference",
        by: str | None = None,
        per: float | None = None,
        unseen: Unseen = "raise",
        simultaneous: bool = False,
        random: Random = "average",
        time: Time | None = None,
        which: OfTime = "risk",
        cause: Label = None,
    ) -> pd.DataFrame:
        """Return the average prediction as one variable moves, with a band.

        Parameters
        ----------
        variable : str
        values : list, optional
            By default a factor's levels, those of ``band`` or ``lump``, or up to `points` values
            over a numeric predictor's training range.
        points : int
        reference : optional
            Compare each average with that at this value, where the band then closes. For a ratio,
            a factor's reference level is the default.
        simultaneous : bool
            By default the band is pointwise. If true, it holds the whole curve at once, and both
            it and the standard errors allow for what any smooths may have flattened.
        at, alpha, data, scale, by, per, unseen, random, time, which, cause
            As for `effects`.

        Returns
        -------
        DataFrame
            Indexed by value, with `estimate`, `std_error`, `conf_low` and `conf_high`. For a
            multinomial, the index begins with the class.

        Notes
        -----
        The interval for a probability is computed on the logit scale, and that for a mean under the
        log link on the log scale. Each class or subgroup gets its own simultaneous band, which does
        not allow for a peak that is too sharp for a smooth's ``k``. With an exposure such as
        "years", ``at={"years": 1}`` gives the average over rows if each had one unit.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import spector
        >>> fit = gb.fit("GRADE ~ GPA + TUCE + PSI", spector.load_pandas().data)
        >>> fit.effect_curve("PSI")["estimate"].round(3).to_dict()
        {0.0: 0.18, 1.0: 0.537}
        >>> ratios = fit.effect_curve("GPA", [3, 3.5], reference=3, scale="ratio")
        >>> ratios["estimate"].round(2).tolist()
        [1.0, 1.89]
        """
        asked = Asked(at, scale, by, per, data, Horizon.given(time, which, cause))
        fit = self._for_question(asked, random)
        margins = fit._margins(data, unseen)
        return fit._curve(margins, variable, values, points, reference, asked, alpha, simultaneous)

    def reri(
        self,
        first: str,
        second: str,
        *,
        values: Mapping[str, Sequence[Label]] | None = None,
        scale: Scale = "ratio",
        at: Settings = None,
        alpha: float = 0.05,
        data: TableLike | None = None,
        unseen: Unseen = "raise",
        random: Random = "average",
        time: Time | None = None,
        which: OfTime = "risk",
        cause: Label = None,
    ) -> pd.DataFrame:
        """Return the relative excess risk due to the interaction of two exposures.

        It is RR(both) - RR(first alone) - RR(second alone) + 1, from averaged predictions. Zero
        means that their excess risks add up.

        Parameters
        ----------
        first, second : str
            Variables of two values, unless `values` chooses two.
        values : dict, optional
            The unexposed and the exposed value, as in ``{"age": (40, 60)}``.
        scale : {"ratio", "odds_ratio"}
            Odds ratios stand in for risk ratios in a case-control study of a rare outcome.
        at, alpha, data, unseen, random, time, which, cause
            As for `effects`.

        Returns
        -------
        DataFrame
            The three ratios, then `RERI`, and the `attributable proportion` of the joint risk.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> table = {"ill": [10, 20, 30, 80], "well": [90, 80, 70, 20]}
        >>> table |= {"a": [0, 1, 0, 1], "b": [0, 0, 1, 1]}
        >>> gb.fit("ill + well ~ a * b", table).reri("a", "b")["estimate"].round(2).tolist()
        [2.0, 3.0, 8.0, 4.0, 0.5]
        """
        check_choice("scale", scale, ("ratio", "odds_ratio"))
        asked = Asked(at, scale, None, None, data, Horizon.given(time, which, cause))
        fit = self._for_question(asked, random)
        margins = fit._margins(data, unseen)
        chosen = _checked_values(values)
        if first == second or chosen.keys() - {first, second}:
            raise ValueError("Name two different variables, and in values= no others.")
        question = fit._question(asked)
        table = additive_interaction(margins, (first, second), chosen, question, alpha)
        labels = [ratio_label("three ratios"), *fit._effect_labels]
        return table.rename_axis(columns=", ".join(labels))

    @abstractmethod
    def _for_effects(self, random: Random) -> Self:
        """Return this fit with any random effects treated as `random` says."""

    @abstractmethod
    def _for_question(self, asked: Asked, random: Random) -> Self:
        """Do as `_for_effects` does, and put what is asked of any time in place of the mean."""

    @abstractmethod
    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins: ...

    @abstractmethod
    def _allowing_for_smoothness(self, margins: Margins) -> Margins: ...

    @abstractmethod
    def _per_unit(self, asker: str) -> DesignSpec: ...

    @property
    def _effect_labels(self) -> list[str]:
        """What a table of effects must say of itself."""
        return []

    def _curve(
        self,
        margins: Margins,
        variable: str,
        values: Values,
        points: int,
        reference: Label,
        asked: Asked,
        alpha: float,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        question = self._question(asked)
        if check_flag("simultaneous", simultaneous):
            margins = self._allowing_for_smoothness(margins)
        if reference is None and asked.scale != "difference":
            if not (levels := Scenario.of(margins.frame).levels(variable)):
                raise ValueError(f"A ratio needs reference=: the {variable!r} at which it is 1.")
            reference = levels[0]
        table = margins.curve(variable, values, points, question, reference, alpha, simultaneous)
        return self._labelled_effects(table, asked.scale, asked.per)

    def _question(self, asked: Asked) -> Question:
        at, scale, by, per, data, horizon = asked
        check_choice("scale", scale, _LINKS)
        if horizon is not None and per is not None:
            raise ValueError("time= gives a risk and per= gives a rate. Pass one of them.")
        if per is not None:
            check_positive("per", per)
            self._per_unit("per=")
            if scale == "odds_ratio":
                raise ValueError("A rate has no odds. With per=, pass scale='ratio'.")
        subgroups = None if by is None else Subgroups(by, partial(_split, name=by, data=data))
        link = self._link_for(scale) if horizon is None else Link(_LINKS[horizon.allowed(scale)])
        response = response_scale(self._spec)
        if scale == "ratio":
            require_ratio_of_means(response)
            if response.log_base is not None:  # a difference of mean logs is the log of a ratio
                log_unit = math.log(response.log_base)
                return Question(at, by=subgroups, of_logs=True, log_unit=log_unit)
        return Question(at, link, subgroups, per)

    def _link_for(self, scale: Scale) -> Link:
        if scale == "odds_ratio" and self._spec.response.kind in ("numeric", "survival"):
            raise ValueError("Only a probability has odds. For this family, pass scale='ratio'.")
        return Link(_LINKS[scale])

    def _caption(
        self, asked: Asked, alpha: float, correction: str | None, references: dict[str, str]
    ) -> Caption:
        quantity = quantity_name(self._spec, asked.scale, is_rate=asked.per is not None)
        if asked.scale == "ratio" and response_scale(self._spec).log_base is not None:
            quantity = GEOMETRIC_RATIO
        if asked.horizon is not None:
            quantity = asked.horizon.name(asked.scale)
        if asked.scale == "difference" and asked.per is not None:
            quantity += f" per {asked.per:,g}"
        notes = [", ".join(["Average marginal effects", *self._effect_labels]) + "."]
        held = [(k, v) for k, v in (asked.at or {}).items() if not pd.api.types.is_list_like(v)]
        if held:
            notes.append(f"At {', '.join(f'{name} = {value}' for name, value in held)}.")
        is_ratio = asked.scale != "difference"
        return Caption(quantity, alpha, is_ratio, correction, tuple(notes), references)

    def _labelled_effects(
        self, table: pd.DataFrame, scale: Scale, per: float | None, correction: str | None = None
    ) -> pd.DataFrame:
        labels = [scale.replace("_", " ")] * (scale != "difference")
        if scale == "ratio" and response_scale(self._spec).log_base is not None:
            labels = [GEOMETRIC_RATIO.lower()]
        labels = [ratio_label(label) for label in labels]
        labels += [f"per {per:,g}"] if per is not None and not labels else []
        labels += [f"{correction} correction"] if correction else []
        return table.rename_axis(columns=", ".join(labels + self._effect_labels) or None)


def _checked_values(values: Mapping[str, Sequence[Label]] | None) -> dict[str, Sequence[Label]]:
    if values is None:
        return {}
    if not isinstance(values, Mapping) or not all(
        pd.api.types.is_list_like(listed) and len(set(listed)) == len(listed) > 1
        for listed in values.values()
    ):
        raise ValueError(
            "values must give variables two or more different values, as in {'age': (50, 60)}; "
            f"got {values!r}."
        )
    return {name: list(listed) for name, listed in values.items()}


def _split(frame: ModelFrame, name: str, data: TableLike | None) -> dict[Label, Indices]:
    if not isinstance(name, str):
        raise TypeError(f"by= must be the name of one column; got {name!r}.")
    count = len(frame.y)
    codes, labels = classified(column_of(frame, name, data), np.ones(count), count)
    if len(labels) > _MOST_SUBGROUPS:
        raise DataError(
            f"by={name!r} has {len(labels):,} values, over the limit of {_MOST_SUBGROUPS}. Cut it "
            "into bands, as a column of the table that you pass as data=."
        )
    return {level: np.flatnonzero(codes == k) for k, level in enumerate(labels)}
