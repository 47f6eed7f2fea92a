"""A fit's estimated marginal means, as a table."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.families import Family, Gaussian
from glmnet_bridge.families.discrete import Binomial, Poisson
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.domains import Domain
from glmnet_bridge.formula.reference_grid import reference_grid, typical_values
from glmnet_bridge.formula.response_scale import response_scale
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.averages import Settings
from glmnet_bridge.inference.effects.caption import Caption, quantity_name
from glmnet_bridge.inference.effects.marginal import (
    Margins,
    Measured,
    mean_limits,
    warn_if_undetermined,
)
from glmnet_bridge.inference.effects.means import MarginalMeans
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.inference.ratios import GEOMETRIC_RATIO
from glmnet_bridge.inference.tests.multiplicity import check_correction, corrected, correction_for
from glmnet_bridge.inference.tests.wald import (
    critical_value,
    critical_values,
    exponentiated,
    wald_frame,
)

_COLUMNS = ["estimate", "std_error", "df", "conf_low", "conf_high"]
_SCALES = {"identity": "difference", "log": "ratio", "logit": "odds_ratio"}


class Means(ABC):
    """Marginal means, of one model or of several pooled."""

    if TYPE_CHECKING:  # fields of some classes, and properties of others

        @property
        def _spec(self) -> DesignSpec: ...

        @property
        def _domains(self) -> dict[str, Domain] | None: ...

    def means(
        self,
        variable: str,
        by: str | Sequence[str] | None = None,
        *,
        at: Settings = None,
        contrast: Literal["reference", "pairwise"] | None = None,
        correction: str | None = "auto",
        which: Literal["mean", "linear", "geometric"] = "mean",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return the estimated marginal mean of each level of a variable, as R's emmeans does.

        Other factors are averaged over with equal weights, and so are numeric variables of two
        values. Other numeric variables are held at their means. Random effects and offsets
        are zero, so with an exposure the means are rates.

        Parameters
        ----------
        variable : str
        by : str or list of str, optional
            Give the means, and compare them, within each level of these variables of the model.
        at : dict, optional
            The values of some variables, in place of their levels or means.
        contrast : {"reference", "pairwise"}, optional
            Compare each level with the first, or with every earlier one.
        correction : {"auto", "tukey", "dunnett", "holm", "bonferroni", "fdr_bh"} or None
            Correct the p-values and intervals for the number of contrasts within each level of
            `by`. The default is Tukey's for all pairs, and Dunnett's against the reference.
        which : {"mean", "linear", "geometric"}
            The linear predictor is averaged, and "mean" carries that through the link. Contrasts
            are then ratios under the log link, and odds ratios under the logit. The probabilities
            of classes, and a two-part model's mean, are averaged as they are. "geometric" gives
            the geometric means of y and their ratios, for a response such as ``log(y)``.
        alpha : float
            The intervals cover 1 - alpha.

        Returns
        -------
        DataFrame
            Indexed by level, after any class and `by`: `estimate`, `std_error`, `df`, `conf_low`
            and `conf_high`. Contrasts add `pvalue`. The standard error of a ratio is that of its
            log. A mean that needs an empty cell of an interaction is NaN.

        Notes
        -----
        An ordinal model's "linear" is its latent scale. With ``absorb=`` or ``strata()`` there is
        no intercept, so only contrasts are defined. A loaded model does not need its training rows.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> plots = {"crop": [4, 5, 9, 6, 10, 11], "seed": list("aaabbb"), "soil": list("xxyxyy")}
        >>> fit = gb.fit("crop ~ seed + soil", plots, family="gaussian")
        >>> fit.means("seed")["estimate"].round(2).to_dict()
        {'a': 6.75, 'b': 8.25}
        >>> fit.means("seed", contrast="pairwise")["pvalue"].round(3).to_dict()
        {'b vs a': 0.058}
        """
        check_choice("which", which, ("mean", "linear", "geometric"))
        if contrast is not None:
            check_choice("contrast", contrast, ("reference", "pairwise"))
        if correction == "auto":
            correction = correction_for(contrast)
        check_correction(correction, contrast)
        critical_value(alpha)  # refuses a bad alpha before the work
        within = (by,) if isinstance(by, str) else tuple(by or ())
        shown = (*within, variable)
        if len(set(shown)) < len(shown):
            raise ValueError("variable and by= must name different variables.")

        given = _listed(at)
        if (domains := self._domains) is None:
            raise DataError("This file does not describe its variables. Pass data= to load().")
        typical = typical_values(self._spec, domains, given)
        margins = self._margins_at(typical)
        row = Scenario.of(margins.frame)
        grid = reference_grid(row, domains, typical, given, shown)
        if contrast is not None and len(grid[variable]) < 2:
            raise ValueError(f"A contrast needs two values of {variable!r}. List them in at=.")

        family = margins.surface.family
        on_link_scale = which == "linear" or not (
            family.outcome_labels or len(family.predictors) > 1
        )
        self._require_means(which, contrast is not None, on_link_scale)
        measured = margins.measure(MarginalMeans(grid, variable, within, contrast, on_link_scale))
        averages = measured.averages
        warn_if_undetermined(averages.index[np.isnan(averages.estimates)], Gaussian().link)

        # The averages are on the scale of this family's link.
        shown_as = family if on_link_scale and which == "mean" else Gaussian()
        if margins.surface.relative is not None and which == "mean":  # which is the log odds
            shown_as = Binomial()
        unit = 1.0
        if which == "geometric":
            shown_as = Poisson()
            unit = self._log_unit(family)
        if contrast is not None:
            table = _contrast_table(measured, unit, correction, alpha)
        elif on_link_scale:
            table = _through_link(measured, unit, shown_as, alpha)
        else:
            table = _mean_table(measured, family, alpha)
        scale = None if contrast is None else _SCALES.get(shown_as.link.name, "link")
        is_ratio = scale in ("ratio", "odds_ratio")
        caption = Caption(
            quantity=_quantity(self._spec, family, which, scale),
            alpha=alpha,
            ratios=is_ratio,
            correction=correction,
            notes=_notes(self._spec, grid, shown),
        )
        return caption.attached_to(exponentiated(table) if is_ratio else table)

    @abstractmethod
    def _margins_at(self, values: Mapping[str, Label]) -> Margins:
        """Return what averages predictions, with one row that has these values and no group."""

    @abstractmethod
    def _require_means(self, which: str, has_contrast: bool, on_link_scale: bool) -> None: ...

    def _log_unit(self, family: Family) -> float:
        """Return what turns the response into a natural logarithm."""
        base = response_scale(self._spec).log_base
        if base is None or family.link.name != "identity":
            raise ValueError(
                "which='geometric' needs a linear model of a response such as log(y). Leave it out."
            )
        return math.log(base)


def _listed(at: Settings) -> dict[str, list[Label]]:
    if not isinstance(at, Mapping | None):
        raise TypeError(f"at must map variables to values, as in {{'age': [40, 60]}}; got {at!r}.")
    given = {}
    for name, values in (at or {}).items():
        listed: list[Label] = list(values) if pd.api.types.is_list_like(values) else [values]  # type: ignore[arg-type,list-item]
        if not listed or pd.isna(listed).any() or len(set(listed)) < len(listed):
            raise ValueError(f"at= must give {name!r} some values, all different and none missing.")
        given[name] = listed
    return given


def _through_link(measured: Measured, unit: float, family: Family, alpha: float) -> pd.DataFrame:
    averages = measured.averages
    errors = unit * measured.errors()
    means = Prediction(averages.index, unit * averages.estimates, errors, family, measured.df)
    table = means.summary_frame(alpha)
    table.insert(2, "df", measured.dfs())
    return table.set_axis(_COLUMNS, axis=1)


def _mean_table(measured: Measured, family: Family, alpha: float) -> pd.DataFrame:
    estimates = measured.averages.estimates
    errors = measured.errors()
    low, high = mean_limits(estimates, critical_values(alpha, measured.df) * errors, family)
    values = np.column_stack([estimates, errors, measured.dfs(), low, high])
    return pd.DataFrame(values, measured.averages.index, _COLUMNS)


def _contrast_table(
    measured: Measured, unit: float, correction: str | None, alpha: float
) -> pd.DataFrame:
    averages = measured.averages
    dfs = measured.dfs()
    table = wald_frame(
        averages.index, unit * averages.estimates, unit * measured.errors(), alpha, dfs
    )
    if correction is not None:
        table = corrected(table, averages.families, correction, alpha, dfs, measured.covariance)
    return table.assign(df=dfs)[[*_COLUMNS, "pvalue"]]


def _quantity(spec: DesignSpec, family: Family, which: str, scale: str | None) -> str:
    if which == "geometric":
        return "Geometric mean" if scale is None else GEOMETRIC_RATIO
    if which == "linear" or scale == "link":
        name = "latent" if family.has_thresholds else family.link.name
        return f"{'Mean' if scale is None else 'Difference'} on the {name} scale"
    return quantity_name(spec, scale, is_rate=bool(spec.offset_names) and family.link.name == "log")


def _notes(
    spec: DesignSpec, grid: Mapping[str, Sequence[Label]], shown: Sequence[str]
) -> tuple[str, ...]:
    others = {name: values for name, values in grid.items() if name not in shown}
    notes = []
    if averaged := [name for name, values in others.items() if len(values) > 1]:
        notes.append(f"Averaged with equal weights over {', '.join(averaged)}.")
    held = {name: values[0] for name, values in others.items() if len(values) == 1}
    texts = [f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in held.items()]
    if texts:
        notes.append(f"At {', '.join(texts)}.")
    if spec.layout.random:
        notes.append("For a typical group, whose random effects are zero.")
    return tuple(notes)
