"""Count what a job asks of an H100, with no GPU: launches, waits for the host, and bytes.

Run: python benchmarks/gpu_counts.py. It needs what gpu_compile.py does, and pytest. It fails if a count passes its
target. Each solver is compiled for the absent card, and its program is read. Where that has a choice, the longer
branch is counted. The bytes of the README's study are counted as it runs, with the CPU posing as the card.
"""

import argparse
import collections
import functools
import json
import math
import re
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pytest
from gpu_compile import absent_card, abstract

import hdlss_jax as hd
from hdlss_jax.backend import cards, executables
from hdlss_jax.engine import card_steps, on_card, selection, trial
from hdlss_jax.engine.batches import card_solver
from hdlss_jax.engine.fused_exact import FusedExact, layout_obstacle
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.engine.streams import sum_rows

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from cards import card, pose_as_a_card

M, S, T = hd.SpikedModel, hd.scores, hd.tails
EXACT_TARGETS = {"launches": 20, "waits": 2, "traffic over result": 4}
OTHER_WAITS, STUDY_BYTES = 5, 20e6
THREE, POWER = (3, 2, 1), T.PowerLaw(0.5)
JOBS = {
    "exact, one spike, one component": (M(), {"components": 1}),
    "exact, one spike, all components": (M(), {}),
    "exact, two spikes, all components": (M((2, 1)), {}),
    "exact, three spikes, three components": (M(THREE), {"components": 3}),
    "exact, three spikes, all components": (M(THREE), {}),
    "exact, n = 200, all components": (M(), {"n": 200}),
    "exact, ten directions": (M(), {"directions": 10}),
    "exact, three spikes of ±1": (M(THREE, spike_scores=S.Rademacher()), {}),
    "exact, with the scores kept": (M((2, 1)), {"keep": "scores"}),
    "binned": (M(tail=POWER), {"method": "binned"}),
    "after a stream, one spike": (M(tail=POWER), {}),
    "after a stream, three spikes, steep tail": (M(THREE, tail=T.PowerLaw(2, normalize=False)), {}),
    "limit, three spikes": (M(THREE), {"limit": True}),
}

# One line of XLA's text: the name, the type, the operation, its operands, and its attributes.
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.+?) ([a-z][a-z-]*)\((.*?)\)(?:, (.*))?$")
NO_LAUNCH = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "async-done")
Counts = collections.Counter[str]


def size_in_bytes(type_: str) -> int:
    arrays = re.findall(r"([a-z]+)(\d*)\[([\d,]*)\]", type_)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sizes))) for _, bits, sizes in arrays)


def count_program(text: str) -> Counts:
    """The launches, waits and bytes of a compiled program. A launch counts all of its operands and results."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) .*\{\n((?:.+\n)*?)\}", text, re.MULTILINE))

    @functools.cache
    def count(name: str) -> Counts:
        lines = [match.groups("") for match in map(INSTRUCTION.match, bodies[name].splitlines()) if match]
        if len(lines) != len(bodies[name].splitlines()):
            raise SystemExit(f"XLA's text has changed its form, in {name}")
        sizes, total = {line[0]: size_in_bytes(line[1]) for line in lines}, Counts()
        for result, _, operation, operands, attributes in lines:
            inner = [
                count(x) for x in re.findall(r"%([\w.-]+)", attributes) if x in bodies and "fusion" not in operation
            ]
            if operation == "while":
                if not (turns := re.search(r'known_trip_count":\{"n":"(\d+)', attributes)):
                    raise SystemExit(f"{result} waits for the host at every turn: {attributes[:300]}")
                body = count(re.findall(r"body=%([\w.-]+)", attributes)[0])
                total.update({key: value * int(turns[1]) for key, value in body.items()})
            elif operation == "conditional":
                total.update(functools.reduce(Counts.__or__, inner) + Counts(waits=1))
            elif operation in ("call", "async-start"):
                total.update(inner[0])
            elif operation not in NO_LAUNCH and not operation.endswith("-done"):
                read = sum(sizes[operand] for operand in re.findall(r"%([\w.-]+)", operands))
                total.update(launches=1, bytes=sizes[result] + read, library="cusolver" in attributes)
        return total

    return count(re.findall(r"^ENTRY %(\S+)", text, re.MULTILINE)[0])


def count_batch(model: hd.SpikedModel, limit: bool = False, **options: Any) -> dict[str, Any]:
    """One full batch, with its copy to the host."""
    plan = make_plan(model, **{"n": 20, "d": 10**6} | options)
    plan = plan.limit if limit else plan
    layout, size = plan.layout, card_solver(plan, card(), math.inf).batch
    fused = not layout_obstacle(layout)
    solve = FusedExact(cards.describe_card(card())) if fused else card_steps.solve_packed
    streamed = np.broadcast_to(0.0, (size, layout.n, layout.n)) if plan.streamed else None
    arguments = card_steps.card_constants(plan), parameters(model), np.zeros(3, np.uint64), streamed
    started = time.process_time()
    with absent_card("sm_90a") as sharding:
        lowered = jax.jit(functools.partial(solve, layout, size)).lower(*abstract(arguments, sharding))
        kernel = lowered.compile(executables.CARD_OPTIONS)
    seconds, counts, result = time.process_time() - started, count_program(kernel.as_text()), 8 * kernel.out_info.size
    # The copy to the host is one more launch and wait, and reads the result. A stream's sums are gathered first.
    row = {"kernel": "fused" if fused else "xla", "batch": size, "compile seconds": round(seconds, 1)}
    row |= {"launches": counts["launches"] + 1 + bool(plan.streamed), "waits": counts["waits"] + 1}
    if fused:
        row |= {"result bytes": result // size, "traffic over result": round((counts["bytes"] + result) / result, 2)}
        return row | {"target met": all(row[name] <= most for name, most in EXACT_TARGETS.items())}
    return row | {"target met": row["waits"] <= OTHER_WAITS and not counts["library"]}


def count_study(**options: Any) -> dict[str, Any]:
    """The bytes that cross between the host and the card, the stream's trial included."""
    moved = Counts()

    def fetch(array: jax.Array) -> np.ndarray:
        moved["to the host"] += array.nbytes
        return cards.to_host(array)

    def sending(function: Any) -> Any:
        def counted(*arguments: Any) -> Any:
            moved["to the card"] += sum(x.nbytes for x in jax.tree.leaves(arguments) if isinstance(x, np.ndarray))
            return function(*arguments)

        return counted

    with pytest.MonkeyPatch.context() as patch:
        pose_as_a_card(patch)
        for module in (on_card, trial):
            patch.setattr(module, "to_host", fetch)
        patch.setattr(executables.Kernel, "__call__", sending(executables.Kernel.__call__))
        patch.setattr(jax, "device_put", sending(jax.device_put))
        patch.setattr(selection, "device_obstacle", lambda device: None)
        patch.setattr(selection, "FUSED", sum_rows)
        patch.setattr(trial, "_speedup", lambda plain, fused: 2.0)
        ds = hd.study(M(tail=POWER), n=20, d="1e2:1e6:5", alpha="0.5:1.5:3", replicates=200, seed=0, **options)
    on_host = ds.attrs["kernel"] != "fused"  # its kernels are then the CPU's own, and nothing crosses
    moved = Counts() if on_host else moved
    return {"ran on": "host" if on_host else "card", **moved, "target met": moved.total() <= STUDY_BYTES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "gpu_counts.json")
    out, rows = parser.parse_args().out, []
    jax.config.update("jax_platforms", "cpu")
    jobs = {name: functools.partial(count_batch, model, **options) for name, (model, options) in JOBS.items()}
    jobs["the README's study"] = count_study
    jobs["the README's study, sent to the card"] = functools.partial(count_study, device="cpu")
    for name, count in jobs.items():
        rows.append({"job": name} | count())
        print(rows[-1], flush=True)
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    out.write_text(f'{{"jax": "{jax.__version__}",\n"rows": [\n{lines}\n]}}\n', encoding="utf-8")
    if not all(row["target met"] for row in rows):
        raise SystemExit("a count passes its target")


if __name__ == "__main__":
    main()
