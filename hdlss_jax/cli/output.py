"""Tables and JSON on standard output."""

import json
import math
from collections.abc import Container, Mapping, Sequence

from hdlss_jax._text import aligned


def _cell(column: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return "" if math.isnan(value) else f"{value:.2g}" if column.split("_")[-1] == "se" else f"{value:.6g}"


def print_columns(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> None:
    """Rows of text in aligned columns. Those numbered in `right` are set to the right."""
    print(aligned(rows, right))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Rows in aligned columns, text to the left and numbers to the right. Standard errors get two digits."""
    numeric = [i for i, value in enumerate(rows[0].values()) if not isinstance(value, str)]
    print_columns([list(rows[0]), *([_cell(name, row[name]) for name in rows[0]] for row in rows)], numeric)


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: object) -> None:
    """Strict JSON, with null for a number that is not finite."""
    print(json.dumps(_finite(value), indent=1))
