"""The one table of fields: what each is called, its axes, and how it is measured.

To add a field, declare it in `Decomposition`, or in `Fields` if `keep` must ask for it, and give
`Measurements` a method of that name.
"""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import field
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import norm, safe_sqrt
from hdlss_jax.backend.namespace import xp
from hdlss_jax.linalg import angles
from hdlss_jax.linalg.dual import Components, Dual, row_gram

AnyArray = TypeVar("AnyArray", np.ndarray, Array)  # NumPy's in a result, and JAX's inside traced code
_NOT_KEPT: Any = None  # typed as an array, since code that reads such a field has asked for it


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Decomposition(Generic[AnyArray]):
    """What PCA finds in one data set, for k components, m spikes and q population directions.

    Attributes:
        eigenvalues: (k,) λ̂_i of XX′/n, descending.
        inner_products: (k, q) û_i′u_j, with û_i′u_i ≥ 0, or û_i′u_1 ≥ 0 for i > q.
        angles: (min(k, q),) between û_i and u_i, in radians.
        subspace_angles: (k,) between û_i and span(u_1…u_m).
        canonical_angles: (m,) between span(û_1…û_m) and span(u_1…u_m), largest first.
        gap_distance: the sine of the largest canonical angle.
        sine_distance: the Euclidean norm of the canonical angles' sines.

    >>> import hdlss_jax as hd
    >>> hd.kernels.decompose([[3.0], [0.0]], np.eye(2)).inner_products.shape
    (2, 1)
    """

    eigenvalues: AnyArray = field(metadata={"axes": ("component",)})
    inner_products: AnyArray = field(metadata={"axes": ("component", "direction")})
    angles: AnyArray = field(metadata={"axes": ("pair",)})
    subspace_angles: AnyArray = field(metadata={"axes": ("component",)})
    canonical_angles: AnyArray = field(metadata={"axes": ("spike",)})
    gap_distance: AnyArray = field(metadata={"axes": ()})
    sine_distance: AnyArray = field(metadata={"axes": ()})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fields(Decomposition[AnyArray]):
    """A decomposition, and the fields in the observation basis. Each of those is None unless `keep` asked for it.

    Attributes:
        dual: (n, n) d⁻¹nS_D, of the centred data if `center`.
        tail_gram: (n, n) T/d, never centred.
        spike_scores: (n, m) the spike rows of Z, never centred.
        scores: (n, k) the sample principal component scores, X′û_i.
    """

    dual: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "other_observation")})
    tail_gram: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "other_observation")})
    spike_scores: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "spike")})
    scores: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "component")})


FIELD_AXES: dict[str, tuple[str, ...]] = {entry.name: entry.metadata["axes"] for entry in dataclasses.fields(Fields)}
FIELDS = tuple(entry.name for entry in dataclasses.fields(Decomposition))
KEEP = tuple(name for name in FIELD_AXES if name not in FIELDS)


def field_shape(name: str, n: int, m: int, k: int, q: int) -> tuple[int, ...]:
    """The shape of a field in one replicate."""
    sizes = {"component": k, "direction": q, "pair": min(k, q), "spike": m, "observation": n, "other_observation": n}
    return tuple(sizes[axis] for axis in FIELD_AXES[name])


def leading_entries(m: int) -> dict[str, int | None]:
    """The fields that summaries show, with how many entries of each. With one spike, all the angles are one."""
    entries: dict[str, int | None] = {"eigenvalues": m + 1, "angles": m}
    return entries | {"subspace_angles": m} | dict.fromkeys(FIELDS[4:]) if m > 1 else entries


def entry_name(name: str, index: tuple[int, ...]) -> str:
    """An entry, named as it is indexed in one replicate: `inner_products[0,1]`."""
    return f"{name}[{','.join(map(str, index))}]" if index else name


@dataclasses.dataclass(frozen=True)
class Measurements:
    """The fields of a batch, from its solved components. Each method gives one, with replicates on the last axis.

    Attributes:
        data: the dual before any centring. It and the components' values are in multiples of `unit` (R,).
        k: how many components are reported.
        z: (m, n, R) the spike rows of Z. Only the fields of `keep` need it, `d` and `center`.
    """

    components: Components
    data: Dual
    unit: Array
    n: int
    k: int
    z: Array | None = None
    d: Array | float = 1.0
    center: bool = False

    def of(self, names: tuple[str, ...]) -> Mapping[str, Array]:
        """The named fields, with replicates on the first axis."""
        return {name: xp.moveaxis(getattr(self, name)(), -1, 0) for name in names}

    @property
    def _m(self) -> int:
        return len(self.components.outside)

    @functools.cached_property
    def _signs(self) -> Array:
        return angles.signs(self.components)

    @functools.cached_property
    def _canonical(self) -> tuple[Array, Array]:
        return angles.canonical_sines_and_cosines(self.components)

    @functools.cached_property
    def _tail(self) -> Array:
        return self.data.tail() + row_gram(self.data.rows[self._m :])

    def eigenvalues(self) -> Array:
        return self.components.values[: self.k] * self.unit / self.n

    def inner_products(self) -> Array:
        return (self.components.loadings * self._signs)[: self.k]

    def angles(self) -> Array:
        q = len(self.data.rows)
        return angles.angles_to_spans(self.components, np.eye(min(self.k, q), q, dtype=bool))

    def subspace_angles(self) -> Array:
        spikes = np.arange(len(self.data.rows)) < self._m
        return angles.angles_to_spans(self.components, np.tile(spikes, (self.k, 1)))

    def canonical_angles(self) -> Array:
        return angles.angle(*self._canonical)

    def gap_distance(self) -> Array:
        return xp.minimum(self._canonical[0][0], 1)

    def sine_distance(self) -> Array:
        return norm(xp.minimum(self._canonical[0], 1))

    def dual(self) -> Array:
        whole = self._tail + row_gram(self.data.rows[: self._m])
        for axis in (1, 2) if self.center else ():
            whole = whole - whole.mean(axis, keepdims=True)
        return xp.moveaxis(whole, 0, -1) * (self.unit / self.d)

    def tail_gram(self) -> Array:
        return xp.moveaxis(self._tail, 0, -1) * (self.unit / self.d)

    def spike_scores(self) -> Array:
        assert self.z is not None
        return self.z.swapaxes(0, 1)

    def scores(self) -> Array:
        assert self.components.vectors is not None
        lengths = safe_sqrt(self.components.values * self.unit)[:, None]
        return (self.components.vectors * self._signs * lengths)[: self.k].swapaxes(0, 1)
