"""Stored studies: resuming, extending, refusing, and reading those that are larger than memory."""

import io
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import hdlss_jax as hd
from hdlss_jax.engine.driver import Driver
from hdlss_jax.studies import entries, storage, writing
from hdlss_jax.studies.lock import sole_writer

FORMAT_ONE = Path(__file__).with_name("study_format_1.nc")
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
    put, calls = writing._write_at, []

    def failing(file, offset, data):
        calls.append(offset)
        if len(calls) == 50:
            put(file, offset, bytes(data)[:5])
            raise failure
        put(file, offset, data)

    monkeypatch.setattr(writing, "_write_at", failing)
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
    summary, rates = hd.summarize(unbroken), hd.rates(unbroken)
    monkeypatch.setattr(storage, "_LOADED_BYTES", 0)
    monkeypatch.setattr(storage, "_BLOCK_BYTES", 2**15)
    monkeypatch.setattr(entries, "_PASS_BYTES", 3 * 16 * 3000)  # three entries and their limits
    with study(3000, out=path) as ds:
        assert hd.summarize(ds).equals(summary) and hd.rates(ds).equals(rates)
        assert not any(ds[name].variable._in_memory for name in ds.data_vars)
        for pick in ({"d": 1}, {"replicate": 7, "alpha": 0}, {"replicate": slice(2500, 3, -7), "component": [4, 0]}):
            xr.testing.assert_equal(ds.isel(pick), unbroken.isel(pick))


def test_one_cell_takes_few_reads_and_a_summary_little_memory(path, monkeypatch):
    monkeypatch.setattr(storage, "_LOADED_BYTES", 0)
    monkeypatch.setattr(storage, "_BLOCK_BYTES", 2**17)
    monkeypatch.setattr(entries, "_PASS_BYTES", 2**18)
    study(4000, out=path, d="1e2:1e9:2", alpha="0:2:32", components=1, batch_size=None).close()
    reads = []

    class Counting(io.FileIO):
        def readinto(self, buffer):
            reads.append(len(buffer))
            return super().readinto(buffer)

    with monkeypatch.context() as patch:
        usual = Path.open
        patch.setattr(Path, "open", lambda self, *x, **y: Counting(self) if self == path else usual(self, *x, **y))
        ds = hd.open_study(path)
    with ds:
        reads.clear()
        assert ds.angles.isel(alpha=1, d=1).values.shape == (4000, 1)
        assert 0 < len(reads) < 100  # and not one for each replicate
        for table in (hd.summarize, hd.rates):  # naming them imports their packages, which is not counted
            tracemalloc.start()
            table(ds, "angles")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < (ds.angles.nbytes + ds.limit_angles.nbytes) * 0.6


REWRITES = {
    "trimmed": lambda ds: ds.isel(replicate=slice(5)),
    "sorted": lambda ds: ds.sortby("d", ascending=False),
    "one cell": lambda ds: ds.isel(alpha=[0]),
    "transposed": lambda ds: ds.transpose("replicate", "d", "alpha", ...),
    "replicates reversed": lambda ds: ds.isel(replicate=slice(None, None, -1)),
    "in degrees": lambda ds: ds.assign(angles=np.degrees(ds.angles)),
    "a variable dropped": lambda ds: ds.drop_vars("limit_angles"),
    "no count": lambda ds: ds.drop_vars("completed"),
}


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
def test_a_rewritten_file_opens_but_is_not_resumed(rewrite, path):
    with xr.open_dataset(FORMAT_ONE) as ds:
        rewrite(ds.isel(replicate=[0, 1, 2] * 2).assign(completed=6)).to_netcdf(path, engine="h5netcdf")
    before = path.read_bytes()
    for replicates in (3, 20):
        with pytest.raises(hd.InputError, match="rewritten"):
            study(replicates, out=path)
    assert path.read_bytes() == before
    assert hd.summarize(hd.open_study(path))["mean"].notna().all()


@pytest.mark.parametrize(("name", "values"), [("d", [10**6, 10**4]), ("completed", 4)])
def test_a_file_that_was_edited_in_place_is_not_resumed(name, values, path):
    shutil.copy(FORMAT_ONE, path)
    with h5py.File(path, "r+") as file:
        file[name][...] = values
    with pytest.raises(hd.InputError, match="rewritten"):
        study(9, out=path)


def test_only_a_study_with_a_file_needs_hdf5(path):
    program = "import sys; sys.modules.update(h5py=None, h5netcdf=None)"
    program += "; from hdlss_jax.cli.main import run; flags = 'study --n 5 --d 1e2,1e3 --replicates 9'.split()"
    program += "; print(run(flags), run([*flags, '--out', sys.argv[1]]))"
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert done.stdout.endswith("\n0 2\n") and "pip install h5netcdf h5py" in done.stderr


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
    with sole_writer(path), pytest.raises(hd.InputError, match="another run"):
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
    shutil.copy(FORMAT_ONE, path)
    stored = hd.open_study(path)
    assert dict(stored.angles.sizes) == {"replicate": 3, "alpha": 2, "d": 2, "pair": 1}
    xr.testing.assert_allclose(stored, study(3), rtol=1e-4, atol=1e-7)
    assert hd.rates(stored).query("measure == 'error' and field == 'eigenvalues[0]'").theory.tolist() == [-0.5, -1.5]
    xr.testing.assert_equal(study(9, out=path).isel(replicate=slice(3)), stored)


def test_after_an_upgrade_a_statistic_is_known_by_its_values(path):
    def run(replicates, function):
        return study(replicates, out=path, components=1, batch_size=64, statistics={"x": hd.Statistic(function)})

    first = run(1000, lambda s: s.angles[0] > 0.55)
    with pytest.raises(hd.InputError, match="different statistics"):
        run(1100, lambda s: 2 * s.angles[0] > 1.1)
    with h5py.File(path, "r+") as file:
        del file.attrs["statistics_version"]  # as the first release wrote it
    with pytest.raises(hd.InputError, match="different statistics"):
        run(1100, lambda s: s.angles[0] > 0.56)
    extended = run(1100, lambda s: 2 * s.angles[0] > 1.1)
    xr.testing.assert_equal(extended.isel(replicate=slice(1000)), first)
    np.testing.assert_array_equal(extended.x, extended.angles[..., 0] > 0.55)
