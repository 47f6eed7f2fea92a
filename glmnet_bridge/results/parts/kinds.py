"""Every kind of part, by the key that a saved file knows it by."""

from collections.abc import Collection

from glmnet_bridge.results.part import Part
from glmnet_bridge.results.parts.absorbed import AbsorbedPart
from glmnet_bridge.results.parts.baseline import ParametricBaselinePart
from glmnet_bridge.results.parts.correlation import CorrelationPart
from glmnet_bridge.results.parts.cox_baseline import CoxBaselinePart
from glmnet_bridge.results.parts.distilled import DistilledPart
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.matched import MatchedPart
from glmnet_bridge.results.parts.network.part import NetworkPart
from glmnet_bridge.results.parts.penalised import PenalisedPart
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.parts.risk_sets import RiskSetsPart
from glmnet_bridge.results.parts.smooths import SmoothsPart

_KINDS: tuple[type[Part], ...] = (
    LinearPart,
    PenalisedPart,
    NetworkPart,
    SmoothsPart,
    RandomEffectsPart,
    AbsorbedPart,
    MatchedPart,
    RiskSetsPart,
    ParametricBaselinePart,
    CorrelationPart,
    DistilledPart,
)
PARTS = {kind.key: kind for kind in _KINDS}


def kinds_saved_as(keys: Collection[str]) -> list[type[Part]]:
    """Return the kinds of a file's parts. A baseline hazard beside risk sets is Cox's."""
    kinds = PARTS | {CoxBaselinePart.key: CoxBaselinePart} if RiskSetsPart.key in keys else PARTS
    return [kinds[key] for key in keys]
