"""The linear predictor without a penalty: GLMs and multinomials."""

from glmnet_bridge.models.glm.model import GLM, Multinomial

__all__ = ["GLM", "Multinomial"]
