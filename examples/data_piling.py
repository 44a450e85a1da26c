"""Double data piling (Chang, Ahn and Jung 2021): under a spike, ridge discrimination is best at a negative ridge."""

import numpy as np
from sklearn.svm import SVC

import hdlss_jax as hd


def error_rates(data):
    means = np.array([data.X[data.y == label].mean(0) for label in (0, 1)])
    _, sizes, directions = np.linalg.svd(data.X - means[data.y], full_matrices=False)
    scatter, directions, gap = sizes[:-2] ** 2, directions[:-2], means[1] - means[0]  # two means cost two ranks

    def error(w):
        return np.mean(((data.X_test - means.mean(0)) @ w > 0) != data.y_test)

    # At ridge 0 the training data pile on two points. The second direction piles new data too.
    piling = gap - gap @ directions.T @ directions
    noise = scatter[1:].mean()
    second_piling = piling - noise / (scatter[0] - noise) * (gap @ directions[0]) * directions[0]
    machine = SVC(kernel="linear").fit(data.X / data.d**0.5, data.y)
    svm = 1 - machine.score(data.X_test / data.d**0.5, data.y_test)
    return {"means": error(gap), "svm": svm, "zero": error(piling), "negative": error(second_piling)}


classes = hd.Classes(hd.SpikedModel(), means=[(0, 0.08), (0, -0.08)])
statistics = {"error": hd.Procedure(error_rates, invariant=True)}
ds = hd.study(classes, n=(10, 10), test=(25, 25), d="1e2:1e12:6", statistics=statistics, replicates=60, seed=0)

names = {"Nearest mean": "error_means", "SVM": "error_svm", "Ridge 0": "error_zero", "Negative ridge": "error_negative"}
table = hd.table(ds, names, rows="d")
print(table)
ax = hd.plots.compare(ds, names, x="d")
ax.set(ylabel="Test error", ylim=(-0.06, 0.66))
ax.legend(loc="upper right", ncols=2, frameon=False)
ax.figure.savefig("data_piling.png")
