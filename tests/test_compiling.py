"""When a job is compiled, what is compiled again, and the kernels on disk."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import textwrap

import jax
import numpy as np
import pytest

import hdlss_jax as hd
from hdlss_jax.backend import disk_cache, executables
from hdlss_jax.engine import costs, steps
from hdlss_jax.engine.draw import _segment

M, S, T = hd.SpikedModel, hd.scores, hd.tails
KEYS = np.arange(4, dtype=np.uint32).reshape(2, 2)


@contextlib.contextmanager
def compilations():
    names = []

    def listener(event, _, fun_name=None, **__):
        if "backend_compile" in event:
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "hdlss_jax" / "kernels"


def fresh_kernel(n=3, law=None):
    """A small kernel's result as a new process would get it, and whether that took compiling."""
    with compilations() as names:
        z = executables.Kernel(_segment, (law or S.Uniform(), n, 32), jax.devices()[0])(KEYS, 0)
    return np.asarray(z), bool(names)


def python(program):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, timeout=120)


def test_small_jobs_compile_nothing():
    with compilations() as names:
        for model in (M(), M((3, 2, 1), scores=S.MultivariateT(5)), M(tail=T.Toeplitz(0.5), scores=S.Laplace())):
            result = hd.simulate(model, n=11, d=500, replicates=300, seed=0, keep=["scores"])
            assert (result.limit.angles.shape, result.compiled) == ((300, model.m), False)
        hd.study(M(), n=[13, 20, 40], d=[1e3, 1e6], seed=0)
        hd.draw(M(), n=5, d=1000, seed=0)
    assert not names


@pytest.mark.parametrize("method", ["stream", "exact"])
def test_new_numbers_compile_nothing(method):
    def simulate(sigma2, alpha, d, replicates, seed):
        model = M(sigma2, alpha, sigma2 / 2, tail=T.PowerLaw(alpha / 4) if method == "stream" else T.Flat())
        assert hd.simulate(model, n=6, d=d, replicates=replicates, seed=seed, compile=True).limit is not None

    simulate(1.0, 1.0, 100_000, 3, 0)
    with compilations() as names:
        simulate(5.0, 3.0, 123_456, 41, 2**40)
        assert not names
        jax.jit(lambda x: x + 1)(1.0)
        assert names


def test_a_long_job_or_a_long_loop_is_compiled_but_a_study_depends_on_itself_alone():
    assert hd.simulate(M(), n=6, d=1e6, replicates=1e6, seed=0).compiled
    costs._spent_in_numpy.clear()
    before = hd.study(M(), n=6, d=1e6, seed=0)
    calls = (hd.simulate(M(1 + i), n=6, d=1e6, replicates=20_000, seed=0).compiled for i in range(200))
    assert 5 < next(i for i, compiled in enumerate(calls) if compiled) < 100
    assert hd.study(M(), n=6, d=1e6, seed=0).identical(before)


def test_an_edited_statistic_compiles_itself_alone(cache, monkeypatch):
    def simulate(fn):
        return hd.simulate(M(), n=3, d=1e6, replicates=9, seed=0, compile=True, statistics={"x": hd.Statistic(fn)})

    simulate(lambda s: s.angles[0])
    monkeypatch.setattr(steps, "draw_batch", None)  # so that tracing the solver again would fail
    with compilations() as names:
        result = simulate(lambda s: s.eigenvalues.sum() / s.trace + s.spike_scores[0, 0] * 0)
    assert len(names) == 1
    np.testing.assert_allclose(result.statistics["x"], 1)


def test_a_new_process_loads_its_kernels_and_gives_the_same_bits(cache):
    program = """
        import hashlib, jax, hdlss_jax as hd
        tell = lambda event, *_, **__: "backend_compile" in event and print("!")
        jax.monitoring.register_event_duration_secs_listener(tell)
        result = hd.simulate(hd.SpikedModel(tau2=0), n=4, d=1e6, components=4, seed=0, compile=True)
        print(result.fallbacks, hashlib.sha256(result.eigenvalues).hexdigest())
    """
    first, second = python(program), python(program)
    assert (first.stderr, second.stderr) == ("", "")
    assert second.stdout.startswith("1000 ")  # each replicate went through LAPACK, which a loaded kernel must find
    assert first.stdout == "!\n" + second.stdout


def test_a_damaged_entry_is_repaired(cache):
    expected, _ = fresh_kernel()
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for damaged in (whole[: len(whole) // 2], b"", whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
        entry.write_bytes(damaged)
        for compiles in (True, False):
            z, compiled = fresh_kernel()
            np.testing.assert_array_equal(z, expected)
            assert compiled == compiles


def test_the_cache_is_bounded_and_drops_what_was_used_longest_ago(cache, monkeypatch):
    fresh_kernel(3)
    (first,) = cache.iterdir()
    fresh_kernel(4)
    for entry in cache.iterdir():
        os.utime(entry, (0, 1 if entry == first else 2))
    fresh_kernel(3)
    monkeypatch.setattr(disk_cache, "LARGEST_SIZE", 2.5 * first.stat().st_size)
    fresh_kernel(5)
    assert [fresh_kernel(n)[1] for n in (3, 5, 4)] == [False, False, True]


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_the_cache_is_private_and_can_be_turned_off(cache):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        fresh_kernel()
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert not cache.exists()
    fresh_kernel()
    assert [path.stat().st_mode & 0o077 for path in (cache, *cache.iterdir())] == [0, 0]
    cache.chmod(0o777)
    assert fresh_kernel()[1]


def test_a_users_own_class_is_never_kept_on_disk(cache):
    @dataclasses.dataclass(frozen=True)
    class Mine(S.Uniform):
        pass

    fresh_kernel(law=Mine())
    assert not list(cache.iterdir())


def test_a_renamed_compiler_option_costs_only_itself(cache, monkeypatch):
    expected, _ = fresh_kernel()
    monkeypatch.setitem(executables.CPU_OPTIONS, "xla_cpu_no_such_option", True)
    np.testing.assert_array_equal(fresh_kernel()[0], expected)
    accepted = [executables._is_accepted(*option, jax.devices()[0]) for option in executables.CPU_OPTIONS.items()]
    assert accepted == [True] * 5 + [False]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_worker_is_refused_at_once_and_a_fresh_one_is_not():
    done = python("""
        import multiprocessing, hdlss_jax as hd
        def work(seed):
            return hd.simulate(hd.SpikedModel(), n=3, d=9, seed=seed).angles.mean()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map(work, [0]) == [work(0)]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work, [0])
    """)
    assert "RuntimeError" in done.stderr.splitlines()[-1]
    assert "'spawn'" in done.stderr.splitlines()[-1]


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
@pytest.mark.parametrize(
    "loses_it",
    [
        "gc.callbacks.append(lambda *_: (gc.callbacks.clear(), signal.raise_signal(2))); gc.collect()",
        "exec('try: signal.raise_signal(2)\\nexcept BaseException: pass')",
        "exec('try: signal.raise_signal(2)\\nexcept BaseException: raise ImportError from None')",
    ],
    ids=["callback", "swallowed", "turned"],
)
def test_ctrl_c_is_not_lost_during_start_up(loses_it):
    done = python(f"""
        import gc, signal, time
        from hdlss_jax.cli import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def command():
            {loses_it}
            for _ in range(1000):
                time.sleep(0.01)
        main.app = lambda *_, **__: command()
        main.main()
    """)
    assert done.returncode == 128 + signal.SIGINT
