"""What clusters add: file systems without locks, memory limits, GPUs bound to tasks, and several processes."""

import errno
import os
import signal
import socket
import subprocess
import sys
import textwrap

import jax
import pytest
import xarray as xr

import hdlss_jax as hd
from hdlss_jax import _checks
from hdlss_jax.engine import hosts
from hdlss_jax.studies import lock

fcntl = pytest.importorskip("fcntl")


def study(replicates=3000, **options):
    return hd.study(hd.SpikedModel(), n=10, d=[1e4, 1e6], components=1, seed=5, replicates=replicates, **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.nc"


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, None], ids=["Lustre", "NFS", "locks kept to one host"])
def poor_locks(request, monkeypatch):
    def flock(*_):
        if request.param:
            raise OSError(request.param, os.strerror(request.param))

    names = (f"node{number}" for number in range(99))
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(socket, "gethostname", lambda: next(names))
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.01)


def test_a_killed_job_does_not_shut_out_its_requeued_self(poor_locks, path):
    marker = path.with_name("study.nc.hdlss-lock")
    with lock.sole_writer(path):
        left_behind = marker.read_bytes()
    marker.write_bytes(left_behind)
    assert study(9, out=path).status == "complete"
    assert list(path.parent.iterdir()) == [path]


def test_a_living_job_shuts_out_another(poor_locks, path, monkeypatch):
    monkeypatch.setattr(lock, "_MISSED_BEATS", 1000)
    with lock.sole_writer(path) as confirm:
        with pytest.raises(hd.InputError, match="another run"), lock.sole_writer(path):
            pass
        confirm()


def test_a_job_that_wakes_to_find_its_place_taken_writes_nothing(poor_locks, path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 1e3)  # as if it were suspended
    monkeypatch.setattr(lock, "_MISSED_BEATS", 0)
    with lock.sole_writer(path) as confirm_first, lock.sole_writer(path) as confirm_second:
        confirm_second()
        with pytest.raises(hd.InputError, match="another run"):
            confirm_first()


@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": 2**28},
        {"cgroup": "5:cpu:/other\n4:memory:/job", "memory/job/memory.limit_in_bytes": 2**28},
        {"cgroup": "4:blkio,memory:/hidden/in/a/container", "memory/memory.limit_in_bytes": 2**28},
    ],
    ids=["version 2", "version 1", "container"],
)
def test_a_result_past_the_control_groups_memory_is_refused(files, tmp_path, monkeypatch):
    for name, text in files.items():
        file = tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    _checks.check_room("half a GiB", 2**26)
    monkeypatch.setattr(_checks, "_ROOT", tmp_path)
    assert _checks.free_memory() == 2**28
    _checks.check_room("an eighth of a GiB", 2**24)
    with pytest.raises(hd.InputError, match="memory"):
        study(10**7)


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({"SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ({"SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "a100:2"}, [0, 1]),
        ({"SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [3]),
        ({"SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_PER_TASK": "1"}, [3]),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "5", "ROCR_VISIBLE_DEVICES": "0,1"}, [1]),
        ({"SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "0", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
        ({"SLURM_LOCALID": "3"}, None),
    ],
)
def test_a_process_asks_only_for_gpus_that_it_sees(variables, gpus, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    hosts.join_cluster()
    assert calls == [{"local_device_ids": gpus}]


WORKER = """
    import sys
    import jax
    from jax._src.lib import _jax
    out, index, address, replicates, pause = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2)
    make = _jax.make_gloo_tcp_collectives  # keep the processes' own traffic on loopback too
    _jax.make_gloo_tcp_collectives = lambda **options: make(**options, hostname="127.0.0.1")
    jax.distributed.initialize(
        address, 2, int(index), cluster_detection_method="deactivate", coordinator_bind_address=address,
        heartbeat_timeout_seconds=15,
    )
    from hdlss_jax.cli.main import run
    from hdlss_jax.engine.driver import Driver
    from hdlss_jax.studies import writing
    writing._COMMIT_SECONDS, append, run_range = 0, writing.FileStore.append, Driver.run
    def pausing(self, batch):
        append(self, batch)
        if self.completed == 1000:
            print("paused", flush=True)
            sys.stdin.readline()
    def telling(self, replicates, advance):
        print("ran", replicates.start, replicates.stop, flush=True)
        return run_range(self, replicates, advance)
    Driver.run = telling
    if pause:
        Driver.few_seconds, writing.FileStore.append = lambda self: 500, pausing
    flags = "study --n 10 --d 1e4,1e6 --components 1 --seed 5 --distributed --replicates".split()
    sys.exit(run([*flags, replicates, "--out", out]))
"""


@pytest.fixture
def launch(path):
    started = []

    def two_processes(replicates, pause=""):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"JAX_PLATFORMS": "cpu"}}
        for index in "01":
            command = [sys.executable, "-c", textwrap.dedent(WORKER), path, index, address, str(replicates), pause]
            started.append(subprocess.Popen(command, text=True, **options))
        return started[-2:]

    yield two_processes
    for process in started:
        process.kill()
        process.communicate()


def test_two_processes_stop_on_sigterm_and_then_share_what_is_left(launch, path):
    first, second = launch(3000, "pause")
    assert "paused\n" in iter(first.stdout.readline, "")
    with pytest.raises(hd.InputError, match="another run"):
        study(out=path)
    second.terminate()
    assert second.wait(10) == -signal.SIGTERM
    first.communicate("\n", timeout=120)
    assert first.returncode  # the loss of one stops the other
    with pytest.warns(UserWarning, match="partial: 1000 of"):
        hd.open_study(path)

    resumed = launch(3001)
    printed = [process.communicate(timeout=120)[0] for process in resumed]
    assert [process.returncode for process in resumed] == [0, 0]
    assert "ran 1000 2000\n" in printed[0] and "ran 2000 3001\n" in printed[1]
    xr.testing.assert_allclose(hd.open_study(path), study(3001), rtol=1e-9)
