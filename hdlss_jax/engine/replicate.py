"""One replicate as a pure function, for the caller's own `jit`, `vmap`, `scan` and `grad`."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax._checks import InputError, brief, integer
from hdlss_jax.backend.precision import double_precision, sealed
from hdlss_jax.engine.fields import Fields, Replicate, Statistic
from hdlss_jax.engine.pipeline import TRUTH, Noise, Parameters, compute_fields, draw_noise, parameters
from hdlss_jax.engine.plan import TOLERANCE, Plan, make_plan
from hdlss_jax.engine.streams import kernel_for, sum_rows
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.random import bits


def _words(name: str, value: Any) -> tuple[Any, Any]:
    """The high and low words of whole numbers, which may be traced."""
    if not isinstance(value, jax.core.Tracer):
        return bits.halves(whole_numbers(name, value))
    if not jnp.issubdtype(value.dtype, jnp.integer):
        raise InputError(f"{name} must be a whole number, not of type {value.dtype}")
    low = value.astype(np.uint32)  # type: ignore[attr-defined]
    return bits.halves(value) if value.dtype.itemsize == 8 else (jnp.zeros_like(low), low)


def whole_numbers(name: str, value: Any) -> np.ndarray:
    """A whole number from 0 to 2⁶⁴ − 1, or a range or array of them, as uint64."""
    array = np.asarray(value)
    if array.dtype.kind in "iu" and array.size and array.min() >= 0:
        return array.astype(np.uint64)
    entries = np.asarray(value, object)
    return np.array([integer(name, x, 0, 2**64 - 1) for x in entries.flat], np.uint64).reshape(entries.shape)


def key(seed: Any, replicate: Any = 0) -> Array:
    """The JAX key with which `simulate` runs that replicate of that seed.

    Either argument may be traced, and a range or an array gives an array of keys.

    >>> key(0, range(3)).shape
    (3,)
    """
    words = (*_words("seed", seed), *_words("replicate", replicate))
    xp = jnp if any(isinstance(word, jax.core.Tracer) for word in words) else np
    with np.errstate(over="ignore"):
        words = xp.broadcast_arrays(*words)
        return jax.random.wrap_key_data(xp.stack(bits.replicate_keys(words[:2], words[2:]), -1), impl="threefry2x32")


def _key_data(key: Any) -> Array:
    dtype = getattr(key, "dtype", None)
    data = jax.random.key_data(key) if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) else key
    if dtype is None or data.dtype != np.uint32 or data.shape not in ((1,), (2,), (4,)):
        raise InputError(
            f"key must be one JAX key, such as hd.key(seed, replicate), not {brief(key)}; use jax.vmap for many"
        )
    data = jnp.asarray(data)
    return jnp.stack(bits.threefry((data[0], data[1]), data[2], data[3])) if len(data) == 4 else jnp.resize(data, (2,))


def _streamed(plan: Plan, keys: Array) -> Array:
    kernel = kernel_for(plan, len(keys), jax.default_backend() != "cpu")
    shape = jax.tree.map(jnp.asarray, plan.shape)

    def add(total: Array, piece: Any) -> tuple[Array, None]:
        start, stop, scale, double = piece
        return total + scale * sum_rows(kernel, shape, keys, len(keys), start, stop, double), None

    pieces = tuple(np.array(column) for column in zip(*plan.pieces, strict=True))
    return lax.scan(add, jnp.zeros((len(keys), kernel.n, kernel.n)), pieces)[0]


def _move_replicates(noise: Noise, source: int, destination: int) -> Noise:
    moved = jax.tree.map(lambda x: jnp.moveaxis(x, source, destination), noise._replace(gram=None))
    return moved._replace(gram=noise.gram)


def _noise(plan: Plan, keys: Array) -> Noise:
    streamed = _streamed(plan, keys) if plan.pieces else None
    return _move_replicates(draw_noise(plan.layout, plan.constants, keys, streamed), -1, 0)


def _fields(plan: Plan, noise: Noise, numbers: Parameters) -> dict[str, Any]:
    return compute_fields(plan.layout, plan.constants, _move_replicates(noise, 0, -1), numbers)


def replicate(
    key: Array,
    model: SpikedModel,
    *,
    n: int,
    d: float,
    method: str = "auto",
    center: bool = False,
    components: int | None = None,
    directions: int | None = None,
    keep: Iterable[str] = (),
    statistics: Mapping[str, Statistic] | None = None,
    tolerance: float = TOLERANCE,
    dtype: Any = np.float64,
) -> Replicate:
    """One replicate of `simulate`, whose arguments these are, as a pytree.

    The key and the model's σ², τ² and α may be traced. The work is in float64 whether x64 is on or
    off, and `dtype` casts the results. A failure gives NaN, since traced code cannot raise.

    >>> from hdlss_jax import SpikedModel
    >>> angle = lambda sigma2: replicate(key(0), SpikedModel(sigma2), n=5, d=1e6, dtype="float32").angles[0]
    >>> bool(jax.grad(angle)(2.0) < 0)
    True
    """
    plan = make_plan(
        model, n=n, d=d, method=method, center=center, components=components, directions=directions,
        keep=keep, statistics=statistics, tolerance=tolerance,
    )  # fmt: skip
    try:
        floating = jnp.issubdtype(dtype, jnp.floating)
    except TypeError:
        floating = False
    if not floating:
        raise InputError(f"dtype must be a floating-point type, not {brief(dtype)}")
    with double_precision():
        keys, numbers = _key_data(key)[None], parameters(model, jnp)

        def run(plan: Plan) -> dict[str, Any]:
            # Two sealed calls, so that a vmap or grad over the model's numbers draws T only once.
            fields = sealed(_fields, plan, sealed(_noise, plan, keys), numbers)
            fields.pop(TRUTH, None)
            return jax.tree.map(lambda x: x[0].astype(dtype), fields)

        return Replicate(**run(plan), limit=Fields(**run(plan.limit)))
