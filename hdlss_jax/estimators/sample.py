"""The sample's PCA, from which the estimators start, and the form of their answers."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, flag, integer
from hdlss_jax.data.pca import as_matrix, with_largest_positive


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate of the m leading components of a population. Each one's largest score is positive.

    Attributes:
        eigenvalues: (m,) their variances.
        directions: (m, d) unit vectors.
        scores: (n, m) the observations' coordinates along them.
        mean: (d,) what was subtracted from the observations; zeros if they were not centred.
        stretch: (m,) the factors that `transform` applies, which are 1 unless the method adjusts new scores.

    >>> import hdlss_jax as hd
    >>> estimate = hd.estimators.pca(hd.draw(hd.SpikedModel(), n=10, d=50, seed=0), spikes=1)
    >>> estimate.directions.shape, estimate.scores.shape
    ((1, 50), (10, 1))
    """

    eigenvalues: np.ndarray
    directions: np.ndarray
    scores: np.ndarray
    mean: np.ndarray
    stretch: np.ndarray

    def transform(self, X_new: ArrayLike) -> np.ndarray:
        """The predicted scores of observations that the estimator has not seen.

        Args:
            X_new: (r, d), observations in rows.

        Returns:
            (r, m) scores.

        >>> import hdlss_jax as hd
        >>> hd.estimators.pca([[0, 0], [4, 0], [2, 0]], spikes=1).transform([[1, 7]]).round(9).tolist()
        [[1.0]]
        """
        x = finite_rows("X_new", X_new, len(self.mean))
        return (x - self.mean) @ self.directions.T * self.stretch


def finite_rows(name: str, rows: ArrayLike, d: int) -> np.ndarray:
    """One vector of length d, or several, as the rows of a float64 matrix."""
    try:
        x = np.atleast_2d(np.asarray(rows, float))
    except (TypeError, ValueError):
        x = np.empty((0, 0))
    if x.ndim != 2 or x.shape[1] != d or not np.isfinite(x).all():
        raise InputError(f"{name} must hold finite numbers, in rows of length {d:,}")
    return x


class Centred(NamedTuple):
    """A data matrix less its `mean`. `rank` is n, or n − 1 if the mean was estimated."""

    x: np.ndarray
    mean: np.ndarray
    rank: int

    @classmethod
    def of(cls, X: ArrayLike, center: bool) -> "Centred":
        """From a user's arguments."""
        x, center = np.asarray(as_matrix(X), float), flag("center", center)
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(np.vdot(x, x)):
                raise InputError("X has missing, infinite or huge values; fill or rescale them first")
        mean = x[0] + (x - x[0]).mean(0) if center else np.zeros(x.shape[1])  # exact for a constant variable
        return cls(x - mean, mean, len(x) - center)


class Decomposition(NamedTuple):
    """PCA by the SVD, which keeps noise eigenvalues that a Gram matrix would lose under a huge spike.

    Attributes:
        values: the eigenvalues that are not null, descending, with the divisor `data.rank`.
        vectors: (n, len(values)) the dual's unit eigenvectors.
    """

    data: Centred
    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, X: ArrayLike, center: bool) -> "Decomposition":
        """From a user's arguments."""
        data = Centred.of(X, center)
        n, d = data.x.shape
        square = np.transpose(np.linalg.qr(data.x.T, "r")) if d > n else data.x  # which has the same dual
        vectors, sizes, _ = np.linalg.svd(square, full_matrices=False)
        rounding = np.finfo(float).eps * (n * sizes[0] + n**0.5 * np.linalg.norm(data.mean))
        kept = min(np.count_nonzero(sizes > rounding), data.rank)
        if not kept:
            raise InputError("X has no variation, so it has no principal components")
        return cls(data, sizes[:kept] ** 2 / data.rank, with_largest_positive(vectors[:, :kept]))

    def check_spikes(self, spikes: int, needs_noise: bool = True) -> int:
        """m as an int, if the data have that many components; and room for one of noise, if it is needed."""
        m, most = integer("spikes", spikes), min(len(self.values), self.data.rank - needs_noise)
        if m > most:
            raise InputError(f"spikes={m} is too many: X has room for {most}{' beside the noise' * needs_noise}")
        return m

    def leading(self, m: int) -> Estimate:
        """The first m components, as they are."""
        sizes, vectors = np.sqrt(self.values[:m] * self.data.rank), self.vectors[:, :m]
        # The rounding of a large component leaks into the directions of small ones, and is projected out again.
        turned, triangle = np.linalg.qr(self.data.x.T @ (vectors / sizes))
        directions = (turned * np.sign(np.diag(triangle))).T
        return Estimate(self.values[:m], directions, vectors * sizes, self.data.mean, np.ones(m))
