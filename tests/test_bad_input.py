import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hdlss_jax as hd

M, S, T = hd.SpikedModel, hd.scores, hd.tails


def run(model=None, **options):
    return hd.simulate(model or M(), **{"n": 5, "d": 100, "seed": 0} | options)


CASES = [
    ("sigma2", lambda: M(-1)),
    ("sigma2", lambda: M((1, np.nan))),
    ("sigma2", lambda: M("4")),
    ("sigma2", lambda: M(np.ones((2, 2)))),
    ("sigma2", lambda: M((1, 2))),
    ("alpha", lambda: M(alpha=(1, 2))),
    ("alpha", lambda: M((2, 1), alpha=(3, 2, 1))),
    ("alpha", lambda: M(alpha=np.inf)),
    ("alpha", lambda: run(M(alpha=100))),
    ("tau2", lambda: M(tau2=-1)),
    ("tau2", lambda: M(tau2=np.nan)),
    ("tail", lambda: M(tail=T.Flat)),
    ("scores", lambda: M(scores="gaussian")),
    ("spike_scores", lambda: M(spike_scores=3)),
    ("df", lambda: S.MultivariateT(2)),
    ("df", lambda: S.StudentT(2)),
    ("df", lambda: S.ChiSquare(0)),
    ("block", lambda: S.BlockT(5, 0.5)),
    ("fn", lambda: S.Custom(lambda u: u)),
    ("fn", lambda: S.Custom(np.log)),
    ("fn", lambda: S.Custom(jnp.sum)),
    ("beta", lambda: T.PowerLaw(1.5)),
    ("beta", lambda: T.PowerLaw(-1)),
    ("rho", lambda: T.Toeplitz(1)),
    ("fractions", lambda: T.Steps((2, 1), (0.5, 0.6))),
    ("levels", lambda: T.Steps((2, -1), (0.5, 0.5))),
    ("values", lambda: T.Explicit([1, np.nan])),
    ("d=100", lambda: run(M(tail=T.Explicit([1, 2])))),
    ("model", lambda: run("flat")),
    ("n must", lambda: run(n=2.5)),
    ("n must", lambda: run(n=0)),
    ("n must", lambda: run(n=True)),
    ("n=2049", lambda: run(n=2049)),
    ("n=2", lambda: run(M((3, 2, 1)), n=2)),
    ("d=2", lambda: run(M((3, 2, 1)), d=2)),
    ("d must", lambda: run(d=10.5)),
    ("d must", lambda: run(d=np.inf)),
    ("d=", lambda: run(d=1e19)),
    ("d=.*binned", lambda: run(M(tail=T.PowerLaw(0.5)), d=1e14)),
    ("center", lambda: run(n=1, center=True)),
    ("center", lambda: run(center="no")),
    ("replicates", lambda: run(replicates=0)),
    ("components.*disk", lambda: run(replicates=1e15)),
    ("components.*disk", lambda: run(n=2048, replicates=1e6, components=1, keep=["dual"])),
    ("components", lambda: run(components=5, center=True)),
    ("directions", lambda: run(directions=101)),
    ("seed", lambda: run(seed=-1)),
    ("keep", lambda: run(keep=["loadings"])),
    ("method", lambda: run(method="fast")),
    ("method.*Laplace", lambda: run(M(scores=S.Laplace()), method="exact")),
    ("method.*PowerLaw", lambda: run(M(tail=T.PowerLaw(0.5)), method="exact")),
    ("method.*sixth moment", lambda: run(M(scores=S.StudentT(6)), method="binned")),
    ("tolerance", lambda: run(tolerance=0)),
    ("statistics", lambda: run(statistics={"a": len})),
    ("statistics", lambda: run(statistics={"a": hd.Statistic(lambda s: "text")})),
    ("statistics", lambda: run(statistics={"a": hd.Statistic(lambda s: np.linalg.det(s.dual))})),
    ("sigma2", lambda: run(jax.tree.map(lambda x: -x, M()))),
    ("sigma2", lambda: M(10**400)),
    ("model", lambda: run(jax.tree.map(lambda x: np.ones(2), M()))),
    ("device", lambda: run(device="abacus")),
    ("device", lambda: run(device="cpu:99")),
    ("kernel", lambda: run(kernel="fused", device="cpu")),
    ("threads", lambda: run(threads=0)),
    ("hd.replicate", lambda: jax.jit(lambda s: run(M(s)))(1.0)),
    ("key", lambda: hd.replicate(0, M(), n=5, d=9)),
    ("dtype", lambda: hd.replicate(hd.key(0), M(), n=5, d=9, dtype=int)),
    ("replicate", lambda: hd.key(0, -1)),
    ("lower n or d", lambda: hd.draw(M(), n=2000, d=1e12, seed=0)),
    ("W must", lambda: hd.kernels.decompose(np.ones((3, 1)), np.eye(4))),
    ("chunk_fn", lambda: hd.kernels.gram(lambda rows: rows, 9)),
]


@pytest.mark.parametrize(("words", "call"), CASES)
def test_one_line_names_the_argument(words, call):
    with pytest.raises(ValueError, match=words) as caught:
        call()
    assert isinstance(caught.value, hd.InputError)
    assert "\n" not in str(caught.value)


def test_heavy_tails_are_allowed_where_no_fourth_moment_is_needed():
    assert M(spike_scores=S.StudentT(3)).spike_law.kurtosis == M(scores=S.MultivariateT(3)).scores.kurtosis == np.inf


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the cap")
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("simulate --n 5 --d 9 --replicates 1e8", "memory"),
        ("simulate --n 5 --d 9 --directions 1e5", "limit of 4096"),
        ("study --n 5,5000 --d 9", "limit of 2048"),
        ("study --n 5 --d 1e2:1e19:5", "limit of 1e+18"),
        ("study --n 5 --d 1e2:1e9:500 --alpha 0:2:500", "10,000 cells"),
        ("study --n 5 --d 1e2:1e9:100 --alpha 0:2:100 --replicates 1e4", "memory"),
    ],
)
def test_sizes_past_the_limits_are_refused_under_a_memory_cap_before_jax_loads(flags, words):
    program = "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)); sys.modules['jax'] = None"
    command = [sys.executable, "-c", f"{program}; from hdlss_jax.cli.main import main; main()", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
