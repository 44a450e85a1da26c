"""What is done to the values before PCA, and how the default is chosen."""

import dataclasses

import numpy as np
from scipy import special

from hdlss_jax._checks import InputError, choice

NAMES = ("none", "log", "log-cpm", "scale")

# Counts added before the logarithm, at the mean library size. Fewer let the depth show in the zeros.
_PRIOR_COUNT = 2
# The default is chosen from this many variables at most, which is plenty for the medians that it uses.
_INSPECTED = 20_000
# On a curve, a variable differs from its neighbour by less than this share of what it does from a distant one.
_CURVE_ROUGHNESS = 0.25
# A noisy curve shows in its mean, whose ranks correlate this well with their neighbours' without being sorted.
_CURVE_CORRELATION = 0.95
# In raw measurements the top 2% of variables have this many times the upper quartile's level, and this many times the
# spread of the lower half. Logged intensities and proportions of methylation fall short of the first ratio.
_LEVEL_RATIO, _SPREAD_RATIO = 2.5, 3
# Logarithms of counts stay below this, which is 2²⁵ counts, and genotypes end at 2.
_LARGEST_LOGARITHM, _LARGEST_GENOTYPE = 25, 2
# Whole numbers are intensities, not counts, if this share of them was raised to a floor above this value.
_FLOORED_SHARE, _LEAST_FLOOR = 0.01, 5
# Counts show their depth even when all variables have one level. The totals then differ by this share of their mean,
# and their variance is this many times what independent variables would give.
_DEPTH_SPREAD, _DEPTH_EXCESS = 0.1, 10
# Standard deviations this many times apart mean other units: one variable then outweighs 900 others.
_UNIT_RATIO = 30
# The risk of finding that a variable's mean is away from the others' when it is not.
_MEAN_RISK = 1e-4


@dataclasses.dataclass(frozen=True, eq=False)
class Transformation:
    """A transform with the constants that it took from the data, so that new samples get the same one.

    Attributes:
        name: "none", "log", "log-cpm" or "scale".
        reason: why it was chosen; empty if the caller named it.
        offset: what is added before a logarithm.
        deviations: (d,) what "scale" divides by.
    """

    name: str
    reason: str = ""
    offset: float = 0.0
    deviations: np.ndarray | None = None

    def apply(self, x: np.ndarray) -> np.ndarray:
        """The transformed (n, d) matrix; x itself for "none"."""
        if self.name == "none":
            return x
        values = np.array(x, float)
        _refuse_cell(x, ~np.isfinite(values), "fill or drop missing values first")
        if self.deviations is not None:
            return values / self.deviations
        _refuse_cell(x, values < 0, f"transform={self.name!r} needs values that are positive or 0")
        if self.name == "log-cpm":
            totals = values.sum(1, keepdims=True)
            if not totals.all():
                raise InputError(f"sample {totals.argmin() + 1} of X, counting from 1, has no counts; drop it")
            values *= 1e6 / totals
        if not self.offset:
            _refuse_cell(x, values == 0, "the fit's logarithm needs positive values, as its own data had")
        values += self.offset
        return np.log(values, out=values)

    def describe(self) -> str:
        """What was done and why, as sentences for the report."""
        shift = f" plus {self.offset:.3g}" if self.offset else ""
        done = {
            "none": "the values are used as they are",
            "log": f"all this is for the natural logarithms of the values{shift}",
            "log-cpm": f"all this is for the natural logarithms of the counts per million{shift}",
            "scale": "all this is for the variables divided by their standard deviations",
        }[self.name]
        why = (
            f" It was chosen because {self.reason}; the transform 'none' leaves them as they are."
            if self.reason
            else ""
        )
        return f"Transform: {self.name}, so {done}.{why}"


def _refuse_cell(x: np.ndarray, is_bad: np.ndarray, remedy: str) -> None:
    if is_bad.any():
        row, column = np.unravel_index(is_bad.argmax(), x.shape)
        cell = f"variable {column + 1} of sample {row + 1}, counting from 1, is {x[row, column]}"
        raise InputError(f"in X, {cell}; {remedy}")


def _is_curve(x: np.ndarray) -> bool:
    """Whether neighbouring variables move together, as in a spectrum. The larger variables count for more."""
    ranks = x.mean(0).argsort().argsort()
    is_sorted = abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _CURVE_CORRELATION
    if not is_sorted and np.corrcoef(ranks[1:], ranks[:-1])[0, 1] > _CURVE_CORRELATION:
        return True
    deviations = x.std(0)
    standard = (x - x.mean(0)) / deviations

    def roughness(lag: int) -> float:
        correlations = (standard[:, lag:] * standard[:, :-lag]).mean(0)
        return float(np.average(1 - correlations, weights=deviations[lag:] + deviations[:-lag]))

    return roughness(1) < _CURVE_ROUGHNESS * roughness(max(2, x.shape[1] // 10))


def _spread_grows_with_level(x: np.ndarray) -> bool:
    """Whether the variables with large means also vary far more, as counts and raw intensities do."""
    means, deviations = x.mean(0), x.std(0)
    median, quartile, top = np.quantile(means, [0.5, 0.75, 0.98])
    return bool(
        np.mean(means > 0) > 0.75
        and np.median(means[means >= top]) > _LEVEL_RATIO * quartile
        and np.median(deviations[means >= top]) > _SPREAD_RATIO * np.median(deviations[means <= median])
    )


def _varies_in_depth(x: np.ndarray) -> bool:
    """Whether the samples' totals differ as libraries of different sizes do."""
    totals = x.sum(1)
    return bool(totals.std() > _DEPTH_SPREAD * totals.mean() and totals.var() > _DEPTH_EXCESS * x.var(0).sum())


def _has_mixed_units(x: np.ndarray) -> bool:
    """Whether some variables are on a far larger scale than others.

    A spike along an axis, as `hd.draw` makes it, is a large variable too. But it has the mean of the others, and comes
    first; variables in other units have other means, or come in no order.
    """
    means, deviations = x.mean(0), x.std(0)
    if np.median(abs(np.diff(np.log(deviations)))) > np.log(_UNIT_RATIO) / 2:
        return True
    is_large = deviations > _UNIT_RATIO * np.quantile(deviations, 0.25)
    offsets = abs(means - np.median(means[~is_large]))
    by_chance = -special.stdtrit(len(x) - 1, _MEAN_RISK / 2) * deviations / (len(x) - 1) ** 0.5
    is_apart = offsets > np.maximum(by_chance, _UNIT_RATIO * np.quantile(offsets[~is_large], 0.75))
    is_late = np.arange(len(means)) >= 2 * is_large.sum()
    return bool(np.sum(deviations[is_large & (is_apart | is_late)] ** 2) > np.sum(deviations**2) / 2)


def _usual_transform(x: np.ndarray) -> tuple[str, str]:
    """The transform that data like these usually get, and the reason."""
    part = np.array(x[:, :: -(-x.shape[1] // _INSPECTED)], float)
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(np.sum(part**2)):
            return "none", ""  # the Gram matrix names the cell at fault
    part = part[:, part.std(0) > 1e-12 * abs(part).max(0)]
    if part.shape[1] < 3 or _is_curve(part):
        return "none", ""
    lowest, highest = x.min(), x.max()
    is_floored = lowest > _LEAST_FLOOR and np.mean(part == lowest) > _FLOORED_SHARE
    if lowest >= 0 and not is_floored and np.array_equal(part, part.round()):
        if highest <= _LARGEST_GENOTYPE:
            return "none", ""
        if _spread_grows_with_level(part) or (highest > _LARGEST_LOGARITHM and _varies_in_depth(part)):
            return "log-cpm", "the values look like counts, whose first component would be the library size"
    may_be_logged = lowest <= 0 and 1 < highest < _LARGEST_LOGARITHM
    if not may_be_logged and _spread_grows_with_level(part):
        if lowest >= 0:
            return "log", "the values look like raw intensities, of which the largest few would make the components"
        raise InputError(
            "X's large variables vary most, as raw intensities or mixed units do, but some values are negative; "
            "choose transform='scale' or 'none', or raise the values to a floor for 'log'"
        )
    if _has_mixed_units(part):
        return "scale", "the variables are on very different scales, and the largest few would make the components"
    return "none", ""


def choose_transformation(x: np.ndarray, name: str | None) -> Transformation:
    """The transform of that name, or the usual one for such data if the name is None, set up for the matrix x."""
    name, reason = _usual_transform(x) if name is None else (choice("transform", name, NAMES), "")
    if name == "none":
        return Transformation(name)
    _refuse_cell(x, ~np.isfinite(x), "fill or drop missing values first")
    if name == "scale":
        deviations = np.std(x, 0, float, ddof=1)
        # A variable that is constant, up to rounding, has no scale and adds nothing.
        is_constant = deviations <= 1e-12 * np.abs(x[0].astype(float))
        return Transformation(name, reason, deviations=np.where(is_constant, np.inf, deviations))
    if x.max() <= 0:
        raise InputError(f"transform={name!r} needs positive values, and X has none")
    smallest = float(x[x > 0].min())
    if name == "log":
        return Transformation(name, reason, offset=smallest if x.min() == 0 else 0.0)
    # Estimated counts may be fractions, and proportions have their smallest value in place of one count.
    one_count = 1.0 if x.max() > 1 else smallest
    library = np.sum(x, where=x > 0, dtype=float) / len(x)
    return Transformation(name, reason, offset=float(1e6 * _PRIOR_COUNT * one_count / library))
