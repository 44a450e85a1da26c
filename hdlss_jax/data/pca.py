"""PCA of a wide matrix through its n×n dual, one block of variables at a time."""

import dataclasses
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from hdlss_jax._checks import MAX_N, InputError, brief, check_room, flag, integer

_BLOCK_CELLS = 2**18  # small enough to stay in cache, and large enough to be worth waking BLAS's threads
_LARGE = 768  # from this order, finding only the wanted eigenpairs is worth loading SciPy
_MAPPED_CELLS = 2**23  # how much of a memory-mapped file is read before its pages are given back


@dataclasses.dataclass(frozen=True, eq=False)
class DualPCA:
    """The k components that are not null, largest first. Each one's largest score is positive.

    Attributes:
        eigenvalues: (k,) of the sample covariance, with divisor n − 1 if centred and n if not.
        scores: (n, k) the samples' coordinates.
        loadings: (k, d) unit directions, like scikit-learn's `components_`; None unless asked for.
        total_variance: the sum of all the eigenvalues.
    """

    eigenvalues: np.ndarray
    scores: np.ndarray
    loadings: np.ndarray | None
    total_variance: float

    @property
    def explained(self) -> np.ndarray:
        """Each component's share of the total variance."""
        return self.eigenvalues / self.total_variance


def as_matrix(data: Any) -> np.ndarray:
    """`data` as an (n, d) array of real numbers, without a copy where its type allows."""
    if hasattr(data, "select_dtypes"):
        for name in data.select_dtypes(exclude=["number", "bool"]).columns[:1]:
            raise InputError(f"X has a column that is not numeric, {brief(name)}; drop it or make it the index")
        if not all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in set(data.dtypes)):
            data = data.to_numpy(float, na_value=np.nan)
    try:
        x = np.asarray(np.ma.filled(data.astype(float), np.nan) if isinstance(data, np.ma.MaskedArray) else data)
    except ValueError:
        raise InputError("X must have rows of equal length") from None
    if x.ndim != 2 or not x.size:
        found = f"shape {x.shape}" if x.ndim else f"{brief(data)}; hd.read_matrix reads a file"
        raise InputError(f"X must be a dense matrix with samples in rows, not {found}")
    if not np.can_cast(x.dtype, np.longdouble):
        raise InputError(f"X must hold real numbers, not {x.dtype}")
    if len(x) > MAX_N:
        raise InputError(f"X has {len(x):,} samples, past the limit of {MAX_N}; check which axis is the samples")
    return x


def _mapping(x: Any) -> Any:
    """The file mapping behind an array, if dropping its pages loses nothing."""
    while x is not None:
        if isinstance(x, np.memmap) and isinstance(x.base, mmap.mmap):
            return x.base if x.mode != "c" and hasattr(mmap, "MADV_DONTNEED") else None
        x = getattr(x, "base", None)
    return None


def _blocks(x: np.ndarray, center: bool) -> Iterator[tuple[slice, np.ndarray]]:
    """Columns of x in float64, centred before any product so that a large mean costs no digits."""
    n, d = x.shape
    width, mapping = max(_BLOCK_CELLS // n, min(4 * n, 2048)), _mapping(x)
    buffer = np.empty_like(x[:, :width], dtype=float)
    for count, start in enumerate(range(0, d, width), 1):
        columns, out = slice(start, start + width), buffer[:, : d - start]
        block = x[:, columns]
        if block.dtype != out.dtype:
            out[...], block = block, out
        yield columns, np.subtract(block, block.mean(0), out=out) if center else block
        if mapping is not None and count % max(1, _MAPPED_CELLS // buffer.size) == 0:
            mapping.madvise(mmap.MADV_DONTNEED)


def gram_matrix(x: np.ndarray, center: bool = True, *, dual: bool = True) -> np.ndarray:
    """XX′ in float64, of the centred data if `center`. If not `dual`, X′X, for a d below n, which is one block."""
    gram = np.zeros((len(x) if dual else x.shape[1],) * 2)
    with np.errstate(invalid="ignore", over="ignore"):
        for columns, block in _blocks(x, center):
            gram += block @ block.T if dual else block.T @ block
            if not np.isfinite(gram.trace()):
                for row, column in np.argwhere(~np.isfinite(x[:, columns]))[:1] + np.array([0, columns.start]):
                    cell = f"variable {column + 1} of sample {row + 1}, counting from 1, is {x[row, column]}"
                    raise InputError(f"in X, {cell}; fill or drop missing values first")
                raise InputError("X holds values too large to square; rescale it")
    return gram


def _leading(gram: np.ndarray, n: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to k eigenpairs that are not null, descending, of a product of n samples."""
    if len(gram) >= _LARGE and 8 * k <= len(gram):
        from scipy import linalg

        values, vectors = linalg.eigh(gram, subset_by_index=(len(gram) - k, len(gram) - 1))
    else:
        values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > 2 * n * np.finfo(float).eps * values[-1])[::-1][:k]
    return values[kept], vectors[:, kept]


def _signed(vectors: np.ndarray) -> np.ndarray:
    # The first of the entries that tie for largest, so that rounding cannot flip a sign.
    largest = np.argmax(abs(vectors) >= (1 - 1e-8) * abs(vectors).max(0), 0)
    return vectors * np.sign(vectors[largest, np.arange(len(largest))])


def principal_axes(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of a Gram matrix that are not null, descending, and its signed eigenvectors in columns."""
    values, vectors = _leading(gram, len(gram), len(gram))
    return values, _signed(vectors)


def _room_for_loadings(k: int, d: int) -> np.ndarray:
    check_room("the matrix of loadings", k * d, "lower components")
    return np.empty((k, d))


def dual_pca(X: Any, center: bool = True, *, components: int | None = None, loadings: bool = False) -> DualPCA:
    """PCA of n samples in d ≫ n variables, in time d·n² and working memory that does not grow with d.

    Args:
        X: (n, d), samples in rows: a NumPy, JAX or memory-mapped array, or a data frame.
        center: whether to subtract the mean sample.
        components: the most components to return; by default all that are not null.
        loadings: whether to read X again for the (k, d) directions.

    >>> dual_pca([[0, 0, 1], [2, 0, 1], [7, 0, 1]]).eigenvalues.round(6).tolist()
    [13.0]
    """
    x, center, loadings = as_matrix(X), flag("center", center), flag("loadings", loadings)
    rank = len(x) - center
    if not rank:
        raise InputError("X has one sample, and center=True needs two")
    k = min(rank, x.shape[1], MAX_N if components is None else integer("components", components))
    directions, dual = _room_for_loadings(k, x.shape[1]) if loadings else None, x.shape[1] >= len(x)
    gram = gram_matrix(x, center, dual=dual)
    values, vectors = _leading(gram, len(x), k)
    vectors = _signed(vectors if dual else next(_blocks(x, center))[1] @ (vectors / np.sqrt(values)))
    if directions is not None:
        directions, weights = directions[: len(values)], (vectors / np.sqrt(values)).T
        weights -= center * weights.mean(1, keepdims=True)  # these then centre the data, with no second copy
        for columns, block in _blocks(x, False):
            np.matmul(weights, block, out=directions[:, columns])
    return DualPCA(values / rank, vectors * np.sqrt(values), directions, float(gram.trace()) / rank)
