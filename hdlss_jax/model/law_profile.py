"""The moments, largest atom and tail index of a user's own score law, measured on a grid of uniforms."""

import math
from typing import NamedTuple

import numpy as np

from hdlss_jax.backend.elementwise import ElementwiseProgram
from hdlss_jax.random.variates import F32


class Profile(NamedTuple):
    """What is measured of a custom law."""

    moments: tuple[float, ...]  # from order 0 to 8
    largest_atom: float
    tail_index: float


_GRID = 2**16  # uniforms at which a custom law is measured
_RARE_ATOM = 1e-4  # a smaller one is only a few points of that grid, which float32 rounds together
_NEAR, _NEARER = 2.0**-40, 2.0**-52  # to a point where fn may be infinite; float64 gets no nearer to 1
_LIGHT_TAIL = 12  # an index that is measured above this comes from a logarithm, and not from a power


def measure_law(program: ElementwiseProgram) -> Profile:
    """The profile of the scores that a program makes from uniforms."""
    # Midpoints of a grid that crowds toward 0 and 1, where a heavy tail keeps its variance.
    edges = np.sin(np.linspace(0, np.pi / 2, _GRID + 1)) ** 2
    z, weights = program.on_numpy((edges[1:] + edges[:-1]) / 2), np.diff(edges)
    atom = float(np.bincount(np.unique(z.astype(F32), return_inverse=True)[1], weights).max())
    # If |z| grows as the power −1/a of the distance to 0, ½ or 1, then moments of order a and above are infinite.
    distances = np.array([[_NEAR], [_NEARER]]) * [1, -1, 1, -1]
    near, nearer = np.abs(program.on_numpy(np.array([0, 0.5, 0.5, 1]) + distances)) + 1e-300
    growth = np.nan_to_num(np.log(np.maximum(nearer, 1) / np.maximum(near, 1))).max() / math.log(_NEAR / _NEARER)
    index = round(1 / growth, 2) if growth > 1 / _LIGHT_TAIL else math.inf
    moments = tuple(float(weights @ z**order) if order < max(index, 3) else math.inf for order in range(9))
    return Profile(moments, atom if atom > _RARE_ATOM else 0.0, index)
