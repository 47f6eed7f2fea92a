"""What the engine asks of every family.

Notation, here and in the rest of this folder:

    y   a row's response, with weight w
    η   its K linear predictors; the first is g(μ) for a link g, unless `mean` says otherwise
    μ   its mean
    φ   the dispersion
    d   its deviance: -2 log p(y | η), less that of the saturated model μ = y where there is one

A fit needs, for each row, w d, the score -w ∂(d/2)/∂η, and the curvature w ∂²(d/2)/∂η∂ηᵀ or its
expectation (McCullagh and Nelder 1989, chapter 2).

`members.py` lists what users write or call. The other members are for the rest of the package, and
all have defaults that follow from `terms`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.capabilities import Capabilities, ResponseKind
from glmnet_bridge.families.distributions import RowDistribution
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.shape import ShapeParameter
from glmnet_bridge.families.wording import Wording
from glmnet_bridge.likelihoods.base import Curvature, Likelihood, RowTerms
from glmnet_bridge.likelihoods.curvature import DenseCurvature, RowCurvature
from glmnet_bridge.likelihoods.independent import IndependentRows
from glmnet_bridge.linalg.observations import Observations, Response

_STEP = 1e-6  # of a central difference, relative to the linear predictor


class Totals(NamedTuple):
    """Sums over rows that describe a response. A family chooses its own `sums`."""

    nobs: float  # counting frequencies
    weight: float
    sums: Floats

    @classmethod
    def of(cls, part: Observations, family: "Family") -> "Totals":
        count = part.n_rows if part.frequencies is None else float(part.frequencies.sum())
        weight = part.n_rows if part.weights is None else float(part.weights.sum())
        return cls(
            count, weight, family.given_response(part.response).response_sums(part.y, part.weights)
        )

    @property
    def mean(self) -> float:
        """The mean of a numeric response."""
        return float(self.sums[0]) / self.weight


class Restated(NamedTuple):
    """Functions of a fit's coefficients, and their derivatives in them."""

    values: Floats
    jacobian: Floats

    def with_lost(self, params: Floats) -> Floats:
        """Return the values, but infinite or NaN where they rest on `params` that are."""
        lost = ~np.isfinite(params)
        if not lost.any():
            return self.values.copy()
        slopes = self.jacobian[:, lost]
        with np.errstate(invalid="ignore"):
            return self.values + np.where(slopes == 0, 0.0, slopes * params[lost]).sum(axis=1)


class Family(Capabilities, Wording, ABC):
    """The distribution of a response, given one or more linear predictors for each row.

    To add a family, subclass this: give it a `name`, name its `predictors`, and write `terms`. It
    can then be fitted as a GLM, along a path and as a network. For a family of one mean with a
    variance function, `Custom` is shorter.

    Without a variance function there are no Pearson or deviance residuals, influence measures,
    ``get_prediction()``, profile intervals or Firth's method, and
    separation is reported only as a failure to converge. A path puts one penalty on all the linear
    predictors, so first rescale the response to be of order 1.

    Attributes
    ----------
    name : str
    predictors : tuple
        The names of the linear predictors. Each has its own coefficients, and an offset is added to
        the first.
    link : Link
        Takes the mean to the first linear predictor, unless `mean` says otherwise.

    Examples
    --------
    >>> from glmnet_bridge import families
    >>> poisson = families.Poisson()
    >>> poisson.unit_deviance([0, 3], [2.0, 2.0]).round(3)
    array([4.   , 0.433])
    >>> poisson.kl([0, 3], [2.0, 2.0]).round(3)
    array([2.   , 0.216])
    """

    name: str
    link: Link = Link("identity")
    predictors: tuple[Hashable, ...] = ("mean",)
    #: Whether the dispersion is estimated (from Pearson's statistic) or is 1.
    estimates_scale: bool = False

    # What follows is for the engine.

    default_link: ClassVar[str] = "identity"
    #: How the formula's left side is read.
    response_kind: ClassVar[ResponseKind] = "numeric"
    #: Completes the sentence "The family needs ...".
    support_text = "a finite response"
    mean_range: tuple[float, float] = (-np.inf, np.inf)
    #: Whether the deviance is measured from a saturated model, and so is twice a KL divergence.
    has_saturated_model: ClassVar[bool] = False
    #: The curvature whose inverse is the covariance of the estimates, and that steps by default.
    information_kind: ClassVar[Curvature] = Curvature.EXPECTED

    def __init__(self, link: str | Link | None = None) -> None:
        link = self.default_link if link is None else link
        self.link = link if isinstance(link, Link) else Link(link)

    @abstractmethod
    def terms(self, y: Array, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's deviance, score and expected information, for a weight of 1.

        Parameters
        ----------
        y : array of shape (n,)
        eta : array of shape (n, K)
            The linear predictors. If there is only one, this and all three results are vectors.

        Returns
        -------
        deviance : array of shape (n,)
            Minus twice the log-likelihood. Where it is not finite, `eta` is taken to be infeasible.
        score : array of shape (n, K)
            The gradient of the log-likelihood in `eta`.
        information : array of shape (n, K, K)
            The covariance of the score.
        """

    def mean(self, eta: Floats) -> Floats:
        """Return the mean response of rows with these linear predictors."""
        return self.link.inverse(eta if eta.ndim == 1 else eta[:, 0])

    def start(self, mean: float, variance: float) -> Sequence[float]:
        """Return linear predictors that roughly suit a response of this mean and variance."""
        return [float(self.link(mean))] + [0.0] * (len(self.predictors) - 1)

    def variance(self, mean: ArrayLike) -> Floats:
        """Return the variance at a mean, for a dispersion of 1."""
        raise self._lacks("variance")

    def unit_deviance(self, y: ArrayLike, mean: ArrayLike) -> Floats:
        """Return the deviance of each observation from its mean, for a weight of 1."""
        raise self._lacks("deviance")

    def kl(self, y: ArrayLike, mean: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
        """Return KL(P ‖ Q), where P has mean `y`, Q has mean `mean`, and both have `scale`.

        This comes from the distributions' own formula. That it equals the unit deviance over twice
        the scale is a theorem, which the summary of every fit puts to the test.
        """
        raise self._lacks("KL divergence")

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:  # results share their family, so it must not change under them
            raise AttributeError(f"A family's {name} cannot be changed. Make a new family.")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Family) and type(self) is type(other)):
            return False
        return self.link == other.link and _same_settings(self, other)

    def __hash__(self) -> int:
        return hash((type(self), self.link))

    def __repr__(self) -> str:
        settings = {**self.constructor_arguments(), "link": self.link.name}
        arguments = ", ".join(f"{key}={value!r}" for key, value in settings.items())
        return f"{type(self).__name__}({arguments})"

    def _lacks(self, what: str) -> ValueError:
        return ValueError(f"The {what} of the {self.name} family is not a function of its mean.")

    def constructor_arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments, but for the link."""
        return {key: value for key, value in vars(self).items() if key[0] != "_" and key != "link"}

    def with_link(self, link: str | Link) -> Self:
        """Return the same family under another link."""
        relinked = copy.copy(self)
        vars(relinked)["link"] = link if isinstance(link, Link) else Link(link)
        return relinked

    def with_ties(self, ties: str) -> Self:
        """Return the same family with another allowance for tied event times."""
        raise ValueError(f"ties= is for a Cox model. The {self.name} family would ignore it.")

    def same_deviance(self, other: "Family") -> bool:
        """Say whether two families, whatever their links, score a row alike."""
        return type(self) is type(other) and _same_settings(self, other)

    def scores_like(self, other: "Family") -> bool:
        """Say whether two families' deviances of held-out rows can be set side by side."""
        return self.same_deviance(other)

    @property
    def likelihood_measure(self) -> str | None:
        """The kind of outcome that the likelihood is of, if known. Only like kinds compare."""
        if not (self.has_variance_function and self.has_distribution):
            return None
        if self.response_kind == "binomial":
            return "successes"
        if self.models_counts:
            return "counts"
        has_zeros = self.mean_range[0] == 0 and self.supports_response(np.zeros(1))[0]
        return "amounts with zeros" if has_zeros else "measurements"

    @property
    def display_name(self) -> str:
        """The name, with the value of any shape parameter."""
        return self.name

    @property
    def shape_parameter(self) -> ShapeParameter[Any] | None:
        """A parameter of the variance, other than the dispersion, that a fit can estimate."""
        return None

    def given_set_totals(self) -> "Family | None":
        """Return the family of rows in matched sets, given each set's total, if there is one."""
        return None

    # The linear predictors

    @property
    def interval_link(self) -> Link:
        """The link under which the confidence interval of a mean is symmetric."""
        if self.mean_follows_link:
            return self.link
        is_probability = self.outcome_labels or self.mean_range[1] == 1
        return Link("logit" if is_probability else "log")

    @property
    def held_predictor(self) -> int | None:
        """The predictor to hold at zero, if adding one number to them all would change nothing."""
        return None

    @property
    def free_predictors(self) -> list[int]:
        """The positions of the linear predictors that have coefficients."""
        return [k for k in range(len(self.predictors)) if k != self.held_predictor]

    @property
    def chosen_reference(self) -> Hashable:
        """The class that the user chose to hold at zero, or None."""
        return None

    def coefficient_names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """Name the coefficients of a design's columns in each free predictor."""
        later = (f"{predictor}:{name}" for predictor in self.predictors[1:] for name in columns)
        return (*columns, *later)

    def constant_predictors(self, classes: tuple[Hashable, ...] | None) -> tuple[str, ...]:
        """Name the last linear predictors, which are the same in every row."""
        return ()

    @property
    def threshold_names(self) -> tuple[str, ...]:
        """The names of the last coefficients that users are shown, if `has_thresholds`."""
        return ()

    def shown_coefficients(self, params: Floats) -> Restated | None:
        """Return the coefficients that users are shown, if they are not those that are fitted."""
        return None

    @property
    def eta_range(self) -> tuple[float, float]:
        """The open interval of feasible linear predictors."""
        return -np.inf, np.inf

    def eta_scales(self, eta: Floats) -> Floats | None:
        """Return a change in each of several linear predictors that matters, unless that is 1."""
        return None

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        """Return the scales by which a network's outputs, of order 1, become linear predictors.

        These are a matrix from the outputs to the predictors, and the total information on one
        output. `curvatures` gives the total information on each linear predictor.
        """
        return np.diag(np.sqrt(weight / curvatures())), weight

    # The response

    @property
    def outcome_labels(self) -> tuple[Hashable, ...] | None:
        """The labels of the mean's columns, or None if a row's mean is one number."""
        return None

    def for_response(self, name: str, classes: tuple[Hashable, ...] | None) -> Self:
        """Return the family that is to be fitted to a response with these classes."""
        return self

    def with_shared_offset(self, offset_name: str) -> "Family":
        """Return the family to fit if the mean's offset enters a further linear predictor too."""
        return self

    def supports_response(self, y: Floats) -> Mask:
        """Return which responses the family can produce, as `support_text` says in words."""
        return np.isfinite(y)

    def objection_to(self, y: Array, sizes: Floats | None) -> str | None:
        """Complete the sentence "The family ...", if it cannot be fitted to these rows together."""
        return None

    def observed_means(self, y: Array) -> Floats:
        """Return responses in the form of their means."""
        return y

    def most_likely_class(self, eta: Floats) -> Indices:
        """Return the code of each row's most probable class."""
        return (self.mean(eta) > 0.5).astype(np.int64)

    def response_sums(self, y: Array, weights: Floats | None) -> Floats:
        """Return the `Totals.sums` that `starting_eta` needs: by default Σwy and Σwy²."""
        weighted = y if weights is None else weights * y
        return np.array([weighted.sum(), weighted.dot(y)])

    def starting_eta(self, totals: Totals) -> Floats:
        """Return feasible linear predictors that suit every row roughly."""
        squares = totals.sums[1] / totals.weight
        variance = max(squares - totals.mean**2, 1e-14 * squares) or 1.0
        return np.array(self.start(totals.mean, variance), np.float64)

    def least_dispersion(self, totals: Totals) -> float:
        """Return a floor for the dispersion by which a solver measures standard errors.

        Tiny weights would make those errors huge, and so too easy a target.
        """
        return min(1.0, totals.weight)

    def null_deviance_from(self, totals: Totals) -> float | None:
        """Return the deviance of intercepts alone, if the totals determine it."""
        return None

    # The deviance and its derivatives

    @property
    def joint_likelihood(self) -> Likelihood:
        """The likelihood of many rows together, through which fitters see the response."""
        return IndependentRows(self, self.held_predictor)

    def fitted_means(self, eta: Floats, response: Response) -> Floats:
        """Return `mean`, given whatever of the response the likelihood conditions on."""
        return self.mean(eta)

    @property
    def compiled(self) -> native.Likelihood | None:
        """The core's twin of this family, if it has one."""
        return None

    @property
    def rough_kind(self) -> Curvature:
        """The curvature for starts and rough sizes. It is positive in the first predictor."""
        return Curvature.EXPECTED

    @property
    def is_canonical(self) -> bool:
        """Whether the observed curvature is the expected one."""
        return False

    @property
    def separation_kind(self) -> Literal["by means", "by rivals", "by drifting"] | None:
        """How the likelihood can rise for ever as some coefficients grow without bound.

        A row's mean may tend to its response ("by means"), or the probability of a class that it
        does not have may tend to zero ("by rivals"). Limits of no such simple form are found by
        following the coefficients ("by drifting").
        """
        return None

    def given_response(self, response: Response) -> Self:
        """Return the family for some rows, if it reads more of them than `y` and the weights."""
        return self.given_sizes(response.sizes)

    def given_sizes(self, sizes: Floats | None) -> Self:
        """Return the family for rows that have these `Response.sizes`.

        Most need not know them, since their deviance is in proportion to the weights.
        """
        return self

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats | RowCurvature]:
        """Evaluate weighted rows. An infeasible one has an infinite deviance, unless weightless."""
        n_rows = len(y)
        width = len(self.predictors)
        with np.errstate(all="ignore"):  # a line search may try any linear predictor
            deviance, score, curvature = self._checked_terms(y, eta)
            if kind == Curvature.OBSERVED:
                hessian = -slopes_in_eta(lambda at: self.terms(y, at)[1], eta)
                hessian = hessian.reshape(n_rows, width, width)
                curvature = (hessian + hessian.transpose(0, 2, 1)) / 2
            # Side by side, so that an infeasible or weightless row is mended in one step.
            table = np.column_stack([deviance, score, curvature.reshape(n_rows, width**2)])
            is_infeasible = ~np.isfinite(table).all(axis=1)
            table[is_infeasible] = 0.0
            table[is_infeasible, 0] = np.inf
            if weights is not None:
                table = np.where(weights[:, None] > 0, table * weights[:, None], 0.0)
        if eta.ndim == 1:
            return RowTerms(*np.ascontiguousarray(table.T))
        matrices = table[:, 1 + width :].reshape(n_rows, width, width)
        return RowTerms(table[:, 0], table[:, 1 : 1 + width], DenseCurvature(matrices))

    @property
    def has_estimating_terms(self) -> bool:
        """Whether `estimating_terms` is defined, so that the rows may be correlated."""
        return self.has_variance_function

    def estimating_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int
    ) -> RowTerms[Floats | RowCurvature]:
        """Return the terms of GEE for independent rows. The mean's curvature is the expected."""
        return self.row_terms(y, eta, weights, Curvature.EXPECTED)

    def _checked_terms(self, y: Array, eta: Floats) -> list[Floats]:
        """Call `terms`, which a user may have written, and check the shapes of its results."""
        terms = [np.asarray(term, np.float64) for term in self.terms(y, eta)]
        shapes = [term.shape for term in terms]
        if shapes != [(len(y),), eta.shape, eta.shape + eta.shape[1:]]:
            raise ValueError(
                f"For {len(y)} rows, {type(self).__name__}.terms() must return arrays of shapes "
                f"({len(y)},), {eta.shape} and {eta.shape + eta.shape[1:]}; got {shapes}."
            )
        return terms

    def mean_gradients(
        self, eta: Floats, weights: Floats, pull_back: Callable[[Floats], Floats]
    ) -> Floats:
        """Return a gradient of the weighted sum of means, for each column of the mean.

        `pull_back` turns slopes in the linear predictors into slopes in the parameters.
        """
        return pull_back((weights[:, None] * mean_slopes(self, eta)).reshape(eta.shape))[None]

    def check_fitted_means(self, y: Floats, mean: Floats) -> None:
        """Refuse a definition of the family that a fit shows to be inconsistent."""
        return

    # Exporting

    def mean_expression(self, algebra: Algebra) -> Expression:
        """Write out `mean`. A class that overrides one must override both, or is not exported."""
        return algebra.inverse_link(self.link.name, algebra.predictors[0])

    def part_expression(self, algebra: Algebra, which: str) -> Expression:
        """Write out `mean_of_part`."""
        raise ValueError(f"The {self.name} family has no part for its zeros.")

    @property
    def has_mean_expression(self) -> bool:
        """Whether `mean_expression` describes this family's own mean, and not a parent's."""
        for ancestor in type(self).__mro__:
            if "mean_expression" in vars(ancestor) or "mean" in vars(ancestor):
                return "mean_expression" in vars(ancestor)
        return False

    # What needs `has_variance_function`

    @property
    def mean_limits(self) -> dict[int, float]:
        """The finite means that a linear predictor can tend to, by the sign of its infinity."""
        raise self._lacks("variance")

    def typical_mean(self, totals: Totals) -> float:
        """Return the mean response, moved if need be to where the link is finite."""
        raise self._lacks("variance")

    def residual_and_variance(
        self, y: Floats, eta: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return y less its mean, and its variance at unit dispersion and weight."""
        raise self._lacks("variance")

    def pearson_statistic(self, y: Floats, eta: Floats, weights: Floats | None) -> float:
        """Return the weighted sum of the squared Pearson residuals."""
        raise self._lacks("variance")

    # The distribution of a row

    def pearson_residuals(self, y: Floats, eta: Floats) -> Floats:
        """Return y less its mean, over its standard deviation at unit dispersion and weight."""
        residual, variance = self.residual_and_variance(y, eta)
        return residual / np.sqrt(variance)

    def quantile_residuals(
        self, y: Floats, eta: Floats, precision: Floats, rng: np.random.Generator
    ) -> Floats:
        """Return the residuals of `quantiles.py`."""
        return self.distribution(eta, precision).tails(y).residuals(rng)

    @property
    def has_distribution(self) -> bool:
        """Whether the family has a whole `distribution`, and not only a mean and a variance."""
        return type(self).distribution is not Family.distribution

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        """Return each row's distribution. `precision` is its prior weight over the scale."""
        raise ValueError(
            f"The {self.name} family has no distribution, so no quantile residuals. "
            "Use resid_deviance."
        )

    def mean_of_part(self, eta: Floats, which: str) -> Floats:
        """Return a probability or a mean of one part, if there is a `zero_part_argument`."""
        raise ValueError(f"The {self.name} family has no part for its zeros.")

    def count_chances(self, eta: Floats, n_counts: int) -> Iterator[Floats]:
        """Yield every row's probability of 0, 1 and so on, if it has a distribution of counts."""
        raise ValueError(f"The {self.name} family is not a distribution of counts.")

    # The likelihood

    @property
    def has_divergence_at_dispersion(self) -> bool:
        """Whether `kl_by_row` is defined at each row's fitted dispersion, though `terms` are not
        measured from a saturated model. Users are then shown twice its sum as the deviance.
        """
        return False

    def kl_by_row(self, y: Array, eta: Floats, weights: Floats) -> Floats:
        """Return each row's share of KL(saturated ‖ fitted), at unit dispersion."""
        return np.full(len(y), np.nan)

    def saturated_log_likelihood(
        self, y: Array, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        """Return the log-likelihood of each row at a deviance of 0: NaN if there is none."""
        return np.zeros(len(y))

    def likelihood_weights(self, weights: Floats) -> Floats:
        """Return how many observations each row counts for in the likelihood's dispersion."""
        return weights


def mean_slopes(family: Family, eta: Floats) -> Floats:
    """Return the slope of each row's one mean, with a column for each linear predictor."""
    return slopes_in_eta(family.mean, eta)


def slopes_in_eta(function: Callable[[Floats], Floats], eta: Floats) -> Floats:
    """Return central differences in each linear predictor, along a new last axis."""
    table = eta.reshape(len(eta), 1 if eta.ndim == 1 else eta.shape[1])
    steps = _STEP * np.maximum(np.abs(table), 1)
    slopes = []
    for k, unit in enumerate(np.eye(table.shape[1])):
        below = function((table - steps * unit).reshape(eta.shape))
        above = function((table + steps * unit).reshape(eta.shape))
        slopes.append((np.subtract(above, below).T / (2 * steps[:, k])).T)
    return np.stack(slopes, axis=-1)


def _same_settings(one: Family, other: Family) -> bool:
    ours = one.constructor_arguments()
    theirs = other.constructor_arguments()
    return ours.keys() == theirs.keys() and all(_is_equal(ours[key], theirs[key]) for key in ours)


def _is_equal(first: object, second: Any) -> bool:
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second
