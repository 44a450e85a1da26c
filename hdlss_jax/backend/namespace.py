"""One source for two ways of running: traced and compiled by JAX, or step by step in NumPy.

Compiling takes seconds, and a small job takes milliseconds. So the draws and the solvers are written
against `xp` and `lax`. These stand for `jax.numpy` and `jax.lax`, except inside `in_numpy()`, where
they stand for NumPy and for the plain Python loops of `numpy_lax`.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import jax
import numpy as np

from hdlss_jax.backend import numpy_lax

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_IN_NUMPY = contextvars.ContextVar("in_numpy", default=False)


def is_numpy() -> bool:
    """Whether the code on this thread is being run by NumPy."""
    return _IN_NUMPY.get()


@contextlib.contextmanager
def _choosing(numpy: bool) -> Iterator[None]:
    token = _IN_NUMPY.set(numpy)
    try:
        yield
    finally:
        _IN_NUMPY.reset(token)


@contextlib.contextmanager
def in_numpy() -> Iterator[None]:
    """Run in NumPy, on this thread alone. As under JAX, overflow and 0/0 are silent, and results are checked after."""
    with _choosing(True), np.errstate(all="ignore"):
        yield


@contextlib.contextmanager
def in_jax() -> Iterator[None]:
    """Run in JAX with float64 and NumPy's promotion rules, on this thread alone, whatever the caller's settings."""
    with (
        _choosing(False),
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def _either(for_numpy: ModuleType, for_jax: ModuleType) -> object:
    """A module whose names are looked up in NumPy's version or in JAX's, whichever is running."""

    class Either:
        def __getattribute__(self, name: str) -> object:
            return getattr(for_numpy if _IN_NUMPY.get() else for_jax, name)

    return Either()


if TYPE_CHECKING:
    from jax import lax
    from jax import numpy as xp
else:
    xp, lax = _either(np, jax.numpy), _either(numpy_lax, jax.lax)

__all__ = ["differentiated_by", "in_jax", "in_numpy", "is_numpy", "lax", "xp"]


def differentiated_by(
    rule: Callable[..., object], *, static: tuple[int, ...] = ()
) -> Callable[[Callable[Arguments, Value]], Callable[Arguments, Value]]:
    """Give a function its own derivative under JAX. `rule` takes the `static` arguments, the rest and their slopes."""

    def decorate(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        with_rule = jax.custom_jvp(function, nondiff_argnums=static)
        with_rule.defjvp(rule)  # type: ignore[arg-type]

        @functools.wraps(function)
        def either(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
            return function(*args, **kwargs) if is_numpy() else with_rule(*args, **kwargs)

        return either

    return decorate
