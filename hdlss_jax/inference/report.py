"""The result of `fit`, as numbers and in words."""

import dataclasses
import textwrap
from typing import Any, NamedTuple

import numpy as np

from hdlss_jax._checks import brief
from hdlss_jax._text import aligned
from hdlss_jax.data.reading import Source
from hdlss_jax.inference.sizes import most_spikes
from hdlss_jax.inference.transforms import Transformation
from hdlss_jax.model.scores import MultivariateT
from hdlss_jax.model.spiked import SpikedModel

_CLOSE, _ROUGH = np.radians([30, 60])
_OUTLIER = 3
_COLUMNS = ("PC", "variance", "eigenvalue", "corrected", "angle to truth", "to spike space", "verdict")
_MEANINGS = {
    "reliable": "within 30° of the true direction",
    "rough": "within 60° of the true direction, so single loadings may be far off",
    "mixed": "perhaps a blend of several true directions, so read it with its neighbours",
    "noisy": "perhaps mostly noise",
}


class Remark1(NamedTuple):
    """The paper's Remark 1 for centred data. Its intervals assume one Gaussian spike far above the noise."""

    sigma2: np.ndarray
    tau2: float
    sigma2_intervals: np.ndarray
    score_intervals: np.ndarray


def _degrees(mean: float, interval: np.ndarray) -> str:
    return "{:.0f}° ({:.0f}–{:.0f})".format(*np.degrees([mean, *interval]))


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit:
    """A model with m spikes, fitted to n samples in d variables. Printing it gives the report.

    Angles are in radians. Each interval has (lower, upper) on its last axis.

    Attributes:
        model: for `simulate(fit.model, n=, d=fit.d, center=True)`. With no spike, it has one of size 0.
        chosen: whether the number of spikes was chosen by simulation.
        sigma2, tau2: (m,) the spikes' eigenvalues divided by d, and the mean of the tail's.
        effective_dimension: (Σλ)²/Σλ² over the tail.
        sample_scales: (n,) the size of each sample's noise against the median; all 1 if they look alike.
        eigenvalues: the sample's, with divisor n − 1.
        noise_reduction, cross_data_matrix: Yata and Aoshima's estimates; the second from a shuffled split.
        angles: (m,) the expected Angle(û_i, u_i), given the data.
        subspace_angles: (m,) the expected angle between û_i and the span of the spikes.
        scores: (n, m) the sample's scores, scaled to variance 1.
        score_intervals: (n, m, 2) for the true standardised scores, u_i′(x − x̄)/√λ_i.
        observed_agreement, predicted_agreement: the mean |û₁ᴬ′û₁ᴮ| over halves of the data, and of the model's.
    """

    n: int
    d: int
    level: float
    seed: int
    chosen: bool
    source: Source | None
    transformation: Transformation
    model: SpikedModel
    sigma2: np.ndarray
    sigma2_intervals: np.ndarray
    tau2: float
    tau2_interval: np.ndarray
    effective_dimension: float
    effective_dimension_interval: np.ndarray
    sample_scales: np.ndarray
    eigenvalues: np.ndarray
    noise_reduction: np.ndarray
    cross_data_matrix: np.ndarray
    angles: np.ndarray
    angle_intervals: np.ndarray
    subspace_angles: np.ndarray
    subspace_angle_intervals: np.ndarray
    scores: np.ndarray
    score_intervals: np.ndarray
    observed_agreement: float
    predicted_agreement: float
    remark1: Remark1

    @property
    def spikes(self) -> int:
        """m."""
        return len(self.sigma2)

    @property
    def corrected_eigenvalues(self) -> np.ndarray:
        """(m,) the estimates of the population's eigenvalues, σ²·d."""
        return self.sigma2 * self.d

    @property
    def df(self) -> float:
        """The degrees of freedom of the multivariate t law; infinite if the samples look Gaussian."""
        return self.model.scores.df if isinstance(self.model.scores, MultivariateT) else np.inf

    @property
    def verdicts(self) -> tuple[str, ...]:
        """For each spike, from the intervals' upper ends: "reliable" (to 30°), "rough" (60°), "mixed" or "noisy"."""
        ends = zip(self.angle_intervals[:, 1], self.subspace_angle_intervals[:, 1], strict=True)
        return tuple(
            "reliable" if own <= _CLOSE else "rough" if own <= _ROUGH else "mixed" if span <= _ROUGH else "noisy"
            for own, span in ends
        )

    def _row(self, i: int) -> tuple[str, ...]:
        low, high = self.sigma2_intervals[i] * self.d
        return (
            str(i + 1),
            f"{self.eigenvalues[i] / self.eigenvalues.sum():.1%}",
            f"{self.eigenvalues[i]:.4g}",
            f"{self.corrected_eigenvalues[i]:.4g} ({low:.3g}–{high:.3g})",
            _degrees(self.angles[i], self.angle_intervals[i]),
            _degrees(self.subspace_angles[i], self.subspace_angle_intervals[i]),
            self.verdicts[i],
        )

    def _findings(self) -> str:
        m = self.spikes
        if not m:
            return "No component stands out from the noise." if self.chosen else "No spike was fitted, as asked."
        count = f"{m} component{'s stand' if m > 1 else ' stands'} out from the noise"
        count += ", the most that is tested" * (m == most_spikes(self.n))
        sentences = [f"{count}." if self.chosen else f"{m} spike{'s were' if m > 1 else ' was'} fitted, as asked."]
        for verdict, meaning in _MEANINGS.items():
            if names := [f"PC{i + 1}" for i, own in enumerate(self.verdicts) if own == verdict]:
                sentences.append(f"{', '.join(names)}: {verdict}, that is {meaning}.")
        return " ".join(sentences)

    def _notes(self) -> list[str]:
        noise = f"The noise has variance {self.tau2:.4g} a variable, and acts like {self.effective_dimension:,.0f}"
        notes = [f"{noise} independent variables, of the {self.d:,}."]
        if not self.effective_dimension:
            notes = ["There is no noise: the spikes hold all the variance."]
        if self.df < 100:
            notes[0] += f" The samples' sizes vary like a multivariate t with {self.df:g} degrees of freedom."
        if self.sample_scales.max() > _OUTLIER:
            j, names = int(self.sample_scales.argmax()), self.source and self.source.samples
            notes[0] += f" Sample {j + 1}{f' ({brief(names[j])})' if names else ''} is an outlier, with"
            notes[0] += f" {self.sample_scales[j]:.1f} times the usual spread."
        if self.spikes and self.n > 3:
            check = (
                f"Check: the first components of two random halves agree at {self.observed_agreement:.2f} "
                f"(1 is the same direction), and the model predicts {self.predicted_agreement:.2f}."
            )
            flatters = self.predicted_agreement > self.observed_agreement + 0.1
            notes.append(check + " The angles above may be too hopeful; look for outliers, or take logs." * flatters)
        return notes

    def report(self) -> str:
        """What was read and what was found, in plain words."""
        start = str(self.source or f"{self.n:,} samples of {self.d:,} variables.")
        start += " " + self.transformation.describe()
        paragraphs = [textwrap.fill(text, 100, break_on_hyphens=False) for text in (start, self._findings())]
        if self.spikes:
            table = aligned([_COLUMNS, *map(self._row, range(self.spikes))])
            paragraphs.append(f"{table}\nBrackets hold {100 * self.level:g}% intervals.")
        return "\n\n".join(paragraphs + [textwrap.fill(note, 100) for note in self._notes()])

    __repr__ = report

    def to_dict(self) -> dict[str, Any]:
        """Every number as plain Python values, for JSON."""

        def plain(values: dict[str, Any]) -> dict[str, Any]:
            return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}

        derived = {name: getattr(self, name) for name in ("spikes", "corrected_eigenvalues", "df", "verdicts")}
        found = plain(vars(self) | derived) | {"model": repr(self.model), "remark1": plain(self.remark1._asdict())}
        del found["transformation"]
        found["transform"] = self.transformation.name
        if self.source:
            source = {name: value for name, value in vars(self.source).items() if name != "variables"}
            found["source"] = source | {"labels": list(self.source.labels)}
        return found
