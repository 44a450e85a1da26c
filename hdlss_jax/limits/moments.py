"""The order from which a limit's moments are infinite. A sample cannot show it, so it is worked out from the model."""

import math

import numpy as np

from hdlss_jax.limits.scores import draw_scores
from hdlss_jax.limits.setting import Group, Setting
from hdlss_jax.model.scores import ChiSquare

_PROBES = 4096  # scores that are drawn to see how near to 0 they come
_NEAR_ZERO = 0.01  # a density that is positive at 0 puts dozens of them this near


def eigenvalue_tail_index(setting: Setting, component: int) -> float:
    """For the limit of a sample eigenvalue, which heavy scores make large.

    An observation with a huge score makes one eigenvalue exceed x, with probability about x^(−ν/2) for scores of
    tail index ν. The r-th eigenvalue of a group needs r such observations. But an earlier spike that shares their
    scale projects one of them out, unless there is one more, or its own scores in all r happen to be tiny.
    """
    spike_law, tail_law, group = setting.model.spike_law, setting.model.scores, setting.group(component)
    above = [j for g in setting.groups if g is not group and g.first <= component and not g.noise for j in g.spikes]
    rank, block = component - len(above) + 1, spike_law.scale_rows or 1

    def evasion(row: int) -> float:
        """What the earlier spikes that share this row's scale add, in units of one huge observation."""
        sharing = sum(j // block == row // block for j in above) if spike_law.scale_rows else 0
        return sharing * min(1, rank / spike_law.tail_index)

    index = (rank + min(map(evasion, group.spikes))) * spike_law.tail_index / 2 if group else math.inf
    if setting.noise_is_random and (group is None or group.noise):
        # The tail's scale rises with that of the first spike, but its excess over that always survives.
        excess = 2 / tail_law.tail_index - 2 / spike_law.tail_index
        index = min(index, (rank + evasion(0)) * tail_law.tail_index / 2, rank / excess if excess > 0 else math.inf)
    return index


def inverse_root_tail_index(setting: Setting, group: Group, component: int) -> float:
    """For 1/√φ_i, which is large where the spike scores are nearly dependent."""
    law, earlier = setting.model.spike_law, component - group.first
    lost = len(group.spikes) - earlier  # this many eigenvalues are small if φ_i is
    index = float(lost * (group.df - earlier))  # the codimension of the matrices that have lost this much rank
    if not law.largest_atom:
        return index
    # Rows whose scores all take one value are parallel, and vanish if they are centred or if that value is 0.
    if component == 0 and not setting.center:
        nearest = np.abs(draw_scores(setting.model, 1, _PROBES, np.random.default_rng(0))[0]).min()
        return 0.0 if nearest == 0 else index if nearest < _NEAR_ZERO else math.inf
    if isinstance(law, ChiSquare):  # it has no true atom, but is within x of its least value with probability x^(df/2)
        return min(index, (lost + 1 - setting.center) * setting.n * law.df / 2)
    return 0.0
