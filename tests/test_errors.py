"""Error bars that must not mislead: rare events, infinite variance, NaN, rounding, and how they are printed."""

import math
import subprocess
import sys
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.analysis.tables import with_error
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.moments import eigenvalue_orders, order_from_values

M, S = hd.SpikedModel, hd.scores
OPTIONS = {"n": 10, "d": 1e9, "components": 1, "seed": 4}


def test_a_result_and_a_study_of_one_cell_have_one_table():
    options = OPTIONS | {"components": 3, "statistics": hd.statistics.remark_one(), "replicates": 200}
    result = hd.simulate(M((4, 1)), **options)
    table = hd.summarize(result)
    pd.testing.assert_frame_equal(table, hd.summarize(hd.study(M((4, 1)), **options)), check_like=True, rtol=1e-4)
    row, mean = table.set_index("field").loc["angles[1]"], result.summary().loc["angles[1]", "mean"]
    assert mean.tolist() == row[["mean", "mean_se", "limit", "limit_se"]].tolist()
    assert result.summary().loc["sigma2_interval[1,0]", "mean"].value == pytest.approx(
        result.statistics["sigma2_interval"][:, 1, 0].mean()
    )


def test_a_results_summary_needs_no_large_package():
    program = "import sys, hdlss_jax as hd; hd.simulate(hd.SpikedModel(), n=3, d=9, replicates=9).summary_rows()"
    program += "; print(*{'pandas', 'xarray', 'scipy.stats'} & set(sys.modules), end='')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout == b""


@pytest.mark.parametrize("size", [1, 100])
def test_a_run_does_not_stop_before_a_rare_event_is_seen(size):
    rare = {"rare": hd.Statistic(lambda s: size * jnp.where(s.angles[0] > 0.62, 1.0, 0.0))}
    ds = hd.study(M(), **OPTIONS, statistics=rare, standard_error={"rare": size * 1e-3})
    assert not ds.rare[:256].any()
    truth = size * stats.chi2.cdf(1 / math.tan(0.62) ** 2, 10)
    row = hd.summarize(ds, "rare").iloc[0]
    assert 0 < row.mean_se <= size * 1e-3 and abs(row["mean"] - truth) < 4 * row.mean_se


def test_error_bars_cover_a_rare_event():
    events = np.random.default_rng(0).random((3000, 500)) < 0.004  # two are expected, and 13% of runs see none
    values, se = np.transpose([errors.mean_allowing_rare_events(1.0 * run) for run in events])
    assert np.mean(np.abs(values - 0.004) < 2 * se) > 0.97
    assert math.isnan(errors.mean_allowing_rare_events(np.full(500, 7.0)).se)


def test_a_mean_with_infinite_variance_has_an_infinite_standard_error():
    heavy = M(spike_scores=S.StudentT(2.1))
    result = hd.simulate(heavy, **OPTIONS)
    assert "± inf" in repr(result).splitlines()[2]
    assert result.summary().loc["eigenvalues[0]", "mean"][["se", "limit_se"]].tolist() == [math.inf] * 2
    laws = [S.StudentT(4), S.StudentT(8), S.StudentT(9)]
    ds = hd.study(M(), **OPTIONS | {"d": [1e6, 1e9]}, spike_scores=laws)
    table = hd.summarize(ds.isel(d=0), "eigenvalues")
    assert np.isinf(table.mean_se).tolist() == np.isinf(table.sd).tolist() == [True, False, False]
    assert np.isfinite(table.sd_se).tolist() == [False, False, True]
    assert np.isfinite(table[["50%_se", "bias_se"]]).all(axis=None)  # the error is bounded by the tail's noise
    rates = hd.rates(ds, "eigenvalues").query("measure == 'mean'")
    assert rates.note.tolist() == ["infinite variance", "", ""] and np.isnan(rates.slope.iloc[0])
    with pytest.raises(hd.InputError, match="infinite variance"):
        hd.study(heavy, **OPTIONS, standard_error={"eigenvalues": 1e8})


def test_the_second_eigenvalue_needs_two_large_scores():
    z = np.random.default_rng(0).standard_t(2.5, (200_000, 2, 2))
    second = np.sort(np.linalg.svd(z, compute_uv=False)[:, 1] ** 2)[-200:]
    hill = 1 / np.log(second / second[0]).mean()
    assert eigenvalue_orders("eigenvalues", (1,), 2, S.StudentT(2.5), S.Gaussian()).values == pytest.approx(
        hill, rel=0.2
    )
    assert eigenvalue_orders("eigenvalues", (2,), 2, S.StudentT(2.5), S.Gaussian()).values == math.inf


def test_infinite_variance_is_seen_in_a_statistics_values():
    statistics = {
        "cauchy": hd.Statistic(lambda s: s.spike_scores[0, 0] / s.spike_scores[1, 0], truth=0),
        "square": hd.Statistic(lambda s: s.spike_scores[0, 0] ** 2, truth=1),
    }
    table = hd.summarize(hd.simulate(M(), **OPTIONS, statistics=statistics), statistics).set_index("field")
    assert table.loc["cauchy", ["mean_se", "bias_se", "sd", "rmse"]].tolist() == [math.inf] * 4
    assert table.loc["square", "mean_se"] == pytest.approx((2 / 1000) ** 0.5, rel=0.2)


@pytest.mark.parametrize(
    ("law", "low", "high"),
    [(stats.cauchy(), 0.98, 1), (stats.pareto(1.5), 0.75, 1), (stats.norm(), 0, 0), (stats.chi2(1), 0, 0.01)],
)
def test_how_often_a_thousand_values_are_judged_to_have_infinite_variance(law, low, high):
    assert low <= np.mean([order_from_values(x) <= 2 for x in law.rvs((200, 1000), random_state=0)]) <= high


def test_replicates_that_are_nan_are_counted_and_left_out():
    statistics = {
        "root": hd.Statistic(lambda s: jnp.sqrt(s.angles[0] - 0.3), truth=0.2),
        "never": hd.Statistic(lambda s: jnp.sqrt(-s.eigenvalues[0]) * jnp.ones(2)),
    }
    ds = hd.study(M(), **OPTIONS | {"d": [1e6, 1e9]}, statistics=statistics)
    table, x = hd.summarize(ds.isel(d=1)).set_index("field"), ds.root.values[:, 1]
    absent = np.sum(ds.angles.values[:, 1] < 0.3)
    assert table.missing.to_dict() == {
        "eigenvalues[0]": 0,
        "angles[0]": 0,
        "root": absent,
        "never[0]": 1000,
        "never[1]": 1000,
    }
    assert table.loc["root", ["mean", "mean_se", "50%"]].tolist() == pytest.approx(
        [np.nanmean(x), stats.sem(x, nan_policy="omit"), np.nanmedian(x)]
    )
    rate = hd.rates(ds, "root").iloc[0]
    assert abs(rate.slope) < 4 * rate.se and "are NaN" in rate.note
    assert hd.simulate(M(), **OPTIONS, statistics=statistics).summary().loc["root", "missing"].value == absent


@pytest.mark.parametrize(("alpha", "d", "slope"), [(3, "1e2:1e8:7", -2.5), (1.5, "1e10:1e18:9", -1)])
def test_rounding_is_not_fitted(alpha, d, slope):
    ds = hd.study(M(alpha=alpha), **OPTIONS | {"d": d})
    rate = hd.rates(ds, "eigenvalues").iloc[0]
    assert rate.slope == pytest.approx(slope, abs=0.03) and "rounding" in rate.note
    lost = ds.isel(d=slice(-3, None))
    assert hd.rates(lost, "eigenvalues").set_index("measure").slope.isna().tolist() == [True, True, False, True]
    row = hd.summarize(lost, "eigenvalues").iloc[-1]
    assert abs(row.bias) < row.bias_se and np.isnan(row.kolmogorov)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (-9.9836, 2.634, "-10.0 (2.6)"),
        (0.9996, 0.026, "1.000 (0.026)"),
        (1.23456, 0.00999, "1.235 (0.010)"),
        (-0.0001, 0.026, "0 (0.026)"),
        (0.0031, 0.026, "0.003 (0.026)"),
        (51211.4, 19.2, "51211 (19)"),
        (3.0, math.inf, "3 (inf)"),
    ],
)
def test_an_estimate_is_rounded_to_its_standard_error(value, error, text):
    assert with_error(value, error) == text


def test_an_estimate_and_its_error_end_at_the_same_digit():
    rng = np.random.default_rng(0)
    for value, error in 10 ** (
        rng.integers(-9, 9, (2000, 1)) + [1, 0] * rng.integers(0, 5, (2000, 1)) - rng.random((2000, 2)) ** 4
    ):
        shown, shown_error = (Decimal(part.strip("()")) for part in with_error(value, error).split())
        assert shown.as_tuple().exponent == shown_error.as_tuple().exponent
        assert abs(float(shown) - value) <= 0.051 * float(shown_error)
