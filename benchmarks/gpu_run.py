"""Everything that needs a GPU, in under 10 minutes: the peers, the bias, whole jobs, the tests, and a sweep.

Run: python benchmarks/gpu_run.py, from a source tree that need not be installed. It needs jax, numpy,
scipy, chex, pytest, threadpoolctl, PyTorch and CuPy, xarray for the study, and no network.
With --rehearse it runs on the CPU at toy
sizes, where the XLA path stands in for the fused kernel and NumPy for CuPy.

Each part has its own process and time limit, and results are saved as they come, so that a part
that crashes or overruns loses nothing else.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 570
# The share of the time that each part may take. What one leaves goes to those after it. The most informative go first.
PARTS = {"exact": 4, "stream": 6, "bias": 1, "jobs": 6, "tests": 5, "sweep": 2}
TEST_GROUPS = ("trial and Gaussian", "trial and not Gaussian", "not trial and stream", "not trial and not stream")


def commands(part: str, saved: Path, rehearse: bool) -> list[list[Any]]:
    """The processes of one part, which run side by side."""
    if part != "tests":
        return [[sys.executable, ROOT / "benchmarks" / "gpu_parts.py", part, saved, *["--rehearse"] * rehearse]]
    # The tests time nothing and mostly compile. Their shared settings need matplotlib, so those are left out.
    pytest = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", "--tb=short", "-k"]
    return [[*pytest, group, ROOT / "tests" / "test_gpu_device.py"] for group in TEST_GROUPS]


def run_part(part: str, seconds: float, folder: Path, environment: dict[str, str], rehearse: bool) -> dict[str, Any]:
    started, saved, jobs = time.monotonic(), folder / f"{part}.jsonl", []
    saved.touch()
    for index, command in enumerate(commands(part, saved, rehearse)):
        with (log := folder / f"{part}{index}.log").open("w") as output:
            jobs.append((subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output), log))
    outcomes = []
    for process, log in jobs:
        try:
            status = "failed" if process.wait(max(0, started + seconds - time.monotonic())) else "ok"
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            status = "out of time"
        lines = log.read_text(errors="replace").splitlines()
        outcomes.append({"status": status, "output": lines[-1:] if status == "ok" else lines[-60:]})
    rows = [json.loads(line) for line in saved.read_text().split("\n")[:-1]]
    return {"seconds": round(time.monotonic() - started, 1), "processes": outcomes, "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="by default benchmarks/results/gpu.json; a rehearsal needs one")
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if options.rehearse and not options.out:
        parser.error("--rehearse needs --out, so that its figures cannot pass for a GPU's")
    out = options.out or ROOT / "benchmarks" / "results" / "gpu.json"
    out.parent.mkdir(parents=True, exist_ok=True)
    deadline, parts = time.monotonic() + SECONDS, ["machine", *(p for p in PARTS if p in (options.only or PARTS))]
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        environment = dict(os.environ)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several libraries and processes share the card
        if options.rehearse:
            environment |= {"JAX_PLATFORMS": "cpu", "HDLSS_GPU_REHEARSAL": "1"}
        for index, part in enumerate(parts):
            shares = [PARTS.get(name, 3) for name in parts[index:]]
            seconds = (deadline - time.monotonic()) * shares[0] / sum(shares)
            environment["XDG_CACHE_HOME"] = f"{folder}/{part}"  # so that a first call finds no kernel on disk
            result = results[part] = run_part(part, seconds, Path(folder), environment, options.rehearse)
            print(f"== {part}: {result['seconds']} s", *map(json.dumps, result["rows"]), sep="\n")
            for outcome in result["processes"]:
                print(outcome["status"], *outcome["output"], sep="\n  ", flush=True)
            if not results["machine"]["rows"]:
                raise SystemExit("There is no usable GPU. To try this script without one, pass --rehearse.")
            out.write_text(json.dumps({"rehearsal": options.rehearse} | results, indent=1) + "\n", encoding="utf-8")
    unfinished = [name for name, result in results.items() if any(p["status"] != "ok" for p in result["processes"])]
    print(f"Results are in {out}.")
    if unfinished:
        raise SystemExit(f"These parts failed or ran out of time: {', '.join(unfinished)}")


if __name__ == "__main__":
    main()
