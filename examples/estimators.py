"""Yata and Aoshima's two estimators of a spike, beside PCA's, whose bias grows with d."""

import hdlss_jax as hd

n, dimensions = 20, [1e2, 1e3, 1e4, 1e5, 1e6]
model = hd.SpikedModel(alpha=0.75)

ready = hd.statistics
statistics = ready.plain_pca() | ready.noise_reduced_pca() | ready.cross_data_pca()
ds = hd.study(model, n=n, d=dimensions, components=1, statistics=statistics, replicates=200, seed=0)

names = {
    "PCA": "plain_eigenvalues",
    "Noise reduction": "reduced_eigenvalues",
    "Cross data matrix": "crossed_eigenvalues",
}
table = hd.table(ds, names, rows="d", relative=True)
print(table)
hd.export(table, "estimators.tex")

# PCA's eigenvalue holds a share 1/(n − 1) of all the noise. Both estimators take that out.
theory = [1 + model.tail_sum(d) / (n - 1) / model.eigenvalues(d)[0] for d in dimensions]
print("Theory for PCA:", *(f"{ratio:.3f}" for ratio in theory))
