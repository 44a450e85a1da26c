"""Yoon and Jung (2025): shrinking PC1 toward a reference helps if that is near the truth, and else does no harm."""

import pandas as pd

import hdlss_jax as hd

# Their mean angles over 100 trials, whose standard errors are at most 0.012 and 0.006.
published = {500: [0.851, 0.852, 0.771, 0.665, 0.512, 0.181], 2000: [0.808, 0.808, 0.730, 0.626, 0.470, 0.042]}


def model(d):
    """Σ = d·u₁u₁′ + 40·I."""
    return hd.SpikedModel(1 + 40 / d, tau2=40)


# The reference is a·u₁ + √(1 − a²)·u₂.
statistics, names = hd.statistics.plain_pca(), {"PCA": "plain_angles"}
for percent in (0, 25, 50, 75, 100):
    share = percent / 100
    statistics |= hd.statistics.shrunk_pca([share**0.5, (1 - share) ** 0.5], name=f"shrunk{percent}")
    names[f"a² = {share:g}"] = f"shrunk{percent}_angles"

ds = hd.study(model, n=40, d=list(published), directions=2, components=1, statistics=statistics, replicates=100, seed=0)

table = hd.table(ds, names, rows="d")
print(table)
print("Published:")
print(pd.DataFrame(published, list(names)).T)
