"""When n is as large as d, a spike must pass a threshold to be seen, and the fixed-n limit is no guide."""

import matplotlib.pyplot as plt
import numpy as np

import hdlss_jax as hd

n, d = 100, 400
spikes = [1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 10, 12]
ds = hd.study(hd.SpikedModel(alpha=0), n=n, d=d, sigma2=spikes, components=1, replicates=200, seed=0)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
hd.plots.compare(ds, {"Simulated": "angles", "Fixed-n limit": "limit_angles"}, x="sigma2", ax=left)
grid = np.linspace(1.5, 12, 211)
angles = [hd.limits.proportional(hd.SpikedModel(spike, alpha=0), n, d).angles[0] for spike in grid]
left.plot(grid, angles, color="black", label="Proportional limit")
left.set(xlabel="Spike", ylabel="Mean angle, radians")
left.legend(frameon=False)

# With no spike, the eigenvalues fill Marchenko and Pastur's bulk.
noise = hd.SpikedModel(sigma2=())
limit = hd.limits.proportional(noise, n, d)
eigenvalues = hd.simulate(noise, n=n, d=d, replicates=100, seed=0).eigenvalues
hd.plots.histogram(eigenvalues, law=limit.bulk, ax=right)
right.set(xlabel="Noise eigenvalue")
print(limit)
figure.savefig("growing_n.png")
