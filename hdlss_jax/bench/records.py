"""Saved runs of the benchmark, and the comparison of two."""

import json
from pathlib import Path
from typing import Any

from hdlss_jax._checks import InputError, integer, real

FORMAT = "hdlss bench 1"
Run = dict[str, Any]


def _check(run: Any) -> None:
    if run["format"] != FORMAT or not run["rows"]:
        raise ValueError(f"its format is not {FORMAT!r}")
    _ = run["hardware"]["device"], run["versions"]["jax"], run["quick"]
    for row in run["rows"]:
        if not all(isinstance(row[name], str) for name in ("stage", "kernel")) or not isinstance(row["correct"], bool):
            raise ValueError("a row lacks its stage, kernel or check")
        _ = integer("n", row["n"]), integer("d", row["d"])
        for quartiles in (row["replicates_per_s"], row["entries_per_s"] or [1, 1, 1]):
            low, middle, high = quartiles
            real("a rate", middle, real("a rate", low, 0, strict=True), real("a rate", high))


def read_run(path: str | Path) -> Run:
    """The run that `hdlss bench --json` wrote to a file."""
    try:
        run = json.loads(Path(path).read_bytes())
        _check(run)
    except (ValueError, KeyError, TypeError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not the output of hdlss bench --json: {detail}") from None
    return run


def _verdict(old: Any, new: Any) -> str:
    if not (old["correct"] and new["correct"]):
        return "failed its check"
    (low, _, high), (new_low, _, new_high) = old["replicates_per_s"], new["replicates_per_s"]
    # A few rounds in one process understate the scatter between processes.
    return "faster" if new_low > 1.05 * high else "slower" if 1.05 * new_high < low else "same"


def compare(first: Run, second: Run) -> dict[str, Any]:
    """The second run's speed as a ratio of the first's, and every other way in which the two differ."""
    differences = [
        f"{name} differs: {first[part].get(name)} against {second[part].get(name)}"
        for part in ("hardware", "versions")
        for name in first[part] | second[part]
        if first[part].get(name) != second[part].get(name)
    ]
    if first["quick"] != second["quick"]:
        differences.append("only one run was made with --quick")
    old, new = ({(row["stage"], row["n"], row["d"]): row for row in run["rows"]} for run in (first, second))
    rows = []
    for case in old | new:
        label = "{} at n={}, d={:g}".format(*case)
        if case not in old or case not in new:
            differences.append(f"{label} is in the {'first' if case in old else 'second'} run only")
            continue
        a, b = old[case], new[case]
        if a["kernel"] != b["kernel"]:
            differences.append(f"the kernel differs for {label}: {a['kernel']} against {b['kernel']}")
        before, after = a["replicates_per_s"][1], b["replicates_per_s"][1]
        rates = {"first": before, "second": after, "ratio": after / before, "verdict": _verdict(a, b)}
        rows.append(dict(zip(("stage", "n", "d"), case, strict=True)) | rates)
    if not rows:
        raise InputError("the two runs have no n and d in common")
    return {"differences": differences, "rows": rows}
