"""A result beside the proportional limit: whether n is too large for the fixed-n one, and the numbers to show."""

import contextlib
import math

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.model.classes import Population
from hdlss_jax.model.noise_map import NoiseMap
from hdlss_jax.model.spiked import SpikedModel

# The fixed-n limit is no guide once the two theories differ by this share in a spike's eigenvalue or angle.
_SPIKE_TOLERANCE = 0.05
# It gives all the noise eigenvalues one value, which the first always passes. That is worth a note from about d = 70n.
_NOISE_TOLERANCE = 0.25
_MOST_NAMED = 3  # entries in a note, so that it stays short


def _misses(model: Population, n: int, d: int, center: bool, components: range) -> list[str]:
    """What the fixed-n limit gets wrong among these components; nothing where no theory can tell."""
    if not isinstance(model, SpikedModel) or not model.has_limit or model.scores.scales_observations:
        return []
    noise, rank = NoiseMap.of(model, d), n - center
    if rank <= model.m or not len(noise.values):
        return []
    threshold, level = noise.threshold(rank), model.tail_sum(d) / rank
    misses = []
    for i, spike in zip(components, sorted(model.eigenvalues(d), reverse=True)[components.start :], strict=False):
        limit = noise.limit(spike, rank, threshold)
        if abs(math.atan2(level**0.5, spike**0.5) - limit.angle) > _SPIKE_TOLERANCE * limit.angle:
            misses.append(f"angles[{i}]")
        if abs(spike + level - limit.eigenvalue) > _SPIKE_TOLERANCE * limit.eigenvalue:
            misses.append(f"eigenvalues[{i}]")
    if components.stop > model.m and noise.sample_eigenvalue(threshold, rank) > (1 + _NOISE_TOLERANCE) * level:
        misses.append("the noise eigenvalues")
    return misses


def fails_for(model: Population, n: int, d: int, center: bool, components: range) -> bool:
    """Whether n is too large for the fixed-n limit of any of these components."""
    return bool(_misses(model, n, d, center, components))


def large_n_note(model: Population, n: int, d: int, center: bool, components: int) -> str:
    """A sentence that says where the fixed-n limit of the leading components fails; empty if it serves."""
    misses = _misses(model, n, d, center, range(components))
    if not misses:
        return ""
    return (
        f"At d={d:.12g}, n={n} is too large for the fixed-n limit, which is no guide to "
        f"{', '.join(misses[:_MOST_NAMED])}{' and more' * (len(misses) > _MOST_NAMED)}.\n"
        "See the proportional limit, hd.limits.proportional."
    )


def proportional_means(model: Population, n: int, d: int, center: bool, required: bool) -> dict[str, float]:
    """The proportional limit of each leading entry, by its label. Without one it is empty, unless it is `required`."""
    from hdlss_jax.limits import proportional  # here, since most summaries need not wait for SciPy

    with contextlib.nullcontext() if required else contextlib.suppress(InputError):
        limit = proportional(model, n, d, center)  # type: ignore[arg-type]
        order = np.argsort(-limit.model.eigenvalues(d), kind="stable")  # sample components go by size
        means = {f"eigenvalues[{i}]": float(value) for i, value in enumerate([*limit.eigenvalues[order], limit.edge])}
        means |= {f"subspace_angles[{i}]": float(angle) for i, angle in enumerate(limit.subspace_angles[order])}
        return means | {f"angles[{i}]": float(limit.angles[i]) for i, spike in enumerate(order) if i == spike}
    return {}
