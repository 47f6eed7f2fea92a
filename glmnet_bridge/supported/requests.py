"""What a fit refuses to be asked, why, and what to use instead.

A request is the name of an attribute, or of a method with its parentheses. Where only some values
of an argument are refused, those stand within the parentheses.
"""

from collections import defaultdict
from typing import NamedTuple, NoReturn

from glmnet_bridge.errors import Unavailable
from glmnet_bridge.supported.features import Feature, Features


class Refusal(NamedTuple):
    """Requests that are refused if a fit has a feature or, if that is `needed`, if it lacks it.

    In the `reason`, {term} stands for a term that shows the feature, and {family} for the family.
    """

    requests: tuple[str, ...]
    feature: Feature
    needed: bool
    reason: str

    def applies_to(self, features: Features) -> bool:
        return (self.feature in features) != self.needed

    def message(self, features: Features, family_name: str) -> str:
        return self.reason.format(term=features.get(self.feature, ""), family=family_name)


def _not_with(feature: Feature, requests: str, reason: str) -> Refusal:
    return Refusal(tuple(requests.split()), feature, False, reason)


def _only_with(feature: Feature, requests: str, reason: str) -> Refusal:
    return Refusal(tuple(requests.split()), feature, True, reason)


def _not_with_groups(requests: str, subject: str, way_out: str) -> list[Refusal]:
    """Refuse methods whose formulas have no place for random or absorbed effects."""
    return [
        _not_with(
            feature,
            requests,
            f"{subject} do not allow for {feature.value}, such as {{term}}. {way_out}.",
        )
        for feature in (Feature.RANDOM_EFFECTS, Feature.ABSORBED_EFFECTS)
    ]


def _not_with_correlation(requests: str, subject: str, way_out: str) -> Refusal:
    reason = f"{subject} do not allow for correlation=. {way_out}."
    return _not_with(Feature.CORRELATION, requests, reason)


def _not_with_groups_or_sets(requests: str, subject: str) -> list[Refusal]:
    """Refuse methods whose formulas hold only for independent rows without group effects."""
    way_out = "Ask a fit without them"
    reason = f"{subject} do not allow for matched sets, such as {{term}}. {way_out}."
    of_sets = _not_with(Feature.MATCHED_SETS, requests, reason)
    of_subjects = _not_with_correlation(
        requests, subject, "Ask a fit with the subjects as cluster="
    )
    return [*_not_with_groups(requests, subject, way_out), of_sets, of_subjects]


def _refits(request: str, subject: str, alternative: str) -> list[Refusal]:
    """Refuse a method that compares maximised likelihoods of fits with fewer free coefficients."""
    way_out = f"Pass {alternative}"
    reason = f"{subject} do not allow for the penalty of {{term}}. {way_out}."
    of_groups = _not_with_groups(request, subject, f"{way_out}, or test two fits with gb.anova")
    of_subjects = _not_with_correlation(request, subject, way_out)
    return [*of_groups, _not_with(Feature.SMOOTHS, request, reason), of_subjects]


_OF_WALD_TESTS = "bse tvalues pvalues use_t cov_params() t_test() wald_test()"
_OF_DIAGNOSTICS = (
    "get_influence() vif() overdispersion_test() nonlinearity_test() proportional_odds_test()"
)
_OF_NETWORKS = (
    "hidden activation skip graph n_params glm glm_deviance tuning blend penalties importance "
    "effective_df restart_deviances layer_weights bootstrap() distil()"
)

#: The first row that applies gives the message.
REFUSALS: tuple[Refusal, ...] = (
    # What belongs to one kind of term or predictor
    _only_with(
        Feature.RANDOM_EFFECTS,
        "variance_components random_correlations random_effects icc singular",
        "Only a fit with random effects has that. Add a term such as (1 | g) to the formula.",
    ),
    _only_with(
        Feature.MARGINAL_LIKELIHOOD,
        "reml",
        "Only a fit with random effects, or a Gaussian one with correlation=, has that.",
    ),
    _only_with(
        Feature.CORRELATION,
        "correlation visit_covariance n_subjects",
        "Only a fit with correlation= has that. For random effects, see variance_components.",
    ),
    _only_with(
        Feature.VISIT_VARIANCES,
        "visit_covariance",
        "Only a Gaussian fit with an unstructured correlation has that. See correlation and scale.",
    ),
    _only_with(
        Feature.ABSORBED_EFFECTS,
        "fixed_effects n_separated",
        "Only a fit with absorb= has that. A factor's coefficients are in params.",
    ),
    _only_with(
        Feature.MATCHED_SETS,
        "n_sets n_uninformative",
        "Only a fit to matched sets has that. Add strata(set) to the formula.",
    ),
    _only_with(
        Feature.NETWORK,
        _OF_NETWORKS,
        "Only a network has that. To fit one, pass hidden=8 or hidden='auto'.",
    ),
    _only_with(
        Feature.NETWORK,
        "predict(which='hidden')",
        "Only a network has hidden units. To fit one, pass hidden=8.",
    ),
    _only_with(
        Feature.ENSEMBLE,
        "blend",
        "Only a fit with hidden='auto' is a blend. For a single network, see tuning.",
    ),
    _only_with(
        Feature.ELASTIC_NET,
        "lam l1_ratio selected",
        "Only a point on a penalised path has that. See fit_path(...).at(lam).",
    ),
    _only_with(
        Feature.DISTILLED,
        "share",
        "Only a fit from a network's distil() has a share. To compare two fits, use compare().",
    ),
    # What belongs to one kind of response
    _only_with(
        Feature.THRESHOLDS,
        "thresholds proportional_odds_test()",
        "Only a fit with family='ordinal' has that. For ordered classes, pass that family.",
    ),
    _only_with(
        Feature.CLASSES,
        "classes",
        "Only a fit with family='ordinal' or 'multinomial' has that. Of two values, see event.",
    ),
    _only_with(
        Feature.REFERENCE_CLASS,
        "reference",
        "Only a fit with family='multinomial' has a reference class. Of two values, see event.",
    ),
    _only_with(
        Feature.COEFFICIENTS,
        "reference",
        "A network or a penalised fit treats all classes alike. See classes.",
    ),
    # A time to an event
    _only_with(
        Feature.TIME_TO_EVENT,
        "survival() cumulative_incidence() resid_martingale effects(time=...) validate(times=...)",
        "Only a fit of a time to an event has that. Write the response as Surv(time, event).",
    ),
    _only_with(
        Feature.RISK_SETS,
        "proportional_hazards_test() resid_schoenfeld",
        "Only a Cox model has that. Write the response as Surv(time, event), with family='cox'.",
    ),
    *(
        _not_with(
            feature,
            "proportional_hazards_test() resid_schoenfeld",
            "That is about unpenalised coefficients. Ask a plain Cox model of the same terms.",
        )
        for feature in (Feature.NETWORK, Feature.ELASTIC_NET)
    ),
    _not_with(
        Feature.ELASTIC_NET,
        "survival(intervals=True) cumulative_incidence(intervals=True)",
        "The penalty shrinks and selects the coefficients, so the usual intervals would be wrong. "
        "Leave out intervals=, or fit the selected terms to other rows with gb.fit.",
    ),
    _not_with(
        Feature.TIME_TO_EVENT,
        "resid_response resid_pearson resid_working kl_contributions actual_expected() "
        "relativities()",
        "That compares each row's response with its mean, and a censored time is no such response. "
        "Use resid_martingale, validate(times=), or plots.calibration(time=).",
    ),
    # Networks
    _not_with(
        Feature.NETWORK,
        f"params params_history thresholds {_OF_WALD_TESTS}",
        "A network has weights, which are not coefficients to read or test one by one. Use tidy() "
        "or effects() for each variable's average effect, and layer_weights for the weights.",
    ),
    _not_with(
        Feature.NETWORK,
        "anova() conf_int(method='profile')",
        "A network has no likelihood-ratio or Wald tests of its terms. Use effects() or importance "
        "for each variable, or compare() a network with it and one without.",
    ),
    _not_with(
        Feature.NETWORK,
        "aic bic",
        "A network's degrees of freedom are too rough for an information criterion. Use compare().",
    ),
    _not_with(
        Feature.NETWORK,
        f"smooths power_interval() {_OF_DIAGNOSTICS}",
        "That is about a linear predictor. Ask the network's glm, or the fit from its distil().",
    ),
    _not_with(
        Feature.NETWORK,
        "tidy(exponentiate=True) summary(exponentiate=True)",
        "A network's weights are not ratios. Use effects(scale='ratio').",
    ),
    _not_with(
        Feature.ENSEMBLE,
        "penalties restart_deviances layer_weights bootstrap() predict(which='hidden')",
        "That is about a single network, and hidden='auto' fits a blend of several. See .blend and "
        ".tuning, or give the hidden units, as in hidden=8.",
    ),
    _not_with(
        Feature.RANDOM_EFFECTS,
        "bootstrap()",
        "Reweighting the rows does not allow for {term}. Use the fit's own intervals, which do.",
    ),
    _not_with(
        Feature.RANDOM_EFFECTS,
        "distil()",
        "The search for terms does not allow for {term}. See interactions() and effect_curve(), "
        "and write s(x) where an effect is nonlinear.",
    ),
    # Points on a path
    _not_with(
        Feature.ELASTIC_NET,
        f"{_OF_WALD_TESTS} cov_type conf_int() anova() get_prediction() interactions() "
        f"power_interval() {_OF_DIAGNOSTICS}",
        "The penalty shrinks and selects the coefficients, so the usual standard errors and tests "
        "would be wrong. Use params, predict() and compare(), or fit the selected terms to other "
        "rows with gb.fit.",
    ),
    _not_with(
        Feature.ELASTIC_NET,
        "aic bic",
        "Selection makes the degrees of freedom uncertain. Use fit_path(folds=) or compare().",
    ),
    _not_with(
        Feature.ELASTIC_NET,
        "smooths method n_iter history params_history",
        "A point on a path keeps its coefficients alone. See converged, and the path's table.",
    ),
    # Cox models
    _not_with(
        Feature.RISK_SETS,
        "fittedvalues resid_response resid_pearson resid_working kl_contributions pearson_chi2 "
        "quantile_residuals() overdispersion_test() get_prediction() actual_expected() "
        "relativities() predict_interval() simulate() predict(which='class') predict(which='rate')",
        "That needs each row's mean, and a Cox model has only relative hazards. Use survival() for "
        "risks, tidy(exponentiate=True) for hazard ratios, and predict() for their logs.",
    ),
    _not_with(
        Feature.COMPETING_CAUSES,
        "effects(scale='ratio') means()",
        "Each cause has its own hazard. Use tidy(exponentiate=True) for their ratios, or "
        "effects(time=...) for risks.",
    ),
    _not_with(
        Feature.RISK_SETS,
        "effects(scale='difference') effects(scale='odds_ratio')",
        "A Cox model's risks depend on the time. Pass time= for the risk by then, or scale='ratio' "
        "for hazard ratios.",
    ),
    _not_with(
        Feature.RISK_SETS,
        "means(contrast=None)",
        "The baseline hazard absorbs the intercept, so only contrasts are estimable. Pass "
        "contrast='pairwise' for log hazard ratios, or use effects(time=...).",
    ),
    _not_with(
        Feature.RISK_SETS,
        "nonlinearity_test()",
        "That needs independent rows. Fit with ns(x, 3) in place of x, and test the two fits with "
        "gb.anova, or write s(x).",
    ),
    _not_with(
        Feature.RISK_SETS,
        "get_influence() pseudo_rsquared()",
        "That is not defined here for a partial likelihood. Use validate() for the concordance, "
        "and resid_martingale for single rows.",
    ),
    _not_with(
        Feature.COMPETING_CAUSES,
        "conf_int(method='profile') vif()",
        "That is for one hazard. Fit each cause alone, as in Surv(time, {term} == 'a'), which "
        "gives the same coefficients.",
    ),
    # Families without a variance function
    _only_with(
        Feature.DEVIANCE_RESIDUALS,
        "resid_deviance",
        "That needs one linear predictor and a variance function, which this {family} model does "
        "not have. Use resid_response, or plots.residuals().",
    ),
    _only_with(
        Feature.VARIANCE_FUNCTION,
        "pearson_chi2 resid_working get_influence() overdispersion_test()",
        "That needs one linear predictor and a variance function, which this {family} model does "
        "not have. Use resid_response, or plots.residuals().",
    ),
    _only_with(
        Feature.PROFILE,
        "conf_int(method='profile') vif() nonlinearity_test()",
        "That needs one linear predictor and a variance function, which this {family} model does "
        "not have. Use the Wald intervals of conf_int(), anova() or interactions().",
    ),
    _only_with(
        Feature.ROW_VARIANCE,
        "resid_pearson",
        "That needs one linear predictor and a variance function, which this {family} model does "
        "not have. Use resid_response.",
    ),
    # New responses
    _only_with(
        Feature.DISTRIBUTION,
        "predict_interval() simulate() quantile_residuals()",
        "This {family} family has no distribution for a response. Fit one that has, such as "
        "'negative_binomial', 'beta_binomial' or 'gamma', or use get_prediction() for the mean and "
        "resid_response for residuals.",
    ),
    _not_with(
        Feature.REFERENCE_CLASS,
        "predict_interval()",
        "A multinomial's classes have no order. Use predict() for their probabilities, or "
        "simulate().",
    ),
    _not_with(
        Feature.MATCHED_SETS,
        "predict_interval() simulate()",
        "That needs each row's own risk, which a fit of {term} does not have. Use predict() for a "
        "row's chance within its set.",
    ),
    _not_with(
        Feature.ESTIMATING_EQUATIONS,
        "predict_interval() simulate()",
        "GEE models the mean, and gives a subject's responses no joint distribution. Use "
        "get_prediction(), or fit with (1 | id) in place of correlation=.",
    ),
    # Scorecards
    _only_with(
        Feature.CONDITIONAL_LIKELIHOOD,
        "scorecard()",
        "Points are log odds, so they need family='binomial' under the logit link. See explain(), "
        "or relativities() under the log link.",
    ),
    _not_with(
        Feature.NETWORK,
        "scorecard()",
        "A network is not a sum of points. Use explain(), or the scorecard of its "
        "distil(max_interactions=0).",
    ),
    *(
        _not_with(
            feature,
            "scorecard()",
            "A scorecard has no points for {term}. Make the grouping a factor, pooled by lump().",
        )
        for feature in (Feature.RANDOM_EFFECTS, Feature.ABSORBED_EFFECTS, Feature.MATCHED_SETS)
    ),
    # Marginal means
    _not_with(
        Feature.REFERENCE_CLASS,
        "means(which='linear')",
        "A multinomial has a linear predictor for each class. Leave out which=, for probabilities.",
    ),
    *(
        _not_with(
            feature,
            "means(contrast=None)",
            "The intercept is absorbed by {term}, so only contrasts are estimable. Pass "
            "contrast='pairwise', with which='linear' for classes or a two-part model, or use "
            "effect_curve().",
        )
        for feature in (Feature.ABSORBED_EFFECTS, Feature.MATCHED_SETS)
    ),
    *(
        _not_with(
            feature,
            "means(contrast=...)",
            "The intercept is absorbed by {term}, and cancels only from contrasts of the "
            "linear predictor. Add which='linear', or use effects().",
        )
        for feature in (Feature.ABSORBED_EFFECTS, Feature.MATCHED_SETS)
    ),
    # Smooths, groupings and surveys
    *(
        _not_with(
            feature,
            "params_history",
            "With {term}, the coefficients are fitted inside an outer optimisation, so have no "
            "single path. See history, or ask a fit without it.",
        )
        for feature in (
            Feature.SMOOTHS,
            Feature.RANDOM_EFFECTS,
            Feature.ABSORBED_EFFECTS,
            Feature.CORRELATION,
        )
    ),
    *_refits("anova(test='lr')", "Likelihood-ratio tests", "test='wald'"),
    *_refits("conf_int(method='profile')", "Profile intervals", "method='wald'"),
    *_not_with_groups_or_sets("interactions()", "Tests of interactions"),
    *_not_with_groups_or_sets("proportional_odds_test()", "Tests of proportional odds"),
    *_not_with_groups_or_sets("nonlinearity_test()", "Tests of nonlinearity"),
    *_not_with_groups_or_sets("overdispersion_test()", "Tests of overdispersion"),
    *_not_with_groups_or_sets("get_influence()", "Influence measures"),
    *_not_with_groups_or_sets("vif()", "Variance inflation factors"),
    _not_with(
        Feature.SMOOTHS,
        "vif()",
        "Variance inflation factors do not allow for the penalty of {term}. Fit with ns(x, df) in "
        "its place.",
    ),
    _not_with(
        Feature.RANDOM_EFFECTS,
        "pseudo_rsquared()",
        "Pseudo R² measures do not allow for random effects, such as {term}. Use compare(), or "
        "the aic.",
    ),
    _not_with_correlation("power_interval()", "Profile intervals", "Choose the power by compare()"),
    _not_with_correlation("pseudo_rsquared()", "Pseudo R² measures", "Use compare()"),
    _not_with(
        Feature.MATCHED_SETS,
        "get_prediction() validate() actual_expected() effects(scale='difference') "
        "effects(scale='ratio')",
        "That needs each row's own risk, which a fit of {term} does not have. For odds ratios use "
        "tidy(exponentiate=True), or scale='odds_ratio' in effects() and effect_curve(). To choose "
        "between fits, use compare() or gb.anova.",
    ),
    _not_with(
        Feature.SURVEY,
        "overdispersion_test()",
        "A survey's standard errors allow for overdispersion, and have no test of it. Use them as "
        "they are.",
    ),
)

_BY_REQUEST: dict[str, list[Refusal]] = defaultdict(list)
for _refusal in REFUSALS:
    for _request in _refusal.requests:
        _BY_REQUEST[_request].append(_refusal)


def refusal_of(request: str, features: Features) -> Refusal | None:
    """Return the first row of the table that refuses a request, if any does."""
    for refusal in _BY_REQUEST.get(request, ()):
        if refusal.applies_to(features):
            return refusal
    return None


def require(request: str, features: Features, family_name: str) -> None:
    """Raise the table's error, unless a fit with these features can answer the request."""
    refusal = refusal_of(request, features)
    if refusal is not None:
        refuse(request, refusal.message(features, family_name))


def refuse(request: str, reason: str) -> NoReturn:
    """Refuse a request by name. An attribute that is refused is also absent for `hasattr`."""
    error = ValueError if request.endswith(")") else Unavailable
    raise error(f"{request} is not available for this fit. {reason}")
