"""The public calls outside the engine, first and warm, beside plain NumPy. Run: python benchmarks/calls.py"""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd
import peers
import xarray as xr
from jobs import Job, measure, spikes
from scipy import stats

import hdlss_jax as hd

M, S = hd.SpikedModel, hd.scores
FOLDER = tempfile.TemporaryDirectory()
LAWS = "eigenvalue angle inner_product subspace_angle canonical_angle gap_distance sine_distance"


def wishart(model: hd.SpikedModel, n: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """W′W, by Bartlett's factor for Gaussian scores and else from χ² scores."""
    m = model.m
    if isinstance(model.scores, S.Gaussian):
        z = np.tril(rng.standard_normal((count, m, m)), -1)
        z[:, range(m), range(m)] = np.sqrt(rng.chisquare(n - np.arange(m), (count, m)))
    else:
        z = (rng.chisquare(model.scores.df, (count, m, n)) - model.scores.df) / (2 * model.scores.df) ** 0.5
    z *= np.sqrt(model.variances)[:, None]
    return z @ z.mT


def monte_carlo(name: str, model: hd.SpikedModel, n: int, count: int) -> np.ndarray:
    """Draws of a limit at α = τ = 1, for the first component."""
    rng, batch = np.random.default_rng(1), max(1, 10**6 // (n * model.m))

    def draw(count: int) -> np.ndarray:
        if name in ("norm", "distance"):
            squares = rng.standard_normal((count, model.m)) ** 2 @ model.variances + 1
            return np.sqrt(squares * (1 + (name == "distance")))
        if isinstance(model.scores, S.MultivariateT):  # the angle, from the n×n limit of the dual
            r = peers.observation_scales(model.scores, int(rng.integers(2**32)), count, n)
            w = rng.standard_normal((count, n, model.m)) * np.sqrt(model.variances) * r
            return np.arccos(abs(peers.decompose(w, r * r * np.eye(n), 1)[1][:, 0, 0]))
        if name in ("angle", "inner_product"):
            phi, vectors = np.linalg.eigh(wishart(model, n, count, rng))
            cosine = abs(vectors[:, 0, -1]) / np.sqrt(1 + 1 / phi[:, -1])
            return np.arccos(cosine) if name == "angle" else cosine
        phi = np.linalg.eigvalsh(wishart(model, n, count, rng))
        return {
            "eigenvalue": lambda: (phi[:, -1] + 1) / n,
            "subspace_angle": lambda: np.arctan(phi[:, -1] ** -0.5),
            "canonical_angle": lambda: np.arctan(phi[:, 0] ** -0.5),
            "gap_distance": lambda: (1 + phi[:, 0]) ** -0.5,
            "sine_distance": lambda: np.sqrt(np.sum(1 / (1 + phi), 1)),
            "wishart_eigenvalues": lambda: phi[:, ::-1],
            "canonical_angles": lambda: np.arctan(phi**-0.5),
        }[name]()

    return np.concatenate([draw(min(batch, count - start)) for start in range(0, count, batch)])


def make_law(name: str, model: hd.SpikedModel, n: int, **options: Any) -> Any:
    return getattr(hd.limits, name)(model, *[n] * (name not in ("norm", "distance")), **options)


def law_mean(names: str, model: hd.SpikedModel, n: int, samples: int | None = None) -> Job:
    """Each law made and averaged. NumPy takes as many draws, or 100,000 for a law that we do not sample."""
    counts = {}

    def ours() -> list[float]:
        laws = {name: make_law(name, model, n, samples=samples) for name in names.split()}
        counts.update({name: law.samples or 100_000 for name, law in laws.items()})
        return [law.mean() for law in laws.values()]

    return Job(ours, lambda: [monte_carlo(name, model, n, count).mean() for name, count in counts.items()], 0.03)


def law_method(method: str, m: int, n: int, size: int) -> Job:
    """One method of the eigenvalue's law, made afresh. One spike has SciPy's χ², and more have a sample."""
    model, rng = spikes(m), np.random.default_rng(0)
    example = make_law("eigenvalue", model, n)
    count = example.samples or 100_000
    points = rng.uniform(*((0, 1) if method == "ppf" else example.interval(0.9)), size)

    def call(law: Any) -> Any:
        return law.rvs(size, rng).mean() if method == "rvs" else getattr(law, method)(points)

    def sampled() -> Any:
        if method == "rvs" and not example.empirical:
            return monte_carlo("eigenvalue", model, n, size).mean()
        sample = np.sort(monte_carlo("eigenvalue", model, n, count))
        if method.endswith("pdf"):
            heights, edges = np.histogram(sample, 40, density=True)
            density = np.interp(points, (edges[1:] + edges[:-1]) / 2, heights)
            return density if method == "pdf" else np.log(density)
        if method == "cdf":
            return np.searchsorted(sample, points, "right") / count
        return sample[(points * count).astype(int)] if method == "ppf" else rng.choice(sample, size).mean()

    if m == 1:
        tolerance = 10 / size**0.5 if method == "rvs" else 1e-9
        return Job(lambda: call(make_law("eigenvalue", model, n)), lambda: call(stats.chi2(n, 1 / n, 1 / n)), tolerance)
    return Job(lambda: call(make_law("eigenvalue", model, n)), sampled, 0.15 + (method == "rvs") / size)


def joint_density(name: str, m: int, n: int, size: int) -> Job:
    """Against SciPy's kernel estimate from 10,000 draws, which for two spikes is given 1,000 of the points."""
    points = monte_carlo(name, spikes(m), n, 10_000 + size)[10_000:]
    shown = min(size, 1000) if m == 2 else size

    def numpy() -> np.ndarray:
        return stats.gaussian_kde(monte_carlo(name, spikes(m), n, 10_000).T).pdf(points[:shown].T)

    return Job(lambda: make_law(name, spikes(m), n).pdf(points)[:shown], numpy, 0.3, shown / size)


def joint_draws(name: str, m: int, n: int, size: int) -> Job:
    def numpy() -> np.ndarray:
        sample = monte_carlo(name, spikes(m), n, make_law(name, spikes(m), n).samples or size)
        return (sample if m == 2 else np.random.default_rng(0).choice(sample, size)).mean(0)

    return Job(lambda: make_law(name, spikes(m), n).rvs(size, 0).mean(0), numpy, 0.01)


def against_goe(n: int) -> Job:
    """The rescaled angle at α = 1/2."""
    count, rng = hd.limits.rescaled_angle(M(alpha=0.5), n).samples, np.random.default_rng(0)
    drawn = min(count, 10**6 // n**2)

    def numpy() -> float:
        z, noise = rng.standard_normal((drawn, n, 1)), rng.standard_normal((drawn, n, n))
        return np.mean((z.mT @ np.linalg.eigh(z * z.mT + (noise + noise.mT) / 2**0.5)[1][:, :, -1:]) ** 2)

    return Job(lambda: hd.limits.rescaled_angle(M(alpha=0.5), n).mean(), numpy, 0.1, drawn / count)


def finite_d(d: int) -> Job:
    """The sums over a power-law tail behind ε, Lemma 1's error and the first-order terms."""
    model, n, limits = M(tail=hd.tails.PowerLaw(0.5)), 33, hd.limits

    def numpy() -> list[float]:
        tail = np.arange(2.0, d + 1) ** -0.5
        share = tail @ tail / tail.sum() ** 2
        return [1 / (d * share), (n * (n + 1) * share) ** 0.5, share**0.5 * (d - 1) / d]

    def ours() -> list[float]:
        return [
            limits.sphericity(model, d),
            limits.lemma1_error(model, n, d),
            limits.first_order(model, n, d).noise_scale,
        ]

    return Job(ours, numpy)


def data(n: int, d: int, m: int = 2, dtype: Any = float) -> np.ndarray:
    x = np.random.default_rng(0).standard_normal((n, d), dtype)
    x[:, :m] *= np.sqrt(spikes(m).eigenvalues(d))
    return x


def estimators(n: int) -> Job:
    gram, half = (lambda x: x @ x.T)(data(n, 2 * n)), (n + 1) // 2
    values = np.linalg.eigvalsh(gram)[::-1]

    def ours() -> np.ndarray:
        reduced = hd.estimators.noise_reduction(values[:-1], values[-1], n)
        sizes = hd.estimators.spike_sizes(values[:1], hd.estimators.noise_level(values[:1], values[1:].sum(), n), n)
        ends = hd.estimators.spike_interval(sizes, n, 0.95)[0]
        return np.concatenate([reduced, ends, hd.estimators.cross_data_matrix(gram)[0]])

    def numpy() -> np.ndarray:
        reduced = values[:-1] - np.cumsum(values[:0:-1])[::-1] / np.arange(n - 1, 0, -1)
        ends = (values[0] - values[1:].mean()) / stats.chi2(n).ppf([0.975, 0.025])
        cross = gram[:half, half:] - gram[:half, half:].mean(0)
        singular = np.linalg.svd(cross - cross.mean(1, keepdims=True), full_matrices=False)[1]
        return np.concatenate([reduced, ends, singular[: n - half - 1] / ((half - 1) * (n - half - 1)) ** 0.5])

    return Job(ours, numpy)


def pca(n: int, d: int) -> Job:
    """Two components with their loadings, from the smaller of the two products."""
    x = data(n, d)

    def numpy() -> np.ndarray:
        y = x - x.mean(0)
        values, vectors = np.linalg.eigh(y @ y.T if n <= d else y.T @ y)
        top = y.T @ vectors[:, -2:] / np.sqrt(values[-2:]) if n <= d else (y @ vectors[:, -2:], vectors[:, -2:])[1]
        return abs(top[:, -1])

    return Job(lambda: abs(hd.dual_pca(x, components=2, loadings=True).loadings[0]), numpy)


def written(n: int, d: int, digits: int, tall: bool) -> Path:
    """A file of numbers alone; or, if `tall`, one with a header and a named row for each variable."""
    path, x = Path(FOLDER.name, "matrix.csv"), np.random.default_rng(0).standard_normal((d, n) if tall else (n, d))
    form = ",".join([f"%.{digits}g"] * x.shape[1]) + "\n"
    with path.open("w") as file:
        file.write(",".join(["gene", *(f"S{j}" for j in range(n))]) + "\n" if tall else "")
        file.writelines(f"g{i}," * tall + form % tuple(row) for i, row in enumerate(x.tolist()))
    return path


def reading(n: int, d: int, digits: int, tall: bool) -> Job:
    """Against `np.loadtxt`, which is told the layout and leaves the names unread."""
    path, layout = written(n, d, digits, tall), {"skiprows": 1, "usecols": range(1, n + 1), "unpack": True}
    return Job(lambda: hd.read_matrix(path), lambda: np.loadtxt(path, delimiter=",", **layout if tall else {}), 0)


def fitting(n: int, d: int, m: int, given: bool) -> Job:
    """Against Remark 1's estimates and a parametric bootstrap of 2,000 data sets, given the number of spikes."""
    x, count = data(n, d, m), int(np.clip(1e9 / n**3, 2, 2000))

    def numpy() -> np.ndarray:
        y = x - x.mean(0)
        values = np.linalg.eigvalsh(y @ y.T)[::-1] / d
        tau2 = values[m:].sum() / (n - 1 - m)
        model = M(tuple((values[:m] - tau2) / (n - 1)), tau2=tau2)
        products = peers.bartlett(model, n - 1, d, m)(count)[1]
        return np.arccos(np.linalg.norm(products, axis=2)).mean(0)[:1]

    return Job(lambda: hd.fit(x, m if given else None).subspace_angles[:1], numpy, 0.3, count / 2000)


def planning(m: int, angle: float, count: int) -> Job:
    """Against one simulation of 20,000 data sets, as ours has, by a peer that is told which n to try."""
    model, d, sizes = spikes(m), 10**6, []

    def ours() -> float:
        found = hd.plan(model, angle, d=d, subspace=True)
        sizes.append(found.n)
        return found.angle

    def numpy() -> float:
        products = peers.bartlett(model, sizes[0], d, 1)(count)[1]
        return np.arccos(np.linalg.norm(products, axis=2)).mean()

    return Job(ours, numpy, 0.03, count / 20_000)


def run_study(n: int, cells: int, replicates: int, **options: Any) -> xr.Dataset:
    return hd.study(M(), n=n, d=f"1e3:1e9:{cells}", replicates=replicates, components=1, seed=0, **options)


def studying(n: int, cells: int, replicates: int) -> Job:
    def numpy() -> list[float]:
        dimensions = np.geomspace(1e3, 1e9, cells).round().astype(int).tolist()
        return [peers.bartlett(M(), n, d, 1)(replicates)[0].mean() / d for d in dimensions]

    def ours() -> np.ndarray:
        ds = run_study(n, cells, replicates)
        return ds.eigenvalues.values.mean(0)[:, 0] / ds.d.values

    return Job(ours, numpy, 6 * (4 / n / replicates) ** 0.5)


@functools.cache
def stored(cells: int, replicates: int) -> tuple[xr.Dataset, Path]:
    path = Path(FOLDER.name, f"{cells}-{replicates}.nc")
    return run_study(7, cells, replicates, out=path), path


def on_study(call: str, cells: int, replicates: int) -> Job:
    """What is done with a finished study. NumPy's tables have the estimates but no standard errors."""
    ds, path = stored(cells, replicates)
    x, limit = (ds[name].values[:, :, 0].T for name in ("angles", "limit_angles"))

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return stats.ks_2samp(a, b, method="asymp").statistic

    def summary() -> list[list[float]]:
        return [
            [a.mean(), a.std(ddof=1), *np.quantile(a, [0.05, 0.5, 0.95]), np.mean((a - b) ** 2) ** 0.5, distance(a, b)]
            for a, b in zip(x, limit, strict=True)
        ]

    def slope() -> float:
        measures = abs(x - limit).mean(1), abs((x - limit).mean(1)), x.mean(1), list(map(distance, x, limit))
        return np.polyfit(np.log(ds.d.values * 1.0), np.log(measures).T, 1)[0, 0]

    def export(write: Callable[[pd.DataFrame, Path], Any]) -> int:
        write(table, path.with_suffix(".csv"))
        return path.with_suffix(".csv").stat().st_size

    if call == "open_study":
        return Job(lambda: hd.open_study(path).angles.values, lambda: xr.load_dataset(path).angles.values, 0)
    if call == "summarize":
        columns = ["mean", "sd", "5%", "50%", "95%", "rmse", "kolmogorov"]
        return Job(lambda: hd.summarize(ds, "angles")[columns].values, summary)
    if call == "rates":
        return Job(lambda: hd.rates(ds, "angles").slope[0], slope)
    table = pd.concat([hd.summarize(ds)] * 10)
    return Job(lambda: export(hd.export), lambda: export(functools.partial(pd.DataFrame.to_csv, index=False)), 0)


def command(arguments: str, case: str) -> dict[str, Any]:
    path = written(33, 20_000, 6, True) if "FILE" in arguments else ""
    words = [{"FILE": str(path), "FOLDER": FOLDER.name}.get(word, word) for word in arguments.split()]
    return {"case": case} | harness.cold_command(words)


def jobs() -> Iterator[tuple[str, Callable[..., Job], tuple[Any, ...]]]:
    for m, n in [(1, 1), (1, 2048), (2, 257), (3, 7), (20, 33)]:
        yield f"limits: nine laws m={m} n={n}", law_mean, (f"{LAWS} norm distance", spikes(m), n)
    yield "limits: sine_distance m=7 n=2048 samples=3e5", law_mean, ("sine_distance", spikes(7), 2048, 300_000)
    yield "limits: skewed m=3 n=2048", law_mean, ("angle", spikes(3, scores=S.ChiSquare(3)), 2048)
    for m, n in [(1, 7), (7, 33), (20, 33)]:
        yield f"limits: multivariate t m={m} n={n}", law_mean, ("angle", spikes(m, scores=S.MultivariateT(5)), n)
    for m, n in [(1, 7), (2, 33), (3, 257)]:
        for method in ("pdf", "logpdf", "cdf", "ppf", "rvs"):
            for size in (1, 10**6, 10**7)[: 3 if (m, method) == (2, "pdf") else 2]:
                yield f"limits: {method} m={m} n={n} at {size:.0e}", law_method, (method, m, n, size)
    for name, m, size in [("wishart_eigenvalues", 2, 10**6), ("canonical_angles", 3, 10**4)]:
        yield f"limits: {name} pdf m={m} at {size:.0e}", joint_density, (name, m, 33, size)
        yield f"limits: {name} rvs m={m} at 1e+06", joint_draws, (name, m, 33, 10**6)
    for n in (7, 257):
        yield f"limits: rescaled_angle n={n}", against_goe, (n,)
    for d in (257, 10**7):
        yield f"limits: finite d={d:.3g}", finite_d, (d,)
    for n in (7, 257, 2048):
        yield f"estimators n={n}", estimators, (n,)
    for n, d in [(3, 9), (7, 10**6), (257, 256), (257, 257), (257, 10**5), (2048, 33), (2048, 5000)]:
        yield f"dual_pca n={n} d={d:.3g}", pca, (n, d)
    for shape in [(7, 33, 6, False), (7, 10**5, 17, False), (33, 7000, 6, True), (33, 70_000, 6, True)]:
        yield "read_matrix n={} d={:.3g} digits={} tall={}".format(*shape), reading, shape
    for shape in [(7, 33, 1, True), (33, 10**5, 2, False), (33, 3000, 20, True), (257, 3000, 3, True)]:
        yield "fit n={} d={:.3g} m={} given={}".format(*shape), fitting, shape
    for m, angle, count in [(1, 0.0625, 200), (7, 0.06, 5000)]:
        yield f"plan m={m} angle={angle}", planning, (m, angle, count)
    for shape in [(7, 3, 1), (7, 33, 10**4), (7, 100, 33)]:
        yield "study n={} cells={} replicates={}".format(*shape), studying, shape
    for call in ("open_study", "summarize", "rates", "export"):
        for cells, replicates in [(257, 33), (7, 10**5)]:
            yield f"{call} cells={cells} replicates={replicates}", on_study, (call, cells, replicates)


def cases() -> Iterator[tuple[str, Any]]:
    for case, make, arguments in jobs():
        yield case, functools.partial(measure, functools.partial(make, *arguments))
    for arguments in ("fit FILE", "plan --sigma2 4,1 --d 1e6 --angle 0.2", "figures --out FOLDER"):
        yield f"hdlss {arguments}", functools.partial(command, arguments)


if __name__ == "__main__":
    harness.main("calls", cases)
