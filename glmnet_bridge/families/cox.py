"""Cox's proportional hazards model of a time to an event."""

from collections.abc import Callable, Hashable, Sequence
from typing import Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import check_choice
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.capabilities import PathStop
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.relative import RelativeFamily
from glmnet_bridge.families.wording import Section
from glmnet_bridge.likelihoods.cox import PartialLikelihood, Ties


class Cox(RelativeFamily):
    """Proportional hazards: a row's hazard is a baseline hazard times exp(linear predictor).

    The baseline may be any function of time, so the model has no intercept. Its prediction is
    the linear predictor, which is the log of the relative hazard. The response is
    ``Surv(time, event)`` or ``Surv(start, stop, event)``.

    Parameters
    ----------
    link : {"log"}, optional
    ties : {"efron", "breslow"}, default "efron"
        How events at the same time are allowed for. Breslow's way biases the coefficients towards
        zero if ties are common.
    causes : sequence, optional
        The labels of competing causes, each of which has its own coefficients. A fit takes them
        from the response.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"t": [1, 2, 2, 3, 5, 8], "e": [1, 1, 1, 0, 1, 1], "x": [1, 1, 0, 1, 0, 0]}
    >>> fit = gb.fit("Surv(t, e) ~ x", rows, family=gb.families.Cox(ties="breslow"))
    >>> fit.params.round(2).to_dict()
    {'x': 0.97}
    """

    name = "cox"
    default_link = "log"
    response_kind = "survival"
    has_baseline_hazard = True
    _set_name = "risk set"

    def __init__(
        self,
        link: str | Link | None = None,
        *,
        ties: Ties = "efron",
        causes: Sequence[Hashable] = (),
    ) -> None:
        super().__init__(link)
        check_choice("ties", ties, ("efron", "breslow"))
        if self.link.name != "log":
            raise ValueError("A Cox model has only the log link. Leave link= out.")
        self.ties = ties
        self.causes = tuple(causes)
        self.predictors = self.causes or ("log hazard",)

    def constructor_arguments(self) -> dict[str, object]:
        return {"ties": self.ties} | ({"causes": self.causes} if self.causes else {})

    def with_link(self, link: str | Link) -> Self:
        return type(self)(link, ties=self.ties, causes=self.causes)

    def with_ties(self, ties: str) -> Self:
        if self.ties not in (ties, "efron"):
            raise ValueError("Give ties= in one place: as an argument, or to the family.")
        return type(self)(ties=ties, causes=self.causes)  # type: ignore[arg-type]

    def for_response(self, name: str, classes: tuple[Hashable, ...] | None) -> Self:
        causes = (classes or ())[1:]
        return type(self)(ties=self.ties, causes=causes if len(causes) > 1 else ())

    # The likelihood

    @property
    def joint_likelihood(self) -> PartialLikelihood:
        return PartialLikelihood(self.ties)

    @property
    def path_stop(self) -> PathStop:
        return "relative over four"

    # Predictions and words

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        """A log hazard has no units, so a network's outputs are on its own scale."""
        return np.eye(len(self.predictors)), float(curvatures()[0])

    def mean(self, eta: Floats) -> Floats:
        """Return the log relative hazard, whose level is arbitrary and so may overflow in exp()."""
        return eta

    def scores_like(self, other: Family) -> bool:
        return other.has_baseline_hazard

    @property
    def ratio_name(self) -> str:
        return "Hazard ratio"

    def coefficient_names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        if not self.causes:
            return columns
        return tuple(f"{cause}:{name}" for cause in self.causes for name in columns)

    def coefficient_sections(self, response: str, owners: Indices, odds: str) -> list[Section]:
        if not self.causes:
            return super().coefficient_sections(response, owners, odds)
        rows = np.split(np.arange(len(owners)), len(self.causes))
        pairs = zip(self.causes, rows, strict=True)
        return [Section(f"Hazard of {cause}", own) for cause, own in pairs]
