"""Which results a network's family and terms call for."""

from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.models.iterated.mixed import IteratedMixedResults
from glmnet_bridge.models.iterated.results import IteratedGLMResults, IteratedMultinomialResults
from glmnet_bridge.models.reading import refuse_random


def network_kind(
    spec: DesignSpec, family: Family
) -> type[IteratedGLMResults | IteratedMultinomialResults]:
    if spec.layout.random:
        if family.held_predictor is not None:
            refuse_random(spec, "A multinomial network")
        return IteratedMixedResults
    return IteratedMultinomialResults if family.outcome_labels else IteratedGLMResults
