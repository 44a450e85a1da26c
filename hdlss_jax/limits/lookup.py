"""A smooth function at very many points, from a table of short polynomials that is checked as it is made."""

from collections.abc import Callable

import numpy as np

from hdlss_jax.backend.threads import in_parts

MANY_POINTS = 50_000  # a table takes about 6,000 values of the function to make, so fewer points would gain little
_CELLS, _DEGREE = 1024, 5  # enough for twelve digits in the bulk of every law, and the table stays in the fastest cache
_ERROR = 1e-13  # allowed, in relative terms
_SAMPLE, _LEFT_OUT = 4096, 0.0005  # of the points, to find their range; and the share beyond each end of the table
_AT_ONCE = 2**15  # so that the arrays of one step stay in cache

# Chebyshev's extreme points on [0, 1]. They include both ends, so neighbouring polynomials meet.
_NODES = (1 - np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)) / 2
_TO_POWERS = np.linalg.inv(np.vander(_NODES))


def _table(function: Callable[[np.ndarray], np.ndarray], low: float, high: float, least_size: float) -> np.ndarray:
    """Coefficients, highest first, with a column for each cell. A column is NaN if it misses the cell's middle."""
    shares = (np.arange(_CELLS)[:, None] + np.append(_NODES[:-1], 0.5)) / _CELLS
    values = function(low + (high - low) * np.append(shares, 1))
    cells = values[:-1].reshape(shares.shape)
    at_nodes = np.column_stack([cells[:, :-1], np.append(cells[1:, 0], values[-1])])
    # Differences from the first node are small, so the change of basis rounds them by next to nothing.
    powers = _TO_POWERS @ (at_nodes - at_nodes[:, :1]).T
    powers[-1] = at_nodes[:, 0]
    size = np.maximum(np.maximum(at_nodes.min(1), -at_nodes.max(1)), least_size)
    fits = np.abs(np.polyval(powers, 0.5) - cells[:, -1]) <= _ERROR * size
    return np.where(fits, powers, np.nan)


def looked_up(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, least_size: float = 0.0) -> np.ndarray:
    """function(x) for a vector x. The function itself takes the points that the table cannot serve.

    Errors are relative to each value, or to `least_size` if that is larger.
    """
    sample = x[:: len(x) // _SAMPLE + 1]
    sample = sample[np.isfinite(sample)]
    with np.errstate(all="ignore"):
        low, high = np.quantile(sample, [_LEFT_OUT, 1 - _LEFT_OUT]) if len(sample) else (0.0, 0.0)
        if not 0 < high - low < np.inf:
            return function(x)
        # One more cell at each end takes all that is outside.
        table = np.pad(_table(function, low, high, least_size), ((0, 0), (1, 1)), constant_values=np.nan)

    def part(points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            position = np.clip((points - low) * (_CELLS / (high - low)), -1, _CELLS)
            cell = np.floor(position)
            position -= cell
            index = cell.astype(np.intp) + 1
        total = table[0].take(index, mode="clip")
        for row in table[1:]:
            total *= position
            total += row.take(index, mode="clip", out=cell)
        return total

    result = in_parts(part, x, _AT_ONCE)
    missed = np.flatnonzero(np.isnan(result))
    result[missed] = function(x[missed])
    return result
