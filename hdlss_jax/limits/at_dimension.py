"""The law of a result's `limit`, in which the tail's noise is replaced by its mean at one d.

That is Theorem 2's law for the model at α = 1 which has the same spikes and the same tail sum at that d.
"""

from hdlss_jax._checks import InputError
from hdlss_jax.limits import theorems
from hdlss_jax.limits.laws import Law
from hdlss_jax.limits.setting import Setting
from hdlss_jax.model.spiked import SpikedModel

_SPIKE_RANGE = 1e8  # the laws solve W′W as it is, which keeps half the digits of a spike this far below the first


def frozen_model(model: SpikedModel, d: int, unit: float) -> SpikedModel | None:
    """That model, with its eigenvalues in this unit; None if the laws cannot serve it."""
    if not (model.m and model.has_limit):
        return None
    spikes, noise = model.eigenvalues(d) / unit, model.tail_sum(d) / unit
    if spikes.max() > _SPIKE_RANGE * spikes.min():
        return None
    try:
        return SpikedModel(tuple(spikes), 1, noise, scores=model.scores, spike_scores=model.spike_scores)
    except InputError:  # at this d the spikes are out of order
        return None


def has_formula(frozen: SpikedModel, n: int, center: bool) -> bool:
    """Whether the laws of all its spikes are closed forms or quadratures, and so need no sample."""
    setting = Setting.of(frozen, n, center, None, 0)
    return [len(group.spikes) for group in setting.groups] == [frozen.m] and setting.has_formula(setting.groups[0])


def field_law(frozen: SpikedModel, field: str, n: int, center: bool, component: int = 0, direction: int = 0) -> Law:
    """The law of one entry of a field, which is named as in a result."""
    options = {} if field.endswith("distance") else {"component": component}
    options |= {"direction": direction} if field == "inner_products" else {}
    return getattr(theorems, field.removesuffix("s"))(frozen, n, center=center, **options)
