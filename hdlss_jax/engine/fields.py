"""What a replicate holds, and users' statistics of it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hdlss_jax._checks import InputError, brief
from hdlss_jax.kernels import Decomposition

FIELDS = tuple(field.name for field in dataclasses.fields(Decomposition))
KEEP = ("dual", "tail_gram", "spike_scores", "scores")


def leading_entries(m: int) -> dict[str, int | None]:
    """The fields that summaries show, with how many entries of each. With one spike, all the angles are one."""
    entries: dict[str, int | None] = {"eigenvalues": m + 1, "angles": m}
    return entries | {"subspace_angles": m} | dict.fromkeys(FIELDS[4:]) if m > 1 else entries


def entry_name(name: str, index: tuple[int, ...]) -> str:
    """An entry, named as it is indexed in one replicate: `inner_products[0,1]`."""
    return f"{name}[{','.join(map(str, index))}]" if index else name


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fields(Decomposition):
    """A decomposition, and the fields in the observation basis that `keep` asked for.

    Attributes:
        dual: (n, n) d⁻¹nS_D, of the centred data if `center`.
        tail_gram: (n, n) T/d, never centred.
        spike_scores: (n, m) the spike rows of Z, never centred.
        scores: (n, k) the sample principal component scores, X′û_i.
    """

    dual: Any = None
    tail_gram: Any = None
    spike_scores: Any = None
    scores: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Replicate(Fields):
    """One replicate, as a pytree.

    Attributes:
        limit: the fields from the same spike scores, with T replaced by its limit in Lemma 1.
        statistics: the value of each `Statistic`, by name.
    """

    limit: Fields | None = None
    statistics: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample(Fields):
    """What a `Statistic` sees: every field of one replicate, and the setting behind it.

    Attributes:
        n, center: as given. These are Python values, so they can set shapes.
        d, sigma2, alpha, tau2: traced float64 values; `sigma2` and `alpha` have shape (m,).
        population_eigenvalues: (q,) the leading λ.
        tail_sum: Σ_{i>m} λ_i.
    """

    n: int
    center: bool
    d: Any
    sigma2: Any
    alpha: Any
    tau2: Any
    population_eigenvalues: Any
    tail_sum: Any


@dataclasses.dataclass(frozen=True)
class Statistic:
    """A JAX function of one replicate, compiled into the kernel.

    Args:
        fn: maps a `Sample` to a number or an array.
        truth: the target for bias and coverage: a number, or a function of the same `Sample`.
        interval: whether the last axis of the value is (lower, upper), so that it has a coverage.

    >>> ratio = Statistic(lambda s: s.eigenvalues[0] / s.population_eigenvalues[0], truth=1.0)
    """

    fn: Callable[[Sample], Any]
    truth: Any = None
    interval: bool = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"fn must be a function of one replicate, not {brief(self.fn)}")
        if self.truth is not None and not callable(self.truth):
            try:
                truth = np.asarray(self.truth, float).tolist()
                object.__setattr__(self, "truth", tuple(map(float, truth)) if isinstance(truth, list) else truth)
            except (TypeError, ValueError):
                raise InputError(
                    f"truth must be a number, a list of numbers or a function, not {brief(self.truth)}"
                ) from None
