"""The binomial family under the logit link, given the number of events in each matched set."""

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.relative import RelativeFamily
from glmnet_bridge.likelihoods.matched import MatchedSets
from glmnet_bridge.linalg.observations import Response


class ConditionalBinomial(RelativeFamily):
    """The linear predictor is the log odds, short of a constant for each set."""

    name = "conditional binomial"
    default_link = "logit"
    _set_name = "matched set"

    @property
    def joint_likelihood(self) -> MatchedSets:
        return MatchedSets()

    def fitted_means(self, eta: Floats, response: Response) -> Floats:
        """Return each row's chance of being an event, given how many its set has."""
        return self.joint_likelihood.chances(eta, response)
