"""Float64 work that does not depend on, or change, the caller's JAX settings.

JAX batches, differentiates and lowers a function after the `with` block that traced it has ended,
and with x64 off those passes truncate or fail. `sealed` hides the function in one primitive whose
rules each enter the block again.
"""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from hdlss_jax.backend.executables import jitted


@contextlib.contextmanager
def double_precision() -> Iterator[None]:
    """The settings that the kernels are written for, on this thread alone."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def sealed(function: Callable[..., Any], static: Hashable, *args: Any) -> Any:
    """function(static, *args), safe under any transformation whether x64 is on or off.

    Every leaf of the arguments and the result has replicates on its first axis. A caller's `vmap`
    is folded into that axis, so it runs the same batched kernel as the driver.
    """
    with double_precision():
        leaves, tree = jax.tree.flatten(args)
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        call = _Call(function, static, tree)
        shapes = jax.eval_shape(call.nested, *leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), _SEALED.bind(*leaves, call=call))


# Frozen dataclasses in place of closures: equal calls then share one trace and one compilation.
@dataclasses.dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    static: Hashable
    tree: Any

    @property
    def nested(self) -> Any:
        return _nested(self)

    def __call__(self, *leaves: Any) -> list[Any]:
        return jax.tree.leaves(self.nested(*leaves))


@functools.lru_cache(maxsize=256)
def _nested(call: _Call) -> Any:
    return jax.jit(lambda *leaves: call.function(call.static, *jax.tree.unflatten(call.tree, leaves)))


def _split(values: Sequence[Any], chosen: Sequence[bool]) -> tuple[list[Any], list[Any]]:
    pairs = list(zip(values, chosen, strict=True))
    return [value for value, pick in pairs if pick], [value for value, pick in pairs if not pick]


def _merge(picked: Sequence[Any], others: Sequence[Any], chosen: Sequence[bool]) -> list[Any]:
    sources = iter(others), iter(picked)
    return [next(sources[pick]) for pick in chosen]


@dataclasses.dataclass(frozen=True)
class _Tangent:
    """(primals, tangents of the `moving` ones) to the tangents of the results."""

    call: Callable[..., list[Any]]
    moving: tuple[bool, ...]

    def __call__(self, *leaves: Any) -> list[Any]:
        count = len(self.moving)
        moving, fixed = _split(leaves[:count], self.moving)
        return jax.jvp(lambda *x: self.call(*_merge(x, fixed, self.moving)), moving, list(leaves[count:]))[1]


@dataclasses.dataclass(frozen=True)
class _Transpose:
    """(known arguments, cotangents of the results) to the cotangents of the `linear` arguments."""

    call: Callable[..., list[Any]]
    linear: tuple[bool, ...]
    types: tuple[Any, ...]

    def __call__(self, *leaves: Any) -> list[Any]:
        count = self.linear.count(False)
        zeros = [jnp.zeros((len(leaves[-1]), *shape), dtype) for shape, dtype in self.types]
        pullback = jax.vjp(lambda *x: self.call(*_merge(x, leaves[:count], self.linear)), *zeros)[1]
        return list(pullback(list(leaves[count:])))


@double_precision()
def _run(*leaves: Any, call: Any) -> list[Any]:
    return jitted(operator.call, call)(*leaves)


@double_precision()
def _shapes(*avals: Any, call: Any) -> list[Any]:
    results = jax.eval_shape(jitted(operator.call, call), *(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals))
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


@double_precision()
def _batch(leaves: Sequence[Any], axes: Sequence[Any], call: Any) -> tuple[list[Any], list[int]]:
    size = next(leaf.shape[axis] for leaf, axis in zip(leaves, axes, strict=True) if axis is not None)
    fronted = [batching.bdim_at_front(leaf, axis, size) for leaf, axis in zip(leaves, axes, strict=True)]
    inner = fronted[0].shape[1]
    if not size:
        results = _shapes(*(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in fronted), call=call)
        return [jnp.zeros((0, *x.shape), x.dtype) for x in results], [0] * len(results)
    results = _SEALED.bind(*(x.reshape(size * inner, *x.shape[2:]) for x in fronted), call=call)
    return [x.reshape(size, inner, *x.shape[1:]) for x in results], [0] * len(results)


@double_precision()
def _jvp(primals: Sequence[Any], tangents: Sequence[Any], call: Any) -> tuple[list[Any], list[Any]]:
    moving = tuple(not isinstance(tangent, ad.Zero) for tangent in tangents)
    slopes = _SEALED.bind(*primals, *_split(tangents, moving)[0], call=_Tangent(call, moving))
    return _SEALED.bind(*primals, call=call), slopes


@double_precision()
def _transpose(cotangents: Sequence[Any], *leaves: Any, call: Any) -> list[Any]:
    linear = tuple(ad.is_undefined_primal(leaf) for leaf in leaves)
    unknown, known = _split(leaves, linear)
    types = tuple((leaf.aval.shape[1:], leaf.aval.dtype) for leaf in unknown)
    results = _SEALED.bind(*known, *map(ad.instantiate_zeros, cotangents), call=_Transpose(call, linear, types))
    return _merge(results, [None] * len(known), linear)


_SEALED = Primitive("hdlss_sealed")
_SEALED.multiple_results = True
_SEALED.def_impl(_run)
_SEALED.def_abstract_eval(_shapes)
batching.primitive_batchers[_SEALED] = _batch
ad.primitive_jvps[_SEALED] = _jvp
ad.primitive_transposes[_SEALED] = _transpose
mlir.register_lowering(_SEALED, double_precision()(mlir.lower_fun(_run, multiple_results=True)))
