"""What `hdlss study` prints: the angles, the scaled eigenvalues, any statistics, and the slopes."""

import numpy as np
import pandas as pd
import xarray as xr

from hdlss_jax._text import aligned, with_error
from hdlss_jax.analysis.headings import value_text
from hdlss_jax.analysis.slopes import SAME_SLOPE, TOO_SMALL
from hdlss_jax.analysis.tables import text_rows
from hdlss_jax.analysis.theory import noise_size
from hdlss_jax.studies.entries import has_classes, has_controls, names_with_role, places
from hdlss_jax.studies.grid import grid_names

_MOST_D = 5  # columns of estimates that fit across a terminal
_MOST_SPIKES = 3  # each takes as many lines as a whole report on one spike
_SLOPE_FIELDS = ("angles[", "eigenvalues[")
_MARK = "*"


def _compact(value: float, error: float) -> str:
    return with_error(value, error).replace(" ", "")


def _heading(ds: xr.Dataset) -> list[str]:
    n = f" at n={ds['n'].item()}" if not ds["n"].ndim else ""
    run = f"{ds.sizes['replicate']:,} replicates{n}{', centred' * bool(ds.center)}, seed {ds.seed}"
    model = ds.model.replace("; spike_scores=None", "").replace(", normalize=True", "")
    control = ["The means of angles and eigenvalues use the limit as a control variate."] * has_controls(ds)
    return [f"{run}: method {ds.method} on {ds.device}; (standard errors)", model, *control]


class _Grid:
    """Text laid out with a row for each value of the dimensions other than d, and a column for some of the d."""

    def __init__(self, ds: xr.Dataset) -> None:
        self.ds, self.others = ds, [name for name in grid_names(ds) if name in ds.dims and name != "d"]
        self.follows = ds["d"].ndim > 0 and "d" not in ds.dims  # d is then shown in each row
        self.others += ["d"] * self.follows
        self.d = np.ravel(ds["d"])[: 1 if self.follows else None]
        self.shown = np.unique(np.linspace(0, len(self.d) - 1, _MOST_D).round().astype(int))

    def header(self) -> list[list[str]]:
        """The values of d, and of n if it follows d."""
        blank = [""] * (len(self.others) - 1)
        rows = [
            [*(self.others or [""]), *("" if self.follows else f"d={value_text(float(d))}" for d in self.d[self.shown])]
        ]
        if self.ds["n"].dims == ("d",):
            rows.append([*blank, "", *(f"n={n}" for n in self.ds["n"].values[self.shown])])
        return rows

    def rows(self, table: pd.DataFrame, with_limit: bool) -> list[list[str]]:
        """One entry's means, from the rows of a summary. Under each row may go its limit."""
        rows = []
        for key, part in table.groupby(self.others, sort=False) if self.others else [(("mean",), table)]:
            cells = (part.set_index("d").reindex(self.d) if "d" in self.ds.dims else part).iloc[self.shown]
            rows.append([*map(value_text, key), *map(_compact, cells["mean"], cells["mean_se"])])
            if with_limit and cells["limit"].notna().any():
                name = [*[""] * (len(key) - 1), " limit"]
                rows.append([*name, *map(_compact, cells["limit"], cells["limit_se"])])
        return rows


def _is_scaled(ds: xr.Dataset) -> bool:
    """Whether every cell has a true first eigenvalue, as one with no spikes or with classes has not."""
    return not has_classes(ds) and not ds["population_eigenvalues"].isel(spike=0).isnull().any()


def _scaled(ds: xr.Dataset, summary: pd.DataFrame, field: str, spike: int) -> pd.DataFrame:
    """An entry's rows of the summary: angles in degrees, and eigenvalues over the population's."""
    table = summary[summary["field"] == field].reindex(columns=summary.columns.union(["limit", "limit_se"], sort=False))
    unit = np.full(len(table), np.radians(1))
    if field.startswith("eigenvalues") and not _is_scaled(ds):
        unit = np.ones(len(table))
    elif field.startswith("eigenvalues"):
        cells = {name: xr.DataArray(table[name].tolist()) for name in grid_names(ds) if name in ds.dims}
        unit = np.ravel(ds["population_eigenvalues"].isel(spike=spike).sel(cells))
    for plain, controlled in (("mean", "controlled"), ("limit", "controlled_limit")):
        if controlled in table:
            table[[plain, f"{plain}_se"]] = table[[controlled, f"{controlled}_se"]]
    for column in ("mean", "mean_se", "limit", "limit_se"):
        table[column] /= np.where(unit > 0, unit, np.nan)
    return table


def _means(ds: xr.Dataset, summary: pd.DataFrame, spikes: range) -> list[str]:
    """The table of means. Its parts share their columns, and each has a title."""
    grid, titles = _Grid(ds), {}
    rows: list[list[str]] = []
    parts = {
        "angles": "Mean angle to direction {}, in degrees (limit: same scores, noise at its mean)",
        "subspace_angles": "Mean angle of component {} to the spike subspace, in degrees",
        "eigenvalues": "Mean eigenvalue {}" + " over its true value" * _is_scaled(ds),
    }
    for name, title in parts.items():
        for spike in spikes:
            table = _scaled(ds, summary, f"{name}[{spike}]", spike)
            if len(table):
                titles[len(rows)] = title.format(spike + 1)
                rows += ([] if rows else grid.header()) + grid.rows(table, name != "eigenvalues")
    lines = aligned(rows).splitlines()
    for at, title in reversed(titles.items()):
        lines.insert(at, title)
    if len(grid.shown) < len(grid.d) or len(spikes) < ds.sizes["spike"]:
        lines.append("Some values of d, or some spikes, are left out here; --table writes them all.")
    return lines


def _slow_noise(ds: xr.Dataset) -> list[str]:
    """A line to say so, if the tail's noise is not yet falling at its asymptotic rate, as when a logarithm slows it."""
    line = places(ds)[: ds.sizes.get("d", 0)]
    sizes = [noise_size(place) for place in line]
    if not line or ds["tail"].ndim or np.isnan(sizes).any():
        return []
    slope = np.polyfit(np.log(ds["d"].values.astype(float)), np.log(sizes), 1)[0]
    limit = float(line[0]["fluctuation_exponent"] - line[0]["tail_exponent"])
    text = f"  Over these d the tail's noise falls as d^{slope:.2f}, and only later as d^{limit:.2g}."
    return [text] if abs(slope - limit) > SAME_SLOPE else []


def _slopes(ds: xr.Dataset, slopes: pd.DataFrame, fields: list[str]) -> list[str]:
    """The slopes of the error, for two entries side by side."""
    table = slopes[(slopes["measure"] == "error") & slopes["field"].isin(fields)]
    if table.empty:
        return ["There are no slopes of the distance from the limit, since theory gives no limit here."]
    others, lines = [name for name in grid_names(ds) if name in table], []
    fields = [field for field in fields if field in set(table["field"])]
    for pair in (fields[at : at + 2] for at in range(0, len(fields), 2)):
        rows = [[*others, *(title for field in pair for title in (field, "these d", "large d"))]]
        for key, part in table.groupby(others, sort=False) if others else [((), table)]:
            rows.append(list(map(value_text, key)))
            for _, fit in part.set_index("field").reindex(pair).iterrows():
                predicted, theory = (x.replace("nan", "-") for x in (f"{fit['predicted']:.3f}", f"{fit['theory']:.3g}"))
                fitted = with_error(fit["slope"], fit["se"]) or "-"
                rows[-1] += [fitted, predicted, theory + f" {_MARK}" * (TOO_SMALL in str(fit["note"]))]
        lines += aligned(rows).splitlines()
    if table["note"].str.contains(TOO_SMALL).any():
        lines.append(f"{_MARK} d is still too small for this slope: terms that fade as d grows still matter.")
        lines += _slow_noise(ds)
    reasons = set("; ".join(table["note"]).split("; ")) - {TOO_SMALL, ""}
    lines += [f"Of some slopes: {reason}. --rates says which." for reason in sorted(reasons)]
    target = "the limit" if all(field.startswith(_SLOPE_FIELDS) for field in fields) else "the limit or the truth"
    return [f"Slope in log d of the distance from {target}; theory's for these d and large d", *lines]


def report(ds: xr.Dataset, summary: pd.DataFrame, slopes: pd.DataFrame | None) -> str:
    """A study in a few tables, from its `summarize` and, if it varies over d, its `rates`."""
    spikes = range(min(ds.sizes["spike"], _MOST_SPIKES))
    sections = [[*_heading(ds), summary.attrs.get("note", ""), *_means(ds, summary, spikes)]]  # no note leaves a gap
    names = names_with_role(ds, "statistic", "interval")
    statistics = summary[summary["field"].str.partition("[")[0].isin(names)]
    if len(statistics):
        columns = statistics.filter(regex=r"^(?!\d|sd|kolmogorov|limit|truth_se)").dropna(axis=1, how="all")
        sections.append(["Statistics", aligned(text_rows(columns))])
    if slopes is not None:
        fields = [f"{start}{spike}]" for spike in spikes for start in _SLOPE_FIELDS]
        sections.append(_slopes(ds, slopes, fields + list(statistics["field"].unique())))
    return "\n\n".join("\n".join(lines) for lines in sections)
