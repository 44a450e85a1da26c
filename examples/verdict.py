"""A verdict on an expression matrix: which components can be trusted, and how many samples would fix the rest?"""

import numpy as np
import pandas as pd

import hdlss_jax as hd

# A stand-in for your own file: genes in rows, with one strong and one weak source of variation.
logs = 8 + hd.draw(hd.SpikedModel(sigma2=(0.5, 0.05), tail=hd.tails.PowerLaw(0.3)), n=20, d=2000, seed=1)
genes, samples = [f"gene{i}" for i in range(2000)], [f"patient{i}" for i in range(20)]
pd.DataFrame(2**logs.T, genes, samples).to_csv("expression.tsv", sep="\t", index_label="gene")

fit = hd.fit(hd.read_matrix("expression.tsv"), transform="log")
print(fit)
print(hd.plan(fit, angle=np.radians(25), component=1))
