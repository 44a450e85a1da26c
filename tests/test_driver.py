"""What the driver promises: the same values however the work is cut, and few compilations."""

import json
import pickle
import re
import signal
import subprocess
import sys
import textwrap

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import FIELDS

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.engine import costs, progress

M, S, T = hd.SpikedModel, hd.scores, hd.tails
POWER = M(2.0, tail=T.PowerLaw(0.5))


def assert_same(a, b, count, tolerance):
    for name in FIELDS:
        np.testing.assert_allclose(getattr(a, name)[:count], getattr(b, name)[:count], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("model", "d", "tolerance"), [(M(2.0), 10**9, 1e-8), (POWER, 100_000, 1e-6)])
def test_batch_threads_and_count_do_not_change_the_values(model, d, tolerance, compile, monkeypatch):
    options = {"n": 6, "d": d, "seed": 3, "compile": compile}
    first = hd.simulate(model, replicates=37, **options)
    assert_same(first, hd.simulate(model, replicates=5, threads=1, **options), 5, 1e-12)
    monkeypatch.setattr(costs, "task_seconds", lambda on_gpu: 3e-5)  # many tasks to a replicate
    assert_same(first, hd.simulate(model, replicates=7, threads=3, batch_size=3, **options), 7, tolerance)
    assert not np.allclose(first.angles[:5], hd.simulate(model, replicates=5, **options | {"seed": 4}).angles)


def test_the_result_prints_converts_and_pickles():
    result = hd.simulate(M(2.0), n=6, d=1e9, replicates=400)
    again = hd.simulate(M(2.0), n=6, d=1e9, replicates=400, seed=result.seed)
    copy = pickle.loads(pickle.dumps(result))
    assert_same(copy, again, 400, 0)
    assert_same(copy.limit, again.limit, 400, 0)
    assert result.d == 10**9
    assert all(getattr(result, name).dtype == np.float64 for name in FIELDS)
    assert len(repr(result).splitlines()) < 8
    frame = result.to_dataframe()
    np.testing.assert_array_equal(frame["inner_products[3,0]"], result.inner_products[:, 3, 0])
    np.testing.assert_array_equal(frame["limit_angles[0]"], result.limit.angles[:, 0])
    mean = result.summary().loc["angles[0]", "mean"]
    assert mean["se"] == pytest.approx(result.angles.std(ddof=1) / 20)
    assert mean["limit"] == pytest.approx(result.limit.angles.mean())


def test_a_replicate_that_is_not_finite_is_an_error():
    broken = S.Custom(lambda u: jnp.where(abs(u - 0.5) < 1e-5, jnp.nan, jnp.sign(u - 0.5)))
    with pytest.raises(FloatingPointError, match=r"replicate \d+ of seed 0"):
        hd.simulate(M(scores=broken), n=3, d=100_000, replicates=9, seed=0)


def test_progress_shows_time_left_and_advises_on_a_long_stream(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY", 0.0)
    monkeypatch.setattr(progress, "_WORTH_SAVING", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    hd.simulate(POWER, n=6, d=1_000_000, replicates=16, seed=0, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert re.search(r"100%.*left", err)
    assert "'binned'" in err
    hd.simulate(POWER, n=6, d=1_000_000, replicates=1, seed=0)
    assert capsys.readouterr() == ("", "")


def python(program):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_failed_gpu_falls_back_nothing_global_changes_and_ctrl_c_stops_one_huge_replicate():
    process = python("""
        import os, signal, sys
        os.environ.pop("JAX_PLATFORMS", None)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import jax, jax.extend.backend
        def broken():
            raise RuntimeError("no driver")
        jax.extend.backend.register_backend_factory("faulty", broken, priority=900, fail_quietly=False)
        before = dict(jax.config.values), dict(os.environ)
        import hdlss_jax as hd
        from hdlss_jax.engine import driver
        run = driver.Driver.run
        def telling(self, replicates, advance, into):
            assert before == (dict(jax.config.values), dict(os.environ))
            assert not {"pandas", "scipy.stats", "xarray", "matplotlib", "rich", "typer"} & set(sys.modules)
            return run(self, replicates, lambda done: print(done, flush=True), into)
        driver.Driver.run = telling
        hd.simulate(hd.SpikedModel(), n=6, d=1e13, replicates=1, seed=0, method="stream")
    """)
    try:
        progressed = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    finally:
        process.kill()
    assert "The GPU failed to start" in err
    assert "KeyboardInterrupt" in err
    assert 0 < float(progressed) < 1e-4


def test_the_command_gives_the_numbers_of_the_call(capsys):
    flags = "simulate --sigma2 2 --n 6 --d 1e5 --replicates 37 --seed 3 --tail power-law:0.5"
    assert run([*flags.split(), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["summary"]
    expected = hd.simulate(POWER, n=6, d=1e5, replicates=37, seed=3).summary_rows()
    pd.testing.assert_frame_equal(pd.DataFrame(rows), pd.DataFrame(expected), rtol=1e-5)  # one may have been compiled
    assert run(flags.split()) == 0
    assert re.search(r"angles\[0\] +mean +0\.\d+", capsys.readouterr().out)


def test_tails_and_laws_can_be_typed_several_ways(tmp_path):
    from hdlss_jax.cli import options

    (tmp_path / "a,b.txt").write_text("\ufeff1\r\n\r\n2.5\r\n", encoding="utf-8")
    assert options.tail(f"explicit:{tmp_path / 'a,b.txt'}") == T.Explicit([1, 2.5])
    assert options.tail("PowerLaw(2, normalize=False)") == options.tail("power:2,false") == T.PowerLaw(2, False)
    assert options.tail("steps:4/1,0.1/0.9") == T.Steps((4, 1), (0.1, 0.9))
    assert options.law("scores", "Block-T:6,1e3") == S.BlockT(6, 1000)


@pytest.mark.parametrize(
    "flags",
    [
        *("--n x", "--n 2.5", "--sigma2 1,4", "--sigma2 -1", "--sigma2 4,", "--tail nope", "--tail power", "--what"),
        *(
            "--tail explicit:missing.txt",
            "--tail steps:1,2",
            "--scores student-t:2",
            "--method slow",
            "--d 1e19",
            "--seed",
        ),
    ],
)
def test_a_mistake_is_one_line_and_status_two(flags, capsys):
    assert run(f"simulate --n 5 --d 100 {flags}".split()) == 2
    out, err = capsys.readouterr()
    assert not out
    assert len(err.splitlines()) == 1
