"""A law from SciPy, in the form that the plots take."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, brief
from hdlss_jax.limits.laws import Law


class SciPyLaw(Protocol):
    """A continuous law, such as `scipy.stats.chi2(10)` or `scipy.stats.Normal()`."""

    def pdf(self, x: ArrayLike) -> ArrayLike: ...

    def cdf(self, x: ArrayLike) -> ArrayLike: ...


def _name(law: SciPyLaw) -> str:
    """Such as "chi2(10, scale=0.1)"."""
    name = getattr(getattr(law, "dist", law), "name", None)
    if not isinstance(name, str):
        return str(law) if type(law).__module__.startswith("scipy") else type(law).__name__
    arguments = [f"{float(x):.4g}" for x in getattr(law, "args", ())]
    arguments += [f"{key}={float(x):.4g}" for key, x in getattr(law, "kwds", {}).items()]
    return f"{name}({', '.join(arguments)})"


class Borrowed(Law):
    """A law whose density, distribution function and quantiles are SciPy's."""

    kind = "closed form"

    def __init__(self, law: SciPyLaw) -> None:
        try:
            self._law, self._ppf = law, getattr(law, "ppf", None) or getattr(law, "icdf")  # noqa: B009
            density = float(np.asarray(law.pdf(self._ppf(0.5))).item())
        except (AttributeError, TypeError, ValueError):
            density = np.nan
        if not density < np.inf:
            raise InputError(f"law must be from hd.limits, or one continuous law from SciPy; got {brief(law)}")
        self.description = _name(law)

    def support(self) -> tuple[float, float]:
        return float(self._ppf(0.0)), float(self._ppf(1.0))

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.log(self._law.pdf(x))

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        below = np.asarray(self._law.cdf(x))
        return 1 - below if upper else below

    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray:
        return self._ppf(1 - p if upper else p)

    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        return self._nodes_between(-np.inf, np.inf)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._ppf(rng.random(count))
