"""Lee, Zou and Wright (2010), Table 2: the scores of new observations are shrunk toward 0 beside the sample's."""

import numpy as np
import pandas as pd

import hdlss_jax as hd

n, gammas = 100, [1, 20, 100, 500]
published = [[0.87, 0.51, 0.30, 0.16], [0.76, 0.32, 0.17, 0.08]]


def model(gamma):
    """Two spikes, at four and at two times the threshold for d/n = γ."""
    threshold = 1 + gamma**0.5
    return hd.SpikedModel((4 * threshold, 2 * threshold), alpha=0)


ds = hd.study(model, n=n, gamma=gammas, d=lambda n, gamma: n * gamma, test=40, components=2, replicates=100, seed=0)

# The mean square of the sample's scores is the eigenvalue.
ratios = np.sqrt((ds.test_scores**2).mean("test_observation") / ds.eigenvalues)
columns = {
    "simulated": ratios.mean("replicate").T,
    "se": ratios.std("replicate").T / ds.sizes["replicate"] ** 0.5,
    "theory": np.transpose([hd.limits.proportional(model(gamma), n, n * gamma).shrinkage for gamma in gammas]),
    "published": published,
}
index = pd.MultiIndex.from_product([["PC1", "PC2"], gammas], names=["", "d/n"])
table = pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)
print(table.round(3))
