"""A table for a paper: three estimators of a spike as d grows."""

import hdlss_jax as hd

s = hd.statistics
estimators = s.pca() | s.noise_reduction() | s.cross_data_matrix()
model = hd.SpikedModel(alpha=0.75)
ds = hd.study(model, n=10, d="1e3:1e6:4", center=True, components=1, statistics=estimators, replicates=2000, seed=0)

table = hd.summarize(ds, ["pca_eigenvalues", "nr_eigenvalues", "cdm_eigenvalues"])
table = table[["field", "d", "truth", "bias", "bias_se", "rmse", "rmse_se"]]
hd.export(table, "estimators.tex")
print(table.to_string(index=False))
