"""Jung, Sen and Marron's phase transition: PCA finds a spike of size d^α if α > 1, and misses it if α < 1."""

import numpy as np

import hdlss_jax as hd

n = 10
alphas = np.linspace(0.5, 1.5, 21).round(2)
ds = hd.study(hd.SpikedModel(), n=n, alpha=alphas, d=[1e2, 1e4, 1e8, 1e16], components=1, replicates=1000, seed=0)

shown = [0.5, 0.75, 1, 1.25, 1.5]
table = hd.table(ds.sel(alpha=shown), "angles", rows="alpha", columns="d")
print(table)

# Their Theorem 1: as d grows the angle tends to π/2, to a random angle at α = 1, or to 0.
theorem = [hd.limits.angle(hd.SpikedModel(alpha=alpha), n).mean() for alpha in shown]
print("Theorem 1:", np.round(theorem, 3))

ax = hd.plots.compare(ds, "angles", x="alpha")
ax.set(yscale="linear", ylabel="Mean angle, radians")
ax.figure.savefig("phase_transition.png")
