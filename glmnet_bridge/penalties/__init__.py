"""What is added to a deviance to hold its parameters back."""

from glmnet_bridge.penalties.base import Penalty
from glmnet_bridge.penalties.elastic_net import ElasticNet
from glmnet_bridge.penalties.group_lasso import GroupLasso
from glmnet_bridge.penalties.ridge import Ridge

__all__ = ["ElasticNet", "GroupLasso", "Penalty", "Ridge"]
