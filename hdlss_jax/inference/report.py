"""The result of `fit`, as numbers and in words."""

import dataclasses
import textwrap
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, brief, flag
from hdlss_jax._text import aligned, html_table
from hdlss_jax.data.pca import as_matrix
from hdlss_jax.data.reading import Source
from hdlss_jax.inference.sizes import most_spikes
from hdlss_jax.inference.transforms import Transformation
from hdlss_jax.model.scores import MultivariateT
from hdlss_jax.model.spiked import SpikedModel

# Within 30° a direction shares three quarters of its variance with the truth, and within 60° a quarter.
_CLOSE, ROUGH = np.radians([30, 60])
_OUTLIER_SCALE = 3  # against the median; such a sample outweighs nine others
_GAUSSIAN_DEGREES = 100  # a t law with more is not worth a mention
_DISAGREEMENT = 0.1  # a gap between predicted and observed agreement that the splits' own error cannot explain
_ONE_VARIABLE = 0.5  # a squared loading that outweighs all the others together
_GROUPS_NAMED = 4
_WIDTH = 100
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


class Projection(NamedTuple):
    """What takes a transformed sample to its adjusted scores: (x − mean) @ directions.T × stretch."""

    mean: np.ndarray  # (d,)
    directions: np.ndarray  # (m, d) û_i
    stretch: np.ndarray  # (m,) Jung's ρ_i


def _degrees(mean: float, interval: np.ndarray) -> str:
    return "{:.0f}° ({:.0f}–{:.0f})".format(*np.degrees([mean, *interval]))


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit:
    """A model with m spikes, fitted to n samples in d variables. Printing it gives the report.

    Angles are in radians. Each interval has (lower, upper) on its last axis.

    Attributes:
        transformation: what was done to the values first. Its `name` is "none", "log", "log-cpm" or "scale".
        replicate_groups: the samples, counted from 0, that were found to be replicates and so count as one.
        model: for `simulate(fit.model, n=, d=fit.d, center=True)`. With no spike, it has one of size 0.
        chosen: whether the number of spikes was chosen from the data.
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

    >>> import hdlss_jax as hd
    >>> fit = hd.fit(hd.draw(hd.SpikedModel(sigma2=4), n=20, d=500, seed=0))
    >>> fit.spikes, fit.verdicts
    (1, ('reliable',))
    """

    n: int
    d: int
    level: float
    seed: int
    chosen: bool
    source: Source | None
    transformation: Transformation
    replicate_groups: tuple[tuple[int, ...], ...]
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
    projection: Projection

    @property
    def spikes(self) -> int:
        """m, the number of spikes."""
        return len(self.sigma2)

    @property
    def independent_samples(self) -> int:
        """n, with each group of replicates counted once."""
        return self.n - sum(len(group) - 1 for group in self.replicate_groups)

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
            "reliable" if own <= _CLOSE else "rough" if own <= ROUGH else "mixed" if span <= ROUGH else "noisy"
            for own, span in ends
        )

    def transform(self, X_new: ArrayLike, *, standardize: bool = False) -> np.ndarray:
        """The scores of new samples on the m components, adjusted for bias (Jung 2022).

        When d is large, û_i′(x − x̄) is too small for a sample that PCA has not seen. This stretches it to the size of
        the true score. Samples that were in the fit have their own noise in û_i: use `scores` for those.

        Args:
            X_new: (r, d) or (d,), in the units of the matrix that was passed to `fit`; it gets the same transform.
            standardize: whether to divide by the roots of `corrected_eigenvalues`, to plot them beside `scores`.

        Returns:
            (r, m) scores, or (m,) for one sample, with the signs of `scores`.

        >>> import hdlss_jax as hd
        >>> X = hd.draw(hd.SpikedModel(sigma2=4), n=25, d=500, seed=0)
        >>> hd.fit(X[:20]).transform(X[20:]).shape
        (5, 1)
        """
        if np.ndim(X_new) == 1:
            return self.transform(np.asarray(X_new)[None], standardize=standardize)[0]
        x = as_matrix(X_new)
        if x.shape[1] != self.d:
            raise InputError(f"X_new has {x.shape[1]:,} variables in its columns, but the fit has {self.d:,}")
        if not np.isfinite(x).all():
            raise InputError("X_new has missing or infinite values; fill them, or drop those samples")
        mean, directions, stretch = self.projection
        scores = (self.transformation.apply(x) - mean) @ directions.T * stretch
        return scores / np.sqrt(self.corrected_eigenvalues) if flag("standardize", standardize) else scores

    def _sample_name(self, sample: int) -> str:
        names = self.source.samples if self.source else None
        return f"{sample + 1} ({brief(names[sample])})" if names else str(sample + 1)

    def _tables(self) -> list[list[tuple[str, str, str, str, str]]]:
        directions = [("PC", "variance", "angle to truth", "to spike space", "verdict")]
        sizes = [("PC", "eigenvalue", "corrected", "noise reduction", "cross data")]
        for i, verdict in enumerate(self.verdicts):
            share = f"{self.eigenvalues[i] / self.eigenvalues.sum():.1%}"
            own = _degrees(self.angles[i], self.angle_intervals[i])
            span = _degrees(self.subspace_angles[i], self.subspace_angle_intervals[i])
            directions.append((str(i + 1), share, own, span, verdict))
            ours = "{:.4g} ({:.4g}–{:.4g})".format(self.corrected_eigenvalues[i], *self.sigma2_intervals[i] * self.d)
            reduced, crossed = (
                f"{values[i]:.4g}" if i < len(values) and np.isfinite(values[i]) else "-"
                for values in (self.noise_reduction, self.cross_data_matrix)
            )
            sizes.append((str(i + 1), f"{self.eigenvalues[i]:.4g}", ours, reduced, crossed))
        return [directions, sizes]

    @property
    def _brackets(self) -> str:
        return f"Brackets hold {100 * self.level:g}% intervals."

    def _replicates(self) -> str:
        groups = self.replicate_groups
        named = "; ".join(" and ".join(map(self._sample_name, group)) for group in groups[:_GROUPS_NAMED])
        named += f"; and {len(groups) - _GROUPS_NAMED} more groups" * (len(groups) > _GROUPS_NAMED)
        return (
            f"These samples look like replicates: {named}. All stay in the components, but each group counts as one "
            f"sample in judging them, which leaves {self.independent_samples}."
        )

    def _findings(self) -> str:
        m = self.spikes
        if not m:
            return "No component stands out from the noise." if self.chosen else "No spike was fitted, as asked."
        count = f"{m} component{'s stand' if m > 1 else ' stands'} out from the noise"
        count += ", the most that is tested" * (m == most_spikes(self.independent_samples))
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
        if self.df < _GAUSSIAN_DEGREES:
            notes[0] += f" The samples' sizes vary like a multivariate t with {self.df:g} degrees of freedom."
        if self.sample_scales.max() > _OUTLIER_SCALE:
            j = int(self.sample_scales.argmax())
            notes[0] += f" Sample {self._sample_name(j)} is an outlier, with"
            notes[0] += f" {self.sample_scales[j]:.1f} times the usual spread."
        if self.spikes and self.transformation.name == "none":
            squares = self.projection.directions[0] ** 2
            if squares.max() > _ONE_VARIABLE:
                advice = "If the variables have different units, use the transform 'scale'."
                notes.append(f"PC1 is mostly variable {squares.argmax() + 1} alone. {advice}")
        halves = f"the first components of two random halves agree at {self.observed_agreement:.2f} (1 is the same"
        halves += f" direction), and the model predicts {self.predicted_agreement:.2f}."
        excess = self.predicted_agreement - self.observed_agreement
        if self.spikes and np.isfinite(excess):
            flatters = " So the model flatters the data, and a plan made from it may ask for too few samples."
            notes.append(f"Check: {halves}" + flatters * (excess > _DISAGREEMENT))
        elif -excess > _DISAGREEMENT:
            advice = "The noise has large directions of its own; ask for one spike to see how well PC1 is known."
            notes.append(f"Check: {halves} {advice}")
        return notes

    def _opening(self) -> list[str]:
        source = str(self.source or f"{self.n:,} samples of {self.d:,} variables.")
        before = [f"{source} {self.transformation.describe()}", self._findings()]
        if self.replicate_groups:
            before.insert(1, self._replicates())
        return before

    def report(self) -> str:
        """What was read, how it was transformed and what was found, in plain words. Printing the fit shows this."""
        before = self._opening()
        paragraphs = [textwrap.fill(text, _WIDTH, break_on_hyphens=False) for text in before + self._notes()]
        if self.spikes:
            paragraphs.insert(len(before), "\n\n".join(map(aligned, self._tables())) + f"\n{self._brackets}")
        return "\n\n".join(paragraphs)

    __repr__ = report

    def _repr_html_(self) -> str:
        """The report, for a notebook."""
        tables = [html_table(rows[:1], rows[1:]) for rows in self._tables() if self.spikes]
        after = [self._brackets] * bool(self.spikes) + self._notes()
        return "".join([html_table([], [], self._opening()), *tables, html_table([], [], after)])

    def to_dict(self) -> dict[str, object]:
        """Every number of the fit as plain Python values, for JSON, with the transform's name under "transform"."""

        def plain(values: dict[str, object]) -> dict[str, object]:
            return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}

        derived = ("spikes", "independent_samples", "corrected_eigenvalues", "df", "verdicts")
        entries = plain(vars(self) | {name: getattr(self, name) for name in derived})
        del entries["projection"], entries["transformation"]  # these hold d numbers each
        entries |= {"model": repr(self.model), "remark1": plain(self.remark1._asdict())}
        entries |= {"transform": self.transformation.name, "transform_reason": self.transformation.reason}
        if self.source:
            source = {name: value for name, value in vars(self.source).items() if name != "variables"}
            entries["source"] = source | {"labels": list(self.source.labels)}
        return entries
