"""The dual as a band matrix, in a basis where the spikes sit in the top left corner."""

from typing import NamedTuple

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import (
    norm,
    sum_over,
    with_entries,
    zero_padded,
)
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.backend.waits import avoids_waits
from hdlss_jax.linalg import bands, reflections, tridiagonalize
from hdlss_jax.linalg.chase import narrowed
from hdlss_jax.linalg.dual import Dual, row_gram
from hdlss_jax.linalg.policy import Problem, Solver

# Spike rows whose squares sum to this many of T's mean eigenvalue would round its digits away, unless made triangular.
_GRADED = 1e3


class Unmixed(NamedTuple):
    """The rows and T before they were added together, when there are several spikes."""

    triangular: Array  # (R,), whether all the rows are; the first always is
    rows: Array  # (p, p, R)
    columns: Array  # (p, n, R): T's first columns


class BandForm(NamedTuple):
    """The dual as corner′corner + band, where the band is T plus the `added` rows."""

    corner: Array  # (w, w, R), lower triangular
    band: Array  # (n, w + 1, R)
    added: Array  # (p − w, n, R)
    low: Array  # (R,), a bound on T's eigenvalues
    high: Array
    basis: Array | None = None  # (n, n, R): each observation's axis, in the band's basis
    unmixed: Unmixed | None = None

    def matrix(self) -> Array:
        """The band of the whole dual."""
        return _with_corner(self.band, self.corner)

    @property
    def floor(self) -> Array:
        """At a huge d, T is close to this multiple of I. A solver that sets it aside rounds only the spread."""
        return xp.maximum(self.low, 0)

    def less_floor(self, rows: Array) -> Array:
        """Some rows of a band, with the floor taken off the diagonal."""
        return xp.concatenate([rows[:, :1] - self.floor, rows[:, 1:]], 1)


def _with_corner(band: Array, corner: Array) -> Array:
    square, width = sum_over(corner[:, :, None] * corner[:, None]), corner.shape[1]
    spikes = xp.stack([zero_padded(square[j, j:], (0, j + 1)) for j in range(width)])
    return computed_once(
        spikes + band if len(band) == width else with_entries(band, slice(width), band[:width] + spikes)
    )


def _as_it_stands(dual: Dual) -> BandForm:
    """A dual with a banded factor, as it stands."""
    assert dual.factor is not None
    band = computed_once(bands.band_gram(dual.factor))
    low, high = bands.gershgorin_intervals(band)
    return BandForm(dual.rows, band, dual.long_rows()[:0], xp.min(low, 0), xp.max(high, 0))


def _by_chasing(dual: Dual, m: int) -> BandForm:
    banded, p = _as_it_stands(dual), len(dual.rows)
    shift = banded.floor * (np.arange(p + 1) == 0)[:, None]
    band, turned = narrowed(_with_corner(banded.band - shift, dual.rows[1:]), dual.long_rows()[1:].swapaxes(0, 1))
    form = BandForm(dual.rows[:1, :1], band + shift[:2], turned.swapaxes(0, 1), banded.low, banded.high)
    columns = xp.moveaxis(bands.band_matrix(banded.band[: 2 * p])[:, :p], 0, -1)
    columns = zero_padded(columns, (0, 0), (0, dual.n - 2 * p))
    return form._replace(unmixed=Unmixed(xp.ones(banded.low.shape, bool), dual.rows, columns)) if m > 1 else form


def _into_corner(gram: Array, rows: Array, p: int, graded: Array | None) -> tuple[Array, Array]:
    """Both in a basis where the first row, or the first p rows if `graded`, are lower triangular."""

    def turn(j: Array | int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        gram, rows = state
        h = reflections.reflector(rows[j] if graded is None else rows[j] * (graded | (j == 0)), j)
        return reflections.reflect_gram(gram, h), computed_once(reflections.reflect_rows(rows, h))

    if graded is None:
        return turn(0, (gram, rows))
    gram, rows = lax.fori_loop(0, p if avoids_waits() else xp.where(graded.any(), p, 1), turn, (gram, rows))
    return gram, computed_once(reflections.without_rounding(rows, rows.shape[1]))


def _from_full_matrix(dual: Dual, m: int, basis: bool, lockstep: bool) -> BandForm:
    reduce = tridiagonalize.in_lockstep if lockstep else tridiagonalize.by_lapack
    gram, rows, n, p = computed_once(dual.tail()), dual.long_rows(), dual.n, len(dual.rows)
    mean = sum_over(xp.diagonal(gram, axis1=1, axis2=2), 1) / n
    radius = norm(computed_once(gram - mean[:, None, None] * np.eye(n)).reshape(-1, n * n), 1)
    graded = sum_over(sum_over(dual.rows[1:] ** 2)) > _GRADED * mean if m > 1 else None
    if basis:
        rows = xp.concatenate([rows, reflections.identity(rows)])
    if dual.factor is None:  # otherwise the rows are triangular already
        gram, rows = _into_corner(gram, rows, p, graded)
    shift = xp.maximum(mean - radius, 0)
    band, turned = reduce(gram - shift[:, None, None] * np.eye(n) + row_gram(rows[1:p]), rows[1:])
    band = band + shift * np.array([[1.0], [0.0]])
    form = BandForm(
        rows[:1, :1], band, turned[: p - 1], mean - radius, mean + radius, turned[p - 1 :] if basis else None
    )
    if graded is None:
        return form
    return form._replace(unmixed=Unmixed(graded, rows[:p, :p], xp.moveaxis(gram[:, :p], 0, -1)))


def band_form(dual: Dual, problem: Problem, solver: Solver) -> BandForm:
    """The dual as a band, by the solver's reduction.

    A reduction makes it tridiagonal, and keeps the first row apart, so that row may be of any size. At a huge d,
    T is close to a multiple of I. That part is set aside, so that only the spread is rounded.
    """
    if solver.reduction == "none":
        return _as_it_stands(dual)
    if solver.reduction == "chase":
        return _by_chasing(dual, problem.spikes)
    lockstep = solver.reduction == "lockstep"
    return dual.in_groups(lambda part: _from_full_matrix(part, problem.spikes, problem.vectors, lockstep), solver.group)
