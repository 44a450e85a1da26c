"""An exact χ² sampler for whole arrays, from 1 to 1e18 degrees of freedom."""

import functools

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import is_numpy, xp
from hdlss_jax.backend.waits import repeat_while
from hdlss_jax.random import bits, variates
from hdlss_jax.random.bits import U32, Key, Use
from hdlss_jax.random.variates import F32

_CARD_STEPS = 3  # of two proposals. Each is refused under 5% of the time, so under 2e-8 of the draws are left as NaN.

Search = tuple[Array, Array, bits.Lanes]  # how many steps were taken; the normals that are accepted, or NaN; the lanes


def _log_acceptance(x: Array, t: Array, a: Array) -> Array:
    """Marsaglia and Tsang's x²/2 + a(1 − v + log v) for v = (1+t)³, where 9at² = x².

    As printed it cancels to nothing at large a. It equals 3a times the terms of log(1+t) from t⁴ on.
    """
    series = xp.zeros_like(t)
    for power in range(13, 3, -1):
        series = F32(-1 / power) - t * series
    direct = 3 * a * (xp.log(1 + t) - t * (1 - t * (F32(1 / 2) - t * F32(1 / 3))))
    return xp.where(xp.abs(t) < 0.25, x * x * t * t * series * F32(1 / 3), direct)


def _propose(a: Array, c: Array, state: Search) -> Search:
    """Two more proposals, for the draws that have none accepted."""
    step, accepted, lanes = state
    words, lanes = bits.next_words(lanes, step, 4)
    for x, word in zip(variates.normal_pair(*words[:2]), words[2:], strict=True):
        bound = _log_acceptance(x, x * c.astype(F32), a.astype(F32))  # NaN, so refused, if v ≤ 0
        take = xp.isnan(accepted) & (F32(-0.5) * variates.chi_square_2(word) < bound)
        accepted = xp.where(take, x, accepted)
    return step + U32(1), accepted, lanes


def _accepted(a: Array, c: Array, state: Search) -> Array:
    """The first normal of each lane that is accepted."""
    if not is_numpy():
        return repeat_while(lambda s: xp.isnan(s[1]).any(), functools.partial(_propose, a, c), state, _CARD_STEPS)[1]
    step, accepted, lanes = _propose(a, c, state)
    if (left := xp.isnan(accepted)).any():  # NumPy's shapes may change, so it goes on with those few alone
        a, c, lanes = jax.tree.map(lambda x: xp.broadcast_to(x, left.shape)[left], (a, c, lanes))
        accepted[left] = _accepted(a, c, (step, accepted[left], lanes))
    return accepted


def chi_square(key: Key, df: Array, index: Array, slot: Array) -> Array:
    """χ²_df in float64, or 0 where df ≤ 0. Each df is at least 1 otherwise.

    The arguments broadcast. A draw depends on its key, df, index (< 2¹¹) and slot (< 2¹⁸) alone.
    """
    df = xp.asarray(df, np.float64)
    # Gamma(s) is Gamma(s+1)·U^(1/s). The method needs that for s < 1.
    boosted = df < 2
    a = xp.maximum(df, 1) / 2 + boosted - 1 / 3
    c = 1 / xp.sqrt(9 * a)
    lanes = bits.seed_lanes(key, Use.CHI_SQUARE, index, slot, U32(0))
    root = 1 + c * _accepted(a, c, (xp.uint32(0), xp.full(lanes[0].shape, np.nan, F32), lanes))
    values = 2 * a * (root * root * root)
    if not is_numpy() or boosted.any():
        # Without the barrier, XLA repeats the polynomials in each loop that reads the draws.
        boost = computed_once(variates.exp(-variates.chi_square_2(lanes[3]) / xp.maximum(df, 1).astype(F32)))
        values = values * xp.where(boosted, boost, 1)
    return xp.where(df > 0, values, 0)
