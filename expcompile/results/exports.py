"""A table as text, Markdown, LaTeX or CSV. Names and values are the user's, and stay text in each."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from expcompile.phrases import one_line

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "-": "-{}",
}


class Mean(NamedTuple):
    value: float
    std: float | None
    n: int | None  # if it is not the row's


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[Any]]  # None where there is no value
    first_metric: int  # the columns from here on are rounded for reading

    def texts(self, escape: Callable[[str], str] = str, plus_minus: str = "±") -> list[list[str]]:
        def text(value: Any, column: int) -> str:
            if isinstance(value, Mean):
                spread = "" if value.std is None else f" {plus_minus} {rounded(value.std, 2)}"
                return rounded(value.value, 4) + spread + (f" (n={value.n})" if value.n else "")
            if isinstance(value, float) and column >= self.first_metric:
                return rounded(value, 4)
            return escape(setting_text(value))

        headings = [escape(one_line(heading)) for heading in self.headings]
        return [headings, *([text(value, column) for column, value in enumerate(row)] for row in self.rows)]


def rounded(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def setting_text(value: Any) -> str:
    return "-" if value is None else rounded(value, 6) if isinstance(value, float) else one_line(as_text(value))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _aligned(rows: Sequence[Sequence[str]], between: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [between.join(map(str.ljust, row, widths)) for row in rows]


def text(table: Table) -> str:
    return "".join(f"{line.rstrip()}\n" for line in _aligned(table.texts(), "  "))


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        """An underscore within a word is plain text already."""
        return re.sub(r"[\\`*\[\]<>|&$~@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)

    headings, *rows = table.texts(escape)
    return "".join(f"| {line} |\n" for line in _aligned([headings, ["---"] * len(headings), *rows], " | "))


def latex(table: Table) -> str:
    """It needs no package."""

    def escape(text: str) -> str:
        return re.sub(r"[&%$#_{}\\~^<>|\[*]|-(?=-)", lambda match: _LATEX[match[0]], text)

    heading, *rows = (f"{line} \\\\" for line in _aligned(table.texts(escape, r"$\pm$"), " & "))
    layout = "l" * table.first_metric + "r" * (len(table.headings) - table.first_metric)
    lines = [rf"\begin{{tabular}}{{{layout}}}", r"\hline", heading, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def comma_separated(records: Sequence[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        if value is None or type(value) in (int, float):
            return value
        return re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", as_text(value))

    out = io.StringIO()
    rows = [*map(list, records[:1]), *(list(record.values()) for record in records)]
    csv.writer(out).writerows(map(cell, row) for row in rows)
    return out.getvalue()


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become text."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(strict, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
