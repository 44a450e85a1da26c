"""Seeded random models. Each solver meets them in NumPy, whose source is that of the compiled code."""

import dataclasses

import numpy as np
import pytest
from oracles import FIELDS

import hdlss_jax as hd

T = hd.tails


def random_model(rng, m, streamed):
    spikes = sorted(
        zip(rng.choice([-1, 0, 0.5, 1, 1, 2, 3], m), rng.choice([0, 1e-6, 1, 1, 50], m), strict=True), reverse=True
    )
    tails = [T.Flat(), T.Steps((10 ** rng.uniform(0, 8), 1, 0), (0.01, 0.59, 0.4))]
    if streamed:
        tails += [T.PowerLaw(rng.uniform(0.1, 9), False), T.Toeplitz(rng.uniform(0.1, 0.999))]
    alpha, sigma2 = zip(*spikes, strict=True)
    return hd.SpikedModel(sigma2, alpha, rng.choice([0, 1e-3, 1, 1, 7]), tails[rng.integers(len(tails))])


@pytest.mark.parametrize(("m", "method"), [(1, "exact"), (2, "exact"), (2, "stream")])
def test_order_ranges_trace_and_scale(m, method, numpy_solver):
    rng, n = np.random.default_rng(m), 6
    for trial in range(25):
        d = 1100 if method == "stream" else int(10 ** rng.uniform(3.5, 18))
        model = random_model(rng, m, method == "stream")
        options = {"n": n, "d": d, "seed": trial, "method": method, "replicates": 40, "components": n}
        found = hd.simulate(model, **options, keep=["dual"])
        for part in (found, found.limit):
            assert all(np.isfinite(getattr(part, name)).all() for name in FIELDS), model
            assert (np.diff(part.eigenvalues) <= 1e-14 * part.eigenvalues[:, 1:]).all(), model
            assert (np.diff(part.canonical_angles) <= 1e-12).all(), model
            assert (part.eigenvalues >= 0).all(), model
            assert (np.sum(part.inner_products**2, 1) <= 1 + 1e-6).all(), model
            for name in ("angles", "subspace_angles", "canonical_angles"):
                assert ((getattr(part, name) >= 0) & (getattr(part, name) <= np.pi / 2)).all(), model
            assert (part.gap_distance <= np.minimum(part.sine_distance * (1 + 1e-12), 1)).all(), model
            np.testing.assert_allclose(n * part.eigenvalues.sum(1), d * np.einsum("rii->r", part.dual), rtol=1e-9)

        factor = 10.0 ** rng.choice([-30, 30])
        scaled = dataclasses.replace(model, sigma2=tuple(factor * s for s in model.sigma2), tau2=factor * model.tau2)
        again = hd.simulate(scaled, **options, keep=["dual"])
        np.testing.assert_allclose(again.eigenvalues, factor * found.eigenvalues, rtol=1e-8, err_msg=repr(model))
        np.testing.assert_allclose(again.sine_distance, found.sine_distance, rtol=1e-6, atol=1e-12, err_msg=repr(model))
