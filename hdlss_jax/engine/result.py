"""The result of `simulate`."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from hdlss_jax._checks import InputError, choice, flag
from hdlss_jax._text import html_table, with_error
from hdlss_jax.engine.fields import FIELD_AXES, FIELDS, Fields, leading_entries
from hdlss_jax.engine.large_n import large_n_note, proportional_means
from hdlss_jax.model.classes import Population, models_of
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.errors import Estimate
from hdlss_jax.montecarlo.moments import EIGENVALUES, Orders, eigenvalue_orders
from hdlss_jax.montecarlo.summary import LIMIT_MEANING, Entry, entry_label, estimates, split_label

if TYPE_CHECKING:
    import pandas as pd


Item = TypeVar("Item")
_MOST_IN_REPR = 4  # entries of one field, so that a result prints in a few lines


def chosen_variables(
    wanted: str | Iterable[str] | None, fields: Collection[str], statistics: Collection[str], m: int
) -> list[tuple[str, int | None, tuple[int, ...] | None]]:
    """The variables of a summary, each with how many entries of its first axis it shows, or which one; None for all."""
    if wanted is None:
        leading = {name: count for name, count in leading_entries(m).items() if name in fields}
        return [(name, count, None) for name, count in (leading | dict.fromkeys(statistics)).items()]
    known = [*fields, *statistics]
    labels = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    parts = (split_label(x) if isinstance(x, str) and x not in known else (x, None) for x in labels)
    return list(dict.fromkeys((choice("fields", name, known), None, index) for name, index in parts))


def at_least_one(entries: Iterable[Item], name: str, index: tuple[int, ...] | None) -> Iterator[Item]:
    """The entries that were found for a name, unless an index was given too and it picks none."""
    count = 0
    for entry in entries:
        count += 1
        yield entry
    if index and not count:
        raise InputError(f"fields names {entry_label(name, index)}, but {name} has no such entry")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(Fields[np.ndarray]):
    """The fields of R replicates, as float64 NumPy arrays with replicates first, and how they were made.

    The fields, such as `eigenvalues` and `angles`, are those of `Fields`. `limit` has them from the same spike scores.

    Attributes:
        model, d, center, seed, device: as they were used.
        statistics, truth: the values and targets of each `Statistic` and `Procedure`, by name.
        failures: for each procedure, the message of each replicate in which it raised an error.
        n: how many training observations, over all the classes.
        method: "stream", "exact" or "binned".
        route: how T was got: "stream", "banded" or "wishart".
        error_bound: a bound on the errors in the skewness of T's entries; 0 unless the method is "binned".
        solver, fallbacks: "qr", "bisection", "eigh" or "svd"; and how many replicates were passed on to the SVD.
        compiled: whether any of the draws or solving ran as compiled code, and not in NumPy.
        kernel, kernel_reason: which kernel streamed, "xla" or "fused", and why.
        versions: of this package, its random stream, JAX and NumPy.

    >>> import hdlss_jax as hd
    >>> result = hd.simulate(hd.SpikedModel(), n=10, d=1e6, replicates=100, seed=0)
    >>> result.angles.shape, result.limit.angles.shape
    ((100, 1), (100, 1))
    """

    statistics: dict[str, np.ndarray]
    truth: dict[str, np.ndarray]
    failures: dict[str, dict[int, str]]
    model: Population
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
        """R, the number of replicates."""
        return len(self.eigenvalues)

    @functools.cached_property
    def limit(self) -> Fields:
        """The fields from the same spike scores, with the tail's noise T replaced by its mean at this d.

        This is Theorem 2's limit at this d's ratio of signal to noise. At α = 1 that ratio stays the same,
        so `hd.limits` gives its law; at any other α it only tends to that law. It is computed on first use.
        """
        if not self._model.has_limit:
            raise InputError(f"theory gives no limit here: scores={self._model.scores} has no fourth moment")
        return self._limit()

    @functools.cached_property
    def note(self) -> str:
        """A sentence that says so if n is too large beside d for `limit` to be a guide; otherwise empty."""
        return large_n_note(self.model, self.n, self.d, self.center, self.eigenvalues.shape[1])

    @property
    def _model(self) -> SpikedModel:
        """That of the first class, whose laws and number of spikes the others share."""
        return models_of(self.model)[0]

    def to_dataframe(self) -> "pd.DataFrame":
        """The replicates as a table.

        Returns:
            One row for each replicate, and a column for each entry of each field, limit and statistic.

        >>> import hdlss_jax as hd
        >>> hd.simulate(hd.SpikedModel(), n=10, d=1e6, replicates=100, seed=0).to_dataframe()["angles[0]"].size
        100
        """
        import pandas as pd

        arrays = {name: getattr(self, name) for name in FIELDS} | self.statistics
        arrays |= {f"limit_{name}": getattr(self.limit, name) for name in FIELDS if self._model.has_limit}
        columns = {
            entry_label(name, index): values[(slice(None), *index)]
            for name, values in arrays.items()
            for index in np.ndindex(values.shape[1:])
        }
        return pd.DataFrame(columns).rename_axis("replicate")

    def _known_orders(self, name: str, index: tuple[int, ...]) -> Orders | None:
        if name not in EIGENVALUES:
            return Orders() if name in FIELDS else None  # those are bounded
        return eigenvalue_orders(name, index, self._model.m, self._model.spike_law, self._model.scores)

    def _field_entries(self, name: str, count: int | None, with_limit: bool = True) -> Iterator[Entry]:
        """A field's entries; with a `count`, just that many along its first axis."""
        values, model = getattr(self, name), self._model
        with_limit &= model.has_limit
        for index in np.ndindex((values[:, :count] if count else values).shape[1:]):
            at, orders = (slice(None), *index), self._known_orders(name, index)
            yield Entry(name, index, "field", values[at], getattr(self.limit, name)[at] if with_limit else None, orders)

    def _statistic_entries(self, name: str) -> Iterator[Entry]:
        values, truth = self.statistics[name], self.truth.get(name)
        interval = truth is not None and truth.ndim < values.ndim
        for index in np.ndindex(values.shape[1 : values.ndim - interval]):
            at = (slice(None), *index)
            role = "interval" if interval else "statistic"
            yield Entry(
                name, index, role, values[at], None if truth is None else truth[at], self._known_orders(name, index)
            )

    def entries(self, fields: str | Iterable[str] | None = None) -> Iterator[Entry]:
        """The numbers that summaries are made of.

        Args:
            fields: names of fields and statistics; by default the leading entries, and every statistic.

        Returns:
            Each entry, with its `label`, its `values` in every replicate, and its limit or truth as `target`.

        >>> import hdlss_jax as hd
        >>> [entry.label for entry in hd.simulate(hd.SpikedModel(), n=10, d=1e6, seed=0).entries()]
        ['eigenvalues[0]', 'eigenvalues[1]', 'angles[0]']
        """
        kept = [name for name in FIELD_AXES if getattr(self, name) is not None]
        for name, count, index in chosen_variables(fields, kept, self.statistics, self._model.m):
            entries = self._statistic_entries(name) if name in self.statistics else self._field_entries(name, count)
            yield from at_least_one((entry for entry in entries if index in (None, entry.index)), name, index)

    def summary_rows(
        self, quantiles: Sequence[float] = errors.QUANTILES, proportional: bool | None = None
    ) -> list[dict[str, str | float]]:
        """The rows of `summary`, without pandas.

        Args:
            quantiles, proportional: as for `summary`.

        Returns:
            A dictionary for each row, with the keys field, measure, value, se, limit, limit_se and maybe proportional.

        >>> import hdlss_jax as hd
        >>> row = hd.simulate(hd.SpikedModel(), n=10, d=1e6, seed=0).summary_rows()[0]
        >>> row["field"], row["measure"]
        ('eigenvalues[0]', 'mean')
        """
        levels, rows = errors.named_quantiles(quantiles), []
        for entry in (number.without_missing() for whole in self.entries() for number in whole.numbers()):
            table = estimates(entry, levels)
            limit = estimates(entry.limit(), levels) if entry.role == "field" and entry.target is not None else {}
            measures = {name: table[name] for name in ("mean", *levels)}
            measures |= {"missing": Estimate(entry.missing)} if entry.missing else {}
            for name, estimate in measures.items():
                numbers = zip(("value", "se", "limit", "limit_se"), estimate + limit.get(name, Estimate()), strict=True)
                rows.append({"field": entry.label, "measure": name} | dict(numbers))
        if self.note if proportional is None else flag("proportional", proportional):
            means = proportional_means(self.model, self.n, self.d, self.center, required=bool(proportional))
            for row in rows if means else ():
                row["proportional"] = means.get(str(row["field"]), math.nan) if row["measure"] == "mean" else math.nan
        return rows

    def summary(
        self, quantiles: Sequence[float] = errors.QUANTILES, proportional: bool | None = None
    ) -> "pd.DataFrame":
        """Means and quantiles of the leading fields and of each statistic, beside those of `limit`.

        `hd.summarize(result)` has these estimates and more, with one row for each entry.

        Args:
            quantiles: the probabilities of the quantiles.
            proportional: whether to add a column with the limit as n grows with d, beside each mean. By default it
                is added when n is too large for `limit`, which `note` and the table's `attrs["note"]` then say.

        Returns:
            A table over field and measure, with Monte Carlo standard errors. A mean's is infinite if
            the variance is. A statistic that is sometimes NaN has a row `missing`, which counts those.

        >>> import hdlss_jax as hd
        >>> table = hd.simulate(hd.SpikedModel(), n=10, d=1e6, seed=0).summary()
        >>> table.loc["angles[0]", "mean"].round(2).to_dict()
        {'value': 0.33, 'se': 0.0, 'limit': 0.33, 'limit_se': 0.0}
        """
        import pandas as pd

        table = pd.DataFrame(self.summary_rows(quantiles, proportional)).set_index(["field", "measure"])
        table.attrs |= {"limit": LIMIT_MEANING, "note": self.note}
        return table

    @property
    def headline(self) -> str:
        """What was run, in one line."""
        setting = f"n={self.n}, d={self.d:.12g}{', centred' * self.center}, seed={self.seed}"
        count = f"{self.replicates:,} replicate{'s' * (self.replicates > 1)}"
        return f"{count} at {setting}: method {self.method} on {self.device}"

    def _repr_html_(self) -> str:
        """For a notebook: the means of the leading fields and of the statistics. It does not compute the limit."""
        shown = [*self._shown_entries()]
        for name in self.statistics:
            numbers = (number for whole in self._statistic_entries(name) for number in whole.numbers())
            shown += itertools.islice(numbers, _MOST_IN_REPR)
        rows = []
        for entry in map(Entry.without_missing, shown):
            table = estimates(entry, errors.named_quantiles(errors.QUANTILES))
            label = entry.label + f" ({entry.missing:,} are NaN)" * bool(entry.missing)
            rows.append([label, *(with_error(*estimate) for estimate in table.values())])
        header = ["", "mean (standard error)", "sd", *errors.named_quantiles(errors.QUANTILES)]
        return html_table([header], rows, [self.headline, repr(self.model), *filter(None, [self.note])])

    def _shown_entries(self) -> Iterator[Entry]:
        for name, count in (("eigenvalues", self._model.m + 1), ("angles", self._model.m)):
            yield from self._field_entries(name, min(count, _MOST_IN_REPR), with_limit=False)

    def __repr__(self) -> str:
        lines = [self.headline, repr(self.model)]
        for entry in self._shown_entries():
            value, se = entry.mean()
            reason = " (its variance is infinite)" * math.isinf(se)
            lines.append(f"  {entry.label:15} mean {value:<12.6g} ± {se:.2g}{reason}")
        return "\n".join([*lines, self.note] if self.note else lines)
