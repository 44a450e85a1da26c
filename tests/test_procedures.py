"""Users' ordinary Python on whole and on small data sets."""

import os
import threading

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from test_compiling import compilations

import hdlss_jax as hd
from hdlss_jax._code import code_digest
from hdlss_jax.engine import procedure_driver

M, S, T, P = hd.SpikedModel, hd.scores, hd.tails, hd.Procedure
MEANS = [(0, 0.2), (0, -0.2)]


def run(procedure, model=None, **options):
    options = {"n": 6, "d": 50, "replicates": 8, "seed": 1} | options
    return hd.simulate(model or M(), statistics={"x": procedure}, **options)


def pca(data, center=False):
    x = data.X - center * data.X.mean(0)
    _, sizes, directions = np.linalg.svd(x, full_matrices=False)
    return {"values": sizes[:3] ** 2 / len(x), "cosine": abs(directions[0] @ data.U[0])}


def methods(data):
    machine = SVC(kernel="linear", tol=1e-10).fit(data.X, data.y)
    w = machine.coef_[0]
    return pca(data, center=True) | {
        "svm": machine.decision_function(data.X_test),
        "margin": w @ (data.means[1] - data.means[0]),
        "neighbour": cdist(data.X_test, data.X).argmin(1),
    }


@pytest.mark.parametrize("center", [False, True])
def test_a_procedures_pca_gives_that_replicates_fields_and_compiles_nothing(center):
    with compilations() as names:
        result = run(P(lambda data: pca(data, center)), M((2, 1), vectors=hd.vectors.Sparse(0.5)), center=center)
    assert (result.method, names) == ("stream", [])
    np.testing.assert_allclose(result.statistics["x_values"], result.eigenvalues[:, :3], rtol=1e-10)
    np.testing.assert_allclose(result.statistics["x_cosine"], result.inner_products[:, 0, 0], rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "d"),
    [
        *(
            (M(tail=tail), 200)
            for tail in (T.Flat(), T.PowerLaw(3, False), T.Toeplitz(0.9), T.Steps((9, 0), (0.1, 0.9)))
        ),
        *((M(scores=law), 200) for law in (S.Rademacher(), S.StudentT(3), S.BlockT(5, 7), S.MultivariateT(4))),
        ([M(2), M(1, 0.5, 3)], 200),
        (M(()), 200),
        (M((2, 1), vectors=hd.vectors.Sparse(0.3)), 200),
        (M(), 5),
    ],
)
def test_the_small_and_the_whole_data_set_give_the_same_answers(model, d):
    statistics = {"whole": P(methods), "small": P(methods, invariant=True)}
    options = {"n": (5, 4), "test": (2, 2), "d": d, "replicates": 3, "seed": 0, "center": True}
    found = hd.simulate(hd.Classes(model, MEANS), statistics=statistics, **options).statistics
    for key in ("values", "cosine", "svm", "margin", "neighbour"):
        np.testing.assert_allclose(found[f"small_{key}"], found[f"whole_{key}"], rtol=1e-4, atol=1e-5, err_msg=key)


def test_on_the_exact_route_the_small_data_set_has_the_law_of_the_whole_one_and_the_fields():
    from scipy import stats

    def products(data):
        x = np.vstack([data.X, data.X_test])
        return np.r_[(x @ x.T)[np.triu_indices(5)], x @ data.U[1], pca(data)["values"]]

    options = {"model": hd.Classes(M(0.1), MEANS), "n": (2, 1), "test": (1, 1), "d": 14, "replicates": 3000}
    small, whole = run(P(products, invariant=True), **options), run(P(products), **options, seed=2)
    assert (small.method, whole.method) == ("exact", "stream")
    assert stats.ks_2samp(small.statistics["x"], whole.statistics["x"]).pvalue.min() > 1e-4
    np.testing.assert_allclose(small.statistics["x"][:, -3:], small.eigenvalues, rtol=1e-9)


def test_variance_is_exact_in_either_basis():
    def spread(data):
        w = data.X[0] - data.X[-1]
        return [data.variance(w), data.variance(w, 0), data.variance(w, y=1), data.variance(data.U)[0]]

    classes, options = hd.Classes([M(2), M(1, tau2=3)], MEANS), {"n": (2, 4), "method": "stream"}
    x = hd.draw(classes, n=(2, 4), d=50, seed=1, replicate=7)
    own = [(x[0] - x[-1]) ** 2 @ model.eigenvalues(50, 50) for model in classes.models]
    for invariant in (False, True):
        found = run(P(spread, invariant=invariant), classes, **options).statistics["x"][7]
        np.testing.assert_allclose(found, [own[0] / 3 + 2 * own[1] / 3, *own, 200 / 3])
    with pytest.raises(hd.InputError, match="flat tail"):
        run(P(lambda data: data.variance(data.U[0]), invariant=True), M(tail=T.PowerLaw(0.5)))


@pytest.mark.parametrize("d", [50, 1e15])
@pytest.mark.parametrize(
    "fn",
    [
        lambda data: np.sum(data.X**2) / data.X.shape[1],
        lambda data: np.abs(data.X).sum(),
        lambda data: np.sum(data.X.var(0) > data.X.var(0).mean()),
        lambda data: np.linalg.norm(data.X / (data.X.std(0) + 1), 2),
        lambda data: data.X.mean(0),
        lambda data: data.X[0, 0],
    ],
)
def test_a_false_claim_of_invariance_is_refused(fn, d):
    with pytest.raises(hd.InputError, match="not invariant"):
        run(P(fn, invariant=True), d=d)


def test_true_claims_pass_at_any_d_with_rounding_counts_and_randomness():
    def several(data):
        error = 1 - SVC(kernel="linear").fit(data.X, data.y).score(data.X_test, data.y_test)
        chosen = data.rng.permutation(len(data.X))[:4]
        return {"error": error, "last": np.linalg.svd(data.X[chosen], compute_uv=False)[-1]}

    statistics = {"x": P(several, invariant=True)}
    two = hd.Classes(M(1.0), [(0, 0.1), (0, -0.1)])
    ds = hd.study(two, n=(10, 10), test=(20, 20), d=[1e2, 1e8, 1e15], seed=0, replicates=9, statistics=statistics)
    assert 0 < ds.x_error.mean() < 0.5
    assert run(P(lambda data: np.linalg.svd(data.X)[1], invariant=True), M(1, 3), d=1e12).statistics["x"].all()


def sometimes(data):
    if data.X[0, 0] > 0:
        raise ZeroDivisionError("no luck")
    return data.X[0, 0]


def test_a_failure_is_counted_shown_and_can_be_replayed():
    with pytest.warns(RuntimeWarning, match=r"failed on \d+ of 40 data sets.*no luck") as caught:
        result = run(P(sometimes), replicates=40)
    first = hd.draw(M(), n=6, d=50, seed=1, replicate=range(40))[:, 0, 0]
    assert result.failures["x"] == dict.fromkeys(np.flatnonzero(first > 0), "ZeroDivisionError: no luck")
    np.testing.assert_array_equal(result.statistics["x"], np.where(first > 0, np.nan, first))
    assert result.summary().loc["x", "missing"].value == np.sum(first > 0)
    with pytest.raises(ZeroDivisionError):
        sometimes(eval(str(caught[0].message).rpartition(" on ")[2], {"hd": hd, "model": M()}))
    with pytest.warns(RuntimeWarning):
        ds = hd.study(M(), n=6, d=[50, 60], seed=1, replicates=40, statistics={"x": P(sometimes)})
    np.testing.assert_array_equal(ds.failed_x.sel(d=60), first > 0)
    assert hd.summarize(ds, "x").missing.tolist() == [np.sum(first > 0)] * 2


@pytest.mark.parametrize(
    ("procedure", "options", "words"),
    [
        (P(lambda data: 1 / 0), {"replicates": 1e6}, "first 50 data sets.*ZeroDivisionError"),
        (P(lambda data: None), {}, "must return"),
        (P(lambda data: "text"), {}, "must return"),
        (P(lambda data: 1.0, interval=True), {}, "lower, upper"),
        (P(lambda data: [1, 2], truth=[1, 2, 3]), {}, "truth has the shape"),
        (P(lambda data: 1.0), {"method": "exact"}, "invariant=True"),
        (P(lambda data: 1.0), {"d": 1e15}, "invariant=True"),
        (P(lambda data: 1.0), {"d": 1e12}, "memory"),
        (hd.Statistic(lambda s: 2 * np.linalg.det(s.dual)), {}, r"calls np\.linalg\.det; .*hd\.Procedure"),
        (hd.Statistic(lambda s: np.log(s.eigenvalues)), {}, r"calls np\.log; .*hd\.Procedure"),
    ],
)
def test_what_cannot_work_stops_at_once(procedure, options, words):
    with pytest.raises(hd.InputError, match=words):
        run(procedure, **options)


def test_truths_intervals_and_stopping_work_as_for_a_statistic():
    def estimates(data):
        scores = data.X @ data.U[0]
        return {"mean": scores.mean() + np.array([-1.96, 1.96]) * (data.population_eigenvalues[0] / 6) ** 0.5}

    statistics = {
        "ci": P(estimates, truth=0, interval=True, invariant=True),
        "v": P(
            lambda data: np.mean((data.X @ data.U[0]) ** 2) / data.d, lambda data: data.variance(data.U[0]) / data.d
        ),
        "angle": hd.Statistic(lambda s: s.angles[0]),
    }
    ds = hd.study(M(3), n=6, d=20, seed=0, statistics=statistics, standard_error={"v": 0.05})
    table = hd.summarize(ds).set_index("field")
    assert abs(table.coverage["ci_mean"] - 0.95) < 4 * table.coverage_se["ci_mean"]
    assert abs(table.bias["v"]) < 4 * table.bias_se["v"] < 0.2
    np.testing.assert_allclose(ds.angle, ds.angles[:, 0])


def test_procedures_do_not_see_each_others_changes_and_rng_depends_on_the_replicate_alone():
    def spoils(data):
        data.X[:] = data.U[:] = 0
        return data.rng.random()

    statistics = {"a": P(spoils), "b": P(lambda data: [data.rng.random(), data.X.any() and data.U.any()])}
    ds = hd.study(M(), n=3, d=[9, 20], seed=1, replicates=4, statistics=statistics)
    assert (ds.b[..., 1].all(), (ds.a == ds.b[..., 0]).all(), len(np.unique(ds.a))) == (True, True, 4)
    assert hd.data_set(M(), n=3, d=9, seed=1, replicate=3).rng.random() == ds.a[3, 0]


def test_a_long_job_goes_to_other_processes_and_gives_the_same_bits(monkeypatch):
    offset, lock = 3, threading.Lock()
    statistics = {
        "small": P(lambda data: np.linalg.norm(data.X, 2) + offset, invariant=True),
        "whole": P(lambda data: [np.abs(data.X).sum(), os.getpid()]),
    }
    options = {"n": 4, "d": 30, "seed": 0, "replicates": 12, "threads": 2}
    here = hd.simulate(M(), statistics=statistics, **options).statistics
    monkeypatch.setattr(procedure_driver, "POOL_SECONDS", 0)
    there = hd.simulate(M(), statistics=statistics, **options).statistics
    np.testing.assert_array_equal(here["small"], there["small"])
    np.testing.assert_array_equal(here["whole"][:, 0], there["whole"][:, 0])
    assert set(here["whole"][:, 1]) == {os.getpid()}
    assert os.getpid() not in there["whole"][:, 1]
    assert (run(P(lambda data: lock.locked() + os.getpid()), threads=2).statistics["x"] == os.getpid()).all()


def test_a_file_resumes_with_the_same_procedure_or_version_alone(tmp_path, monkeypatch):
    def study(statistic, name, model=None):
        options = {"n": 4, "d": [20, 1e9], "seed": 0, "replicates": 9, "statistics": {"x": statistic}}
        return hd.study(model or M(), out=name and tmp_path / name, **options)

    def length(power, stop=None):
        return P(lambda data: np.linalg.norm(data.X) ** power, invariant=True)

    def interrupted(self, batch, outcomes):
        if batch.replicates.start == 5:
            raise KeyboardInterrupt
        return original(self, batch, outcomes)

    original = procedure_driver.ProcedureDriver._with_outcomes
    with monkeypatch.context() as patch:
        patch.setattr(procedure_driver, "_ROUND_SECONDS", 0)
        patch.setattr(procedure_driver, "_FIRST_ROUND_SECONDS", 0)
        patch.setattr(procedure_driver.ProcedureDriver, "_with_outcomes", interrupted)
        with pytest.raises(KeyboardInterrupt):
            study(length(2), "a.nc")
    with pytest.warns(UserWarning, match="5 of 9"):
        hd.open_study(tmp_path / "a.nc")
    with pytest.raises(hd.InputError, match="different statistics"):
        study(length(3), "a.nc")
    xr.testing.assert_equal(study(length(2), "a.nc"), study(length(2), None))

    for name, make in [
        ("b.nc", lambda x, v: P(lambda _: x, invariant=True, version=v)),
        ("c.nc", lambda x, v: hd.Statistic(lambda _: x, version=v)),
    ]:
        study(make(1.0, "first"), name)
        assert (study(make(2.0, "first"), name).x == 1).all()
        with pytest.raises(hd.InputError, match="different statistics"):
            study(make(1.0, "second"), name)
    laws = [S.Custom(lambda u, c=c: (u - 0.5) * c, version=1) for c in (12**0.5, 3.4641)]
    first, again = (study(length(2), "d.nc", M(spike_scores=law)) for law in laws)
    xr.testing.assert_identical(first, again)


SCRIPT = """
import functools
import numpy as np
from sklearn.svm import SVC
CUT, weights, machine = 0.5, np.arange(2000.0), SVC(C=1)
class Rule:
    def apply(self, x):
        return x > 2
@functools.cache
def helper(k, power=2):
    return helper(k - 1) if k else power
def fn(data):
    return [machine.fit(x * weights) for x in data if Rule().apply(x) in {"a", "b"}], helper(3) + CUT, np.sum
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("def fn(data):", "# A comment.\n\nunused = 1\ndef fn(data):", True),
        *(
            (old, new, False)
            for old, new in [("0.5", "0.6"), ("2000.0)", "2000.0)[::-1]"), ("C=1", "C=2"), ("> 2", ">= 2")]
        ),
        *(
            (old, new, False)
            for old, new in [("power=2", "power=3"), ("+ CUT", "- CUT"), ("np.sum", "np.mean"), ('"b"', '"c"')]
        ),
    ],
)
def test_an_edit_to_anything_that_a_function_reads_changes_its_digest(old, new, same):
    digests = []
    for script in (SCRIPT, SCRIPT.replace(old, new)):
        exec(script, names := {"__name__": "__main__"})
        digests.append(code_digest(names["fn"]))
    assert (digests[0] == digests[1]) == same
