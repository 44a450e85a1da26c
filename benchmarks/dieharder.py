"""The random stream's words through dieharder. Run: python benchmarks/dieharder.py

Consecutive words of the output run along one axis of the stream, so that each ordering tests
that axis's neighbours: the steps of one lane, or lanes, observations or replicates side by side.
"""

import contextlib
import itertools
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import hdlss_jax as hd
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.random import bits, rows

# Those that dieharder rates as good, less the ones that each take many minutes.
TESTS = [0, 1, 3, 4, 8, 9, 10, 11, 12, 13, 15, 16, 100, 101, 202, 203, 204, 205, 206, 209]
AXES = {"steps": 0, "replicates": 1, "observations": 2, "lanes": 3}


def words(segment: jax.Array, axis: int) -> jax.Array:
    keys = jax.random.key_data(hd.key(0, range(8)))
    lanes = rows.seed_segments(keys, 8, segment[None])
    block = jax.lax.scan(lambda lanes, i: bits.sfc32(lanes, i)[::-1], lanes, bits.iota(2 * bits.STEPS))[1]
    return jnp.moveaxis(block[:, :, 0], axis, -1).ravel()


def main() -> None:
    make, lines = jax.jit(words, static_argnums=1), []
    for name, axis in AXES.items():
        segments = itertools.count()
        for test in TESTS:
            command = [
                "dieharder",
                "-g",
                "200",
                "-d",
                str(test),
                "-D",
                "test_name",
                "-D",
                "pvalues",
                "-D",
                "assessment",
            ]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
                with in_jax(), contextlib.suppress(BrokenPipeError):
                    for segment in segments:
                        process.stdin.write(np.asarray(make(segment, axis)).data)
                lines += [f"{name}|{line.replace(' ', '')}" for line in process.stdout.read().decode().splitlines()]
            print(lines[-1], flush=True)
    Path(__file__).with_name("results").joinpath("dieharder.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
