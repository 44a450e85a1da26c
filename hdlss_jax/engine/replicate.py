"""One replicate as a pure function, for the caller's own `jit`, `vmap`, `scan` and `grad`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from hdlss_jax._checks import InputError, brief, integer
from hdlss_jax.backend.float64 import call_in_float64
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine.evaluation import STATISTICS, Statistic, check_statistics, evaluate
from hdlss_jax.engine.fields import Fields
from hdlss_jax.engine.pipeline import Draws, Parameters, compute_fields, draw_batch, parameters, reported, setting
from hdlss_jax.engine.plan import Plan, make_plan
from hdlss_jax.engine.streams import stream_for, sum_rows
from hdlss_jax.model.classes import Counts, Population, models_of
from hdlss_jax.random import bits

WholeNumbers = ArrayLike | Sequence[int]


def _words(name: str, value: WholeNumbers) -> bits.Key:
    """The high and low words of whole numbers, which may be traced."""
    if not isinstance(value, jax.core.Tracer):
        return bits.halves(whole_numbers(name, value))
    if not jnp.issubdtype(value.dtype, jnp.integer):
        raise InputError(f"{name} must be a whole number, not of type {value.dtype}")
    low = value.astype(np.uint32)  # type: ignore[attr-defined]
    return bits.halves(value) if value.dtype.itemsize == 8 else (jnp.zeros_like(low), low)


def whole_numbers(name: str, value: WholeNumbers) -> np.ndarray:
    """A whole number from 0 to 2⁶⁴ − 1, or a range or array of them, as uint64."""
    array = np.asarray(value)
    if array.dtype.kind in "iu" and array.size and array.min() >= 0:
        return array.astype(np.uint64)
    entries = np.asarray(value, object)
    return np.array([integer(name, x, 0, 2**64 - 1) for x in entries.flat], np.uint64).reshape(entries.shape)


def key(seed: WholeNumbers, replicate: WholeNumbers = 0) -> Array:
    """The JAX key with which `simulate` runs that replicate of that seed.

    Args:
        seed, replicate: whole numbers from 0 to 2⁶⁴ − 1, or ranges or arrays of them. They may be traced.

    Returns:
        A key, or an array of keys.

    >>> key(0, range(3)).shape
    (3,)
    """
    words = (*_words("seed", seed), *_words("replicate", replicate))
    xp = jnp if any(isinstance(word, jax.core.Tracer) for word in words) else np
    with np.errstate(over="ignore"):
        words = xp.broadcast_arrays(*words)
        return jax.random.wrap_key_data(xp.stack(bits.replicate_keys(words[:2], words[2:]), -1), impl="threefry2x32")


def _key_data(key: Array) -> Array:
    dtype = getattr(key, "dtype", None)
    data = jax.random.key_data(key) if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) else key
    if dtype is None or data.dtype != np.uint32 or data.shape not in ((1,), (2,), (4,)):
        raise InputError(
            f"key must be one JAX key, such as hd.key(seed, replicate), not {brief(key)}; use jax.vmap for many"
        )
    data = jnp.asarray(data)
    return jnp.stack(bits.threefry((data[0], data[1]), data[2], data[3])) if len(data) == 4 else jnp.resize(data, (2,))


def _streamed(plan: Plan, keys: Array) -> Array:
    stream = stream_for(plan, len(keys), "cpu" if jax.default_backend() == "cpu" else "gpu")
    shape = jax.tree.map(jnp.asarray, plan.shape)

    def add(total: Array, run: Sequence[Array]) -> tuple[Array, None]:
        start, stop, scale, in_float64 = run
        return total + scale * sum_rows(stream, shape, keys, len(keys), start, stop, in_float64), None

    runs = [jnp.array(column) for column in zip(*plan.streamed, strict=True)]
    return lax.scan(add, jnp.zeros((len(keys), stream.n, stream.n)), runs)[0]


def _move_replicates(draws: Draws, source: int, destination: int) -> Draws:
    moved = jax.tree.map(lambda x: jnp.moveaxis(x, source, destination), draws._replace(gram=None))
    return moved._replace(gram=draws.gram)


def _draws(plan: Plan, keys: Array) -> Draws:
    streamed = _streamed(plan, keys) if plan.streamed else None
    return _move_replicates(draw_batch(plan.layout, plan.constants, keys, streamed), -1, 0)


def _fields(plan: Plan, draws: Draws, numbers: Parameters) -> tuple[dict[str, Array], dict[str, Array]]:
    draws = _move_replicates(draws, 0, -1)
    fields, _ = compute_fields(plan.layout, None, plan.constants, draws, numbers, minor=plan.solving_is_minor)
    values = evaluate(plan.statistics, fields | setting(plan.constants, numbers))[STATISTICS] if plan.statistics else {}
    return reported(plan, fields), values


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Replicate(Fields[Array]):
    """What `replicate` returns: the fields of one replicate, as a pytree of JAX arrays.

    Attributes:
        limit: the fields from the same spike scores, with T replaced by its limit in Lemma 1; None if
            the tail's scores have no fourth moment.
        statistics: the value of each `Statistic`, by name.

    >>> from hdlss_jax import SpikedModel
    >>> replicate(key(0), SpikedModel(), n=2, d=100).limit.eigenvalues.shape
    (2,)
    """

    limit: Fields[Array] | None = None
    statistics: dict[str, Array] = dataclasses.field(default_factory=dict)


def replicate(
    key: Array,
    model: Population,
    *,
    n: Counts,
    d: float,
    test: Counts = 0,
    method: str = "auto",
    center: bool = False,
    components: int | None = None,
    directions: int | None = None,
    keep: Iterable[str] = (),
    statistics: Mapping[str, Statistic] | None = None,
    tolerance: float | None = None,
    dtype: DTypeLike = np.float64,
) -> Replicate:
    """One replicate of `simulate` as a pure function, for your own `jit`, `vmap`, `scan` and `grad`.

    The work is in float64 whether x64 is on or off. A failure gives NaN, since traced code cannot raise.

    Args:
        key: one JAX key, such as `hd.key(seed, replicate)`. It may be traced.
        model: the population. Its σ², τ² and α may be traced.
        n, d, test, method, center, components, directions, keep, statistics, tolerance: as for `simulate`.
        dtype: what the results are cast to.

    Returns:
        The fields, their `limit` and the `statistics`, as a pytree.

    >>> from hdlss_jax import SpikedModel
    >>> angle = lambda sigma2: replicate(key(0), SpikedModel(sigma2), n=5, d=1e6, dtype="float32").angles[0]
    >>> bool(jax.grad(angle)(2.0) < 0)
    True
    """
    if check_statistics(statistics).procedures:
        raise InputError(
            "statistics: a Procedure is ordinary Python, so it cannot be traced; use hd.simulate or hd.study"
        )
    plan = make_plan(
        model, n=n, d=d, test=test, method=method, center=center, components=components, directions=directions,
        keep=keep, statistics=statistics, tolerance=tolerance,
    )  # fmt: skip
    try:
        floating = jnp.issubdtype(dtype, jnp.floating)
    except TypeError:
        floating = False
    if not floating:
        raise InputError(f"dtype must be a floating-point type, not {brief(dtype)}")
    with in_jax():
        keys, numbers = _key_data(key)[None], parameters(model, traced=True)

        def run(plan: Plan) -> tuple[dict[str, Array], dict[str, Array]]:
            # Two calls, so that a vmap or grad over the model's numbers draws T only once.
            results = call_in_float64(_fields, plan, call_in_float64(_draws, plan, keys), numbers)
            return jax.tree.map(lambda x: x[0].astype(dtype), results)

        fields, values = run(plan)
        limit = Fields(**run(plan.limit)[0]) if models_of(model)[0].has_limit else None
        return Replicate(**fields, limit=limit, statistics=values)
