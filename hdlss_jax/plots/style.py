"""The look that every plot shares, set per artist so that no matplotlib setting changes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hdlss_jax._checks import InputError

# Okabe and Ito's colours, ordered so that neighbours also differ in lightness.
_COLOURS = ("#0072B2", "#E69F00", "#000000", "#56B4E9", "#D55E00", "#009E73", "#CC79A7")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
SERIES = "series"  # the `gid` of a line of simulated values, so that a later call on the same axes can count them
_UNLABELLED = "_child", "_container", "_nolegend_"  # how matplotlib's own labels start


def line_style(i: int, **changes: object) -> dict[str, Any]:
    """Keywords of `Axes.plot` for series `i`: colour, dashes and marker each tell it apart, but for `changes`."""
    return {
        "color": _COLOURS[i % len(_COLOURS)],
        "linestyle": _DASHES[i % len(_DASHES)],
        "marker": _MARKERS[i % len(_MARKERS)],
        **changes,
    }


def series_drawn(ax: Axes) -> int:
    """How many lines of simulated values the axes already hold."""
    return sum(line.get_gid() == SERIES for line in ax.lines)


def with_error_bars(
    ax: Axes, x: np.ndarray, values: np.ndarray, errors: np.ndarray, label: str, style: dict[str, Any]
) -> None:
    """A series with bars of two standard errors. The label tells of any that is infinite, which would look exact."""
    if np.isinf(errors).any() or np.isinf(values).any():
        label = f"{label} (infinite variance: no bar)".strip()
    bars = np.where(np.isfinite(errors), 2 * errors, np.nan)
    ax.errorbar(x, values, bars, markersize=4, label=label, **style).lines[0].set_gid(SERIES)


def legend(ax: Axes) -> None:
    """A legend with each label once. Unlike matplotlib's own, it keeps a user's label that starts with "_"."""
    artists: list[Any] = [*ax.containers, *ax.lines, *ax.patches, *ax.collections]
    labelled = {str(artist.get_label()): artist for artist in artists if artist.get_label()}
    labels = [label for label in labelled if not label.startswith(_UNLABELLED)]
    if not labels:
        return
    look: dict[str, Any] = {"fontsize": "small", "handlelength": 3, "edgecolor": "none"}
    drawn = ax.legend([labelled[label] for label in labels], ["."] * len(labels), **look)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def axes(ax: Axes | None = None) -> Axes:
    """The given axes, or new ones in a figure of their own."""
    if ax is None:
        # Only here, so that drawing on given axes never starts a GUI backend.
        import matplotlib.pyplot as plt

        return plt.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be matplotlib axes or None, got {type(ax).__name__}")
    return ax


def plain(text: object) -> str:
    """A user's text, escaped so that matplotlib prints it and does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def subscript(index: int) -> str:
    """An index from 0 as the paper writes it: from 1, in subscript digits."""
    return str(index + 1).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))
