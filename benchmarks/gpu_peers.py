"""The streamed Gram matrix and the exact sampler, written directly on PyTorch, CuPy and plain JAX.

The peers are favoured: they stream a flat tail, so they apply no weights, and they solve nothing.
"""

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, int, int]  # of one chunk: replicates, n, rows
Outputs = list[np.ndarray]
SHOWN = 8  # replicates that are copied to the host


class Peer(NamedTuple):
    """One way to stream. `run(chunks)` gives some of the sums; `run(1)` adds the chunk, to check them by."""

    library: str
    setting: str
    shape: Shape
    run: Callable[[int], Outputs]


def _eager(xp: Any, draw: Any, product: Any, squares: Any, host: Any) -> Callable[[int], Outputs]:
    """`squares`, if given, replaces the diagonal, which lets a product of low precision pass the bias rule."""

    def run(chunks: int) -> Outputs:
        for turn in range(chunks):
            z = draw()
            gram = product(z)
            if squares:
                gram = xp.asarray(gram, dtype=xp.float32)
                gram.reshape(len(z), -1)[:, :: z.shape[1] + 1] = squares(z)
            if turn == 0:
                total = xp.zeros_like(gram, dtype=xp.float64)
            total += gram
        return [host(x[:SHOWN]) for x in ((total, z) if chunks == 1 else (total,))]

    return run


def torch_peers(shape: Shape, gpu: bool) -> Iterator[Peer]:
    import torch

    def product(precision: str, z: Any) -> Any:
        torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
        return z @ z.mT

    def squares(z: Any) -> Any:
        return torch.linalg.vector_norm(z, dim=-1, dtype=torch.float32).square_()

    for precision, apart in (("float32", False), ("tf32", False), ("tf32", True), ("float16", True)):
        dtype = torch.float16 if precision == "float16" else torch.float32
        draw = functools.partial(torch.randn, shape, dtype=dtype, device="cuda" if gpu else "cpu")
        run = _eager(torch, draw, functools.partial(product, precision), apart and squares, lambda x: x.cpu().numpy())
        yield Peer("PyTorch", precision + ", diagonal apart" * apart, shape, run)


def cupy_peers(shape: Shape, gpu: bool) -> Iterator[Peer]:
    """In a rehearsal NumPy stands in, since CuPy has no CPU."""
    if gpu:
        import cupy as xp

        squares = xp.ReductionKernel("T z", "float32 y", "float(z) * float(z)", "a + b", "y = a", "0", "squares")
        host, generators = xp.asnumpy, {"Generator": xp.random.default_rng(0), "cuRAND": xp.random.RandomState(0)}
    else:
        xp, host, generators = np, np.asarray, {"Generator": np.random.default_rng(0)}

        def squares(z: Any, axis: int) -> Any:
            return np.square(z, dtype=np.float32).sum(axis)

    for (name, generator), precision in itertools.product(generators.items(), ("float32", "float16")):

        def draw(generator: Any = generator, precision: str = precision) -> Any:
            return generator.standard_normal(shape, dtype=xp.float32).astype(precision, copy=False)

        apart = precision == "float16"
        run = _eager(xp, draw, lambda z: z @ z.swapaxes(1, 2), apart and functools.partial(squares, axis=-1), host)
        yield Peer("CuPy", f"{name}, {precision}{', diagonal apart' * apart}", shape, run)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _jax_stream(shape: Shape, dtype: str, key: jax.Array, chunks: int) -> Any:
    def chunk(turn: Any) -> tuple[jax.Array, jax.Array]:
        z = jax.random.normal(jax.random.fold_in(key, turn), shape, jnp.float32).astype(dtype)
        gram = jnp.matmul(z, z.mT, precision="highest", preferred_element_type=jnp.float32)
        if dtype == "float16":
            gram = jnp.where(np.eye(shape[1], dtype=bool), jnp.square(z.astype(jnp.float32)).sum(2)[:, None], gram)
        return z, gram

    z, gram = chunk(0)
    total = jax.lax.fori_loop(1, chunks, lambda turn, total: total + chunk(turn)[1], gram.astype(jnp.float64))
    return total[:SHOWN], z[:SHOWN]


def jax_peers(shape: Shape, gpu: bool) -> Iterator[Peer]:
    def run(generator: str, dtype: str, chunks: int) -> Outputs:
        with jax.enable_x64(True):
            total, z = _jax_stream(shape, dtype, jax.random.key(0, impl=generator), chunks)
            return jax.device_get([total, z] if chunks == 1 else [total])

    for generator, dtype in itertools.product(("threefry2x32", "rbg"), ("float32", "float16")):
        setting = f"{generator}, {dtype}{', diagonal apart' * (dtype == 'float16')}"
        yield Peer("plain JAX", setting, shape, functools.partial(run, generator, dtype))


def stream_peers(n: int, gpu: bool) -> Iterator[Peer]:
    """Each library with short and long chunks, that fit in the card's cache or that do not."""
    for rows, entries in itertools.product((2048, 16384), (2**23, 2**27)) if gpu else [(2048, 2**17)]:
        shape = (max(1, entries // (n * rows)), n, rows)
        yield from torch_peers(shape, gpu)
        yield from cupy_peers(shape, gpu)
        if entries != 2**23 or rows == 2048:  # each of these has to be compiled
            yield from jax_peers(shape, gpu)


def accuracy(peer: Peer) -> tuple[float, float]:
    """The product's largest error in units of its sampling spread, and the relative bias of its diagonal."""
    gram, z = (x.astype(float) for x in peer.run(1))
    if abs(z.var() - 1) > 6 * (2 / z.size) ** 0.5:
        raise ValueError(f"{peer.library} drew scores of variance {z.var()}")
    exact = z @ z.mT
    return np.abs(gram - exact).max() / z.shape[2] ** 0.5, np.einsum("rii->", gram - exact) / np.einsum("rii->", exact)


def torch_bartlett(n: int, d: int, batch: int, gpu: bool) -> Callable[[int], np.ndarray]:
    """From a number of replicates to λ̂₁ and |û₁′u₁| for each, with one spike at σ² = α = 1."""
    import torch

    options = {"dtype": torch.float64, "device": "cuda" if gpu else "cpu"}
    chi_square = torch.distributions.Chi2(d - 1 - torch.arange(n, **options), validate_args=False)

    def one() -> Any:
        factor = torch.randn(batch, n, n, **options).tril_(-1)
        factor.diagonal(dim1=1, dim2=2).copy_(chi_square.sample((batch,)).sqrt_())
        spike = torch.randn(batch, n, 1, **options) * d**0.5
        values, vectors = torch.linalg.eigh(torch.baddbmm(spike * spike.mT, factor, factor.mT))
        cosine = (vectors[:, :, -1] * spike[:, :, 0]).sum(1).abs() / values[:, -1].sqrt()
        return torch.stack([values[:, -1] / n, cosine], 1)

    return lambda replicates: torch.cat([one() for _ in range(replicates // batch)]).cpu().numpy()


def cupy_bartlett(n: int, d: int, batch: int, gpu: bool) -> Callable[[int], np.ndarray]:
    """The same in CuPy, for which NumPy stands in when there is no GPU."""
    xp = importlib.import_module("cupy" if gpu else "numpy")
    rng, index = xp.random.default_rng(0), xp.arange(n)

    def one() -> Any:
        factor = xp.tril(rng.standard_normal((batch, n, n)), -1)
        factor[:, index, index] = xp.sqrt(2 * rng.standard_gamma((d - 1 - index) / 2, (batch, n)))
        spike = rng.standard_normal((batch, n, 1)) * d**0.5
        values, vectors = xp.linalg.eigh(factor @ factor.swapaxes(1, 2) + spike * spike.swapaxes(1, 2))
        cosine = abs((vectors[:, :, -1] * spike[:, :, 0]).sum(1)) / xp.sqrt(values[:, -1])
        return xp.stack([values[:, -1] / n, cosine], 1)

    host = xp.asnumpy if gpu else np.asarray
    return lambda replicates: host(xp.concatenate([one() for _ in range(replicates // batch)]))


BARTLETT = {"PyTorch": torch_bartlett, "CuPy": cupy_bartlett}
