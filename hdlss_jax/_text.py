"""Estimates as text, in aligned columns or in a table for a notebook."""

import html
import math
from collections.abc import Container, Sequence

_EXACT = 1e-12  # a smaller relative error is rounding, so the value is shown as exact


def _exponent(value: float, digits: int) -> int:
    """The power of ten of a value's first digit, once it is rounded to so many digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def with_error(value: float, error: float) -> str:
    """The value to the second digit of its standard error, and that error in brackets."""
    if math.isfinite(value) and math.isinf(error):
        return f"{value:.3g} (inf)"
    if not (math.isfinite(value) and error > _EXACT * abs(value)):
        return "" if math.isnan(value) else f"{value:.6g}"
    last = _exponent(error, 2) - 1
    value = round(value, -last) + 0.0  # first, since rounding may carry into a new digit; and never −0
    text = f"{value:#.{_exponent(value, 15) - last + 1}g}" if value else "0"
    return f"{text} ({error:#.2g})".replace(". ", " ").replace(".e", "e").replace(".)", ")")


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """Rows of text as lines. The columns numbered in `right` are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])

    return "\n".join("  ".join(padded(*entry) for entry in enumerate(row)).rstrip() for row in rows)


def html_table(header: Sequence[Sequence[str]], rows: Sequence[Sequence[str]], above: Sequence[str] = ()) -> str:
    """A table for a notebook, after some paragraphs. No text is read as markup, nor as mathematics."""

    def cells(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    head, body = (
        "".join(f"<tr>{cells(tag, row)}</tr>" for row in part) for tag, part in (("th", header), ("td", rows))
    )
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if rows else ""
    return f'<div class="tex2jax_ignore mathjax_ignore">{cells("p", above)}{table}</div>'
