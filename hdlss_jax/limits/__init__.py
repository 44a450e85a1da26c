"""The limit theory of Jung, Sen and Marron, as d → ∞ with n fixed. Laws behave as SciPy's frozen distributions.

`proportional` is the other limit, in which n grows with d.

>>> import hdlss_jax as hd
>>> law = hd.limits.angle(hd.SpikedModel(sigma2=1, tau2=1), n=10)
>>> law.cdf([0.217, 0.507]).round(3).tolist()
[0.024, 0.975]
"""

from hdlss_jax.limits.conditions import Regime, regime
from hdlss_jax.limits.first_order_terms import FirstOrder, first_order
from hdlss_jax.limits.growing_n import Proportional, proportional
from hdlss_jax.limits.joint import JointLaw, canonical_angles, wishart_eigenvalues
from hdlss_jax.limits.laws import Law
from hdlss_jax.limits.lemma1 import lemma1_error, sphericity
from hdlss_jax.limits.lengths import distance, norm
from hdlss_jax.limits.rescaled import rescale_angle, rescaled_angle
from hdlss_jax.limits.theorems import (
    angle,
    canonical_angle,
    eigenvalue,
    gap_distance,
    inner_product,
    sine_distance,
    subspace_angle,
)

__all__ = [
    "FirstOrder",
    "JointLaw",
    "Law",
    "Proportional",
    "Regime",
    "angle",
    "canonical_angle",
    "canonical_angles",
    "distance",
    "eigenvalue",
    "first_order",
    "gap_distance",
    "inner_product",
    "lemma1_error",
    "norm",
    "proportional",
    "regime",
    "rescale_angle",
    "rescaled_angle",
    "sine_distance",
    "sphericity",
    "subspace_angle",
    "wishart_eigenvalues",
]
