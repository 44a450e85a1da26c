"""Eigenpairs of the dual WW′ + T, and the entries of û that go with them.

The band solvers and plain `eigh` are fast, and each says which replicates it can vouch for. Any other replicate (one
with ties, null components or a few dominant rows) falls back to an SVD of the stacked factor [W′; F′], where FF′ = T.
"""

from collections.abc import Callable

import chex
import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import norm, safe_divide, safe_sqrt, with_fallback, zero_padded
from hdlss_jax.backend.namespace import differentiated_by, lax, xp
from hdlss_jax.linalg.band_components import band_components
from hdlss_jax.linalg.bands import band_rows
from hdlss_jax.linalg.dual import Components, Dual
from hdlss_jax.linalg.plain import plain_components
from hdlss_jax.linalg.policy import Problem, Solver, solvers_for_a_caller
from hdlss_jax.linalg.reflections import ROUNDING, triangle
from hdlss_jax.linalg.svd import combined_size, gram_root, left_factors, smooth_root, svd

Solution = tuple[Components, Array]  # and, for each replicate, 1 if it fell back to the SVD or else 0


def _is_null(rows: Array, left: Array, values: Array) -> Array:
    """Which singular values are no more than the rounding of the rows that they combine."""
    return values <= ROUNDING * rows.shape[1] * combined_size(rows, left)


def _by_svd(dual: Dual, problem: Problem, square_root: Callable[[Array], Array] = gram_root) -> Components:
    p, m = problem.rows, problem.spikes
    tail = square_root(dual.tail_gram()) if dual.factor is None else band_rows(dual.factor)
    stack = xp.concatenate([x for x in (dual.long_rows(), dual.dominant, tail) if x is not None])
    # A single triangular row is the first pivot, so it is never mixed into the others.
    checked = problem.repeats and (dual.factor is None or p > 1)
    left, values, right = (x[: problem.components] for x in svd(stack, checked))
    null = _is_null(stack, left, values)
    left = xp.where(null[:, None], 0, left)
    return Components(
        values=xp.where(null, 0, values**2),
        loadings=left[:, :p],
        rest=xp.where(null, 1, norm(left[:, p:], 1)),
        outside=triangle(xp.concatenate([left[:m, p:], np.eye(m)[:, :, None] * null[:m]], 1)),
        vectors=right if problem.vectors else None,
    )


def _as_told(dual: Dual, problem: Problem, solver: Solver) -> Solution:
    if solver.name == "svd":
        return _by_svd(dual, problem), xp.zeros(dual.replicates)
    fast, trusted = plain_components(dual, problem) if solver.name == "eigh" else band_components(dual, problem, solver)
    if dual.is_padding is not None:
        trusted = trusted | dual.is_padding
    return with_fallback(fast, trusted, lambda pick: _by_svd(dual.picked(pick), problem)), xp.where(trusted, 0.0, 1.0)


def _derivative(problem: Problem, _: object, duals: tuple[Dual], slopes: tuple[Dual]) -> tuple[Solution, Solution]:
    return jax.jvp(lambda dual: (_by_svd(dual, problem, smooth_root), xp.zeros(dual.replicates)), duals, slopes)


@differentiated_by(_derivative, static=(1, 2))
def _solve(dual: Dual, problem: Problem, solvers: tuple[Solver, Solver]) -> Solution:
    def with_solver(solver: Solver) -> Callable[[Dual], Solution]:
        return lambda dual: dual.in_groups(lambda part: _as_told(part, problem, solver), solver.batch)

    on_cpu, on_gpu = solvers
    if on_cpu == on_gpu:
        return with_solver(on_cpu)(dual)
    return lax.platform_dependent(dual, cpu=with_solver(on_cpu), default=with_solver(on_gpu))


def solve(dual: Dual, problem: Problem, solver: Solver | None, minor: bool = False) -> Solution:
    """The leading components of the dual.

    Under a caller's own `jit` the device is not known until later, so `solver` is None and both devices get one.
    `minor` is then passed to `policy.choose_solver`.
    """
    n, p, count = problem.order, problem.rows, dual.replicates
    if dual.factor is None:
        chex.assert_shape([dual.rows, dual.gram], [(p, n, count), (count, n, n)])
    else:
        chex.assert_shape([dual.rows, dual.factor], [(p, p, count), (n, p + 1, count)])
    return _solve(dual, problem, (solver, solver) if solver else solvers_for_a_caller(problem, count, minor))


def spherical_components(rows: Array, level: Array, problem: Problem) -> Components:
    """The components when T = level·I, in closed form (Theorem 2), from those of the rows (r, n, R) that are not 0."""
    r, m, k = len(rows), problem.spikes, problem.components
    directions, sizes = left_factors(rows, problem.repeats and r > 2)
    sizes = xp.where(_is_null(rows, directions, sizes), 0, sizes)
    values = sizes**2 + level
    sines = xp.where(sizes == 0, 1, safe_divide(safe_sqrt(level), safe_sqrt(values)))

    def followed_by(x: Array, noise: Array | float) -> Array:
        return xp.concatenate([x[:k], xp.broadcast_to(noise, (max(k - r, 0), *x.shape[1:]))])

    cosines = safe_divide(sizes, safe_sqrt(values))
    return Components(
        values=followed_by(values, level),
        loadings=zero_padded(directions * cosines[:, None], (0, k - r), (0, problem.rows - r)),
        rest=followed_by(sines, 1.0),
        outside=sines[:m] * np.eye(m)[:, :, None],
        # Each û_i leans away from one direction in the rows' span. If that is the spikes' span, they are the pairs.
        canonical=(sines[::-1], cosines[::-1]) if r == m else None,
    )
