"""Float64 work that does not depend on, or change, the caller's JAX settings.

JAX batches, differentiates and lowers a function after the `with` block that traced it has ended,
and with x64 off those passes truncate or fail. `call_in_float64` hides the function in one primitive whose
rules each enter the block again.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from hdlss_jax.backend.devices import refuse_a_fork
from hdlss_jax.backend.executables import jitted
from hdlss_jax.backend.namespace import in_jax

Value = TypeVar("Value")
Item = TypeVar("Item")
Leaves = Callable[..., list[Array]]  # a function from the leaves of the arguments to those of the result


def call_in_float64(function: Callable[..., Value], static: Hashable, *args: object) -> Value:
    """function(static, *args), safe under any transformation whether x64 is on or off.

    Every leaf of the arguments and the result has replicates on its first axis. A caller's `vmap`
    is folded into that axis, so it runs the same batched kernel as the driver.
    """
    refuse_a_fork()
    with in_jax():
        leaves, tree = jax.tree.flatten(args)
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        call = _Call(function, static, tree)
        shapes = jax.eval_shape(call.nested, *leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), _IN_FLOAT64.bind(*leaves, call=call))


# Frozen dataclasses in place of closures: equal calls then share one trace and one compilation.
@dataclasses.dataclass(frozen=True)
class _Call:
    function: Callable[..., object]
    static: Hashable
    tree: jax.tree_util.PyTreeDef

    @property
    def nested(self) -> Callable[..., object]:
        return _nested(self)

    def __call__(self, *leaves: Array) -> list[Array]:
        return jax.tree.leaves(self.nested(*leaves))


@functools.lru_cache(maxsize=256)
def _nested(call: _Call) -> Callable[..., object]:
    return jax.jit(lambda *leaves: call.function(call.static, *jax.tree.unflatten(call.tree, leaves)))


def _split(values: Sequence[Item], chosen: Sequence[bool]) -> tuple[list[Item], list[Item]]:
    pairs = list(zip(values, chosen, strict=True))
    return [value for value, pick in pairs if pick], [value for value, pick in pairs if not pick]


def _merge(picked: Sequence[Item], others: Sequence[Item], chosen: Sequence[bool]) -> list[Item]:
    sources = iter(others), iter(picked)
    return [next(sources[pick]) for pick in chosen]


@dataclasses.dataclass(frozen=True)
class _Tangent:
    """(primals, tangents of the `moving` ones) to the tangents of the results."""

    call: Leaves
    moving: tuple[bool, ...]

    def __call__(self, *leaves: Array) -> list[Array]:
        count = len(self.moving)
        moving, fixed = _split(leaves[:count], self.moving)
        return jax.jvp(lambda *x: self.call(*_merge(x, fixed, self.moving)), moving, list(leaves[count:]))[1]


@dataclasses.dataclass(frozen=True)
class _Transpose:
    """(known arguments, cotangents of the results) to the cotangents of the `linear` arguments."""

    call: Leaves
    linear: tuple[bool, ...]
    types: tuple[tuple[tuple[int, ...], np.dtype], ...]

    def __call__(self, *leaves: Array) -> list[Array]:
        count = self.linear.count(False)
        zeros = [jnp.zeros((len(leaves[-1]), *shape), dtype) for shape, dtype in self.types]
        pullback = jax.vjp(lambda *x: self.call(*_merge(x, leaves[:count], self.linear)), *zeros)[1]
        return list(pullback(list(leaves[count:])))


@in_jax()
def _run(*leaves: Array, call: Leaves) -> list[Array]:
    return jitted(operator.call, call)(*leaves)


@in_jax()
def _shapes(*avals: jax.core.ShapedArray | jax.ShapeDtypeStruct, call: Leaves) -> list[jax.core.ShapedArray]:
    results = jax.eval_shape(jitted(operator.call, call), *(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals))
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


@in_jax()
def _batch(leaves: Sequence[Array], axes: Sequence[int | None], call: Leaves) -> tuple[list[Array], list[int]]:
    size = next(leaf.shape[axis] for leaf, axis in zip(leaves, axes, strict=True) if axis is not None)
    fronted = [batching.bdim_at_front(leaf, axis, size) for leaf, axis in zip(leaves, axes, strict=True)]
    inner = fronted[0].shape[1]
    if not size:
        results = _shapes(*(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in fronted), call=call)
        return [jnp.zeros((0, *x.shape), x.dtype) for x in results], [0] * len(results)
    results = _IN_FLOAT64.bind(*(x.reshape(size * inner, *x.shape[2:]) for x in fronted), call=call)
    return [x.reshape(size, inner, *x.shape[1:]) for x in results], [0] * len(results)


@in_jax()
def _jvp(
    primals: Sequence[Array], tangents: Sequence[Array | ad.Zero], call: Leaves
) -> tuple[list[Array], list[Array]]:
    moving = tuple(not isinstance(tangent, ad.Zero) for tangent in tangents)
    slopes = _IN_FLOAT64.bind(*primals, *_split(tangents, moving)[0], call=_Tangent(call, moving))
    return _IN_FLOAT64.bind(*primals, call=call), slopes


@in_jax()
def _transpose(cotangents: Sequence[Any], *leaves: Any, call: Leaves) -> list[Any]:
    linear = tuple(ad.is_undefined_primal(leaf) for leaf in leaves)
    unknown, known = _split(leaves, linear)
    types = tuple((leaf.aval.shape[1:], leaf.aval.dtype) for leaf in unknown)
    results = _IN_FLOAT64.bind(*known, *map(ad.instantiate_zeros, cotangents), call=_Transpose(call, linear, types))
    return _merge(results, [None] * len(known), linear)


_IN_FLOAT64 = Primitive("hdlss_in_float64")
_IN_FLOAT64.multiple_results = True
_IN_FLOAT64.def_impl(_run)
_IN_FLOAT64.def_abstract_eval(_shapes)
batching.primitive_batchers[_IN_FLOAT64] = _batch
ad.primitive_jvps[_IN_FLOAT64] = _jvp
ad.primitive_transposes[_IN_FLOAT64] = _transpose
mlir.register_lowering(_IN_FLOAT64, in_jax()(mlir.lower_fun(_run, multiple_results=True)))
