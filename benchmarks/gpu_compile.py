"""Compile the fused kernels for an A100 and an H100 with no GPU, and read their machine code.

Run: python benchmarks/gpu_compile.py. It needs jax[cuda13] and nvidia-cuda-nvdisasm, and fails if
a kernel spills or passes its target.
"""

import argparse
import collections
import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import nvidia
from jax.experimental import topologies

from hdlss_jax.backend.cards import Card
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine.card_steps import card_constants
from hdlss_jax.engine.fused_exact import FusedExact
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.gram.gpu.mosaic import tile_sums
from hdlss_jax.gram.gpu.packing import GROUP, Blocking, Packing
from hdlss_jax.model import scores
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.random.bits import SEGMENT, STEPS

TARGET = 25  # instructions a Gaussian entry
SIZES = (8, 16, 32, 64, 128)
CARDS = {"sm_80": (8, "NVIDIA A100", 108, 163), "sm_90a": (9, "NVIDIA H100", 132, 227)}  # with SMs and KiB shared
TOOLS = Path(next(iter(nvidia.__path__)), "cu13", "bin")
THREADS = 128
EXACT_SHAPES = [(m, n, k) for m in (1, 2, 3) for n, k in ((20, m), (20, 20), (64, 64))] + [(3, 100, 100)]


def description(arch: str) -> str:
    """What XLA needs to know of a card that is not there."""
    major, name, cores, shared = CARDS[arch]
    card = {
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        "registers_per_core_limit": 2**16,
        "registers_per_block_limit": 2**16,
        "shared_memory_per_block": 48 * 1024,
        "shared_memory_per_block_optin": shared * 1024,
        "shared_memory_per_core": (shared + 1) * 1024,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "core_count": cores,
        "fpus_per_core": 128 if major == 9 else 64,
        "clock_rate_ghz": 1.4,
        "memory_bandwidth": 2 * 10**12,
        "l2_cache_size": 40 * 2**20,
        "device_memory_size": 80 * 2**30,
        "cuda_compute_capability": f"{{major: {major} {'feature_extension: ACCELERATED_FEATURES' * (major == 9)}}}",
    }
    fields = " ".join(f"{key}: {value}" for key, value in card.items())
    return (
        f'gpu_device_info {{{fields}}} platform_name: "CUDA" device_description_str: "{name}" '
        "dnn_version_info {major: 9 minor: 10}"
    )


@contextlib.contextmanager
def absent_card(arch: str) -> Iterator[Any]:
    """Within this, jitted functions of the sharding that it gives are compiled for the card."""
    topology = topologies.get_topology_desc(platform="cuda", target_config=description(arch), topology="1x1x1")
    mesh = jax.sharding.Mesh(np.array(topology.devices), ("card",))
    with (
        in_jax(),
        jax.sharding.use_abstract_mesh(mesh.abstract_mesh),
        # With no device to ask, Mosaic assumes an H100.
        mock.patch("jax.experimental.mosaic.gpu.utils._infer_arch", lambda: (CARDS[arch][0], 0)),
    ):
        yield jax.sharding.NamedSharding(mesh, jax.P())


def tool(name: str, *arguments: Any) -> str:
    done = subprocess.run([TOOLS / name, *arguments], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def abstract(arguments: Any, sharding: Any) -> Any:
    """The shapes of some arguments, on the absent card."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), np.result_type(x), sharding=sharding), arguments)


def machine_code(arch: str, kernel: Callable[..., Any], *arguments: Any) -> tuple[dict[str, int], str]:
    """The assembler's counts of registers and spills, and the disassembly."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_TO=folder, MOSAIC_GPU_DUMP_PTX="1"),
        absent_card(arch) as sharding,
    ):
        jax.jit(kernel).lower(*abstract(arguments, sharding)).compile()
        (ptx,) = Path(folder).glob("*.ptx")
        if f".target {arch}" not in ptx.read_text():
            raise SystemExit(f"the kernel was not compiled for {arch}")
        cubin = ptx.with_suffix(".cubin")
        report, code = tool("ptxas", "-v", f"-arch={arch}", ptx, "-o", cubin), tool("nvdisasm", "-c", cubin)
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    return {"registers": int(re.findall(r"Used (\d+) registers", report)[0]), "spilled bytes": spilled}, code


@functools.cache
def stream_code(arch: str, law: Any, strips: int, polynomials: bool) -> tuple[dict[str, int], str]:
    shapes = [((256, strips, 3, 64), "u4"), ((256,), "i4"), ((4,), "u4"), ((4,), "i4"), ((4, SEGMENT), "f4")]
    kernel = functools.partial(tile_sums, law, Blocking(polynomials=polynomials))
    return machine_code(arch, kernel, *(np.zeros(*shape) for shape in shapes))


def opcodes(code: str) -> list[str]:
    return re.findall(r"^\s*/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?(\w+)", code, re.MULTILINE)


def measure_stream(arch: str, law: Any, n: int, polynomials: bool = False) -> dict[str, Any]:
    """Every instruction of a block counts: the steps, the seeding of the lanes, and the writing of the results."""
    packing, groups = Packing.tightest(n), Blocking().groups
    counts, code = stream_code(arch, law, len(packing.tiles[0]), polynomials)
    jumps = re.finditer(r"BRA.*`\((\.L_x_\d+)\)", code)
    loops = (opcodes(code[code.index(f"{jump[1]}:") : jump.end()]) for jump in jumps)
    step, group = sorted((loop for loop in loops if "HMMA" in loop), key=len)  # fails if either was unrolled
    executed = len(opcodes(code)) + (groups - 1) * len(group) + groups * (STEPS - 1) * len(step)
    entries = packing.replicates * n * groups * STEPS * 2 * GROUP / len(packing.tiles)
    return {
        "arch": arch,
        "law": repr(law),
        "n": n,
        "polynomials": polynomials,
        **counts,
        "instructions an entry": round(executed * THREADS / entries, 1),
        "one step": dict(collections.Counter(step).most_common()),
    }


def measure_exact(arch: str, m: int, n: int, k: int, law: Any = None) -> dict[str, Any]:
    """The exact kernel for m spikes and k components."""
    model, (_, _, cores, shared) = SpikedModel(tuple(range(m, 0, -1)), spike_scores=law), CARDS[arch]
    plan = make_plan(model, n=n, d=10**6, components=k, center=k < n)
    kernel = functools.partial(FusedExact(Card(cores, shared * 1024)), plan.layout, 2**16)
    counts, code = machine_code(arch, kernel, card_constants(plan), parameters(model), np.zeros(3, np.uint64), None)
    row = {"arch": arch, "law": repr(model.spike_law), "n": n, "spikes": m, "components": k}
    return row | counts | {"instructions": len(opcodes(code))}


def measure_card(arch: str, all_laws: bool) -> list[dict[str, Any]]:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # a kernel from the cache leaves no code to read
    cases = [(scores.Gaussian(), n) for n in (*SIZES, 20, 100, 256)]
    others = scores.Rademacher(), scores.Uniform(), scores.Laplace(), scores.StudentT(6), scores.ChiSquare(3)
    cases += [(law, n) for law in others for n in (64, 128) if all_laws]
    cases += [(scores.Gaussian(), n, True) for n in (64, 128)] + [(law, 64, True) for law in others[2:] if all_laws]
    exact = EXACT_SHAPES + [(3, 20, 20, law) for law in others[1:4] if all_laws]
    return [measure_stream(arch, *case) for case in cases] + [measure_exact(arch, *case) for case in exact]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "gpu_compile.json")
    parser.add_argument("--all-laws", action="store_true", help="also compile the other laws, at n = 64 and 128")
    options = parser.parse_args()
    # Mosaic keeps the first architecture that it sees, so each card has a process of its own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [row for arch in CARDS for row in pool.submit(measure_card, arch, options.all_laws).result()]
    for row in rows:
        print({key: value for key, value in row.items() if key != "one step"})
    versions = {"jax": jax.__version__, "ptxas": re.findall(r"V[\d.]+", tool("ptxas", "--version"))[0]}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    lines = ",\n".join(map(json.dumps, rows))
    options.out.write_text(f'{{"versions": {json.dumps(versions)},\n"rows": [\n{lines}\n]}}\n', encoding="utf-8")
    held = [row for row in rows if row["law"] == "Gaussian()" and row["n"] in SIZES and row.get("polynomials") is False]
    spills = any(row["spilled bytes"] for row in held + [row for row in rows if "spikes" in row])
    if spills or any(row["instructions an entry"] > TARGET for row in held):
        raise SystemExit(f"a kernel spills, or takes more than {TARGET} instructions an entry")


if __name__ == "__main__":
    main()
