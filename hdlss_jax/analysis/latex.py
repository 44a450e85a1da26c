"""A table in LaTeX, for the package booktabs."""

import itertools
import re

from hdlss_jax.analysis.layout import Layout

_SIGNS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_SIGNS |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_SIGNS |= {sign: "\\" + sign for sign in "&%$#_{}"}
# pdfLaTeX cannot set Greek letters in text. It has no command for omicron.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi"
_LETTERS = dict(zip("αβγδεζηθικλμνξπρστυφχψω", [*_GREEK.split(), "omega"], strict=True))
_SIGNS |= {letter: f"$\\{name}$" for letter, name in _LETTERS.items()} | {"²": "$^2$"}
_SIGNS |= {letter.upper(): f"$\\{_LETTERS[letter].title()}$" for letter in "γδθλξπσυφψω"}
_ESCAPES = str.maketrans(_SIGNS)
_SYMBOLS = {"n": "n", "d": "d", "σ²": r"\sigma^2", "τ²": r"\tau^2"}
_SYMBOLS |= {key: f"\\{name}" for letter, name in _LETTERS.items() for key in (letter, name)}
_NUMBER = r"-?(?:inf|\d+(?:\.\d+)?(?:e[+-]?\d+)?)"


def _text(cell: str) -> str:
    return " ".join(cell.split()).translate(_ESCAPES)


def _number(text: str) -> str:
    digits, _, power = text.partition("e")
    if not power:
        return text.replace("inf", r"\infty")
    return (digits + r" \times ") * (digits != "1") + f"10^{{{int(power)}}}"


def _math(cell: str) -> str:
    """A symbol, a number, an estimate with its error, or a symbol with its value, as mathematics; or else as text."""
    if cell in _SYMBOLS:
        return f"${_SYMBOLS[cell]}$"
    if re.fullmatch(rf"{_NUMBER}( \({_NUMBER}\))?", cell):  # plain digits look the same as text
        return re.sub(_NUMBER, lambda x: x[0] if re.fullmatch(r"[\d.]+", x[0]) else f"${_number(x[0])}$", cell)
    name, _, value = cell.partition(" = ")
    if name in _SYMBOLS and re.fullmatch(_NUMBER, value):
        return f"${_SYMBOLS[name]} = {_number(value)}$"
    return _text(cell)


def booktabs(layout: Layout, as_math: bool) -> str:
    """A `tabular`. With `as_math` its numbers and symbols are typeset, and its estimates are set to the right."""
    convert, stubs = _math if as_math else _text, len(layout.names)

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [f"% {_text(layout.caption)}"] * bool(layout.caption)
    lines += [rf"\begin{{tabular}}{{{'l' * stubs}{('r' if as_math else 'l') * len(layout.headings)}}}", r"\toprule"]
    for level in layout.spans():
        lines.append(line([""] * stubs + [rf"\multicolumn{{{span}}}{{c}}{{{convert(text)}}}" for text, span in level]))
        edges = itertools.pairwise(itertools.accumulate((span for _, span in level), initial=stubs))
        lines.append(" ".join(rf"\cmidrule(lr){{{before + 1}-{last}}}" for before, last in edges))
    lines += [line(list(map(convert, layout.header_rows()[-1]))), r"\midrule"]
    for at, row in enumerate(layout.body_rows()):
        starts_a_group = at > 0 and stubs > 1 and bool(row[0])
        lines += [r"\addlinespace"] * starts_a_group + [line(list(map(convert, row)))]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
