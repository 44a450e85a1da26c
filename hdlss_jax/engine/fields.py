"""The one table of fields: what each is called, its axes, and how it is measured.

To add a field, declare it in `Decomposition`, or in `Fields` if `keep` must ask for it, and give
`Measurements` a method of that name.
"""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import field
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import inner_products, norm, safe_divide, safe_sqrt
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
    """A decomposition, and the fields in the observation basis. Each of those is None unless it was asked for.

    Attributes:
        dual: (n, n) d⁻¹nS_D, of the centred data if `center`.
        tail_gram: (n, n) T/d, never centred.
        spike_scores: (n, m) the spike rows of Z, never centred.
        scores: (n, k) the sample principal component scores, X′û_i.
        test_scores: (test, k) û_i′x for each test observation, less the training mean if `center`.
        test_spike_scores: (test, m) the spike rows of Z for those observations. Both come with `test`.
    """

    dual: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "other_observation")})
    tail_gram: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "other_observation")})
    spike_scores: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "spike")})
    scores: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("observation", "component"), "vectors": True})
    test_scores: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("test_observation", "component")})
    test_spike_scores: AnyArray = field(default=_NOT_KEPT, metadata={"axes": ("test_observation", "spike")})


FIELD_AXES: dict[str, tuple[str, ...]] = {entry.name: entry.metadata["axes"] for entry in dataclasses.fields(Fields)}
FIELDS = tuple(entry.name for entry in dataclasses.fields(Decomposition))
TEST_FIELDS = tuple(name for name, axes in FIELD_AXES.items() if "test_observation" in axes)
# Those that need the dual's eigenvectors, which cost more than all the rest.
VECTOR_FIELDS = frozenset(entry.name for entry in dataclasses.fields(Fields) if entry.metadata.get("vectors"))
KEEP = tuple(name for name in FIELD_AXES if name not in FIELDS + TEST_FIELDS)
# The whole data set but for a rotation, from which a procedure's small matrix is made. No result holds these.
GEOMETRY_AXES = {"held_rows": ("any_observation", "held_row"), "rest_gram": ("any_observation", "any_observation")}


class Sizes(NamedTuple):
    """The lengths of the fields' axes. `held` counts the rows of X that are held one by one."""

    n: int
    m: int
    k: int
    q: int
    test: int = 0
    held: int = 0

    def shape(self, name: str) -> tuple[int, ...]:
        """Of a field in one replicate."""
        lengths = {"component": self.k, "direction": self.q, "pair": min(self.k, self.q), "spike": self.m}
        lengths |= {"observation": self.n, "other_observation": self.n, "test_observation": self.test}
        lengths |= {"any_observation": self.n + self.test, "held_row": self.held}
        return tuple(lengths[axis] for axis in (FIELD_AXES | GEOMETRY_AXES)[name])


def leading_entries(m: int) -> dict[str, int | None]:
    """The fields that summaries show, with how many entries of each. With one spike, all the angles are one."""
    entries: dict[str, int | None] = {"eigenvalues": m + 1, "angles": m}
    subspace = "canonical_angles", "gap_distance", "sine_distance"
    return entries | {"subspace_angles": m} | dict.fromkeys(subspace) if m > 1 else entries


@dataclasses.dataclass(frozen=True)
class Measurements:
    """The fields of a batch, from its solved components. Each method gives one, with replicates on the last axis.

    Attributes:
        solved: None if no field of the PCA will be asked for.
        whole: the data before any centring, with the test observations last. It and the components' values are
            in multiples of `unit` (R,). Its `gram` may lack the test observations' columns.
        z: (m, n + test, R) the spike rows of Z. Only the fields in the observation basis need it, `d` and `center`.
    """

    solved: Components | None
    whole: Dual
    unit: Array
    sizes: Sizes
    z: Array | None = None
    d: Array | float = 1.0
    center: bool = False

    def of(self, names: tuple[str, ...]) -> Mapping[str, Array]:
        """The named fields, with replicates on the first axis."""
        return {name: xp.moveaxis(getattr(self, name)(), -1, 0) for name in names}

    @property
    def components(self) -> Components:
        assert self.solved is not None
        return self.solved

    @functools.cached_property
    def _training(self) -> Dual:
        return self.whole.first_observations(self.sizes.n)

    @functools.cached_property
    def _signs(self) -> Array:
        return angles.signs(self.components, self.sizes.q)

    @functools.cached_property
    def _canonical(self) -> tuple[Array, Array]:
        sines, cosines = angles.canonical_sines_and_cosines(self.components)
        return sines[: self.sizes.m], cosines[: self.sizes.m]  # with no spikes, the solver had a stand-in for one

    @functools.cached_property
    def _tail(self) -> Array:
        return self._training.tail() + row_gram(self._training.rows[self.sizes.m :])

    def eigenvalues(self) -> Array:
        return self.components.values[: self.sizes.k] * self.unit / self.sizes.n

    def inner_products(self) -> Array:
        return (self.components.loadings * self._signs)[: self.sizes.k, : self.sizes.q]

    def angles(self) -> Array:
        own = np.eye(min(self.sizes.k, self.sizes.q), len(self.whole.rows), dtype=bool)
        return angles.angles_to_spans(self.components, own)

    def subspace_angles(self) -> Array:
        spikes = np.arange(len(self.whole.rows)) < self.sizes.m
        return angles.angles_to_spans(self.components, np.tile(spikes, (self.sizes.k, 1)))

    def canonical_angles(self) -> Array:
        return angles.angle(*self._canonical)

    def gap_distance(self) -> Array:
        return xp.minimum(self._canonical[0][:1].sum(0), 1)

    def sine_distance(self) -> Array:
        return norm(xp.minimum(self._canonical[0], 1))

    def dual(self) -> Array:
        whole = self._tail + row_gram(self._training.rows[: self.sizes.m])
        for axis in (1, 2) if self.center else ():
            whole = whole - whole.mean(axis, keepdims=True)
        return xp.moveaxis(whole, 0, -1) * (self.unit / self.d)

    def tail_gram(self) -> Array:
        return xp.moveaxis(self._tail, 0, -1) * (self.unit / self.d)

    def spike_scores(self) -> Array:
        assert self.z is not None
        return self.z[:, : self.sizes.n].swapaxes(0, 1)

    def scores(self) -> Array:
        assert self.components.vectors is not None
        lengths = safe_sqrt(self.components.values * self.unit)[:, None]
        return (self.components.vectors * self._signs * lengths)[: self.sizes.k].swapaxes(0, 1)

    def test_scores(self) -> Array:
        n, k, rows, found = self.sizes.n, self.sizes.k, self.whole.rows, self.components
        fresh = rows[:, n:] - rows[:, :n].mean(1, keepdims=True) if self.center else rows[:, n:]
        scores = inner_products(found.loadings[:k], fresh.swapaxes(0, 1))
        if found.vectors is not None:  # û's other entries are X′v̂/√(nλ̂). In Theorem 2's limit they add nothing.
            gram = self.whole.tail_gram()[:, :, :n]
            across = gram[:, n:] - gram[:, :n].mean(1, keepdims=True) if self.center else gram[:, n:]
            weights = safe_divide(found.vectors[:k], safe_sqrt(found.values[:k])[:, None])
            scores = scores + (across @ weights.T).T
        return (scores * self._signs[:k] * xp.sqrt(self.unit)).swapaxes(0, 1)

    def test_spike_scores(self) -> Array:
        assert self.z is not None
        return self.z[:, self.sizes.n :].swapaxes(0, 1)

    def held_rows(self) -> Array:
        rows = [x for x in (self.whole.rows, self.whole.dominant) if x is not None]
        return (xp.concatenate(rows) * xp.sqrt(self.unit)).swapaxes(0, 1)

    def rest_gram(self) -> Array:
        return xp.moveaxis(self.whole.tail_gram() * self.unit[:, None, None], 0, -1)
