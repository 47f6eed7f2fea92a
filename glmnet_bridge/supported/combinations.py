"""What cannot be combined in one model, why, and what to write instead.

Each row is about a pair of features. A model's features become known in stages: from its
arguments, from its formula and rows, and from the options of its fit. Each stage passes all that
it knows to `check_combination`.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from glmnet_bridge.distributed import IN_ONE_PLACE
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.families import Family
from glmnet_bridge.families.links import PROBABILITY_LINKS
from glmnet_bridge.supported.features import Feature, Features


class Conflict(NamedTuple):
    """A `first` feature that is refused with the `second` or, if that is `needed`, without it.

    A row may hold `only_with` a third feature.
    In the `reason`, {first} and {second} stand for the features as the user wrote them, and
    {family} and {link} for the names of those.
    """

    first: Feature
    second: Feature
    needed: bool
    reason: str
    error: type[Exception]
    only_with: Feature | None = None

    def applies_to(self, features: Collection[Feature]) -> bool:
        if self.only_with is not None and self.only_with not in features:
            return False
        return self.first in features and (self.second in features) != self.needed

    def message(self, features: Features, family_name: str, link_name: str) -> str:
        return self.reason.format(
            first=features[self.first],
            second=features.get(self.second, ""),
            family=family_name,
            link=link_name,
        )


def _never(
    first: Feature, second: Feature, reason: str, error: type[Exception] = ValueError
) -> Conflict:
    return Conflict(first, second, False, reason, error)


def _needs(
    first: Feature, second: Feature, reason: str, error: type[Exception] = ValueError
) -> Conflict:
    return Conflict(first, second, True, reason, error)


def _not_on_dask(*features: Feature) -> list[Conflict]:
    return [_never(each, Feature.DASK, f"{{first}} {IN_ONE_PLACE}", DataError) for each in features]


def _without_penalised_terms(fitter: Feature, subject: str) -> list[Conflict]:
    """Refuse the terms whose penalties only a marginal likelihood can choose."""
    of_random_effects = (
        f"{subject} has no random effects, such as {{second}}. Write the grouping as a factor, "
        "C(g), or leave it out."
    )
    of_smooths = (
        f"{subject} has no smooth terms, such as {{second}}. Write ns(x, df) for a spline, or use "
        "gb.fit."
    )
    return [
        _never(fitter, Feature.RANDOM_EFFECTS, of_random_effects, FormulaError),
        _never(fitter, Feature.SMOOTHS, of_smooths, FormulaError),
    ]


def _of_classes_and_parts(fitter: Feature, subject: str) -> list[Conflict]:
    """Refuse what a fitter that penalises every class and part alike has no place for."""
    of_reference = f"{subject} treats all classes alike, so would ignore reference=."
    of_intercepts = (
        f"{subject} needs an intercept in the formula and in {{second}}. Leave out the 0."
    )
    return [
        _never(fitter, Feature.CHOSEN_REFERENCE, of_reference),
        _never(fitter, Feature.PART_WITHOUT_INTERCEPT, of_intercepts, FormulaError),
    ]


_ONE_OR_THE_OTHER = "{first} cannot be combined with {second}. Leave out one or the other."
_AS_FACTORS = (
    "{first} cannot be combined with absorb=. Write the groupings in the formula, as C(g)."
)
_SETS_AS_CLUSTERS = (
    "cannot be combined with {second}. Leave it out. For robust standard errors, pass the sets as "
    "cluster=."
)
_FINITE_ALREADY = "penalty keeps its estimates finite already, so leave firth= out."
_MODELS_CORRELATION = (
    "{first} already models how rows are correlated, and here has no robust errors. Leave out "
    "{second}, or else the random effects."
)
_OWN_START = "A fit with smooths or groupings finds its own start. Leave start_params= out."

_AS_CLUSTERS = "pass the subjects as cluster= in place of correlation=."
_OWN_SOLVER = "{second}, since it has its own solver. Leave method= out."
_BESIDE_CORRELATION = {
    Feature.SHAPED_SMOOTHS: f"shape=. Leave that out, write (1 | id), or {_AS_CLUSTERS}",
    Feature.RANDOM_EFFECTS: "{second}, which also models how rows are correlated. Keep one. For "
    "groups that hold the subjects, pass cluster=.",
    Feature.ABSORBED_EFFECTS: "absorb=. Write the groupings in the formula, as C(g).",
    Feature.MATCHED_SETS: f"{{second}}. Leave that out, or {_AS_CLUSTERS}",
    Feature.NETWORK: f"hidden=. Write (1 | id), or {_AS_CLUSTERS}",
    Feature.SURVEY: f"a survey's design. Leave that out, or {_AS_CLUSTERS}",
    Feature.SEVERAL_CLUSTERINGS: "several clusterings. Pass one that holds the subjects whole.",
    Feature.FREQ_WEIGHTS: "freq_weights=. Repeat the rows, and give each copy of a subject a label "
    "of its own.",
    Feature.DASK: "a Dask frame, whose partitions may divide a subject. Pass its .compute(), or "
    f"{_AS_CLUSTERS}",
    Feature.FIRTH: "firth=True, whose correction is for independent rows. Leave out one of them.",
    Feature.FIRST_ORDER: _OWN_SOLVER,
    Feature.START: "start_params=, since it finds its own start. Leave that out.",
}

_BESIDE_RISK_SETS = {
    Feature.ABSORBED_EFFECTS: "absorb=. Write strata(g), which gives each level its own baseline "
    "hazard.",
    Feature.EXPOSURE: "exposure=, since Surv() gives each row's time at risk. Leave it out.",
    Feature.DASK: "a Dask frame, since a risk set spans its partitions. Pass its .compute().",
    Feature.START: "start_params=, since it finds its own start. Leave that out.",
    Feature.MINI_BATCHES: "method='sgd', since a batch lacks most of each risk set. Pass 'gd'.",
    Feature.QUADRATURE: "quadrature=, which needs independent rows. Leave it out.",
    Feature.FIRTH: "firth=True. For finite estimates, merge rare levels, write them as (1 | g), or "
    "use fit_path.",
}
_ONE_CAUSE = "Fit each cause alone, as in Surv(time, {first} == 'a'): the hazards are separate."
_BESIDE_CAUSES = {
    Feature.OFFSET: "would each need their own offset, and there is only {second}.",
    Feature.RANDOM_EFFECTS: "would each need their own frailty, in place of {second}.",
    Feature.NETWORK: "would each need their own network.",
}

_BESIDE_CENSORING = {
    Feature.MATCHED_SETS: "{second}. For a scale in each level, write the grouping as a factor in "
    "the formula and in dispersion=. For a baseline hazard in each, pass family='cox'.",
    Feature.ABSORBED_EFFECTS: "absorb=, whose bias under censoring is not known. Write (1 | g), or "
    "pass family='cox' with strata(g).",
    Feature.DASK: "a Dask frame. Pass its .compute().",
    Feature.EXPOSURE: "exposure=, since Surv() gives each row's time at risk. Leave it out.",
}

#: The first row that applies gives the message.
CONFLICTS: tuple[Conflict, ...] = (
    # The spread
    _needs(
        Feature.DISPERSION_FORMULA,
        Feature.DISPERSION_PREDICTOR,
        "dispersion= needs a likelihood with a dispersion or a shape, which the {family} family "
        "lacks. For counts pass family='negative_binomial' or 'negative_binomial_1', and for "
        "proportions 'beta_binomial' or 'beta'.",
    ),
    _never(
        Feature.REML,
        Feature.DISPERSION_PREDICTOR,
        "A dispersion with coefficients of its own is estimated by maximum likelihood, and the "
        "tests allow for that. Leave reml= out.",
    ),
    # Other families of a time to an event
    *(
        _never(Feature.TIME_TO_EVENT, each, f"The {{family}} family cannot take {reason}")._replace(
            only_with=Feature.DISPERSION_PREDICTOR
        )
        for each, reason in _BESIDE_CENSORING.items()
    ),
    # Repeated measures
    _needs(
        Feature.CORRELATION,
        Feature.MEAN_EQUATION,
        "correlation= needs one mean and its variance, and for the Gaussian no dispersion=, so it "
        "is not available for this {family} model. Write (1 | id), or pass the subjects as "
        "cluster=, which is GEE with independence as the working correlation.",
    ),
    *(
        _never(Feature.CORRELATION, each, f"correlation= cannot be combined with {reason}")
        for each, reason in _BESIDE_CORRELATION.items()
    ),
    # Newton's method is the default of the families that have no variance function.
    _never(
        Feature.CORRELATION,
        Feature.OTHER_METHOD,
        f"correlation= cannot be combined with {_OWN_SOLVER}",
    )._replace(only_with=Feature.VARIANCE_FUNCTION),
    _never(
        Feature.ESTIMATING_EQUATIONS,
        Feature.REML_OPTION,
        "reml= is for the Gaussian family under the identity link. Any other is fitted by GEE, "
        "which has no likelihood. Leave it out.",
    ),
    _needs(
        Feature.REML_OPTION,
        Feature.REML,
        "With correlation=, the smoothness of curves is chosen by REML together with the "
        "covariance. Leave reml= out, or write ns(x, df) for a spline.",
    )._replace(only_with=Feature.SMOOTHS),
    # Matched sets
    _needs(
        Feature.MATCHED_SETS,
        Feature.CONDITIONAL_LIKELIHOOD,
        "{first} is for logistic regression of matched sets. For the {family} family under the "
        "{link} link, pass the sets as absorb=.",
        FormulaError,
    ),
    *(
        _never(
            Feature.MATCHED_SETS, each, "{first} cannot be combined with {second}. Leave that out."
        )
        for each in (
            Feature.WEIGHTS,
            Feature.EXPOSURE,
            Feature.SEVERAL_CLUSTERINGS,
        )
    ),
    _never(
        Feature.MATCHED_SETS,
        Feature.ABSORBED_EFFECTS,
        "{first} cannot be combined with absorb=. Write those as factors.",
        FormulaError,
    ),
    _never(Feature.FIRTH, Feature.MATCHED_SETS, f"firth=True {_SETS_AS_CLUSTERS}"),
    _never(Feature.ROW_SANDWICH, Feature.MATCHED_SETS, f"cov_type= {_SETS_AS_CLUSTERS}"),
    # Dask frames
    *_not_on_dask(
        Feature.ELASTIC_NET,
        Feature.ENSEMBLE,
        Feature.MINI_BATCHES,
        Feature.MISSING_AS_LEVEL,
        Feature.ABSORBED_EFFECTS,
        Feature.MATCHED_SETS,
        Feature.RANDOM_EFFECTS,
        Feature.WHOLE_TABLE_ARGUMENT,
        Feature.SEVERAL_CLUSTERINGS,
    ),
    # Paths, for which the TypeErrors are of arguments that fit_path does not have
    _never(
        Feature.ELASTIC_NET,
        Feature.ABSORBED_EFFECTS,
        "A path absorbs no effects. Write the grouping as C(g), with a penalty_factor of 0.",
        TypeError,
    ),
    _never(
        Feature.ELASTIC_NET,
        Feature.SURVEY,
        "A path has no standard errors for a survey's design to change. Pass the survey's weights "
        "as weights=, and its sampling units as groups=.",
        TypeError,
    ),
    _never(
        Feature.ELASTIC_NET,
        Feature.ROBUST,
        "A path has no standard errors. To keep clusters whole in its folds, pass groups=.",
        TypeError,
    ),
    _never(
        Feature.ELASTIC_NET,
        Feature.CORRELATION,
        "A path takes its rows as independent. To keep subjects whole in its folds, pass groups=.",
        TypeError,
    ),
    _never(Feature.ELASTIC_NET, Feature.FIRTH, f"A path's {_FINITE_ALREADY}", TypeError),
    _never(
        Feature.ELASTIC_NET,
        Feature.NETWORK,
        "A path fits only linear models. A network chooses its own penalty: use gb.fit.",
        TypeError,
    ),
    *_without_penalised_terms(Feature.ELASTIC_NET, "A path"),
    *_of_classes_and_parts(Feature.ELASTIC_NET, "A path"),
    # Networks
    _needs(
        Feature.MONOTONE,
        Feature.NETWORK,
        "monotone= is for networks. Without hidden=, give gb.fit a smooth with a shape, as in "
        "s(x, shape='increasing').",
    ),
    _needs(
        Feature.MONOTONE,
        Feature.DIRECTED_MEAN,
        "monotone= has no clear meaning for the {family} family, which has several linear "
        "predictors and no one mean to rise or fall. For classes in order, pass family='ordinal'.",
    ),
    _never(
        Feature.NETWORK,
        Feature.ABSORBED_EFFECTS,
        "A network absorbs no effects. Write the grouping as (1 | g), or as a factor, C(g).",
    ),
    _never(Feature.NETWORK, Feature.FIRTH, f"A network's {_FINITE_ALREADY}"),
    _never(
        Feature.ENSEMBLE,
        Feature.SEVERAL_CLUSTERINGS,
        "hidden='auto' takes its standard errors from folds, which can keep only one clustering "
        "whole. Pass one column as cluster=, or give the hidden units, as in hidden=8.",
    ),
    _never(
        Feature.NETWORK,
        Feature.SMOOTHS,
        "A network has no smooth terms, such as {second}. It finds its own curves, so name the "
        "variables alone.",
        FormulaError,
    ),
    _never(
        Feature.RANDOM_EFFECTS,
        Feature.MATCHED_SETS,
        "A network is trained on leave-one-out estimates of the random effects, which needs "
        "independent rows, and those of {second} are not. Leave out {first}, or use s(x) in place "
        "of hidden=.",
        FormulaError,
    )._replace(only_with=Feature.NETWORK),
    _never(
        Feature.NETWORK,
        Feature.FURTHER_RANDOM_EFFECTS,
        "A network's random effects belong in its main formula, so it cannot have {second}. Write "
        "that grouping as a factor, C(g), or leave hidden= out.",
        FormulaError,
    ),
    *_of_classes_and_parts(Feature.NETWORK, "A network"),
    _never(
        Feature.NO_DIRECT_PATH,
        Feature.SEVERAL_PARTS,
        "The {family} family needs the direct path. Pass skip=True.",
    ),
    _never(
        Feature.NO_DIRECT_PATH,
        Feature.RANDOM_EFFECTS,
        "Random effects need the network's direct path. Leave skip= out.",
    ),
    _never(
        Feature.NETWORK,
        Feature.LEVERAGES,
        "A network does not offer {second}. Pass 'HC0' or 'HC1', or call .bootstrap() on the fit.",
    ),
    # The classic models
    _never(
        Feature.CLASSIC,
        Feature.MATCHED_SETS,
        "This model cannot condition on {second}. Use gb.fit.",
        FormulaError,
    ),
    *_without_penalised_terms(Feature.CLASSIC, "This model"),
    # Standard errors
    _never(
        Feature.RANDOM_EFFECTS,
        Feature.ROW_SANDWICH,
        "{first} makes rows dependent, and {second} takes them as independent. For robust standard "
        "errors, pass the groups as cluster=.",
    ),
    _never(Feature.RANDOM_EFFECTS, Feature.SURVEY, _MODELS_CORRELATION),
    _never(Feature.RANDOM_EFFECTS, Feature.ROBUST_NETWORK, _MODELS_CORRELATION),
    # Cox models
    *(
        _never(Feature.RISK_SETS, each, f"A Cox model cannot be combined with {reason}")
        for each, reason in _BESIDE_RISK_SETS.items()
    ),
    _never(
        Feature.RANDOM_EFFECTS,
        Feature.ROBUST,
        "The frailty {first} already models how rows are correlated, and has no robust standard "
        "errors. Leave out {second}, or else the frailty.",
    )._replace(only_with=Feature.RISK_SETS),
    _never(
        Feature.RANDOM_EFFECTS,
        Feature.NETWORK,
        "A network is trained on leave-one-out estimates of the random effects, which needs "
        "independent rows, and those of a Cox model are not. Leave out {first}, or use s(x) in "
        "place of hidden=.",
        FormulaError,
    )._replace(only_with=Feature.RISK_SETS),
    *(
        _never(Feature.COMPETING_CAUSES, each, f"Competing causes {reason} {_ONE_CAUSE}")
        for each, reason in _BESIDE_CAUSES.items()
    ),
    # Solvers
    _never(
        Feature.FIRST_ORDER,
        Feature.SMOOTHS,
        "The smoothness of {second} is chosen from the information matrix, which {first} never "
        "forms. Pass 'irls' or 'newton'.",
    ),
    _never(Feature.FIRST_ORDER, Feature.RANDOM_EFFECTS, _ONE_OR_THE_OTHER),
    _never(Feature.FIRST_ORDER, Feature.ABSORBED_EFFECTS, _AS_FACTORS),
    *(
        _never(Feature.START, each, _OWN_START)
        for each in (
            Feature.SMOOTHS,
            Feature.RANDOM_EFFECTS,
            Feature.ABSORBED_EFFECTS,
            Feature.MATCHED_SETS,
        )
    ),
    _never(
        Feature.START,
        Feature.THRESHOLDS,
        "An ordinal fit finds its own start. Leave start_params= out.",
    ),
    # Firth's correction
    _never(
        Feature.FIRTH,
        Feature.SMOOTHS,
        "firth=True cannot be combined with the penalty of {second}. Leave it out, or write "
        "ns(x, df) for a spline that has none.",
    ),
    _needs(
        Feature.FIRTH,
        Feature.FIRTH_CORRECTION,
        "firth=True is not available for the {family} family with the {link} link. Use the "
        f"binomial with {', '.join(PROBABILITY_LINKS)}, or the Poisson with log.",
    ),
    _never(
        Feature.FIRTH, Feature.OTHER_METHOD, "firth=True has its own solver, so leave out {second}."
    ),
    _never(
        Feature.FIRTH,
        Feature.ROBUST,
        "Robust standard errors come from residuals, which all but vanish in the rows that "
        "firth=True is for, so would be far too small. Leave out one or the other.",
    ),
    _never(Feature.FIRTH, Feature.RANDOM_EFFECTS, _ONE_OR_THE_OTHER),
    _never(Feature.FIRTH, Feature.ABSORBED_EFFECTS, _AS_FACTORS),
    # Random effects
    _never(
        Feature.RANDOM_EFFECTS,
        Feature.QUASI_LIKELIHOOD,
        "Random effects need a likelihood, which the {family} family lacks. For counts that vary "
        "more than the Poisson's, use the negative binomial.",
    ),
    _needs(
        Feature.MIXED_OPTION,
        Feature.RANDOM_EFFECTS,
        "{first} is for random effects, such as (1 | g). Leave it out.",
    ),
    _needs(
        Feature.REML,
        Feature.LEAST_SQUARES,
        "reml=True needs the Gaussian family and the identity link. Leave it out.",
    ),
    _never(
        Feature.QUADRATURE,
        Feature.MATCHED_SETS,
        "quadrature= needs rows that are independent within groups, so not {second}. Leave it out.",
    ),
    _never(
        Feature.QUADRATURE,
        Feature.DISPERSION,
        "quadrature= is for families with no dispersion to estimate, such as the binomial, "
        "Poisson and negative binomial. Leave it out.",
    ),
)


def conflict_in(features: Features) -> Conflict | None:
    """Return the first row of the table that refuses these features, if any does."""
    return _first_conflict(frozenset(features))


@lru_cache(maxsize=256)  # a search of the table would add a tenth to the time of a small fit
def _first_conflict(features: frozenset[Feature]) -> Conflict | None:
    return next((row for row in CONFLICTS if row.applies_to(features)), None)


def check_combination(features: Features, family: Family) -> None:
    """Raise the table's error, unless these features, which include the family's, go together."""
    if conflict := conflict_in(features):
        raise conflict.error(conflict.message(features, family.name, family.link.name))
