"""What perturbation theory says of the errors against the limit: their size at one d, and their slope as d → ∞.

The units are those in which the tail's eigenvalues sum to 1. A spike then has the size φ, an
eigenvalue of W′W, and the tail's Gram matrix is I plus a noise whose entries have variance s² = Σλ².
"""

import functools
import math

import numpy as np
from scipy import special

from hdlss_jax.model.scores import Gaussian, ScoreLaw
from hdlss_jax.model.tails import Tail
from hdlss_jax.montecarlo.summary import Entry
from hdlss_jax.studies.entries import Place

_SUBSPACE_ANGLES = ("subspace_angles", "canonical_angles")
_AVERAGED = 4096  # replicates' spike sizes; a slope hardly depends on which they are
# The terms of second order hold up to 1/φ², whose mean is finite only past this many degrees of freedom.
_FEW_DEGREES = 4
# Near the threshold, the formulas hold for one spike in an even noise. They fail there when Σλ³/(Σλ²)^(3/2) is above
# _LUMPY, since a few tail values then act as further spikes; unless φ is _CLEAR_OF_NOISE times the threshold.
_LUMPY, _CLEAR_OF_NOISE = 0.25, 3
_NULL = 1e-13  # a spike's size φ that is 0 but for rounding


@functools.lru_cache(maxsize=1024)
def _power_sums(tail: Tail, m: int, d: int) -> tuple[float, ...]:
    """Σλ, Σλ² and Σλ³ at τ² = 1."""
    return tuple(map(tail.spectrum(m, d).total, (1, 2, 3)))


def noise_size(place: Place) -> float:
    """s = √Σλ²/Σλ over the tail; NaN if the tail is not known, or is empty."""
    total, squares, _ = _power_sums(place.tail, place.m, int(place["d"])) if place.tail else (0, 0, 0)
    return math.sqrt(squares) / total if total else math.nan


def _mean_size(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """E|x| for a normal x."""
    ratio = centre / spread
    return spread * math.sqrt(2 / math.pi) * np.exp(-(ratio**2) / 2) + centre * special.erf(ratio / math.sqrt(2))


def _noise_law(place: Place) -> ScoreLaw | None:
    """The tail's law, if the noise in its Gram matrix is that of independent scores. A user's own law is."""
    law = place.laws[1] if place.laws else None
    if law is None:
        return None if str(place["scores"]).startswith(("BlockT", "MultivariateT")) else Gaussian()
    return None if law.scale_rows else law


def _may_tie(place: Place) -> bool:
    """Whether W′W may have tied or null eigenvalues, as with ±1 scores."""
    return place.laws is None or place.laws[0].largest_atom > 0


def predicted_measures(place: Place, entry: Entry, center: bool) -> dict[str, float]:
    """The mean, the bias and the mean absolute error that theory gives at this cell's own n and d.

    To first order the noise moves a spike's eigenvalue by a normal error of size s. To second order it
    pushes that eigenvalue up by c/(φ − h), with c = (n − m)s² and h = (n − m)Σλ³/Σλ², and turns its
    eigenvector away from the spike. Below the threshold φ = h + √c it stays at the top of the noise.
    """
    if not place.is_plain:
        return {}
    m, tail, law, component = place.m, place.tail, _noise_law(place), (*entry.index, 0)[0]
    is_angle = component < m and (entry.name in _SUBSPACE_ANGLES or (entry.name == "angles" and m == 1))
    covered = is_angle or (entry.name == "eigenvalues" and component <= m)
    if not (covered and tail and law and place["tau2"] > 0) or entry.target is None or (m > 1 and _may_tie(place)):
        return {}
    n = int(place["n"])
    total, squares, cubes = _power_sums(tail, m, int(place["d"]))
    others = n - center - m  # the noise's dimensions
    if not total or others < _FEW_DEGREES:
        return {}
    s2, limit = squares / total**2, entry.target[:_AVERAGED]
    c, h = others * s2, others * cubes / (squares * total)
    threshold, lumpy = h + math.sqrt(c), cubes / squares**1.5 > _LUMPY
    if component == m:
        bias = h + 2 * math.sqrt(c)
        return {} if lumpy else {"bias": bias, "error": bias}

    phi = (
        np.tan(limit) ** -2 if is_angle else np.maximum(n * limit / (total * tail.factor(float(place["tau2"]))) - 1, 0)
    )
    if (lumpy or m > 1) and np.median(phi) < _CLEAR_OF_NOISE * threshold:
        return {}
    felt = np.maximum(phi, threshold)
    push = c / (felt - h) + (felt - phi)
    variance = s2 * (2 + (law.kurtosis - 3) * 3 / (n + 2)) / (1 + phi) ** 2  # of the eigenvalue's relative error
    if is_angle:
        # The share of the dual's eigenvector that has left the spike's scores. A random direction keeps 1/n of them.
        lost = np.minimum(c / (felt - h) ** 2, others / (others + 1))
        excess = (push + (1 + phi) * lost) / (1 - lost)  # the relative excess of tan²θ
        stretch = np.sqrt(1 + excess)
        turn = np.arctan(np.sqrt(phi) * excess / (stretch + 1) / (phi + stretch))
        bias = turn - variance * np.sqrt(phi) * (phi + 3) / 8
        spread = np.sqrt(variance * phi / 4 + turn**2 * 2 / others)
        mean = limit + bias
    else:
        bias = push / (1 + phi)
        spread = np.sqrt(variance + bias**2 * 2 / others)
        mean = limit * (1 + bias)
    measures = {"mean": float(mean.mean()), "error": float(_mean_size(bias, spread).mean())}
    # Canonical angles also repel each other, by as much as the terms of second order here.
    return measures if entry.name == "canonical_angles" and m > 1 else measures | {"bias": float(bias.mean())}


def _has_null_spike(entry: Entry, place: Place) -> bool:
    """Whether W is 0 in some replicate, which leaves that limit with the noise alone."""
    assert entry.target is not None
    if entry.name != "eigenvalues":
        return bool(np.tan(entry.target.max()) ** -2 < _NULL**2)
    if place.tail is None:
        return True  # it cannot be told
    noise = _power_sums(place.tail, place.m, int(place["d"]))[0] * place.tail.factor(float(place["tau2"])) / place["n"]
    return bool(entry.target.min() < (1 + _NULL) * noise)


def asymptotic_slopes(place: Place, entry: Entry, center: bool) -> dict[str, float]:
    """The slopes in log d as d → ∞ with n fixed, where theory gives one. Factors of log d are left out."""
    exponents = np.atleast_1d(place["spike_exponents"])
    exponents = exponents[np.isfinite(exponents)]
    # Σλ grows as d^tail, and T's fluctuation as d^fluctuation.
    tail, fluctuation = float(place["tail_exponent"]), float(place["fluctuation_exponent"])
    if (
        not place.is_plain
        or entry.role != "field"
        or entry.target is None
        or not entry.index
        or "d" in place.coordinates["n"][0]
    ):
        return {}
    if not fluctuation < tail or len(set(exponents)) != 1 or np.any(place["population_eigenvalues"] == 0):
        return {}
    alpha, m, component = float(exponents[0]), place.m, entry.index[0]
    others = int(place["n"]) - center - m
    # The exponents of d in φ, in s, and in s/φ, which says how far the noise turns the spike's scores.
    signal, noise, mixing = alpha - tail, fluctuation - tail, min(fluctuation - alpha, 0)
    spherical = not str(place["scores"]).startswith("MultivariateT")
    if _may_tie(place) and (m > 1 or (component < m and _has_null_spike(entry, place))):
        return {}

    if entry.name == "eigenvalues" and component >= m:
        pushed = spherical and component == m and others > 1  # the largest of several noise eigenvalues
        return {"error": noise, "mean": tail} | ({"bias": noise} if pushed else {})
    if entry.name == "eigenvalues":
        slopes = {"error": fluctuation - max(alpha, tail), "mean": max(alpha, tail)}
        if spherical and others:
            slopes["bias"] = slopes["error"] + mixing
        if spherical and signal == 0 and m == 1 and not _may_tie(place):  # this needs a smooth density
            slopes["kolmogorov"] = 2 * noise * min(1, (others + 1) / 4)
    elif entry.name not in ("angles", *_SUBSPACE_ANGLES) or component >= m:
        return {}
    elif not spherical:
        return {"error": noise} if signal == 0 and entry.name == "angles" else {}
    elif entry.name == "angles" and m > 1:  # the spikes also turn among themselves
        return {"error": mixing + min(signal, 0) / 2, "mean": 0.0}
    else:
        size = -abs(signal) / 2  # of sin θ·cos θ
        slopes = {"error": size + max(noise, 2 * mixing), "bias": size + 2 * max(noise, mixing)}
        slopes["mean"] = -max(signal, 0) / 2
    if others + 1 < _FEW_DEGREES:  # replicates whose spike is nearly null then set the rate
        slopes.pop("bias", None)
        if signal != 0:
            slopes.pop("error")
    return slopes
