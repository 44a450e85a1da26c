"""The figure that goes with `hd.fit`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hdlss_jax._checks import InputError, brief
from hdlss_jax.inference.report import Fit
from hdlss_jax.plots.style import line_style, plain

SIZE = (11, 3.8)


def _bars(
    ax: Axes, x: np.ndarray, y: np.ndarray, intervals: np.ndarray, series: int, label: str, size: int = 5
) -> None:
    """Points with their intervals."""
    style = line_style(series, linestyle="none")
    ax.vlines(x, *intervals.T, color=style["color"], linewidth=1.2)
    ax.plot(x, y, label=label, markersize=size, **style)


def _eigenvalues(ax: Axes, fit: Fit) -> None:
    shown = fit.eigenvalues[: max(20, 2 * fit.spikes)]
    ax.plot(np.arange(1, len(shown) + 1), shown, label="sample", markersize=3, linewidth=0.8, **line_style(2))
    if fit.spikes:
        places = np.arange(fit.spikes) + 1.2
        _bars(ax, places, fit.corrected_eigenvalues, fit.sigma2_intervals * fit.d, 0, "population (corrected)")
    ax.axhline(fit.tau2 * (fit.d - fit.spikes) / (fit.n - 1), color="0.5", linewidth=1, label="mean of the noise")
    ax.set(xlabel="component", ylabel="eigenvalue", title="What stands out from the noise", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)


def _angles(ax: Axes, fit: Fit) -> None:
    places = np.arange(1, fit.spikes + 1)
    _bars(ax, places - 0.1, np.degrees(fit.angles), np.degrees(fit.angle_intervals), 0, "to its true direction")
    span = np.degrees(fit.subspace_angles), np.degrees(fit.subspace_angle_intervals)
    _bars(ax, places + 0.1, *span, 1, "to the spike space")
    ax.set(xlabel="component", ylabel="angle (degrees)", title="How far each is from the truth")
    # The legend goes above 90°, where no angle can be.
    ax.set(xlim=(0.4, fit.spikes + 0.6), xticks=places[:: 1 + fit.spikes // 11], ylim=(0, 112), yticks=range(0, 91, 15))
    ax.legend(frameon=False, loc="upper left")


def _scores(ax: Axes, fit: Fit) -> None:
    order = np.argsort(fit.scores[:, 0])
    _bars(ax, np.arange(1, fit.n + 1), fit.scores[order, 0], fit.score_intervals[order, 0], 0, "score", 3)
    ax.axhline(0, color="0.5", linewidth=1)
    ax.set(xlabel="samples, in order of score", ylabel="standardised score", title="Scores on the first direction")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def fit_report(fit: Fit, figure: Figure | None = None) -> Figure:
    """Draw a fit's eigenvalues, angles and first scores, with their intervals.

    Args:
        fit: the result of `hd.fit`.
        figure: an empty figure to draw on; by default a new one.

    Returns:
        The figure. It has three panels, or only the first if there is no spike.

    >>> import hdlss_jax as hd
    >>> fit = hd.fit(hd.draw(hd.SpikedModel(sigma2=4), n=20, d=500, seed=0))
    >>> len(fit_report(fit, Figure()).axes)
    3
    """
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be the result of hd.fit, not {brief(fit)}")
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=SIZE, layout="constrained")
    elif not isinstance(figure, Figure):
        raise InputError(f"figure must be a matplotlib figure or None, not {brief(figure)}")
    panels = (_eigenvalues, _angles, _scores) if fit.spikes else (_eigenvalues,)
    for place, draw in enumerate(panels, 1):
        draw(figure.add_subplot(1, len(panels), place), fit)
    name = f"{plain(Path(fit.source.path).name)}: " if fit.source else ""
    ending = f"bars are {100 * fit.level:g}% intervals" if fit.spikes else "no spike"
    transform = f", after {fit.transformation.name}" * (fit.transformation.name != "none")
    figure.suptitle(f"{name}{fit.n:,} samples of {fit.d:,} variables{transform}; {ending}")
    return figure
