"""A job on a card from draw to result, with the CPU posing as the card."""

import itertools

import numpy as np
import pytest
from cards import card, pose_as_a_card
from oracles import assert_matches_brute_force

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.engine import batches, costs, on_card, streams
from hdlss_jax.engine.card_steps import card_constants
from hdlss_jax.engine.driver import Cell, Driver
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.engine.schedule import Schedule
from hdlss_jax.engine.selection import STAYS_ON_HOST
from hdlss_jax.engine.streams import stream_for

M, S, T = hd.SpikedModel, hd.scores, hd.tails
SIGNS = M(scores=S.Rademacher())
SMALL = {"n": 4, "d": 7, "seed": 1, "replicates": 70, "batch_size": 32}  # most of these have ties or null components


@pytest.fixture(autouse=True)
def posing(monkeypatch):
    pose_as_a_card(monkeypatch)


def test_the_host_finishes_what_the_card_cannot_and_each_batch_is_one_copy(monkeypatch):
    copies, to_host = [], on_card.to_host
    monkeypatch.setattr(on_card, "to_host", lambda x: copies.append(x.shape) or to_host(x))
    result = hd.simulate(SIGNS, compile=True, **SMALL)
    x = hd.draw(SIGNS, n=4, d=7, seed=1, replicate=range(70))
    np.testing.assert_allclose(result.eigenvalues, np.linalg.svd(x, compute_uv=False) ** 2 / 4, rtol=1e-9, atol=1e-12)
    assert 0 < result.fallbacks < 70
    assert [shape for shape in copies if len(shape) == 1] == [(32 * 16,)] * 3


def test_a_study_with_statistics_and_a_solver_that_stays_on_the_host():
    statistics = {"second": hd.Statistic(lambda s: s.eigenvalues[1], truth=1.0)}
    model, options = SIGNS, SMALL | {"d": [7, 9], "components": 1}
    found, expected = (hd.study(model, statistics=statistics, compile=x, **options) for x in (True, False))
    for name in ("second", "truth_second", "eigenvalues", "limit_angles"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-9, atol=1e-12)
    wide = hd.simulate(M(tail=T.PowerLaw(0.5)), n=3, d=9, directions=4, replicates=3, seed=1, compile=True)
    assert wide.solver == "svd"
    assert_matches_brute_force(wide, 2)


def test_a_job_with_no_pca():
    for model in (SIGNS, M((2, 1))):
        found, expected = (hd.geometry.simulate(model, compile=x, **SMALL).distances for x in (True, False))
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-7)


def test_a_replicate_that_the_host_cannot_finish_is_an_error():
    plan = make_plan(SIGNS, n=4, d=7)
    driver = Driver(
        [Cell(plan, parameters(SIGNS)._replace(sigma2=np.full((1, 1), np.inf)))], 1, compile=True, batch_size=32
    )
    with pytest.raises(FloatingPointError, match="replicate 5 of seed 1"):
        list(driver.run(range(5, 9)))


def test_the_measured_pace_changes_the_blocks_and_no_digit(monkeypatch):
    monkeypatch.setattr(costs, "SLOWEST_CARD", 2e-6)  # so that four replicates fill a block
    monkeypatch.setitem(streams._CHUNK_ENTRIES, "gpu", 2**12)  # and a launch
    runs = []
    for elapsed in (1e9, 1e-9):
        record = Schedule.record
        with monkeypatch.context() as patch:
            patch.setattr(Schedule, "record", lambda self, task, _, f=record, x=elapsed: f(self, task, x))
            model = M(tail=T.PowerLaw(0.5))
            driver = Driver([Cell(make_plan(model, n=2, d=2000), parameters(model))], 1, compile=True, replicates=200)
            runs.append([fields["eigenvalues"] for _, (fields,) in driver.run(range(150))])
    assert len(runs[0]) > len(runs[1])
    np.testing.assert_array_equal(*map(np.concatenate, runs))


@pytest.mark.parametrize("rate", [1e10, 7e10, 1e12])  # entries a second: a slow card, and both kernels on an H100
@pytest.mark.parametrize("d", [10**6, 10**9])
def test_checkpoints_and_tasks_follow_the_rate(rate, d):
    plan = make_plan(M(), n=20, d=d, method="stream")
    schedule = Schedule([plan], card(), on_card=True, threads=4, replicates=10**7)
    for block in itertools.islice(schedule.blocks(range(10**7)), 3):
        tasks = list(schedule.tasks(block))
        seconds = [len(task.part) * (task.stop - task.start) * 20 / rate for task in tasks]
        assert sum(seconds) == pytest.approx(len(block) * (d - 1) * 20 / rate)
        assert sum(seconds) < 30 and max(seconds) < 1
        for task, elapsed in zip(tasks, seconds, strict=True):
            schedule.record(task, elapsed)
    assert sum(seconds) > 5 or len(block) == schedule.streamings[plan].batch


def test_a_small_job_stays_on_the_host_and_a_large_one_does_not():
    def driver(replicates, **options):
        return Driver(
            [Cell(make_plan(M(), n=20, d=1e6), parameters(M()))], 0, replicates=replicates, threads=16, **options
        )

    assert hd.simulate(M(), n=20, d=1e6).kernel_reason == STAYS_ON_HOST.reason
    jobs = driver(1000), driver(10**6), driver(10**9), driver(10**9, compile=False), driver(10, device="cpu")
    assert [job.cells[0].plan.solver.processor for job in jobs] == ["numpy", "cpu", "gpu", "numpy", "gpu"]


def test_batches_fit_the_job_in_a_few_sizes():
    plan = make_plan(M((1,) * 7), n=20, d=10)
    sizes = {count: batches.card_solver(plan, card(), count).batch for count in map(int, np.geomspace(1, 1e9, 99))}
    assert len(set(sizes.values())) <= len(batches.SIZE_CLASSES)
    assert all(min(count, 2**16) <= size <= 8 * count for count, size in sizes.items())


@pytest.mark.parametrize("n", [3, 20, 256, 2048])
@pytest.mark.parametrize(("method", "d"), [("exact", 10**6), ("stream", 5000), ("stream", 10**9)])
def test_batches_shrink_to_fit_the_card(n, method, d):
    plan = make_plan(M((2, 1)), n=n, d=d, method=method)
    memories = (140, 6, 3, 0.02)
    sizes = [batches.card_solver(plan, card(gibibytes=size), 10**9).batch for size in memories]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > sizes[-1] >= 1
    for batch, size in zip(sizes, memories, strict=True):
        assert batch == 1 or 16 * 8 * n * n * batch <= size * 2**30
        if plan.streamed:
            assert batch % stream_for(plan, batch, "gpu").tiling.replicates == 0


def test_a_card_gets_every_wishart_term_and_few_blank_ones():
    for tolerance in (1e-2, 1e-5, 1e-7):
        plan = make_plan(M(tail=T.PowerLaw(0.5)), n=5, d=1e9, method="binned", tolerance=tolerance)
        dfs = card_constants(plan).wishart_dfs
        assert dfs.sum() == pytest.approx(plan.constants.wishart_dfs.sum(), rel=1e-15)
        assert plan.wishart_terms <= len(dfs) <= 1.5 * plan.wishart_terms


@pytest.mark.parametrize(
    ("module", "command"),
    [("inference.trials", "plan --angle 0.3 --d 1e6"), ("plots.figures", "figures --replicates 9 --out {}")],
)
def test_plan_and_figures_take_a_device(module, command, monkeypatch, tmp_path, capsys):
    def refuse(*_, device, **options):
        raise hd.InputError(f"simulated on {device}")

    monkeypatch.setattr(f"hdlss_jax.{module}.simulate", refuse)
    for device, message in (("cpu:0", "simulated on cpu:0"), ("cpu:99", "does not exist")):
        assert run([*command.format(tmp_path).split(), "--device", device]) == 2
        assert message in capsys.readouterr().err
