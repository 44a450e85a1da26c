"""Users' statistics, as the kernel takes them."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax._checks import InputError, brief
from hdlss_jax.backend.fingerprint import fingerprint
from hdlss_jax.engine.fields import Sample, Statistic


@dataclasses.dataclass(frozen=True)
class Named:
    """A statistic, compared by what it computes: a kernel is then neither stale nor compiled twice."""

    name: str
    digest: str
    interval: bool
    statistic: Statistic = dataclasses.field(compare=False)


def evaluate(name: str, statistic: Statistic, sample: Sample) -> tuple[Array, Array | None]:
    """A statistic's value and its truth, if it has one."""

    def number(function: Any) -> Array:
        value = function(sample) if callable(function) else function
        try:
            return jnp.asarray(value, jnp.float64)
        except (TypeError, ValueError):
            raise InputError(f"statistics[{name!r}] must give a number or an array, not {brief(value)}") from None

    value = number(statistic.fn)
    if not value.size:
        raise InputError(f"statistics[{name!r}] gives an empty array")
    if statistic.interval and value.shape[-1:] != (2,):
        raise InputError(f"statistics[{name!r}] is an interval, so its last axis must be (lower, upper)")
    if statistic.truth is None:
        return value, None
    truth, shape = number(statistic.truth), value.shape[: value.ndim - statistic.interval]
    if truth.shape not in ((), shape):
        raise InputError(f"statistics[{name!r}] has shape {shape}, but its truth has shape {truth.shape}")
    return value, jnp.broadcast_to(truth, shape)


class Statistics(dict[str, Statistic]):
    """The statistics of one call. Each is traced once for each set of sizes, however many cells share them."""

    def __init__(self, statistics: Any) -> None:
        super().__init__(statistics)
        self.named = functools.cache(self._named)

    def _named(self, n: int, m: int, k: int, q: int, center: bool) -> tuple[Named, ...]:
        shapes = {
            "eigenvalues": (k,), "inner_products": (k, q), "angles": (min(k, q),), "subspace_angles": (k,),
            "canonical_angles": (m,), "dual": (n, n), "tail_gram": (n, n), "spike_scores": (n, m), "scores": (n, k),
            "sigma2": (m,), "alpha": (m,), "population_eigenvalues": (q,),
        }  # fmt: skip
        names = (field.name for field in dataclasses.fields(Sample) if field.name not in ("n", "center"))
        arrays = {name: jax.ShapeDtypeStruct(shapes.get(name, ()), np.float64) for name in names}

        def digest(name: str) -> str:
            def run(fields: dict[str, Any]) -> Any:
                return evaluate(name, self[name], Sample(**fields, n=n, center=center))

            return fingerprint(f"statistics[{name!r}]", run, arrays)

        return tuple(Named(name, digest(name), statistic.interval, statistic) for name, statistic in self.items())
