"""Every example runs, and gives the numbers that its source or an independent formula gives."""

import json
import runpy
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import optimize, stats

from hdlss_jax.cli.main import run

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(request, tmp_path, monkeypatch):
    """The variables of the example that the test is named after, once it has run."""
    monkeypatch.chdir(tmp_path)
    yield runpy.run_path(str(EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"), run_name="__main__")
    plt.close("all")


def mean_limit_angle(sigma2, n):
    """Theorem 1 at α = 1 and τ² = 1."""
    return stats.chi2(n).expect(lambda square: np.arctan((sigma2 * square) ** -0.5))


def test_every_example_has_a_test():
    assert all(f"test_{script.stem}" in globals() for script in EXAMPLES.glob("*.py"))


def test_phase_transition(example):
    table, boundary = example["table"], mean_limit_angle(1, 10)
    theorem = [np.pi / 2, np.pi / 2, boundary, 0, 0]
    np.testing.assert_allclose(example["theorem"], theorem, atol=1e-7)
    np.testing.assert_allclose(table.iloc[:, -1], theorem, atol=0.035)
    assert (abs(table.loc[1] - boundary) < 0.01).all()
    assert (np.diff(table.loc[0.75]) > 0).all() and (np.diff(table.loc[1.25]) < 0).all()


def test_growing_n(example):
    spikes, ds = np.array(example["spikes"]), example["ds"]
    paul = np.arccos(np.sqrt(np.maximum(1 - 4 / (spikes - 1) ** 2, 0) / (1 + 4 / (spikes - 1))))
    far = abs(spikes - 3) > 1.2  # from the threshold, where a finite n rounds the corner
    np.testing.assert_allclose(ds.angles.mean("replicate").values.ravel()[far], paul[far], atol=0.08)
    np.testing.assert_allclose(np.interp(spikes, example["grid"], example["angles"])[far], paul[far], atol=0.005)
    assert stats.kstest(example["eigenvalues"].ravel(), example["limit"].bulk.cdf).statistic < 0.01


def test_estimators(example):
    table, d = example["table"], np.array(example["dimensions"])
    errors = (table.to_numpy() - np.column_stack([1 + d**0.25 / 19, np.ones((len(d), 2))])) / table.se.to_numpy()
    assert abs(errors[:, :2]).max() < 4
    assert ((table.iloc[:, 2] > 0.88) & (table.iloc[:, 2] < 1)).all()  # a geometric mean of two χ² variables
    assert "Noise reduction" in Path("estimators.tex").read_text()


def test_score_shrinkage(example):
    table = example["table"]
    np.testing.assert_allclose(table.theory, table.published, atol=0.015)
    assert (abs(table.simulated - table.published) < 0.005 + 4 * table.se).all()


def test_reference_directions(example):
    table, published = example["table"], np.array(list(example["published"].values()))
    assert (abs(table.to_numpy() - published) < 3 * np.hypot(table.se.to_numpy(), [[0.012], [0.006]])).all()


def test_sparse_pca(example):
    table = example["table"]
    plain, sparse = table.to_numpy().T
    assert (abs(plain - mean_limit_angle(0.05, 19)) < 4 * table.se.to_numpy()[:, 0]).all()
    assert sparse[1] < 0.2 and (sparse[:3] < plain[:3]).all() and sparse[3] > plain[3]


def test_data_piling(example):
    *others, negative = example["table"].to_numpy().T
    assert negative[2:].max() < 0.01 < 0.1 < np.min(others) <= np.max(others) < 0.55
    assert (example["table"].se < 0.03).all(axis=None)


def test_own_loop(example):
    expected = optimize.brentq(lambda sigma2: mean_limit_angle(sigma2, 10) - np.radians(20), 0.5, 2, xtol=1e-3)
    assert np.exp(example["log_sigma2"]) == pytest.approx(expected, rel=0.1)


def test_verdict(example):
    fit, logs = example["fit"], example["logs"]
    directions = np.linalg.svd(logs - logs.mean(0), full_matrices=False)[2]
    low, high = fit.angle_intervals.T
    true_angles = np.arccos(abs(np.diag(directions)[:2]))
    assert fit.spikes == 2 and (low < true_angles).all() and (true_angles < high).all()


@pytest.fixture
def commands_run_here(monkeypatch, capsys):
    """`python -m hdlss_jax` in this process, which saves starting Python and JAX again for each command."""

    original = subprocess.check_output

    def check_output(command, **options):
        if command[1:3] != ["-m", "hdlss_jax"]:
            return original(command, **options)
        assert run(command[3:]) == 0
        output = capsys.readouterr().out
        return output if options.get("text") else output.encode()

    monkeypatch.setattr(subprocess, "check_output", check_output)


def test_compare_machines(commands_run_here, example):
    """A record that is compared with itself has the ratio 1 at every stage."""
    rows = [line.split() for line in example["report"].splitlines() if "100000" in line]
    assert len(rows) == 8 and all(row[3] == row[4] and row[5:] == ["1", "same"] for row in rows)
    assert json.loads(Path("laptop.json").read_text()) and plt.imread("machines.png").std() > 0
