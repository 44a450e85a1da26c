"""The result of `simulate`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hdlss_jax.engine.fields import FIELDS, Fields, entry_name, leading_entries
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.montecarlo import errors

if TYPE_CHECKING:
    import pandas as pd


def _columns(arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Each entry of each array, by name."""
    for name, values in arrays.items():
        for index in np.ndindex(values.shape[1:]):
            yield entry_name(name, index), values[(slice(None), *index)]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(Fields[np.ndarray]):
    """The fields of R replicates, as float64 NumPy arrays with replicates first, and how they were made.

    Attributes:
        statistics, truth: each `Statistic`'s values and targets, by name.
        method: "stream", "exact" or "binned".
        route: how T was got: "stream", "banded" or "wishart".
        error_bound: the error in the skewness of T's diagonal; 0 unless the method is "binned".
        solver, fallbacks: "qr", "bisection" or "svd"; and how many replicates the first two passed on to the SVD.
        compiled: whether any of the draws or solving ran as compiled code, and not in NumPy.
        kernel, kernel_reason: which kernel streamed, "xla" or "fused", and why.
        versions: of this package, its random stream, JAX and NumPy.
    """

    statistics: dict[str, np.ndarray]
    truth: dict[str, np.ndarray]
    model: SpikedModel
    n: int
    d: int
    center: bool
    seed: int
    method: str
    route: str
    error_bound: float
    solver: str
    fallbacks: int
    compiled: bool
    device: str
    kernel: str
    kernel_reason: str
    versions: dict[str, str]
    _limit: Callable[[], Fields]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def replicates(self) -> int:
        """R."""
        return len(self.eigenvalues)

    @functools.cached_property
    def limit(self) -> Fields:
        """The fields from the same spike scores, with T replaced by Lemma 1's limit. Computed on first use."""
        return self._limit()

    def to_dataframe(self) -> "pd.DataFrame":
        """One row for each replicate, and a column for each entry of each field, limit and statistic."""
        import pandas as pd

        arrays = {name: getattr(self, name) for name in FIELDS} | self.statistics
        arrays |= {f"limit_{name}": getattr(self.limit, name) for name in FIELDS}
        return pd.DataFrame(dict(_columns(arrays))).rename_axis("replicate")

    def _leading(self, fields: Fields) -> dict[str, np.ndarray]:
        counts = leading_entries(self.model.m).items()
        return {name: getattr(fields, name)[:, :count] if count else getattr(fields, name) for name, count in counts}

    def summary_rows(self, quantiles: Sequence[float] = errors.QUANTILES) -> list[dict[str, Any]]:
        """The rows of `summary`, as dictionaries."""
        measures: dict[str, Any] = {"mean": errors.mean}
        for name, p in errors.named_quantiles(quantiles).items():
            measures[name] = functools.partial(errors.quantile, p=p)
        limits = dict(_columns(self._leading(self.limit)))
        rows = []
        for field, values in _columns(self._leading(self) | self.statistics):
            for name, measure in measures.items():
                limit = measure(limits[field]) if field in limits else (np.nan, np.nan)
                numbers = zip(("value", "se", "limit", "limit_se"), map(float, (*measure(values), *limit)), strict=True)
                rows.append({"field": field, "measure": name, **dict(numbers)})
        return rows

    def summary(self, quantiles: Sequence[float] = errors.QUANTILES) -> "pd.DataFrame":
        """Means and quantiles of the leading fields with Monte Carlo standard errors, beside the limit."""
        import pandas as pd

        return pd.DataFrame(self.summary_rows(quantiles)).set_index(["field", "measure"])

    @property
    def headline(self) -> str:
        """What was run, in one line."""
        setting = f"n={self.n}, d={self.d:.12g}{', centred' * self.center}, seed={self.seed}"
        count = f"{self.replicates:,} replicate{'s' * (self.replicates > 1)}"
        return f"{count} at {setting}: method {self.method} on {self.device}"

    def __repr__(self) -> str:
        lines = [self.headline, repr(self.model)]
        shown = {name: values for name, values in self._leading(self).items() if name in ("eigenvalues", "angles")}
        for field, values in _columns({name: values[:, :4] for name, values in shown.items()}):
            value, error = errors.mean(values)
            lines.append(f"  {field:15} mean {value:<12.6g} ± {error:.2g}")
        return "\n".join(lines)
