"""Average effects and effect curves, as methods of any results."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataWarning, check_count, listed, warn
from glmnet_bridge.families import Link
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.domains import Domain, learn_domains
from glmnet_bridge.inference.effects import Averages, Surface, average_effects, average_predictions
from glmnet_bridge.inference.wald import critical_value, wald_frame
from glmnet_bridge.models.results import Results


@dataclass(frozen=True, eq=False, repr=False)
class MarginalEffects(Results):
    """Results with a `_predictor`. Errors are NaN unless they override `_working_covariance`."""

    @property
    @abstractmethod
    def _predictor(self) -> Any: ...

    @property
    @abstractmethod
    def _link(self) -> Link | None:
        """The link, or None for the softmax."""

    def effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        data: Any = None,
    ) -> pd.DataFrame:
        """Return the average marginal effect of each raw variable on the mean.

        A number's effect is the slope of the mean, through every term that reads it. A factor has
        a row for each level, such as ``race[black]``: the change from its reference level. A number
        that is only 0 or 1 gets the change from 0 to 1. One that acts only through conditions, as
        in ``I(age >= 65)``, has a row for each band of values, such as ``age[65 to 89]``.

        Parameters
        ----------
        variables : str or list of str, optional
            By default, all of them.
        at : dict, optional
            Values to give some variables in every row. A list of values adds a level to the index.
        alpha : float
            The intervals cover 1 - alpha.
        data : table, optional
            Other rows to average over, which need no response. A model loaded from a file or
            fitted on Dask needs some.

        Returns
        -------
        DataFrame
            With the columns of ``tidy()``. For a multinomial, the index begins with the class.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import spector
        >>> fit = gb.fit("GRADE ~ GPA + TUCE + PSI", spector.load_pandas().data)
        >>> fit.effects()["estimate"].round(3).to_dict()
        {'GPA': 0.363, 'TUCE': 0.012, 'PSI': 0.358}
        """
        names = [variables] if isinstance(variables, str) else variables
        frame = self._averaged_rows(data)
        domains = self._domains or learn_domains(frame)
        found, errors = self._with_errors(
            partial(average_effects, frame, variables=names, at=at, domains=domains)
        )
        for message in chord_notes(domains, found.index.get_level_values(-1)):
            warn(message, DataWarning)
        _warn_if_undetermined(found)
        return wald_frame(found.index, found.estimates, errors, alpha, self._wald_df)

    def effect_curve(
        self,
        variable: str,
        values: Any = None,
        *,
        points: int = 50,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        data: Any = None,
    ) -> pd.DataFrame:
        """Return the average prediction as one variable moves, with a pointwise band.

        Parameters
        ----------
        variable : str
        values : list, optional
            By default a factor's levels, or up to `points` values over a number's training range.
        points : int
        at, alpha, data
            As for `effects`.

        Returns
        -------
        DataFrame
            Indexed by value, with `estimate`, `std_error`, `conf_low` and `conf_high`. For a
            multinomial, the index begins with the class.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> from statsmodels.datasets import spector
        >>> fit = gb.fit("GRADE ~ GPA + TUCE + PSI", spector.load_pandas().data)
        >>> fit.effect_curve("PSI")["estimate"].round(3).to_dict()
        {0.0: 0.18, 1.0: 0.537}
        """
        frame = self._averaged_rows(data)
        return self._curve(frame, variable, values, points, at, alpha, self._domains)

    def _curve(
        self,
        frame: ModelFrame,
        variable: str,
        values: Any,
        points: int,
        at: Any,
        alpha: float,
        domains: Mapping[str, Domain] | None = None,
    ) -> pd.DataFrame:
        """Without `domains`, the curve spans the rows of `frame`."""
        points = check_count("points", points, 2, most=1_000_000)
        critical = critical_value(alpha, self._wald_df)
        settings: dict[str, Any] = {"variable": variable, "values": values, "at": at}
        found, errors = self._with_errors(
            partial(average_predictions, frame, points=points, domains=domains, **settings)
        )
        _warn_if_undetermined(found)
        low, high = _band(found.estimates, critical * errors, self._link, self._mean_range)
        columns = {"estimate": found.estimates, "std_error": errors}
        return pd.DataFrame(columns | {"conf_low": low, "conf_high": high}, index=found.index)

    @property
    def _surface(self) -> Surface:
        return Surface(self._predictor, self._link)

    @property
    def _mean_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    @cached_property
    def _working_covariance(self) -> Floats | None:
        """The covariance of the parameters that the predictor's `pull_back` differentiates in."""
        return None

    @property
    def _wald_df(self) -> float:
        return math.inf

    def _with_errors(self, average: Callable[..., Averages]) -> tuple[Averages, Floats]:
        """Return what `average` finds on this model's surface, and its standard errors."""
        covariance = self._working_covariance
        found = average(self._surface, gradients=covariance is not None)
        return found, found.errors(covariance)

    @cached_property
    def _domain_fields(self) -> dict[str, tuple[Any, ...]] | None:
        return None if self._training is None else self._training.domains()

    @property
    def _domains(self) -> dict[str, Domain] | None:
        """What the training rows said of each number, if that is known."""
        fields = self._domain_fields
        return None if fields is None else {name: Domain(*each) for name, each in fields.items()}

    def _averaged_rows(self, data: Any) -> ModelFrame:
        return self._rows().frame if data is None else self._spec.rows_to_average(data)


def chord_notes(domains: Mapping[str, Domain], labels: Collection[str]) -> list[str]:
    """Point out the effects, among `labels`, that are slopes across a step."""
    stepped = [
        name
        for name, each in domains.items()
        if each.stepped and not each.is_indicator and name in labels
    ]
    note = (
        f"The mean jumps at some values of {listed(stepped)}, so the effect is a slope that "
        "spreads each step over a standard deviation, and not the size of a step. For that, "
        "take effect_curve() at values on either side, or the condition's own coefficient."
    )
    return [note] if stepped else []


def _warn_if_undetermined(found: Averages) -> None:
    if len(lost := found.index[np.isnan(found.estimates)]):
        warn(
            f"The data do not determine {listed(lost)}, so the result is NaN there: it rests on an "
            "aliased or infinite coefficient, or the variable is not one varying column.",
            DataWarning,
        )


def _band(
    means: Floats, margins: Floats, link: Link | None, allowed: tuple[float, float]
) -> Floats:
    """Return limits, symmetric on a scale that suits the link, cut to the `allowed` means."""
    if link is None or link.name in ("logit", "probit", "cloglog", "cauchit"):
        scale = Link("logit")
    else:
        scale = Link("log" if link.name in ("log", "sqrt", "inverse_squared") else "identity")
    centres = scale(means)
    with np.errstate(divide="ignore", invalid="ignore"):
        widths = margins / scale.inverse_derivative(centres)
        limits = scale.inverse([centres - widths, centres + widths])
    return np.where(means == np.clip(means, *allowed), np.clip(limits, *allowed), limits)
