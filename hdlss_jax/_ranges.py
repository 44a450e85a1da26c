"""The values along a study's dimensions. The command line checks them before it loads JAX."""

import math
from collections.abc import Mapping, Sized

import numpy as np

from hdlss_jax._checks import InputError, brief, integer, real

MAX_CELLS = 10_000  # each cell is planned and solved separately, at a cost that no batch hides


def spaced(name: str, text: str) -> list[float]:
    """`first:last:count` as a list: evenly spaced for alpha, and evenly in the logarithm otherwise."""
    try:
        first, last, count = map(float, text.split(":"))
    except ValueError:
        raise InputError(f"{name} must be numbers or a range first:last:count, not {brief(text)}") from None
    low = -1e300 if name == "alpha" else 0
    first, last = (real(f"each end of the range of {name}", end, low, 1e300, strict=True) for end in (first, last))
    space = np.linspace if name == "alpha" else np.geomspace
    values = space(first, last, integer(f"{name}'s count", count, 1, MAX_CELLS))
    return whole(values) if name in ("n", "d") else [float(f"{value:.12g}") for value in values]


def whole(values: np.ndarray) -> list[float]:
    """The values rounded to whole numbers, without repeats."""
    return list(dict.fromkeys(round(float(f"{x:.14g}")) if math.isfinite(x) else x for x in values.tolist()))


def count_cells(axes: Mapping[str, Sized]) -> int:
    """The size of the grid over these dimensions, if it is within the limit."""
    cells = math.prod(map(len, axes.values()))
    if cells > MAX_CELLS:
        raise InputError(f"the grid over {', '.join(axes)} is past the limit of {MAX_CELLS:,} cells")
    return cells
