"""Readable names for the package's own variables, dimensions and values. A user's own names are never changed."""

import re
from collections.abc import Sequence

from hdlss_jax.montecarlo.summary import split_label

SYMBOLS = {"alpha": "α", "sigma2": "σ²", "tau2": "τ²", "spike_scores": "spike scores", "field": "estimator"}
_VARIABLES = {
    "eigenvalues": "Eigenvalue",
    "inner_products": "Inner product",
    "angles": "Angle",
    "subspace_angles": "Subspace angle",
    "canonical_angles": "Canonical angle",
    "gap_distance": "Gap distance",
    "sine_distance": "Sine distance",
    "pca_eigenvalues": "PCA eigenvalue",
    "nr_eigenvalues": "NR eigenvalue",
    "nr_angles": "NR angle",
    "cdm_eigenvalues": "CDM eigenvalue",
    "cdm_angles": "CDM angle",
    "sigma2_hat": "Estimate of σ²",
    "tau2_hat": "Estimate of τ²",
    "sigma2_interval": "Interval for σ²",
    "count_tracy_widom": "Tracy–Widom count",
    "count_information": "Information count",
    "count_skewness": "Skewness count",
}
# The ready procedures, each of which gives the same quantities.
_ESTIMATORS = {name: name.title() for name in ("plain", "reduced", "crossed", "adjusted", "sparse", "shrunk")}
_QUANTITIES = "eigenvalue", "angle", "subspace angle", "score error", "score scale", "test score scale"
_VARIABLES |= {
    f"{name}_{quantity.replace(' ', '_')}s": f"{title} {quantity}"
    for name, title in (_ESTIMATORS | {"james_stein": "James–Stein"}).items()
    for quantity in _QUANTITIES
}


def heading(label: str) -> str:
    """An entry's label as a paper would print it, counting from 1: `angles[0]` is "Angle 1"."""
    name, index = split_label(label)
    base = name.removeprefix("limit_")
    if base not in _VARIABLES:
        return label
    numbers = "" if index is None else " " + ",".join(str(i + 1) for i in index)
    return _VARIABLES[base] + numbers + ", limit" * (base != name)


def value_text(value: object) -> str:
    """One value of a dimension: 1e6 for a million, and a law's name without its empty brackets."""
    if not isinstance(value, int | float):
        return re.sub(r"^([A-Z]\w*)\(\)$", r"\1", str(value).replace(", normalize=True)", ")")) or "none"
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.6g}")


def value_texts(values: Sequence[object]) -> list[str]:
    """The values of a dimension. If some need a power of ten, round ones get it too: 1e2, 1e4, 1e6."""
    texts = list(map(value_text, values))
    if all(isinstance(value, int | float) for value in values) and any("e" in text for text in texts):
        return [f"{text[0]}e{len(text) - 1}" if re.fullmatch(r"[1-9]00+", text) else text for text in texts]
    return texts


def setting(name: str, value: object) -> str:
    """Such as "α = 0.5"."""
    return f"{SYMBOLS.get(name, name)} = {value_text(value)}"
