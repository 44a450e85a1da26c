"""The same simulations written directly on NumPy, mkl_random, PyTorch and plain JAX."""

import functools
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mkl_random
import numpy as np
import torch
from harness import Outputs, Runner, threaded
from threadpoolctl import threadpool_limits

import hdlss_jax as hd

torch.set_num_threads(1)
ENTRIES = 60_000  # a chunk that stays in cache
EXPONENTIAL = hd.scores.Custom(lambda u: -jnp.log(u) - 1)
Sampler = Callable[[tuple[int, ...]], np.ndarray]  # scores up to a constant factor, which goes into the weights


def ours(model: hd.SpikedModel, compile: bool | None = True, **options: Any) -> Runner:
    """A whole `simulate` call, by default compiled as a long job is."""

    def run(replicates: int) -> Outputs:
        result = hd.simulate(model, replicates=replicates, seed=0, compile=compile, progress=False, **options)
        return result.eigenvalues, result.inner_products

    return run


def decompose(w: np.ndarray, tail: np.ndarray, k: int | None = None) -> Outputs:
    """Eigenvalues and inner products from batched `eigh` of the dual."""
    values, vectors = np.linalg.eigh(tail + w @ w.mT)
    values, vectors = values[:, ::-1][:, :k], vectors[:, :, ::-1][:, :, :k]
    return values / w.shape[1], vectors.mT @ w / np.sqrt(values)[:, :, None]


def unit_factor(law: Any) -> float:
    """What the samplers' draws are multiplied by to have variance 1."""
    name = type(law).__name__
    if name in ("StudentT", "BlockT"):
        return ((law.df - 2) / law.df) ** 0.5
    return (2 / law.df) ** 0.5 if name == "ChiSquare" else {"Uniform": 12**0.5, "Laplace": 0.5**0.5}.get(name, 1.0)


def _signs(raw: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    bits = np.unpackbits(raw.view(np.uint8), count=int(np.prod(shape))).view(np.int8)
    return (bits + bits - np.int8(1)).astype(np.float32).reshape(shape)


def _blocked(law: Any, normal: Sampler, rng: Any, shape: tuple[int, ...]) -> np.ndarray:
    scales = np.sqrt(law.df / rng.chisquare(law.df, (*shape[:-1], -(-shape[-1] // law.block)))).astype(np.float32)
    z = normal(shape)
    z *= np.repeat(scales, law.block, -1)[..., : shape[-1]]
    return z


def sampler(library: str, law: Any, seed: int) -> Sampler:
    """The library's fastest way to draw from a law."""
    rng, f32 = np.random.Generator(np.random.SFC64(seed)), np.float32
    laws: dict[str, Sampler]
    if library == "numpy":
        laws = {
            "Gaussian": lambda s: rng.standard_normal(s, f32),
            "Rademacher": lambda s: _signs(rng.bit_generator.random_raw(int(np.prod(s)) // 64 + 1), s),
            "Uniform": lambda s: rng.random(s, f32) - f32(0.5),
            "Laplace": lambda s: np.log(rng.random(s, f32) + f32(2**-25)) * laws["Rademacher"](s),
            "StudentT": lambda s: rng.standard_t(law.df, s),
            "ChiSquare": lambda s: rng.standard_gamma(law.df / 2, s, f32) - f32(law.df / 2),
            "Custom": lambda s: rng.standard_exponential(s, f32) - f32(1),  # which is EXPONENTIAL
        }
    elif library == "mkl_random":
        mkl = mkl_random.MKLRandomState(seed, brng="SFMT19937")
        laws = {
            "Gaussian": lambda s: mkl.standard_normal(s, method="ICDF"),
            "Rademacher": lambda s: _signs(np.frombuffer(mkl.bytes(int(np.prod(s)) // 8 + 1), np.uint8), s),
            "Uniform": lambda s: mkl.uniform(-0.5, 0.5, s),
            "Laplace": lambda s: mkl.laplace(size=s),
            "StudentT": lambda s: mkl.standard_t(law.df, s),
            "ChiSquare": lambda s: mkl.standard_gamma(law.df / 2, s) - law.df / 2,
        }
    else:
        g = torch.Generator().manual_seed(seed)

        def gamma(s: tuple[int, ...]) -> torch.Tensor:
            return torch._standard_gamma(torch.full(s, law.df / 2), g)

        laws = {
            "Gaussian": lambda s: torch.randn(s, generator=g).numpy(),
            "Rademacher": lambda s: torch.empty(s).bernoulli_(0.5, generator=g).mul_(2).sub_(1).numpy(),
            "Uniform": lambda s: torch.empty(s).uniform_(-0.5, 0.5, generator=g).numpy(),
            "Laplace": lambda s: (lambda u: (1 + 2**-23 - u.abs()).log_().copysign_(u))(
                torch.empty(s).uniform_(-1, 1, generator=g)
            ).numpy(),
            "StudentT": lambda s: (torch.randn(s, generator=g) * gamma(s).mul_(2 / law.df).rsqrt_()).numpy(),
            "ChiSquare": lambda s: gamma(s).sub_(law.df / 2).numpy(),
        }
    laws["BlockT"] = functools.partial(_blocked, law, laws["Gaussian"], rng)
    laws["MultivariateT"] = laws["Gaussian"]
    return laws[type(law).__name__]


def observation_scales(law: Any, seed: int, count: int, n: int) -> np.ndarray:
    """r of shape (R, n, 1) for multivariate t, and ones otherwise."""
    if not isinstance(law, hd.scores.MultivariateT):
        return np.ones((1, 1, 1))
    return np.sqrt((law.df - 2) / np.random.default_rng(seed).chisquare(law.df, (count, n, 1)))


def _fastest_product(y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Whichever of OpenBLAS's symmetric product and MKL's general one is faster for this chunk."""
    products = [lambda y: y @ y.mT, lambda y: (lambda t: t @ t.mT)(torch.from_numpy(y)).numpy()]
    with threadpool_limits(1):
        return min(products, key=lambda f: min(timeit.repeat(lambda: f(y), number=3, repeat=5)))


def streamed(library: str, model: hd.SpikedModel, n: int, d: int) -> Runner:
    """Cache-sized chunks from the library's sampler, summed in float64, then batched `eigh`."""
    m, law = model.m, model.scores
    roots = np.sqrt(model.eigenvalues(d, d)) * unit_factor(law)
    width = min(d - m, max(ENTRIES // n, 1000) // 100 * 100)
    group = max(1, ENTRIES // (n * width))
    example = sampler(library, law, 0)((group, n, width))
    weights, product = roots[m:].astype(example.dtype), _fastest_product(example)

    def batch(seed: int, count: int) -> Outputs:
        draw, tail = sampler(library, law, seed), np.zeros((count, n, n))
        for first in range(0, count, group):
            total = tail[first : first + group]
            for row in range(0, d - m, width):
                weight = weights[row : row + width]
                y = draw((len(total), n, len(weight)))
                y *= weight
                total += product(y)
        r = observation_scales(law, seed, count, n)
        return decompose(draw((count, n, m)) * roots[:m] * r, tail * (r * r.mT))

    return threaded(batch, 256)


def plain_jax(model: hd.SpikedModel, n: int, d: int) -> Runner:
    """`jax.random.normal` in a `scan` over chunks, for Gaussian scores."""
    m, roots = model.m, np.sqrt(model.eigenvalues(d, d))
    chunks = -(-(d - m) // max(ENTRIES // n, 1000))
    weights = np.append(roots[m:], np.zeros(-(d - m) % chunks)).reshape(chunks, -1).astype(np.float32)

    @jax.jit
    def gram(seed: int, weights: jax.Array) -> jax.Array:
        def add(total: jax.Array, chunk: Any) -> tuple[jax.Array, None]:
            y = jax.random.normal(chunk[0], (n, weights.shape[1]), jnp.float32) * chunk[1]
            return total + y @ y.T, None

        return jax.lax.scan(add, jnp.zeros((n, n)), (jax.random.split(jax.random.key(seed), chunks), weights))[0]

    on_device = jnp.asarray(weights)

    def batch(seed: int, count: int) -> Outputs:
        with jax.enable_x64(True):
            tail = np.stack([gram(seed << 20 | i, on_device) for i in range(count)])
        return decompose(np.random.default_rng(seed).standard_normal((count, n, m)) * roots[:m], tail)

    return threaded(batch, 256)


def bartlett(model: hd.SpikedModel, n: int, d: int, k: int | None) -> Runner:
    """Bartlett's factor for each step of the tail, then batched `eigh`."""
    m, roots, runs = model.m, np.sqrt(model.eigenvalues(d)), model.spectrum(d).runs
    below, index = np.tril_indices(n, -1), np.arange(n)

    def batch(seed: int, count: int) -> Outputs:
        rng, factor = np.random.Generator(np.random.SFC64(seed)), np.zeros((count, n, n))
        tail: Any = 0
        for start, stop, scale in runs:
            factor[:, below[0], below[1]] = rng.standard_normal((count, len(below[0])))
            factor[:, index, index] = np.sqrt(rng.chisquare(stop - start - index, (count, n)))
            tail = tail + scale * model.tau2 * (factor @ factor.mT)
        w = rng.standard_normal((count, n, m)) * roots
        if isinstance(model.scores, hd.scores.MultivariateT):
            r = observation_scales(model.scores, seed, count, n)
            w, tail = w * r, tail * (r * r.mT)
        return decompose(w, tail, k)

    return threaded(batch, max(1, 2 * ENTRIES // n**2))
