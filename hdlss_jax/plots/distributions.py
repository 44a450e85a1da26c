"""A simulated field against its limit law: a histogram under the density, and a Q–Q plot."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.special import betaincinv

from hdlss_jax import limits
from hdlss_jax._checks import InputError, brief, choice, integer
from hdlss_jax.engine.result import Result
from hdlss_jax.limits.arguments import as_numbers
from hdlss_jax.limits.theorems import eigenvalue_power
from hdlss_jax.plots.style import axes, line_style, plain

FIELDS = (
    "angles",
    "eigenvalues",
    "inner_products",
    "subspace_angles",
    "canonical_angles",
    "gap_distance",
    "sine_distance",
)
_MOST_MARKERS = 2000
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class _Comparison(NamedTuple):
    values: np.ndarray
    law: limits.Law
    quantity: str
    source: str


def _limit_law(result: Result, field: str, i: int, j: int) -> limits.Law:
    model, n, center = result.model, result.n, result.center
    if field == "inner_products":
        return limits.inner_product(model, n, component=i, direction=j, center=center)
    if field.endswith("distance"):
        return getattr(limits, field)(model, n, center=center)
    return getattr(limits, field.removesuffix("s"))(model, n, component=i, center=center)


def _from_result(result: Result, field: str, component: Any, direction: Any, law: Any) -> _Comparison:
    values = getattr(result, choice("field", field, FIELDS))
    values = values.reshape(*values.shape, *(1,) * (3 - values.ndim))
    i = integer("component", component, 0, values.shape[1] - 1)
    own = i if field == "inner_products" else 0
    j = integer("direction", own if direction is None else direction, 0, values.shape[2] - 1)
    values, law = values[:, i, j], law or _limit_law(result, field, i, j)
    power = eigenvalue_power(result.model, i)
    first, second = (str(index + 1).translate(_SUBSCRIPTS) for index in (i, j))
    quantities = {
        "angles": f"Angle(û{first}, u{first}), radians",
        "eigenvalues": f"Eigenvalue {i + 1} / d{f'^{power:g}' * (power != 1)}",
        "inner_products": f"û{first}′u{second}",
        "subspace_angles": f"Angle between û{first} and the spike subspace, radians",
        "canonical_angles": f"Canonical angle {i + 1}, radians",
    }
    scale = float(result.d) ** power if field == "eigenvalues" else 1
    quantity = quantities.get(field, field.replace("_", " ").capitalize())
    return _Comparison(values / scale, law, quantity, f"Simulated, n = {result.n}, d = {result.d:,.8g}")


def _comparison(data: Any, field: str, component: Any, direction: Any, law: Any, label: Any) -> _Comparison:
    if isinstance(data, Result) and isinstance(law, limits.Law | None):
        found = _from_result(data, field, component, direction, law)
    elif isinstance(law, limits.Law):
        found = _Comparison(as_numbers("data", data).ravel(), law, plain(law.description), "Simulated")
    else:
        raise InputError(f"law must be a law from hd.limits, which an array of values needs; got {brief(law)}")
    if not (found.values.size and np.isfinite(found.values).all()):
        raise InputError("data must hold at least one value, and all must be finite")
    return found if label is None else found._replace(source=plain(label))


def draw_density(ax: Axes, law: limits.Law, series: int, label: str, span: tuple[float, float]) -> None:
    """A law's density within `span`, and a vertical line at each atom."""
    style = line_style(series, marker="none", linewidth=1.8)
    if len(law.atoms):
        del style["marker"]
        # Each line's height is the atom's probability relative to the likeliest.
        masses = np.diff(law.cdf(law.atoms), prepend=law.cdf(law.atoms[0] - 1e-9 * abs(law.atoms[0]) - 1e-300))
        ax.vlines(law.atoms, 0, masses / masses.max(), transform=ax.get_xaxis_transform(), label=label, **style)
        return
    # Quantiles as well as an even grid, so that a density much narrower than the span is still drawn.
    x = np.union1d(np.linspace(*span, 302)[1:-1], np.clip(law.ppf(np.linspace(0.005, 0.995, 100)), *span))
    ax.plot(x, law.pdf(x), label=label, **style)


def _limit_label(law: limits.Law) -> str:
    return "Limit" + (f" ({law.kind})" if law.kind in ("empirical", "point mass") else "")


def histogram(
    data: Any,
    field: str = "angles",
    *,
    component: int = 0,
    direction: int | None = None,
    law: limits.Law | None = None,
    bins: int | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of simulated values under their limit density.

    Args:
        data: a result of `hd.simulate`; or an array of values, with their `law`.
        field: which field of a result. Eigenvalues are divided by max(d^α, d).
        component, direction: which entry of the field, from 0. `direction` is for inner products.
        law: from `hd.limits`; by default the field's limit.
        bins: how many; by default from the number of values. They leave out 0.1% at each end.
        label: of the values, in the legend.
        ax: the axes to draw on; by default new ones.
    """
    values, law, quantity, source = _comparison(data, field, component, direction, law, label)
    count = int(np.clip(2 * len(values) ** (1 / 3), 8, 80)) if bins is None else integer("bins", bins, 1, 10**4)
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    if high - low < 1e-11 * abs(high) or high == low:
        low, high = (low + sign * 0.01 * (abs(low) or 1) for sign in (-1, 1))
    counts, edges = np.histogram(values, count, (low, high))
    heights = counts / (len(values) * np.diff(edges))
    ax = axes(ax)
    ax.stairs(heights, edges, fill=True, facecolor="0.82", edgecolor="0.45", linewidth=0.8, label=source)
    ends = np.nan_to_num(law.interval(0.99), posinf=high)
    draw_density(ax, law, 0, _limit_label(law), (min(low, ends[0]), max(high, ends[1])))
    ax.use_sticky_edges = False  # or a point mass at an end of the range would hide in the frame
    ax.autoscale_view()
    # A density that is infinite at an end must not flatten the histogram.
    ax.set(xlabel=quantity, ylabel="Density", ylim=(0, min(ax.get_ylim()[1] * 1.2, 3 * heights.max())))
    ax.legend(frameon=False, fontsize="small")
    return ax


def qq(
    data: Any,
    field: str = "angles",
    *,
    component: int = 0,
    direction: int | None = None,
    law: limits.Law | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Simulated quantiles against the limit's, with a pointwise 95% band. The arguments are those of `histogram`."""
    values, law, quantity, source = _comparison(data, field, component, direction, law, label)
    count = len(values)
    # Every value in the tails, and fewer in the middle, where markers would only overlap.
    steps = np.sin(np.linspace(0, np.pi / 2, min(2 * count, _MOST_MARKERS))) ** 2
    ranks = np.unique(np.rint(steps * (count - 1)).astype(int))
    expected = law.ppf((ranks + 0.5) / count)
    band = (law.ppf(betaincinv(ranks + 1, count - ranks, p)) for p in (0.025, 0.975))
    ax = axes(ax)
    series = sum(line.get_gid() == "quantiles" for line in ax.lines)
    if not series:
        ax.fill_between(expected, *band, color="0.85", linewidth=0, label="95% band")
        ax.plot(expected, expected, color="black", linewidth=0.8, label=_limit_label(law))
    style = line_style(series, linestyle="none", markersize=3, fillstyle="none", gid="quantiles")
    ax.plot(expected, np.sort(values)[ranks], label=source, **style)
    ax.set(xlabel="Quantile of the limit", ylabel="Simulated quantile", title=quantity)
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    return ax
