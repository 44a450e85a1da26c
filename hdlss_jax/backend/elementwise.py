"""A user's JAX function of one number, frozen, and applied to JAX's or NumPy's arrays of any shape."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax._checks import InputError
from hdlss_jax.backend.devices import default_device
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import is_numpy, xp
from hdlss_jax.backend.programs import Program

_AT_ONCE = 2**13  # one shape for all of NumPy's arrays, so that one small kernel is compiled


def _on_each(program: Program, x: Array) -> Array:
    return jnp.vectorize(program)(x).astype(np.float64)


class ElementwiseProgram:
    """A function of float64 numbers, element by element, as it is when this is made. See `Program` for `digest`."""

    def __init__(self, name: str, function: Callable[[Array], Array]) -> None:
        on_two = Program(name, function, jax.ShapeDtypeStruct((2,), np.float64))
        if (shape := getattr(on_two.shapes, "shape", None)) != (2,):
            raise InputError(f"{name} must work element by element, but it turned shape (2,) into {shape}")
        self.digest = on_two.digest
        self._program = Program(name, function, jax.ShapeDtypeStruct((), np.float64))

    def on_numpy(self, x: np.ndarray) -> np.ndarray:
        """The values at a NumPy array."""
        kernel = compiled(_on_each, self._program, default_device())
        parts = np.resize(x, (-(-x.size // _AT_ONCE), _AT_ONCE))
        return np.array([kernel(part) for part in parts]).ravel()[: x.size].reshape(x.shape)

    def __call__(self, x: Array) -> Array:
        return xp.asarray(self.on_numpy(np.asarray(x))) if is_numpy() else _on_each(self._program, x)
