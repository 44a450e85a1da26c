"""The benchmark of one device, which `hdlss bench` runs."""

from hdlss_jax.bench.records import compare, read_run
from hdlss_jax.bench.suite import run_bench

__all__ = ["compare", "read_run", "run_bench"]
