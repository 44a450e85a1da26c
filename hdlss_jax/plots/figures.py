"""The paper's four figures, with simulation at finite d over the theory.

The paper gives no parameters for Figures 1 to 3. Those here show the effects that it describes,
and each figure states its own.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d import Axes3D

from hdlss_jax import limits
from hdlss_jax._checks import MAX_D, InputError, check_room, choice, integer
from hdlss_jax.backend.devices import Device, find_devices
from hdlss_jax.engine import geometry
from hdlss_jax.engine.result import Result
from hdlss_jax.engine.simulate import check_seed, simulate
from hdlss_jax.model.spiked import SpikedModel, check_model
from hdlss_jax.plots.distributions import draw_density
from hdlss_jax.plots.style import axes, line_style

D, REPLICATES = 10_000, 100_000
FORMATS = ("png", "pdf", "svg")
Panels = Axes | Sequence[Axes] | Sequence[Sequence[Axes]] | np.ndarray
_N = 10
_ENTRIES = 120  # numbers for each replicate, over the eight results that Figure 3 holds at once
_LAYOUTS = {1: ((2,), (6.4, 7.2)), 2: ((), (7.6, 6.4)), 3: ((2,), (6.4, 7.2)), 4: ((3, 3), (9.6, 9.6))}


def _new_axes(number: int, make: Callable[..., Figure]) -> np.ndarray:
    shape, size = _LAYOUTS[number]
    figure = make(figsize=size, layout="constrained")
    return np.asarray(figure.subplots(*shape, subplot_kw={"projection": "3d"} if number == 4 else None))


def _panels(number: int, ax: Panels | None) -> np.ndarray:
    """The given axes as an array, if they suit the figure; or new ones."""
    if ax is None:
        import matplotlib.pyplot as plt

        return _new_axes(number, plt.figure)
    shape, panels, solid = _LAYOUTS[number][0], np.asarray(ax, object), number == 4
    suited = all(panel is not None and (axes(panel).name == "3d") == solid for panel in panels.flat)
    if panels.size != math.prod(shape) or not suited:
        raise InputError(f"ax must hold {math.prod(shape)} axes{' with projection 3d' * solid} for this figure")
    return panels.reshape(shape)


def _results(
    jobs: Sequence[tuple[SpikedModel, int]], d: float, replicates: float, seed: int, device: Device
) -> list[Result]:
    return [
        simulate(model, n=n, d=d, replicates=replicates, seed=seed, components=model.m, device=device, progress=False)
        for model, n in jobs
    ]


def _two_spikes(signal: float, ratio: float) -> tuple[SpikedModel, int]:
    """The model with σ² = σ_1² + σ_2² = signal·τ², and σ_1²/σ_2² = ratio; and its n."""
    return SpikedModel((signal * ratio / (1 + ratio), signal / (1 + ratio))), _N


def _densities(ax: Axes, results: list[Result], labels: list[str], field: str, law: Callable[..., limits.Law]) -> None:
    """Limit densities as lines, with the heights of each simulated histogram as markers."""
    handles = []
    for series, (result, label) in enumerate(zip(results, labels, strict=True)):
        limit, style = law(result.model, result.n), line_style(series, markersize=5, fillstyle="none")
        draw_density(ax, limit, series, label, limit.support())
        counts, edges = np.histogram(getattr(result, field), 24, limit.interval(0.998))
        heights = counts / (result.replicates * np.diff(edges))
        ax.plot((edges[1:] + edges[:-1]) / 2, heights, **style)[0].set_linestyle("none")
        handles.append(Line2D([], [], label=label, **style))
    title = f"Lines: limit\nMarkers: d = {results[0].d:,.8g}"
    ax.legend(handles=handles, title=title, frameon=False, handlelength=3.5, alignment="left")
    ax.set(xlim=limit.support(), ylim=(0, None), ylabel="Density")


def figure1(
    ax: Panels | None = None, *, d: float = D, replicates: float = REPLICATES, seed: int = 0, device: Device = None
) -> np.ndarray:
    """Densities of the angle for one spike, by σ²/τ² and by n.

    Args:
        ax: two axes to draw on; by default new ones.
        d: the dimension that is simulated.
        replicates: how many make each histogram.
        seed, device: of the simulations, as in `simulate`.

    Returns:
        The two axes, in an array.

    >>> from matplotlib.figure import Figure
    >>> figure1(Figure().subplots(2), replicates=200).shape
    (2,)
    """
    signals, sizes = (0.2, 0.5, 1, 3), (2, 10, 40)
    jobs = [(SpikedModel(0.5), n) for n in sizes] + [(SpikedModel(signal), _N) for signal in signals]
    results, panels = _results(jobs, d, replicates, seed, device), _panels(1, ax)
    _densities(panels[0], results[3:], [f"σ²/τ² = {signal}" for signal in signals], "angles", limits.angle)
    _densities(panels[1], results[:3], [f"n = {n}" for n in sizes], "angles", limits.angle)
    panels[0].set(xlabel="Angle(û₁, u₁), radians", title=f"A stronger signal gives a smaller angle (n = {_N})")
    panels[1].set(xlabel="Angle(û₁, u₁), radians", title="So does a larger sample (σ²/τ² = 0.5)")
    return panels


def figure2(
    ax: Panels | None = None, *, d: float = D, replicates: float = 100, seed: int = 0, device: Device = None
) -> Axes:
    """Contours of the joint density of the two canonical angles, by σ²/τ² and λ_1/λ_2.

    Args:
        ax: the axes to draw on; by default new ones.
        d: the dimension that is simulated.
        replicates: how many markers each model gets.
        seed, device: of the simulations, as in `simulate`.

    Returns:
        The axes.

    >>> from matplotlib.figure import Figure
    >>> figure2(Figure().subplots()).get_title()
    'Canonical angles for two spikes (n = 10)'
    """
    cases = [(signal, ratio) for ratio in (1, 15) for signal in (0.25, 2, 16)]
    results = _results([_two_spikes(*case) for case in cases], d, replicates, seed, device)
    panel = _panels(2, ax).item()
    grid, handles = np.linspace(0, np.pi / 2, 500), []
    for series, ((signal, ratio), result) in enumerate(zip(cases, results, strict=True)):
        density = limits.canonical_angles(check_model(result.model), _N).pdf(grid[:, None], grid)
        heights = np.sort(density, None)
        levels = heights[np.searchsorted(np.cumsum(heights) / heights.sum(), [0.1, 0.5])]
        # Colour and marker tell σ²/τ², and the dashes and the marker's fill tell λ_1/λ_2.
        dashes, fill = ("-", "full") if ratio == 1 else ("--", "none")
        style = line_style(series % 3, linestyle=dashes, fillstyle=fill)
        panel.contour(grid, grid, density, levels, colors=style["color"], linestyles=dashes)
        markers = style | {"linestyle": "none", "alpha": 0.7, "markersize": 3, "markeredgewidth": 0.6}
        panel.plot(*result.canonical_angles[:, ::-1].T, **markers)
        handles.append(Line2D([], [], label=f"σ²/τ² = {signal}, λ₁/λ₂ = {ratio}", **style))
    panel.plot(grid, grid, color="0.6", linewidth=0.8)
    title = f"Contours: 50% and 90% of the limit\nMarkers: d = {results[0].d:,.8g}"
    panel.legend(handles=handles, title=title, frameon=False, loc="lower right", handlelength=3.5, alignment="left")
    panel.set(xlabel="Smaller angle θ₂, radians", ylabel="Larger angle θ₁, radians", xlim=(0, 1.2), ylim=(0, np.pi / 2))
    panel.set_title(f"Canonical angles for two spikes (n = {_N})")
    return panel


def figure3(
    ax: Panels | None = None, *, d: float = D, replicates: float = REPLICATES, seed: int = 0, device: Device = None
) -> np.ndarray:
    """Densities of the sine distance for two spikes, by σ²/τ² and by λ_1/λ_2.

    Args:
        ax: two axes to draw on; by default new ones.
        d: the dimension that is simulated.
        replicates: how many make each histogram.
        seed, device: of the simulations, as in `simulate`.

    Returns:
        The two axes, in an array.

    >>> from matplotlib.figure import Figure
    >>> figure3(Figure().subplots(2), replicates=200).shape
    (2,)
    """
    signals, ratios = (0.25, 1, 4, 16), (1, 3, 6, 49)
    jobs = [_two_spikes(signal, 3) for signal in signals] + [_two_spikes(4, ratio) for ratio in ratios]
    results, panels = _results(jobs, d, replicates, seed, device), _panels(3, ax)
    _densities(panels[0], results[:4], [f"σ²/τ² = {x}" for x in signals], "sine_distance", limits.sine_distance)
    _densities(panels[1], results[4:], [f"λ₁/λ₂ = {x}" for x in ratios], "sine_distance", limits.sine_distance)
    panels[0].set(xlabel="Sine distance", title=f"A stronger signal gives a smaller distance (n = {_N}, λ₁/λ₂ = 3)")
    panels[1].set(xlabel="Sine distance", title=f"λ₁/λ₂ matters less, unless λ₂ is small (n = {_N}, σ²/τ² = 4)")
    return panels


def _scatter(ax: Axes3D, shape: geometry.Geometry) -> None:
    """One panel of Figure 4."""
    alpha, reach = shape.result.model.alpha, 3
    for series, points in enumerate(shape.projection):
        style = line_style(series, linestyle="none", fillstyle="full" if series < 8 else "none")
        ax.plot(*points.T, markersize=5, **style)
    guide = {"color": "0.35", "linewidth": 0.9}
    if alpha > 1:
        ax.plot([0, 0], [0, 0], [-reach, reach], linestyle=":", **guide)
    else:
        ax.plot(*shape.vertices[[0, 1, 2, 0]].T, 0, linestyle="--", **guide)
        for x, y in shape.vertices:
            ax.plot([x, x], [y, y], [-reach, reach], linestyle="--", **guide)
    ax.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), zlim=(-reach, reach), title=f"α = {alpha:g}, d = {shape.result.d}")
    ax.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1], zticks=[-2, 0, 2])
    ax.set_zlabel("u₁", labelpad=-8)
    ax.tick_params(pad=-2, labelsize=8)
    ax.set_box_aspect((1, 1, 1), zoom=0.95)
    ax.view_init(elev=22, azim=-36)


def figure4(ax: Panels | None = None, *, seed: int = 0, device: Device = None) -> np.ndarray:
    """Ten data sets of n = 3 points, for α = 1/2, 1, 2 and d = 3, 30, 3000.

    These are the paper's parameters, with σ = τ = 1. Lengths are divided by √max(d^α, d).

    Args:
        ax: 3×3 axes with the projection "3d", to draw on; by default new ones.
        seed, device: of the simulations, as in `simulate`.

    Returns:
        The nine axes, in an array.

    >>> from matplotlib.figure import Figure
    >>> figure4(Figure().subplots(3, 3, subplot_kw={"projection": "3d"})).shape
    (3, 3)
    """
    panels = _panels(4, ax)
    for panel, (alpha, d) in zip(panels.flat, itertools.product((0.5, 1, 2), (3, 30, 3000)), strict=True):
        model = SpikedModel(alpha=alpha)
        _scatter(panel, geometry.simulate(model, n=3, d=d, replicates=10, seed=seed, device=device, progress=False))
    return panels


def save_figures(
    out: str | Path,
    *,
    format: str = "png",
    d: float = D,
    replicates: float = REPLICATES,
    seed: int = 0,
    device: Device = None,
) -> list[Path]:
    """Write the paper's four figures, as figure1 to figure4.

    Args:
        out: a folder, which is made if need be.
        format: "png", "pdf" or "svg".
        d: the dimension that is simulated in Figures 1 to 3.
        replicates: how many make each histogram in Figures 1 and 3.
        seed, device: of the simulations, as in `simulate`.

    Returns:
        The four files' paths.

    >>> [path.name for path in save_figures("figures", format="pdf")]  # doctest: +SKIP
    ['figure1.pdf', 'figure2.pdf', 'figure3.pdf', 'figure4.pdf']
    """
    choice("format", format, FORMATS)
    if Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"out must be a folder, but {str(out)!r} is a file")
    d, replicates, seed = integer("d", d, 2, MAX_D), integer("replicates", replicates), check_seed(seed)
    check_room(f"replicates={replicates}", _ENTRIES * replicates)
    find_devices(device)  # to refuse a wrong one before the folder is made
    Path(out).mkdir(parents=True, exist_ok=True)
    panels = [_new_axes(number, Figure) for number in _LAYOUTS]  # without pyplot, so no display is needed
    figure1(panels[0], d=d, replicates=replicates, seed=seed, device=device)
    figure2(panels[1], d=d, seed=seed, device=device)
    figure3(panels[2], d=d, replicates=replicates, seed=seed, device=device)
    figure4(panels[3], seed=seed, device=device)
    paths = [Path(out, f"figure{number}.{format}") for number in _LAYOUTS]
    for ax, path in zip(panels, paths, strict=True):
        np.ravel(ax)[0].figure.savefig(path, dpi=130)
    return paths
