"""The table of a study or a result, with Monte Carlo standard errors."""

from collections.abc import Iterable, Sequence

import pandas as pd
import xarray as xr

from hdlss_jax.analysis.large_n import study_note
from hdlss_jax.engine.result import Result
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.summary import LIMIT_MEANING, Entry, estimates
from hdlss_jax.studies.entries import check_study, entries, has_controls


def _row(entry: Entry, quantiles: dict[str, float], controlled: bool = False) -> dict[str, float | str]:
    entry = entry.without_missing()
    row: dict[str, float | str] = {"field": entry.label}
    for name, (value, se) in estimates(entry, quantiles, controlled).items():
        row |= {name: value, f"{name}_se": se}
    return row | {"missing": entry.missing}


def summarize(
    ds: xr.Dataset | Result, fields: str | Iterable[str] | None = None, quantiles: Sequence[float] = errors.QUANTILES
) -> pd.DataFrame:
    """Estimates for each cell and entry of a study, or for each entry of a result.

    Args:
        ds: a study, or a result of `hd.simulate`.
        fields: names of variables to give in full. By default the table has the leading entries of the
            main fields, and every statistic.
        quantiles: the probabilities of the quantiles.

    Returns:
        A row for each cell and entry. It has the mean, SD and quantiles; the bias and RMSE against the
        limit from the same spike scores, or against a statistic's truth; the Kolmogorov distance to
        the limit; and an interval's width and coverage. Each has its standard error in a column `*_se`,
        which is infinite where the estimate's variance is. If any statistic is sometimes NaN, the
        column `missing` counts those replicates, and the estimates are from the others. A study with
        `control=True` also has `controlled`: the mean again, with the limit as a control variate; and
        `controlled_limit`, the mean of a field's limit that this rests on.

    >>> import hdlss_jax as hd
    >>> ds = hd.study(hd.SpikedModel(), n=10, d=[1e3, 1e6], seed=0)
    >>> hd.summarize(ds, "angles")[["d", "field", "mean"]].round(2)
             d      field  mean
    0     1000  angles[0]  0.33
    1  1000000  angles[0]  0.33
    """
    levels = errors.named_quantiles(quantiles)
    if isinstance(ds, Result):
        table = pd.DataFrame([_row(entry, levels) for entry in ds.entries(fields)])
    else:
        check_study(ds)
        controlled = has_controls(ds)
        table = pd.DataFrame([place.labels() | _row(entry, levels, controlled) for place, entry in entries(ds, fields)])
    if "missing" in table and (missing := table.pop("missing")).any():
        table["missing"] = missing
    table.attrs["limit"] = LIMIT_MEANING
    table.attrs["note"] = ds.note if isinstance(ds, Result) else study_note(ds)
    return table
