"""MacKay's update of a ridge, towards the maximum of the marginal likelihood (the evidence).

A group g of parameters has the penalty λ_g Σ βⱼ² on the deviance, which is a normal prior of
variance φ / λ_g. With H the penalised information, the data rather than the prior determine

    γⱼ = 1 - λⱼ (H⁻¹)ⱼⱼ

of each parameter. Under Laplace's approximation, and with the data's information held fixed, the
evidence is stationary where

    λ_g = φ Σ γⱼ / Σ βⱼ²,    with both sums over the group.

Callers alternate between that update and fitting β. See MacKay (1992), "Bayesian interpolation",
Neural Computation 4.
"""

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.linalg.information import Information


def effective_parameters(penalised_information: Information, strengths: Floats) -> Floats:
    """Return each parameter's γ, under a ridge of these `strengths`."""
    variances = penalised_information.least_damped().inverse().diagonal()
    return 1 - strengths * variances


def mackay_strengths(effective_df: Array, sum_of_squares: Array, guard: float) -> Floats:
    """Return each group's new λ, from its Σ γ (times φ, for λ on the deviance's scale) and Σ β².

    `guard` is added to Σ β², which is zero in a group that the penalty has silenced.
    """
    return effective_df / (sum_of_squares + guard)
