"""`hdlss bench`: its record, its checks, its comparison and its plot. No test depends on a speed."""

import contextlib
import copy
import dataclasses
import io
import json
import pkgutil

import jax
import numpy as np
import pytest

from hdlss_jax.bench import compare, stages, suite, timing
from hdlss_jax.cli.main import run
from hdlss_jax.plots.bench import bench_figure

N, D = 4, 70_000
STAGES = ["draw", "gram", "eigensolve", "stream", "exact", "all-components", "three-spikes", "study"]
CPU = jax.devices("cpu")[0]


def in_numpy_unless_long(call):
    """The whole jobs are tested elsewhere, and would take most of this file's time to compile."""
    return lambda *args, **options: call(*args, **options | {"compile": options.get("method") == "stream"})


@pytest.fixture(scope="module", autouse=True)
def little_compiling():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("hdlss_jax.bench.stages.simulate", "hdlss_jax.studies.run.study"):
            patch.setattr(name, in_numpy_unless_long(pkgutil.resolve_name(name)))
        yield


@pytest.fixture(scope="module")
def record():
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert run(["bench", "--quick", "--device", "cpu", "--n", "4,4", "--d", "7e4", "--json"]) == 0
    return json.loads(output.getvalue())


def save(path, record):
    path.write_text(json.dumps(record))
    return str(path)


def test_the_record_is_complete(record):
    assert [(row["stage"], row["n"], row["d"]) for row in record["rows"]] == [(stage, N, D) for stage in STAGES]
    assert record["versions"]["jax"] == jax.__version__
    assert record["hardware"]["platform"] == "cpu"
    assert set(record["ceilings"]) == {"words", "bytes", "float32", "float64"}
    for row in record["rows"]:
        rates = row["replicates_per_s"]
        assert row["correct"]
        assert 0 < rates[0] <= rates[1] <= rates[2]
        assert (
            row["first_call_s"] >= row["compile_s"] >= 0 and row["peak_bytes"] > 2**20 and row["share_of_ceiling"] > 0
        )
        if row["stage"] in ("draw", "gram", "stream"):
            assert row["entries_per_s"] == pytest.approx([rate * N * D for rate in rates])
    assert record["rows"][3]["kernel_reason"] == "the device is not a GPU"


def test_rates_and_compile_time_follow_the_clock(monkeypatch):
    now = [0.0]

    def work(count):
        now[0] += count / 1024 + 2 * (now[0] == 0)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    (timed,) = timing.time_together([timing.Work(work, 4)], CPU, 0.5, 3)
    assert (timed.compile_seconds, timed.count, timed.rates(10)) == (2, 512, [10240] * 3)
    assert timing.time_together([timing.Work(work, 4, 10)], CPU, 0.5, 1)[0].count == 8


def scaled(factor):
    return lambda result: dataclasses.replace(result, eigenvalues=result.eigenvalues * factor)


@pytest.mark.parametrize(
    ("make", "spoil"),
    [
        (stages.draw_stage, lambda sums: sums * 1.02),
        (stages.gram_stage, lambda grams: np.asarray(grams).astype(np.float16)),
        (stages.eigensolve_stage, lambda fields: {"eigenvalues": np.asarray(fields["eigenvalues"]) * (1 + 1e-6)}),
        (lambda *shape: stages.stream_stage(*shape, "auto"), scaled(1 + 1e-4)),
        (stages.exact_stage, scaled(1.1)),
        (stages.exact_stage, scaled(np.nan)),
        (lambda *shape: stages.exact_stage(*shape, m=3, every=True), scaled([1, 1, 1, 1.01])),
        (lambda *shape: stages.study_stage(*shape, "auto"), lambda ds: ds.assign(eigenvalues=ds.eigenvalues * 1.001)),
    ],
)
def test_each_check_catches_a_wrong_result(make, spoil):
    stage = make(N, D, CPU)
    result = stage.work.run(stage.work.least)
    assert stage.error(result) <= 1
    assert not stage.error(spoil(result)) <= 1


def test_the_table_and_the_status_show_a_failed_check(record, monkeypatch, capsys, tmp_path):
    failed = copy.deepcopy(record)
    failed["rows"][1]["correct"] = False
    monkeypatch.setattr("hdlss_jax.bench.run_bench", lambda **_: failed)
    assert run(["bench", "--plot", str(tmp_path / "rates.png")]) == 1
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[-1] for line in lines if line and line[0] in STAGES] == ["ok", "FAILED"] + ["ok"] * 6
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")


def test_comparison(record, tmp_path, capsys):
    first = copy.deepcopy(record)
    for row in first["rows"]:
        row["replicates_per_s"] = [90, 100, 110]
    second = copy.deepcopy(first)
    second["versions"]["jax"], second["rows"][3]["kernel"], second["rows"][4]["n"] = "9.9", "fused", 5
    for row, rates in zip(second["rows"], ([190, 200, 210], [40, 50, 60], [100, 108, 120]), strict=False):
        row["replicates_per_s"] = rates
    assert compare(first, first)["differences"] == []
    files = save(tmp_path / "$a^.json", first), save(tmp_path / "$b^$.json", second)
    assert run(["bench", "--compare", *files, "--json", "--plot", str(tmp_path / "both.svg")]) == 0
    found = json.loads(capsys.readouterr().out)
    verdicts = [(row["ratio"], row["verdict"]) for row in found["rows"]]
    assert verdicts == [(2, "faster"), (0.5, "slower"), (1.08, "same")] + [(1, "same")] * 4
    assert found["differences"] == [
        f"jax differs: {jax.__version__} against 9.9",
        "the kernel differs for stream at n=4, d=70000: xla against fused",
        "exact at n=4, d=70000 is in the first run only",
        "exact at n=5, d=70000 is in the second run only",
    ]
    assert run(["bench", "--compare", *files]) == 0
    assert "Note: jax differs" in capsys.readouterr().out


def test_the_plot_shows_the_medians(record):
    streaming, solving = bench_figure({"one": record}).axes
    medians = [bars.lines[0].get_ydata()[0] for ax in (streaming, solving) for bars in ax.containers]
    draw, gram, solve, stream, *exact, _ = record["rows"]
    expected = [row["entries_per_s"][1] for row in (draw, gram, stream)]
    assert medians == expected + [row["replicates_per_s"][1] for row in (solve, *exact)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--n 1", "n must be at least 2"),
        ("--n 8,many", "--n must be a number"),
        ("--n 50 --d 20", "d=20 must be above n=50"),
        ("--d 1e14", "past the limit"),
        ("--kernel fast", "kernel must be one of"),
        ("--kernel fused --device cpu", "not a GPU"),
        ("--device cpu:99", "does not exist"),
        ("--plot rates.txt", "--plot must be one of"),
        ("--plot missing/rates.png", "--plot must be a file"),
        ("--compare a.json b.json --quick", "takes no"),
        ("--compare missing.json missing.json", "missing.json"),
    ],
)
def test_a_mistake_is_one_line(flags, message, capsys):
    assert run(["bench", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: "[1]",
        lambda record: json.dumps(record)[:-9],
        lambda record: json.dumps(record | {"hardware": None}),
        lambda record: json.dumps(record | {"rows": [record["rows"][0] | {"replicates_per_s": [0, 0, None]}]}),
    ],
)
def test_a_damaged_file_is_refused(record, damage, tmp_path, capsys):
    (tmp_path / "bad.json").write_text(damage(record))
    assert run(["bench", "--compare", save(tmp_path / "good.json", record), str(tmp_path / "bad.json")]) == 2
    assert "bad.json is not the output of hdlss bench" in capsys.readouterr().err


def test_the_fixed_shapes_are_streamed_in_float32():
    assert not any(run.in_float64 for n in suite.SIZES for run in stages.stream_plan(n, suite.DIMENSION).streamed)
