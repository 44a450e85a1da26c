"""Yata and Aoshima's automatic sparse PCA finds a direction that PCA cannot, if few variables carry it."""

import numpy as np

import hdlss_jax as hd

n, d, sigma2 = 20, 20_000, 0.05


def model(loadings):
    """One spike, whose direction has this many equal entries that are not 0."""
    direction = (np.arange(d) < loadings) / loadings**0.5
    return hd.SpikedModel(sigma2, vectors=direction[None])


# Thresholding is not invariant, so the estimator gets whole data sets.
ds = hd.study(
    model,
    n=n,
    d=d,
    loadings=[10, 100, 1000, 10_000],
    center=True,
    components=1,
    statistics=hd.statistics.sparse_pca(),
    replicates=20,
    seed=0,
)

table = hd.table(ds, {"PCA": "angles", "Sparse PCA": "sparse_angles"}, rows="loadings")
print(table)
