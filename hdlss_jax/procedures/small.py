"""The small data set that has the geometry of the whole one, and the check that a procedure cannot tell them apart.

The rows of X that are held one by one, beside any square root of the others' Gram matrix, give every inner product
between observations and every coordinate along u_1…u_q. So they are the data, in another orthonormal basis.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.procedures.procedure import Answers, DataSet, Procedure

CHECKED_DATA_SETS = 5
_CHANGES_THAT_COUNT = 2  # of those. Rounding alone may tip one count or one iterative solver.
# A change is one of method if it is above this share of the spread between data sets, this share of the answer
# itself, and this many times what the rounding of a rotation does.
_OF_SPREAD, _OF_SIZE, _OF_ROUNDING = 1e-3, 1e-9, 100


def _square_root(gram: np.ndarray) -> np.ndarray:
    """F with FF′ = gram."""
    try:
        return np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:  # it is singular, as when d is small
        values, vectors = np.linalg.eigh(gram)
        return vectors * np.sqrt(np.where(values > len(gram) * np.finfo(float).eps * values[-1], values, 0))


class SmallSource(NamedTuple):
    """What the small data sets of one cell share.

    Attributes:
        means, eigenvalues: (classes, q) along u_1…u_q.
        levels: (classes,) the variance along every other direction; None unless the tail is flat.
    """

    y: np.ndarray
    y_test: np.ndarray
    d: int
    spikes: int
    means: np.ndarray
    eigenvalues: np.ndarray
    levels: np.ndarray | None

    def _variances(self, w: np.ndarray) -> np.ndarray:
        if self.levels is None:
            raise InputError("data.variance needs a flat tail when invariant=True, since the small data hide the rest")
        q = self.means.shape[1]
        return w[..., :q] ** 2 @ self.eigenvalues.T + np.sum(w[..., q:] ** 2, -1)[..., None] * self.levels

    def data_sets(self, seed: int, replicates: range, held: np.ndarray, grams: np.ndarray) -> Iterator[DataSet]:
        """From each replicate's held rows (observations, p) and the Gram matrix of its other rows."""
        (classes, q), n = self.means.shape, len(self.y)
        leading = self.eigenvalues[self.y].mean(0) if np.ptp(self.eigenvalues, 0).any() else self.eigenvalues[0]
        for replicate, rows, gram in zip(replicates, held, grams, strict=True):
            x = np.hstack([rows, _square_root(gram)])
            means = np.hstack([self.means, np.zeros((classes, x.shape[1] - q))])
            truth = np.eye(q, x.shape[1]), means, self.d, self.spikes, leading.copy()
            yield DataSet(x[:n], x[n:], self.y.copy(), self.y_test.copy(), *truth, seed, replicate, self._variances)


def _in_basis(data: DataSet, *turns: np.ndarray) -> DataSet:
    """The data times each matrix in turn. The product has orthonormal rows."""
    arrays = {name: np.linalg.multi_dot([getattr(data, name), *turns]) for name in ("U", "means")}
    for name in ("X", "X_test"):
        arrays[name] = getattr(data, name)
        for turn in turns:
            arrays[name] = arrays[name] @ turn
    whole = turns[0] if len(turns) == 1 else np.linalg.multi_dot(turns)

    def variances(w: np.ndarray) -> np.ndarray:  # a direction outside the data's span is one more of the tail's
        inside = w @ whole.T
        outside = np.linalg.norm(w - inside @ whole, axis=-1, keepdims=True)
        return data._variances(np.concatenate([inside, outside], -1))

    return dataclasses.replace(data.copy(), **arrays, _variances=variances)  # type: ignore[arg-type]


def _answers(name: str, procedure: Procedure, data: DataSet) -> Answers | None:
    try:
        return procedure.answers(name, data)[0]
    except Exception:
        return None


def check_invariance(name: str, procedure: Procedure, data_sets: Sequence[DataSet]) -> None:
    """Refuse a procedure whose answers change when the data are padded with columns of zeros and rotated."""
    trials, rng = [], np.random.default_rng(0)
    for data in data_sets:
        columns = data.X.shape[1]
        turn = np.linalg.qr(rng.standard_normal((columns + columns // 2 + 3, columns))).Q.T
        versions = data.copy(), _in_basis(data, turn), _in_basis(data, turn, turn.T)
        plain, turned, turned_back = (_answers(name, procedure, version) for version in versions)
        if plain is not None:
            trials.append((plain, turned or {}, turned_back or plain))

    def changed(key: str, plain: Answers, turned: Answers, turned_back: Answers) -> bool:
        value = plain[key]
        if key not in turned or turned[key].shape != value.shape:
            return True
        alike = [trial[0][key] for trial in trials if key in trial[0] and trial[0][key].shape == value.shape]
        rounding = np.abs(turned_back[key] - value).max() if np.shape(turned_back.get(key, [])) == value.shape else 0
        slack = _OF_SPREAD * np.ptp(alike, 0) + _OF_SIZE * np.abs(value).max() + _OF_ROUNDING * rounding
        return not np.all(np.isclose(turned[key], value, 0, np.nan_to_num(slack), equal_nan=True))

    with np.errstate(invalid="ignore"):
        changes = sum(any(changed(key, *trial) for key in trial[0]) for trial in trials)
    if changes and changes >= min(_CHANGES_THAT_COUNT, len(trials)):
        raise InputError(
            f"statistics[{name!r}] is not invariant: its answer changed when the variables were rotated and padded "
            "with zeros. It may threshold or scale variables, keep an eigenvector's sign, or read d from X.shape "
            "and not from data.d. Mend that, or leave invariant=False"
        )
