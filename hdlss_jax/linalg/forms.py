"""The dual as a band matrix, in a basis where the spikes sit in the top left corner."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.arrays import UNROLLED, norm, total
from hdlss_jax.backend.barrier import once
from hdlss_jax.linalg import reduction
from hdlss_jax.linalg.chase import narrowed
from hdlss_jax.linalg.dual import Dual, row_gram

CHASED = 8  # a wider band is reduced faster as a full matrix
_GRADED = 1e3  # added rows are kept in the corner if their squares sum to this many of T's mean eigenvalue


class Origin(NamedTuple):
    """The rows and T before they were added together, when there are several spikes."""

    triangular: Array  # (R,), whether all the rows are; the first always is
    rows: Array  # (p, p, R)
    columns: Array  # (p, n, R): T's first columns


class Form(NamedTuple):
    """The dual as corner′corner + band, where the band is T plus the `added` rows."""

    corner: Array  # (w, w, R), lower triangular
    band: Array  # (n, w + 1, R)
    added: Array  # (p − w, n, R)
    low: Array  # (R,), a bound on T's eigenvalues
    high: Array
    basis: Array | None = None  # (n, n, R): each observation's axis, in the band's basis
    origin: Origin | None = None

    def matrix(self) -> Array:
        """The band of the whole dual."""
        return _with_corner(self.band, self.corner)


def _with_corner(band: Array, corner: Array) -> Array:
    square, width = total(corner[:, :, None] * corner[:, None]), corner.shape[1]
    spikes = jnp.stack([jnp.pad(square[j, j:], ((0, j + 1), (0, 0))) for j in range(width)])
    return once(band.at[:width].add(spikes))


def band_form(dual: Dual) -> Form:
    """A dual with a banded factor, as it stands."""
    assert dual.factor is not None
    band = once(reduction.band_gram(dual.factor))
    radius = reduction.band_times(jnp.abs(band), jnp.ones((dual.n, 1, 1)))[:, 0] - band[:, 0]  # Gershgorin's
    low, high = jnp.min(band[:, 0] - radius, 0), jnp.max(band[:, 0] + radius, 0)
    return Form(dual.rows, band, dual.long_rows()[:0], low, high)


def _by_chasing(dual: Dual, m: int) -> Form:
    wide, p = band_form(dual), len(dual.rows)
    shift = jnp.maximum(wide.low, 0) * (np.arange(p + 1) == 0)[:, None]
    band, turned = narrowed(_with_corner(wide.band - shift, dual.rows[1:]), dual.long_rows()[1:].swapaxes(0, 1))
    form = Form(dual.rows[:1, :1], band + shift[:2], turned.swapaxes(0, 1), wide.low, wide.high)
    columns = jnp.moveaxis(reduction.band_matrix(wide.band[: 2 * p])[:, :p], 0, -1)
    columns = jnp.pad(columns, ((0, 0), (0, dual.n - 2 * p), (0, 0)))
    return form._replace(origin=Origin(jnp.ones(wide.low.shape, bool), dual.rows, columns)) if m > 1 else form


def _into_corner(gram: Array, rows: Array, p: int, graded: Array | None) -> tuple[Array, Array]:
    """Both in a basis where the first row, or the first p rows if `graded`, are lower triangular."""

    def turn(j: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        gram, rows = state
        h = reduction.reflector(rows[j] if graded is None else rows[j] * (graded | (j == 0)), j)
        return reduction.reflect_gram(gram, h), once(reduction.reflect_rows(rows, h))

    if graded is None:
        return turn(0, (gram, rows))
    gram, rows = lax.fori_loop(0, jnp.where(graded.any(), p, 1), turn, (gram, rows))
    return gram, once(reduction.flushed(rows, rows.shape[1]))


def _from_full_matrix(dual: Dual, m: int, basis: bool) -> Form:
    gram, rows, n, p = once(dual.tail()), dual.long_rows(), dual.n, len(dual.rows)
    mean = total(jnp.diagonal(gram, axis1=1, axis2=2), 1) / n
    radius = norm(once(gram - mean[:, None, None] * np.eye(n)).reshape(-1, n * n), 1)
    graded = total(total(dual.rows[1:] ** 2)) > _GRADED * mean if m > 1 else None
    if basis:
        rows = jnp.concatenate([rows, reduction.identity(rows)])
    if dual.factor is None:  # otherwise the rows are triangular already
        gram, rows = _into_corner(gram, rows, p, graded)
    shift = jnp.maximum(mean - radius, 0)
    band, turned = reduction.tridiagonalize(gram - shift[:, None, None] * np.eye(n) + row_gram(rows[1:p]), rows[1:])
    band += shift * np.array([[1.0], [0.0]])
    form = Form(rows[:1, :1], band, turned[: p - 1], mean - radius, mean + radius, turned[p - 1 :] if basis else None)
    if graded is None:
        return form
    return form._replace(origin=Origin(graded, rows[:p, :p], jnp.moveaxis(gram[:, :p], 0, -1)))


def tridiagonal_form(dual: Dual, m: int, basis: bool) -> Form:
    """The dual with a tridiagonal band. The first row is kept apart, so it may be of any size.

    At a huge d, T is close to a multiple of I. That part is set aside, so that only the spread is rounded.
    """
    n, (p, _, count) = dual.n, dual.rows.shape

    def on_a_cpu(dual: Dual) -> Form:
        if dual.factor is not None and p <= min(CHASED, n // 3) and count >= 32:
            return _by_chasing(dual, m)
        group = max(2**15 // n**2, 32 if n <= UNROLLED else 8)  # which stays in cache
        return dual.in_groups(lambda part: _from_full_matrix(part, m, basis), group)

    return lax.platform_dependent(dual, cpu=on_a_cpu, default=lambda dual: _from_full_matrix(dual, m, basis))
