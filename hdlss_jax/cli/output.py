"""Tables and JSON on standard output."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "" if math.isnan(value) else f"{value:.2g}" if column.split("_")[-1] == "se" else f"{value:.6g}"


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Rows in aligned columns, text to the left and numbers to the right. Standard errors get two digits."""
    columns = []
    for name, first in rows[0].items():
        cells = [name, *(_cell(name, row[name]) for row in rows)]
        justify, width = str.ljust if isinstance(first, str) else str.rjust, max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    for cells in zip(*columns, strict=True):
        print("  ".join(cells).rstrip())


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    """Strict JSON, with null for a number that is not finite."""
    print(json.dumps(_finite(value), indent=1))
