"""Stored studies: resuming, extending, refusing, and several processes."""

import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import hdlss_jax as hd
from hdlss_jax.engine.driver import Driver
from hdlss_jax.studies import storage

OPTIONS = {"n": 10, "d": [1e4, 1e6], "alpha": [1, 2], "seed": 5, "batch_size": 512}


def study(replicates, **options):
    return hd.study(hd.SpikedModel(), replicates=replicates, **OPTIONS | options)


@pytest.fixture(scope="module")
def unbroken():
    return study(3000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.nc"


def test_a_file_holds_the_study_and_more_replicates_extend_it(path, unbroken):
    first = study(100, out=path)
    with xr.open_dataset(path) as plain:
        assert (int(plain.completed), plain.seed, plain.format_version, plain.method) == (100, 5, 1, "exact")
        xr.testing.assert_equal(plain.drop_vars("completed"), first)
        xr.testing.assert_allclose(study(3000, out=path, seed=None), unbroken, rtol=1e-7)
    before = path.read_bytes()
    xr.testing.assert_identical(study(100, out=path), first)
    assert path.read_bytes() == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_an_interrupted_run_keeps_its_replicates_and_resumes(failure, path, unbroken, monkeypatch):
    put, calls = storage._put, []

    def failing(file, offset, data):
        calls.append(offset)
        if len(calls) == 50:
            put(file, offset, data[:5])
            raise failure
        put(file, offset, data)

    monkeypatch.setattr(storage, "_put", failing)
    with pytest.raises((KeyboardInterrupt, OSError)):
        study(3000, out=path)
    with pytest.warns(UserWarning, match="partial"):
        partial = hd.open_study(path)
    done = partial.sizes["replicate"]
    assert 0 < done < 3000
    assert partial.status == f"partial: {done} of 3000 replicates"
    run, asked = Driver.run, []
    monkeypatch.setattr(Driver, "run", lambda self, todo, advance: asked.append(todo) or run(self, todo, advance))
    xr.testing.assert_equal(study(3000, out=path), unbroken)
    assert asked == [range(done, 3000)]


def test_a_study_that_cannot_grow_is_left_whole(path):
    study(10, out=path)
    before = path.read_bytes()
    with pytest.raises(OSError, match="free"):
        study(10**13, out=path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_large_study_is_read_as_it_is_used(path, unbroken, monkeypatch):
    monkeypatch.setattr(storage, "_IN_MEMORY", 0)
    with study(3000, out=path) as ds:
        assert not ds.angles.variable._in_memory
        assert hd.summarize(ds).equals(hd.summarize(unbroken))


def test_other_studies_foreign_files_and_second_writers_are_refused(path):
    def with_statistic(offsets):
        return {"statistics": {"shifted": hd.Statistic(lambda s: (s.eigenvalues + offsets).sum())}}

    study(10, out=path, **with_statistic(np.arange(10.0)))
    before = path.read_bytes()
    changes = [
        ("seed", {"seed": 6}),
        ("d", {"d": [1e4, 1e7]}),
        ("tau2", {"tau2": 2}),
        ("statistics", with_statistic(np.ones(10))),
    ]
    for word, change in changes:
        with pytest.raises(hd.InputError, match=f"different {word};"):
            study(20, out=path, **with_statistic(np.arange(10.0)) | change)
    link = path.with_name("link.nc")
    link.symlink_to(path)
    with storage.filelock.FileLock(f"{path}.hdlss-lock"), pytest.raises(hd.InputError, match="another run"):
        study(20, out=link, **with_statistic(np.arange(10.0)))
    study(10, out=path, **with_statistic(np.arange(10.0)))  # a new function that computes the same is accepted
    assert path.read_bytes() == before

    xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    for foreign in (path.read_bytes(), b"notes", b"", before[:3000]):
        path.write_bytes(foreign)
        for call in (lambda: study(10, out=path), lambda: hd.open_study(path)):
            with pytest.raises(hd.InputError, match="not a study"):
                call()
        assert path.read_bytes() == foreign


def test_format_one_opens_and_extends(path):
    shutil.copy(Path(__file__).with_name("study_format_1.nc"), path)
    stored = hd.open_study(path)
    assert dict(stored.angles.sizes) == {"replicate": 3, "alpha": 2, "d": 2, "pair": 1}
    xr.testing.assert_allclose(stored, study(3), rtol=1e-4, atol=1e-7)
    xr.testing.assert_equal(study(9, out=path).isel(replicate=slice(3)), stored)


WORKER = """
    import sys, time
    import jax
    out, index, port, hang = sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4] == "hang"
    jax.config.update("jax_num_cpu_devices", 2)
    if port:
        from jax._src.lib import _jax
        make = _jax.make_gloo_tcp_collectives  # keep the processes' own traffic on loopback too
        _jax.make_gloo_tcp_collectives = lambda **options: make(**options, hostname="127.0.0.1")
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address,
            heartbeat_timeout_seconds=30,
        )
    from hdlss_jax.cli.main import run
    from hdlss_jax.engine.schedule import Schedule
    from hdlss_jax.linalg import policy
    policy._LARGEST_BATCH = 512
    from hdlss_jax.studies import storage
    storage._COMMIT_SECONDS, Schedule.few_seconds, append = 0, lambda self: 512, storage.FileStore.append
    def telling(self, arrays):
        append(self, arrays)
        print("stored", flush=True)
        hang and sys.stdin.readline()
    storage.FileStore.append = telling
    flags = "study --n 10 --d 1e4,1e6 --alpha 1:2:2 --seed 5 --replicates 3000 --out".split()
    sys.exit(run([*flags, out] + ["--distributed"] * bool(port)))
"""


def launch(path, count, mode):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1]) if count > 1 else ""
    command = [sys.executable, "-c", textwrap.dedent(WORKER), str(path)]
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "env": os.environ | {"JAX_PLATFORMS": "cpu"},
    }
    return [subprocess.Popen([*command, str(i), port, mode], **pipes) for i in range(count)]


def test_two_processes_of_two_devices_survive_the_loss_of_one(path, unbroken):
    processes = launch(path, 2, "hang")
    try:
        assert "stored\n" in iter(processes[0].stdout.readline, "")
        with pytest.raises(hd.InputError, match="another run"):
            study(3000, out=path)
        processes[1].kill()
        processes[0].communicate("\n" * 9, timeout=120)
        assert processes[0].returncode
        with pytest.warns(UserWarning, match="partial: 1024 of"):
            hd.open_study(path)

        processes += launch(path, 1, "hang")
        assert processes[2].stdout.readline() == "stored\n"
        processes[2].kill()
        processes[2].communicate()
        with pytest.warns(UserWarning, match="partial: 1536 of"):
            hd.open_study(path)

        processes += launch(path, 2, "finish")
        for process in processes[3:]:
            process.communicate(timeout=120)
            assert process.returncode == 0
        xr.testing.assert_equal(hd.open_study(path), unbroken)
    finally:
        for process in processes:
            process.kill()
