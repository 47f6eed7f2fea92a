"""Convolutional networks for images labelled with classes or with strings."""

from glmnet_bridge.models.images.characters import character_images
from glmnet_bridge.models.images.model import fit_images
from glmnet_bridge.models.images.results import ImageResults

__all__ = ["ImageResults", "character_images", "fit_images"]
