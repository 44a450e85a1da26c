"""PCA of a wide matrix through its n×n dual, one slab of variables at a time."""

import dataclasses
import math
import mmap
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import MAX_N, InputError, brief, check_room, flag, integer

_SLAB_CELLS = 2**18  # small enough to stay in cache, and large enough to be worth waking BLAS's threads
_PARTIAL_EIGH_ORDER = 768  # from this order, finding only the wanted eigenpairs is worth loading SciPy
_PARTIAL_EIGH_SHARE = 1 / 8  # and it is faster only for up to this share of them
_TIE = 1e-8  # entries this close count as equal, so that rounding cannot flip a sign
_MAPPED_CELLS = 2**23  # how much of a memory-mapped file is read before its pages are given back


@dataclasses.dataclass(frozen=True, eq=False)
class DualPCA:
    """The k components that are not null, largest first. Each one's largest score is positive.

    Attributes:
        eigenvalues: (k,) of the sample covariance, with divisor n − 1 if centred and n if not.
        scores: (n, k) the samples' coordinates.
        loadings: (k, d) unit directions, like scikit-learn's `components_`; None unless asked for.
        total_variance: the sum of all the eigenvalues.

    >>> dual_pca([[3, 0], [-3, 0], [0, 1], [0, -1]]).explained.round(6).tolist()
    [0.9, 0.1]
    """

    eigenvalues: np.ndarray
    scores: np.ndarray
    loadings: np.ndarray | None
    total_variance: float

    @property
    def explained(self) -> np.ndarray:
        """Each component's share of the total variance."""
        return self.eigenvalues / self.total_variance


def dense(data: ArrayLike) -> np.ndarray:
    """An array, or a SciPy sparse matrix written out in full if memory holds it."""
    if hasattr(data, "toarray") and hasattr(data, "shape"):
        check_room("the sparse matrix, written out in full,", math.prod(data.shape), "keep fewer variables")
        return data.toarray()
    return np.asarray(np.ma.filled(data.astype(float), np.nan) if isinstance(data, np.ma.MaskedArray) else data)


def as_matrix(data: ArrayLike) -> np.ndarray:
    """`data` as an (n, d) array of real numbers, without a copy where its type allows."""
    if hasattr(data, "obs_names") and hasattr(data, "X"):  # AnnData, whose X may still be on disk
        data = data.X.to_memory() if hasattr(data.X, "to_memory") else data.X
    if hasattr(data, "select_dtypes") and hasattr(data, "dtypes") and hasattr(data, "to_numpy"):
        for name in data.select_dtypes(exclude=["number", "bool"]).columns[:1]:
            raise InputError(f"X has a column that is not numeric, {brief(name)}; drop it or make it the index")
        if not all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in set(data.dtypes)):
            data = data.to_numpy(float, na_value=np.nan)
    try:
        x = dense(data)
    except InputError:
        raise
    except ValueError:
        raise InputError("X must have rows of equal length") from None
    if x.ndim != 2 or not x.size:
        found = f"shape {x.shape}" if x.ndim else f"{brief(data)}; hd.read_matrix reads a file"
        raise InputError(f"X must be a matrix with samples in rows, not {found}")
    if not np.can_cast(x.dtype, np.longdouble):
        raise InputError(f"X must hold real numbers, not {x.dtype}")
    if len(x) > MAX_N:
        raise InputError(f"X has {len(x):,} samples, past the limit of {MAX_N}; check which axis is the samples")
    return x


def _file_mapping(x: object) -> mmap.mmap | None:
    """The file mapping behind an array, if dropping its pages loses nothing."""
    while x is not None:
        if isinstance(x, np.memmap) and isinstance(x.base, mmap.mmap):
            return x.base if x.mode != "c" and hasattr(mmap, "MADV_DONTNEED") else None
        x = getattr(x, "base", None)
    return None


def _slabs(x: np.ndarray, center: bool) -> Iterator[tuple[slice, np.ndarray]]:
    """Columns of x in float64, centred before any product so that a large mean costs no digits."""
    n, d = x.shape
    # A slab narrower than a few n would spend its time on adding to the n×n product.
    width, mapping = max(_SLAB_CELLS // n, min(4 * n, MAX_N)), _file_mapping(x)
    buffer = np.empty_like(x[:, :width], dtype=float)
    for count, start in enumerate(range(0, d, width), 1):
        columns, out = slice(start, start + width), buffer[:, : d - start]
        slab = x[:, columns]
        if slab.dtype != out.dtype:
            out[...], slab = slab, out
        if center:
            # The mean of n equal values is off by up to n roundings, which would pass for a component.
            mean, first = slab.mean(0), slab[0]
            np.copyto(mean, first, where=abs(mean - first) <= n * np.finfo(float).eps / 2 * abs(first))
            slab = np.subtract(slab, mean, out=out)
        yield columns, slab
        if mapping is not None and count % max(1, _MAPPED_CELLS // buffer.size) == 0:
            mapping.madvise(mmap.MADV_DONTNEED)


def gram_matrix(x: np.ndarray, center: bool = True, *, dual: bool = True) -> np.ndarray:
    """XX′ in float64, of the centred data if `center`. If not `dual`, X′X, for a d below n, which is one slab."""
    gram = np.zeros((len(x) if dual else x.shape[1],) * 2)
    with np.errstate(invalid="ignore", over="ignore"):
        for columns, slab in _slabs(x, center):
            gram += slab @ slab.T if dual else slab.T @ slab
            if not np.isfinite(gram.trace()):
                for row, column in np.argwhere(~np.isfinite(x[:, columns]))[:1] + np.array([0, columns.start]):
                    cell = f"variable {column + 1} of sample {row + 1}, counting from 1, is {x[row, column]}"
                    raise InputError(f"in X, {cell}; fill or drop missing values first")
                raise InputError("X holds values too large to square; rescale it")
    return gram


def _leading_eigenpairs(gram: np.ndarray, n: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to k eigenpairs that are not null, descending, of a product of n samples."""
    if len(gram) >= _PARTIAL_EIGH_ORDER and k <= _PARTIAL_EIGH_SHARE * len(gram):
        from scipy import linalg

        values, vectors = linalg.eigh(gram, subset_by_index=(len(gram) - k, len(gram) - 1))
    else:
        values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > 2 * n * np.finfo(float).eps * values[-1])[::-1][:k]
    return values[kept], vectors[:, kept]


def with_largest_positive(vectors: np.ndarray) -> np.ndarray:
    """The columns with their largest entries positive. The first of those that tie decides."""
    largest = np.argmax(abs(vectors) >= (1 - _TIE) * abs(vectors).max(0), 0)
    return vectors * np.sign(vectors[largest, np.arange(len(largest))])


def principal_axes(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of a Gram matrix that are not null, descending, and its signed eigenvectors in columns."""
    values, vectors = _leading_eigenpairs(gram, len(gram), len(gram))
    return values, with_largest_positive(vectors)


def _room_for_loadings(k: int, d: int) -> np.ndarray:
    check_room("the matrix of loadings", k * d, "lower components")
    return np.empty((k, d))


def dual_pca(X: ArrayLike, center: bool = True, *, components: int | None = None, loadings: bool = False) -> DualPCA:
    """PCA of n samples in d ≫ n variables, in time d·n² and working memory that does not grow with d.

    Args:
        X: (n, d), samples in rows: a NumPy, JAX, sparse or memory-mapped array, a data frame or an AnnData.
        center: whether to subtract the mean sample.
        components: the most components to return; by default all that are not null.
        loadings: whether to read X again for the (k, d) directions.

    Returns:
        The eigenvalues, scores and loadings, as a `DualPCA`.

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
    values, vectors = _leading_eigenpairs(gram, len(x), k)
    vectors = with_largest_positive(vectors if dual else next(_slabs(x, center))[1] @ (vectors / np.sqrt(values)))
    if directions is not None:
        directions, weights = directions[: len(values)], (vectors / np.sqrt(values)).T
        weights -= center * weights.mean(1, keepdims=True)  # these then centre the data, with no second copy
        for columns, slab in _slabs(x, False):
            np.matmul(weights, slab, out=directions[:, columns])
    return DualPCA(values / rank, vectors * np.sqrt(values), directions, float(gram.trace()) / rank)
