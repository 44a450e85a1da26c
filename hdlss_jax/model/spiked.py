"""The generalised spiked covariance model of Jung, Sen and Marron, §3.1."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import MAX_D, MAX_N, InputError, brief, flag, integer, real
from hdlss_jax.model.scores import Gaussian, ScoreLaw
from hdlss_jax.model.shapes import Spectrum
from hdlss_jax.model.tails import Explicit, Flat, Tail
from hdlss_jax.model.vectors import check_vectors

_NUMBERS = ("sigma2", "alpha", "tau2")
_FORMS = ("tail", "scores", "spike_scores", "vectors")
_FLOAT32_ROUNDING = 1e-6  # a user's covariance matrix may have been made in float32
LOG10_RANGE = 120  # so that ratios of eigenvalues stay within float64


def is_traced(*values: object) -> bool:
    """Whether any leaf is a JAX tracer, whose value cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def one_number(name: str, value: object, low: float) -> float | jax.core.Tracer:
    """A number that is at least `low`, or a traced one, which cannot be checked."""
    return value if isinstance(value, jax.core.Tracer) and value.shape == () else real(name, value, low)


def _per_spike(name: str, value: Any, low: float) -> object:
    if not (isinstance(value, Sequence) and not isinstance(value, str)) and getattr(value, "ndim", 0) != 1:
        return one_number(name, value, low)
    if len(value) > MAX_N:
        raise InputError(f"{name} must have at most {MAX_N} entries, not {len(value)}")
    return tuple(one_number(name, entry, low) for entry in value)


def _eigenpairs(S: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """A covariance matrix's eigenvalues, descending, and its eigenvectors as rows."""
    try:
        matrix = np.asarray(S, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.shape != matrix.T.shape or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(f"S must be a square matrix of finite numbers, not {brief(S)}")
    if np.abs(matrix - matrix.T).max() > _FLOAT32_ROUNDING * np.abs(matrix).max():
        raise InputError("S must be symmetric")
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -_FLOAT32_ROUNDING * values[-1]:
        raise InputError(f"S must be positive semidefinite, but it has the eigenvalue {values[0]:.3g}")
    values[values < len(values) * np.finfo(float).eps * values[-1]] = 0
    return values[::-1], vectors.T[::-1]


@dataclasses.dataclass(frozen=True)
class SpikedModel:
    """Population eigenvalues λ_j = σ_j²·d^α_j for j ≤ m, followed by a tail of mean τ².

    σ², α and τ² may be values that JAX is tracing, so a model can pass through `jit`, `vmap` and `grad`.

    Args:
        sigma2: σ², a number or one for each spike; () for no spikes.
        alpha: α, a number or one for each spike. Spikes go in descending order of (α, σ²).
        tau2: τ², the mean of the tail's eigenvalues.
        tail: the form of the tail, from `hd.tails`.
        scores: the law of Z in the population eigenbasis, from `hd.scores`.
        spike_scores: another law for the spike rows alone.
        vectors: the spikes' directions in the observed variables: an (m, d) array with orthonormal rows, a function
            of d that gives one, or `hd.vectors.Sparse(beta)`. By default u_j is axis j.

    >>> SpikedModel(sigma2=(4, 1)).eigenvalues(d=100, count=3).tolist()
    [400.0, 100.0, 1.0]
    """

    sigma2: float | Sequence[float] = 1.0
    alpha: Any = 1.0
    tau2: float = 1.0
    tail: Tail = dataclasses.field(default_factory=Flat)
    scores: ScoreLaw = dataclasses.field(default_factory=Gaussian)
    spike_scores: ScoreLaw | None = None
    vectors: Any = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma2", _per_spike("sigma2", self.sigma2, 0))
        object.__setattr__(self, "alpha", _per_spike("alpha", self.alpha, -math.inf))
        object.__setattr__(self, "tau2", one_number("tau2", self.tau2, 0))
        if len(self.variances) != len(self.exponents):
            raise InputError(f"sigma2 has {len(self.variances)} entries, but alpha has {len(self.exponents)}")
        if not is_traced(self.sigma2, self.alpha):
            spikes = list(zip(self.exponents, self.variances, strict=True))
            if spikes != sorted(spikes, reverse=True):
                raise InputError(
                    f"spikes must be in descending order of (alpha, sigma2), not {brief(spikes)}. "
                    "A tuple has a value for each spike; for a grid in a study, give a list"
                )
        if not isinstance(self.tail, Tail):
            raise InputError(f"tail must be a tail such as hd.tails.Flat(), not {brief(self.tail)}")
        for name, law in (("scores", self.scores), ("spike_scores", self.spike_law)):
            if not isinstance(law, ScoreLaw):
                raise InputError(f"{name} must be a law such as hd.scores.Gaussian(), not {brief(law)}")
        object.__setattr__(self, "vectors", check_vectors(self.vectors))

    def __repr__(self) -> str:
        names = [name for name in _NUMBERS + _FORMS if name != "vectors" or self.vectors is not None]
        return f"SpikedModel({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @classmethod
    def from_covariance(cls, S: ArrayLike, spikes: int, **laws: ScoreLaw) -> "SpikedModel":
        """The model whose data have a given covariance matrix, eigenvectors included.

        Args:
            S: a symmetric, positive semidefinite d×d matrix.
            spikes: m, how many of its largest eigenvalues count as spikes. Each is written as σ²d, so α = 1.
            laws: `scores` and `spike_scores`, if they are not Gaussian.

        Returns:
            A model that serves this d alone.

        >>> SpikedModel.from_covariance([[2, 1], [1, 2]], spikes=1).eigenvalues(d=2, count=2).round(9).tolist()
        [3.0, 1.0]
        """
        values, vectors = _eigenpairs(S)
        m = integer("spikes", spikes, 0, len(values))
        return cls(tuple(values[:m] / len(values)), 1.0, 1.0, Explicit(values[m:]), vectors=vectors, **laws)

    @property
    def has_limit(self) -> bool:
        """Whether theory gives a limit. Lemma 1 needs four moments in the tail, but for a multivariate t's scale."""
        return self.scores.scales_observations or math.isfinite(self.scores.kurtosis)

    @property
    def m(self) -> int:
        """The number of spikes."""
        return max((len(value) for value in (self.sigma2, self.alpha) if isinstance(value, tuple)), default=1)

    @property
    def variances(self) -> tuple[float, ...]:
        """σ_j² for each spike."""
        return tuple(self.sigma2) if isinstance(self.sigma2, Sequence) else (self.sigma2,) * self.m

    @property
    def exponents(self) -> tuple[float, ...]:
        """α_j for each spike."""
        return tuple(self.alpha) if isinstance(self.alpha, Sequence) else (self.alpha,) * self.m

    @property
    def spike_law(self) -> ScoreLaw:
        """The law of the spike rows."""
        return self.scores if self.spike_scores is None else self.spike_scores

    @property
    def tail_factor(self) -> float:
        """What `spectrum` is multiplied by to give the tail's eigenvalues; τ² unless the tail is explicit."""
        return self.tail.factor(self.tau2)

    def check_n(self, n: float, center: bool = False) -> int:
        """n as an int, if the model can have that many observations."""
        n = integer("n", n, 1, MAX_N)
        if n < self.m:
            raise InputError(f"n={n} is smaller than the {self.m} spikes")
        if flag("center", center) and n == self.m:
            raise InputError(f"center=True needs n above the number of spikes, but both are {n}")
        return n

    def check_d(self, d: float) -> int:
        """d as an int, if the model can have that dimension."""
        d = integer("d", d, 1, MAX_D)
        if d < self.m:
            raise InputError(f"d={d} is smaller than the {self.m} spikes")
        if self.vectors is not None:
            self.vectors.check_d(self.m, d)
        if not is_traced(self):
            terms = [("sigma2*d**alpha", *spike) for spike in zip(self.variances, self.exponents, strict=True)]
            for name, factor, power in [*terms, ("the tail's scale, tau2,", self.tail_factor, 0)]:
                if factor and abs(math.log10(factor) + power * math.log10(d)) > LOG10_RANGE:
                    raise InputError(f"{name} must be within 1e-{LOG10_RANGE} to 1e{LOG10_RANGE} at d={d:.3g}")
        return d

    def spectrum(self, d: float) -> Spectrum:
        """The tail in dimension d, before `tail_factor` is applied."""
        return self.tail.spectrum(self.m, self.check_d(d))

    def tail_sum(self, d: float, power: int = 1) -> float:
        """A sum over the tail, in time free of d.

        Args:
            d: the dimension.
            power: to which each eigenvalue is raised.

        Returns:
            Σ_{i>m} λ_i^power.

        >>> SpikedModel(tau2=3).tail_sum(d=11, power=2)
        90.0
        """
        return self.tail_factor**power * self.spectrum(d).total(power)

    def eigenvalues(self, d: float, count: int | None = None) -> np.ndarray:
        """The population's first eigenvalues.

        Args:
            d: the dimension.
            count: how many; by default the m spikes.

        Returns:
            λ_1, …, λ_count, in the model's order, which at a small d need not be that of size.

        >>> SpikedModel(alpha=(2, 1)).eigenvalues(d=10).tolist()
        [100.0, 10.0]
        """
        d = self.check_d(d)
        count = self.m if count is None else integer("count", count, 1, d)
        spikes = np.array(self.variances) * float(d) ** np.array(self.exponents)
        return np.append(spikes, self.tail_factor * self.spectrum(d).values(np.arange(self.m, count)))[:count]


def check_model(model: object) -> SpikedModel:
    """`model`, if it is a valid one. One that JAX rebuilt from its leaves has not been checked."""
    if not isinstance(model, SpikedModel):
        raise InputError(f"model must be a SpikedModel, not {brief(model)}")
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(model)):
        raise InputError("model holds a batch of models; use jax.vmap over hd.replicate")
    dataclasses.replace(model)
    return model


def _flatten(model: SpikedModel) -> tuple[list[tuple[object, object]], tuple[object, ...]]:
    leaves: list[tuple[object, object]] = [(jax.tree_util.GetAttrKey(name), getattr(model, name)) for name in _NUMBERS]
    return leaves, tuple(getattr(model, name) for name in _FORMS)


def _unflatten(forms: tuple[object, ...], numbers: Iterable[object]) -> SpikedModel:
    # JAX rebuilds pytrees around gradients, batches and placeholders, so the checks must not run.
    model = object.__new__(SpikedModel)
    vars(model).update(zip(_NUMBERS + _FORMS, (*numbers, *forms), strict=True))
    return model


jax.tree_util.register_pytree_with_keys(SpikedModel, _flatten, _unflatten)
