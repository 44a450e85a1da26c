"""A procedure, and the data set that it gets."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, brief, check_version, flag, integer
from hdlss_jax._code import code_digest


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DataSet:
    """What a `Procedure` gets: one replicate's data, and the truth behind them. It may change the arrays.

    The data have D columns. D is d, or about q + n + test for an invariant procedure.

    Attributes:
        X, X_test: (n, D) and (test, D) observations, in float64 and never centred.
        y, y_test: their classes, from 0.
        U: (q, D) the population's directions u_1…u_q.
        means: (classes, D).
        d, spikes: the true dimension, and m, the model's number of spikes.
        population_eigenvalues: (q,) the variances along `U`; averaged over the training data if classes differ.
        seed, replicate: which data set this is.

    >>> import hdlss_jax as hd
    >>> data = hd.data_set(hd.SpikedModel(4), n=10, d=1e15, seed=0, invariant=True)
    >>> data.X.shape, data.d, data.variance(data.U[0])
    ((10, 11), 1000000000000000, 4000000000000000.0)
    """

    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray
    U: np.ndarray
    means: np.ndarray
    d: int
    spikes: int
    population_eigenvalues: np.ndarray
    seed: int
    replicate: int
    _variances: Callable[[np.ndarray], np.ndarray]  # w′Σw in each class, on a new last axis

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """A generator for a randomised method, which depends on the seed and the replicate alone."""
        return np.random.default_rng([*divmod(self.seed, 2**32), *divmod(self.replicate, 2**32)])

    def variance(self, w: ArrayLike, y: int | None = None) -> float | np.ndarray:
        """The population's variance along a direction, exactly. With `invariant=True` it needs a flat tail.

        Args:
            w: a vector of length D, or several as the rows of an array.
            y: the class. By default the classes' variances are averaged, in the proportions of the training data.

        Returns:
            w′Σw, where Σ is the covariance within a class.
        """
        w = np.asarray(w, float)
        if w.shape[-1:] != self.means.shape[1:]:
            raise InputError(
                f"w must have the length of an observation, {self.means.shape[1]}, not the shape {w.shape}"
            )
        variances = self._variances(w)
        variances = np.broadcast_to(variances, (*w.shape[:-1], len(self.means)))
        result = (
            variances[..., self.y].mean(-1) if y is None else variances[..., integer("y", y, 0, len(self.means) - 1)]
        )
        return result if w.ndim > 1 else float(result)

    def copy(self) -> "DataSet":
        """The same data in new arrays, with a new `rng` in its first state."""
        arrays = {name: value.copy() for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return dataclasses.replace(self, **arrays)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        sizes = f"X {self.X.shape}, X_test {self.X_test.shape}, U {self.U.shape}"
        return f"<DataSet: replicate {self.replicate} of seed {self.seed} at d={self.d:.12g}; {sizes}>"


Answer = ArrayLike | Mapping[str, ArrayLike]
Answers = dict[str, np.ndarray]  # by the names of the variables


@dataclasses.dataclass(frozen=True)
class Procedure:
    """Any Python function of a data set, for `statistics=` in `simulate` and `study`.

    A long job runs it in several processes, so it should do nothing but return its answer. If it raises an error,
    that replicate's answer is NaN, and the failure is counted and reported.

    Args:
        fn: maps a `DataSet` to a number, an array, or a dictionary of those, which gives the variables `name_key`.
        truth: the target for bias and coverage: an answer of the same form, or a function of the same `DataSet`.
            One number serves for every key, and a dictionary may leave keys out.
        interval: whether the last axis of each answer is (lower, upper), so that it has a coverage.
        invariant: whether no rotation of the variables changes the answer. `fn` then gets a small data set with
            the same geometry, so the cost is free of d. The claim is checked before the run.
        version: a name for what it computes, which a study file then stores in place of a digest of its code.
            It is for you to change the name when you edit `fn`.

    >>> import hdlss_jax as hd
    >>> length = Procedure(lambda data: np.linalg.norm(data.X[0]) / data.d**0.5, invariant=True)
    >>> result = hd.simulate(hd.SpikedModel(sigma2=()), n=3, d=1e15, replicates=2, statistics={"length": length})
    >>> result.statistics["length"].round(6).tolist()
    [1.0, 1.0]
    """

    fn: Callable[[DataSet], Answer]
    truth: Answer | Callable[[DataSet], Answer] | None = None
    interval: bool = False
    invariant: bool = False
    version: str | int | None = None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"fn must be a function of one data set, not {brief(self.fn)}")
        vars(self).update(interval=flag("interval", self.interval), invariant=flag("invariant", self.invariant))
        check_version(self.version)
        if self.truth is not None and not callable(self.truth):
            _as_arrays("truth", self.truth, "truth must be")

    @property
    def identity(self) -> str:
        """What a study file knows it by."""
        code = code_digest((self.fn, self.truth)) if self.version is None else f"version {self.version}"
        return f"{'invariant' if self.invariant else 'whole'} {code}"

    def answers(self, name: str, data: DataSet) -> tuple[Answers, Answers]:
        """Its values and truths on a data set, by the names of their variables."""
        truth = self.truth(data.copy()) if callable(self.truth) else self.truth
        values = _as_arrays(name, self.fn(data), "it must return")
        if self.interval and any(value.shape[-1:] != (2,) for value in values.values()):
            raise InputError("it is an interval, so the last axis of its answer must be (lower, upper)")
        truths = {} if truth is None else _as_arrays(name, truth, "its truth must be")
        if truths and not isinstance(truth, Mapping):
            truths = dict.fromkeys(values, truths[name])
        for key, target in truths.items():
            if key not in values:
                raise InputError(f"its truth has the variable {key!r}, which its answer lacks")
            shape = values[key].shape[: values[key].ndim - self.interval]
            if target.shape not in ((), shape):
                raise InputError(f"{key!r} has the shape {shape}, but its truth has the shape {target.shape}")
            truths[key] = np.broadcast_to(target, shape)
        return values, truths


def _as_arrays(name: str, answer: object, rule: str) -> Answers:
    parts = {f"{name}_{key}": value for key, value in answer.items()} if isinstance(answer, Mapping) else {name: answer}
    try:
        arrays = {key: np.asarray(value) for key, value in parts.items()}
    except (TypeError, ValueError):
        arrays = {}
    if not arrays or not all(x.dtype.kind in "biuf" and x.size for x in arrays.values()):
        raise InputError(f"{rule} a real number, an array or a dictionary of those, not {brief(answer)}")
    return {key: x.astype(float) for key, x in arrays.items()}
