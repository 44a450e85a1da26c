"""Telling users' functions apart by what they compute, not by which object they are."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.backend.precision import double_precision


def _constants(jaxpr: Any) -> Iterator[Any]:
    yield from getattr(jaxpr, "consts", ())
    yield from (atom.val for atom in getattr(jaxpr, "jaxpr", jaxpr).outvars if hasattr(atom, "val"))
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if hasattr(atom, "val"))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def fingerprint(name: str, function: Callable[..., Any], *arguments: Any) -> str:
    """A digest of the code that a JAX function compiles to now, and of the constants that it reads."""
    with double_precision():
        try:
            traced = jax.jit(lambda *x: function(*x)).trace(*arguments)
            constants = [
                np.asarray(
                    jax.random.key_data(x)
                    if jax.dtypes.issubdtype(getattr(x, "dtype", float), jax.dtypes.prng_key)
                    else x
                )
                for x in _constants(traced.jaxpr)
            ]
        except (jax.errors.JAXTypeError, jax.errors.TracerArrayConversionError) as error:
            raise InputError(f"{name} must be written with jax.numpy, and must not close over traced values") from error
        text = traced.lower(lowering_platforms=("cpu",)).as_text()  # it leaves out large constants
    if "python_cpu_callback" in text:  # what a callback does cannot be seen, so it matches nothing
        return secrets.token_hex(8)
    return hashlib.sha256(b"".join([text.encode(), *(x.tobytes() for x in constants)])).hexdigest()[:16]
