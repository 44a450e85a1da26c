"""A law that is known at the points of a fine grid."""

import numpy as np

from hdlss_jax.limits.laws import Law


class Gridded(Law):
    """The law with this distribution function and density at rising points. Both are linear between the points."""

    kind = "quadrature"
    _is_smooth = False

    def __init__(self, points: np.ndarray, masses: np.ndarray, densities: np.ndarray) -> None:
        masses = np.maximum.accumulate(masses)  # rounding may make them fall a little
        self._points, self._densities = np.maximum.accumulate(points), np.maximum(densities, 0)
        self._masses = (masses - masses[0]) / (masses[-1] - masses[0])

    def moved(self, shift: float, scale: float) -> "Gridded":
        """The law of shift + scale·X, for a positive scale."""
        return Gridded(shift + scale * self._points, self._masses, self._densities / scale)

    def support(self) -> tuple[float, float]:
        return float(self._points[0]), float(self._points[-1])

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.log(np.interp(x, self._points, self._densities, 0, 0))

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        return np.interp(x, self._points, 1 - self._masses if upper else self._masses)

    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray:
        return np.interp(1 - p if upper else p, self._masses, self._points)

    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        return (self._points[1:] + self._points[:-1]) / 2, np.diff(self._masses)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._quantile(rng.random(count), False)
