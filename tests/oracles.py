"""References that share no code with the package."""

import mpmath
import numpy as np

FIELDS = (
    "eigenvalues",
    "inner_products",
    "angles",
    "subspace_angles",
    "canonical_angles",
    "gap_distance",
    "sine_distance",
)


def brute_force(x, m, k=None, q=None, center=False):
    """Every field from a full SVD of the (n, d) matrix x."""
    n, d = x.shape
    x = x - x.mean(0) if center else x
    k, q = k or min(n - center, d), q or m
    _, s, u = np.linalg.svd(x, full_matrices=False)
    null = s <= 1e-13 * s[0]
    u[null] = 0
    u *= np.array([-1 if row[i if i < q and x[:, i].any() else 0] < 0 else 1 for i, row in enumerate(u)])[:, None]

    def angle(row, inside):
        return (
            np.arctan2(np.linalg.norm(np.delete(row, inside)), np.linalg.norm(row[inside])) if row.any() else np.pi / 2
        )

    cosines = np.linalg.svd(u[:m, :m], compute_uv=False)
    sines = np.linalg.svd(np.hstack([u[:m, m:], np.diag(null[:m])]), compute_uv=False)
    return {
        "eigenvalues": np.where(null, 0, s)[:k] ** 2 / n,
        "inner_products": u[:k, :q],
        "angles": np.array([angle(u[i], [i]) for i in range(min(k, q))]),
        "subspace_angles": np.array([angle(row, list(range(m))) for row in u[:k]]),
        "canonical_angles": np.arctan2(sines, cosines[::-1]),
        "gap_distance": sines[0],
        "sine_distance": np.linalg.norm(sines),
        "scores": x @ u[:k].T,
        "dual": x @ x.T / d,
    }


def high_precision(w, tail, components=None, digits=120):
    """Eigenvalues, inner products and angles of WW′ + T in many digits. T may be an mpmath matrix."""
    with mpmath.workdps(digits):
        w, tail = mpmath.matrix(w.tolist()), mpmath.matrix(tail)
        m, n = w.cols, w.rows
        values, vectors = mpmath.eigsy(w * w.T + tail)
        order = sorted(range(w.rows), key=lambda i: -values[i])[:components]
        products = [[(w[:, j].T * vectors[:, i])[0] / mpmath.sqrt(values[i]) for j in range(m)] for i in order]
        products = [[x * mpmath.sign(row[i if i < m else 0]) for x in row] for i, row in enumerate(products)]
        cosines = sorted(mpmath.svd_r(mpmath.matrix(products[:m]), compute_uv=False))
        fields = {
            "eigenvalues": [values[i] / n for i in order],
            "inner_products": products,
            "angles": [mpmath.acos(min(products[i][i], 1)) for i in range(m)],
            "subspace_angles": [mpmath.acos(min(mpmath.norm(row), 1)) for row in products],
            "canonical_angles": [mpmath.acos(min(c, 1)) for c in cosines],
        }
        return {name: np.array(value, float) for name, value in fields.items()}


def assert_accurate(found, reference, m):
    """Noise eigenvalues within 1e-3 of their spread; all else within 1e-5 relative."""
    noise = reference["eigenvalues"][m:]
    np.testing.assert_allclose(found["eigenvalues"][m:], noise, rtol=0, atol=1e-3 * noise.std())
    for name, value in reference.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-5, atol=0, err_msg=name)


def pick(result, replicate, names=FIELDS):
    return {name: getattr(result, name)[replicate] for name in names}


def assert_matches_brute_force(result, replicate, atol=1e-8):
    """One replicate of a streamed result against the SVD of its data matrix."""
    import hdlss_jax as hd

    x = hd.draw(result.model, n=result.n, d=result.d, seed=result.seed, replicate=replicate)
    _, k, q = result.inner_products.shape
    expected = brute_force(x, result.model.m, k, q, result.center)
    np.testing.assert_allclose(result.eigenvalues[replicate], expected.pop("eigenvalues"), rtol=10 * atol)
    for name, value in expected.items():
        if getattr(result, name) is not None:
            scale = np.abs(value).max() if name in ("scores", "dual") else 1
            np.testing.assert_allclose(getattr(result, name)[replicate], value, rtol=0, atol=atol * scale, err_msg=name)
