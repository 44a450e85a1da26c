"""A simulated field against its limit law: a histogram under the density, and a Q–Q plot."""

import contextlib
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from hdlss_jax import limits
from hdlss_jax._checks import InputError, brief, choice, integer
from hdlss_jax.engine.fields import FIELDS, Fields
from hdlss_jax.engine.large_n import fails_for
from hdlss_jax.engine.result import Result
from hdlss_jax.limits.arguments import as_numbers
from hdlss_jax.limits.at_dimension import field_law, frozen_model
from hdlss_jax.limits.laws import from_sample
from hdlss_jax.model.classes import models_of
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.plots.borrowed import Borrowed, SciPyLaw
from hdlss_jax.plots.style import axes, line_style, plain, subscript

_MOST_MARKERS = 2000  # in a Q–Q plot; more would only overlap
_GIVEN = "Limit as d → ∞"
_PROPORTIONAL = "Limit as n grows with d"


class _Comparison(NamedTuple):
    values: np.ndarray
    law: limits.Law
    quantity: str
    values_label: str
    law_label: str


def _law_of_limit(result: Result, field: str, i: int, j: int, unit: float) -> limits.Law:
    """The law of `result.limit`, with eigenvalues in this unit: from theory, or else from the result's replicates."""
    if isinstance(result.model, SpikedModel) and (frozen := frozen_model(result.model, result.d, unit)):
        with contextlib.suppress(InputError):
            return field_law(frozen, field, result.n, result.center, i, j)
    return from_sample(_with_three_axes(result.limit, field)[:, i, j] / (unit if field == "eigenvalues" else 1))


def _with_three_axes(fields: Fields, name: str) -> np.ndarray:
    """A field with the axes (replicate, component, direction), some of which may have length 1."""
    values = getattr(fields, name)
    return values.reshape(*values.shape, *(1,) * (3 - values.ndim))


def _from_result(
    result: Result, field: str, component: int, direction: int | None, law: limits.Law | None
) -> _Comparison:
    values = _with_three_axes(result, choice("field", field, FIELDS))
    if not values.size:
        raise InputError(f'a model with no spikes has no {field}; try field="eigenvalues"')
    i = integer("component", component, 0, values.shape[1] - 1)
    own = i if field == "inner_products" else 0
    j = integer("direction", own if direction is None else direction, 0, values.shape[2] - 1)
    power = 0 if law and law.n_grows else max([1, *models_of(result.model)[0].exponents[i : i + 1]])
    unit = float(result.d) ** power
    first, second = subscript(i), subscript(j)
    is_no_guide = fails_for(result.model, result.n, result.d, result.center, range(i, i + 1))
    quantities = {
        "angles": f"Angle(û{first}, u{first}), radians",
        "eigenvalues": f"Eigenvalue {i + 1}" + {0.0: "", 1.0: " / d"}.get(power, f" / d^{power:g}"),
        "inner_products": f"û{first}′u{second}",
        "subspace_angles": f"Angle between û{first} and the spike subspace, radians",
        "canonical_angles": f"Canonical angle {i + 1}, radians",
    }
    return _Comparison(
        values[:, i, j] / (unit if field == "eigenvalues" else 1),
        law or _law_of_limit(result, field, i, j, unit),
        quantities.get(field, field.replace("_", " ").capitalize()),
        f"Simulated, n = {result.n}, d = {result.d:,.8g}",
        _GIVEN if law else "Limit: noise at its mean for this d" + "\n(n is too large for it)" * is_no_guide,
    )


def _proportional_law(result: Result, field: str, component: int) -> limits.Law:
    if (field, component) != ("eigenvalues", 0):
        raise InputError('law="proportional" gives a law for the first eigenvalue alone; set field="eigenvalues"')
    return limits.proportional(result.model, result.n, result.d, result.center).top_eigenvalue  # type: ignore[arg-type]


def _comparison(
    data: Result | ArrayLike,
    field: str,
    component: int,
    direction: int | None,
    law: limits.Law | SciPyLaw | Literal["proportional"] | None,
    label: str | None,
) -> _Comparison:
    law = law if isinstance(law, limits.Law | str | None) else Borrowed(law)
    if isinstance(data, Result) and law == "proportional":
        law = _proportional_law(data, field, component)
    if isinstance(data, Result) and not isinstance(law, str):
        comparison = _from_result(data, field, component, direction, law)
    elif isinstance(law, limits.Law) and not isinstance(data, Result):
        comparison = _Comparison(as_numbers("data", data).ravel(), law, plain(law.description), "Simulated", _GIVEN)
    else:
        raise InputError(f"law must be a law from hd.limits or SciPy, which an array of values needs; got {brief(law)}")
    if not (comparison.values.size and np.isfinite(comparison.values).all()):
        raise InputError("data must hold at least one value, and all must be finite")
    if comparison.law.n_grows:
        comparison = comparison._replace(law_label=_PROPORTIONAL)
    if isinstance(law, Borrowed):
        quantity = comparison.quantity if isinstance(data, Result) else "Value"
        comparison = comparison._replace(quantity=quantity, law_label=plain(law.description))
    kind = f" ({comparison.law.kind})" * (comparison.law.kind in ("empirical", "point mass"))
    values_label = comparison.values_label if label is None else plain(label)
    return comparison._replace(values_label=values_label, law_label=comparison.law_label + kind)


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


def histogram(
    data: Result | ArrayLike,
    field: str = "angles",
    *,
    component: int = 0,
    direction: int | None = None,
    law: limits.Law | SciPyLaw | Literal["proportional"] | None = None,
    bins: int | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of simulated values under their limit density.

    Args:
        data: a result of `hd.simulate`; or an array of values, with their `law`.
        field: which field of a result. Eigenvalues are divided by max(d^α, d).
        component, direction: which entry of the field, from 0. `direction` is for inner products.
        law: a law from `hd.limits`, for d → ∞, or a continuous one from SciPy. By default it is the law of
            `result.limit`, as in the summary: the tail's noise is replaced by its mean at the result's own d.
            "proportional" gives the first eigenvalue's law as n grows with d, and leaves its values undivided.
        bins: how many; by default from the number of values. They leave out 0.1% at each end.
        label: of the values, in the legend.
        ax: the axes to draw on; by default new ones.

    Returns:
        The axes.

    >>> import hdlss_jax as hd
    >>> from matplotlib.figure import Figure
    >>> result = hd.simulate(hd.SpikedModel(), n=10, d=1e6, seed=0)
    >>> hd.plots.histogram(result, "angles", ax=Figure().subplots()).get_xlabel()
    'Angle(û₁, u₁), radians'
    """
    values, law, quantity, values_label, law_label = _comparison(data, field, component, direction, law, label)
    count = int(np.clip(2 * len(values) ** (1 / 3), 8, 80)) if bins is None else integer("bins", bins, 1, 10**4)
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    if high - low < 1e-11 * abs(high) or high == low:
        low, high = (low + sign * 0.01 * (abs(low) or 1) for sign in (-1, 1))
    counts, edges = np.histogram(values, count, (low, high))
    heights = counts / (len(values) * np.diff(edges))
    ax = axes(ax)
    ax.stairs(heights, edges, fill=True, facecolor="0.82", edgecolor="0.45", linewidth=0.8, label=values_label)
    ends = np.nan_to_num(law.interval(0.99), posinf=high)
    draw_density(ax, law, 0, law_label, (min(low, ends[0]), max(high, ends[1])))
    ax.use_sticky_edges = False  # or a point mass at an end of the range would hide in the frame
    ax.autoscale_view()
    # A density that is infinite at an end must not flatten the histogram.
    ax.set(xlabel=quantity, ylabel="Density", ylim=(0, min(ax.get_ylim()[1] * 1.2, 3 * heights.max())))
    ax.legend(frameon=False, fontsize="small")
    return ax


def qq(
    data: Result | ArrayLike,
    field: str = "angles",
    *,
    component: int = 0,
    direction: int | None = None,
    law: limits.Law | SciPyLaw | Literal["proportional"] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Simulated quantiles against the limit's, with a pointwise 95% band.

    Args:
        data, field, component, direction, law, label, ax: as in `histogram`.

    Returns:
        The axes. Drawing on them again adds a series.

    >>> import hdlss_jax as hd
    >>> from matplotlib.figure import Figure
    >>> result = hd.simulate(hd.SpikedModel(), n=10, d=1e6, seed=0)
    >>> hd.plots.qq(result, "eigenvalues", ax=Figure().subplots()).get_title()
    'Eigenvalue 1 / d'
    """
    values, law, quantity, values_label, law_label = _comparison(data, field, component, direction, law, label)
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
        ax.plot(expected, expected, color="black", linewidth=0.8, label=law_label)
    style = line_style(series, linestyle="none", markersize=3, fillstyle="none", gid="quantiles")
    ax.plot(expected, np.sort(values)[ranks], label=values_label, **style)
    ax.set(xlabel="Quantile of the limit", ylabel="Simulated quantile", title=quantity)
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    return ax
