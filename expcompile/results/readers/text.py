"""CSV, JSON, JSON Lines, and the lines of a log."""

from __future__ import annotations

import codecs
import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from expcompile.results.curves import Curve, Curves, is_sorted, joined, number
from expcompile.results.readers.rows import SPLITS, Row, curves_of_rows, is_metric, numbers_in, step_and_epoch

MAX_BYTES = 128 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def _read(path: str, start: int = 0) -> tuple[bytes, bytes]:
    """The first line, and the lines that begin at `start` or later."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size - start > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
        first = file.readline(1 << 20)
        file.seek(max(0, start - 1))
        if start:
            file.readline()
        return first.removeprefix(codecs.BOM_UTF8), file.read().removeprefix(codecs.BOM_UTF8)


def read_csv(path: str, start: int, is_finished: bool) -> Curves:
    """Half a number is a number too, so a last line without its end counts only if the program has finished."""
    first, data = _read(path, start)
    data = data if start else data[len(first) :]
    if not data.endswith(b"\n"):
        data = data + b"\n" if is_finished and data else data[: data.rfind(b"\n") + 1]
    if not data:
        return {}
    delimiter = max(",\t;", key=lambda one: first.count(one.encode()))
    names = [name.strip() for name in next(csv.reader([first.decode()], delimiter=delimiter))]
    if all(number(name) is not None for name in names):
        raise ValueError("its first line does not name the columns")
    with contextlib.suppress(ValueError):
        return _columns(names, data, delimiter.encode())
    return curves_of_rows(_csv_rows(names, data.decode(errors="replace"), delimiter))


def _columns(names: list[str], data: bytes, delimiter: bytes) -> Curves:
    """The quick way, for a plain table with rising steps. It raises ValueError for any other."""
    count, width = data.count(b"\n"), len(names)
    cells = data.translate(bytes.maketrans(b"\n", delimiter), b"\r").split(delimiter)
    if b'"' in data or len(cells) != width * count + 1 or any(name in SPLITS for name in names):
        raise ValueError
    step = step_and_epoch(names)[0]
    steps = list(map(int, cells[names.index(step) : -1 : width])) if step else range(1, count + 1)
    if not is_sorted(steps) or (not step and names[0].encode() in cells[::width]):
        raise ValueError
    columns = {name: cells[index:-1:width] for index, name in enumerate(names) if is_metric(name)}
    return {
        name: Curve(steps, column, bool(step))
        for name, column in columns.items()
        if any(number(cell) is not None for cell in filter(None, reversed(column)))
    }


def _csv_rows(names: list[str], text: str, delimiter: str) -> Iterator[Row]:
    for cells in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter):
        if cells and cells[0].strip() == names[0] != "":  # a program that appends has written its heading again
            names = [cell.strip() for cell in cells]
        elif len(cells) == len(names):  # in any other, there is no telling which column is which
            yield numbers_in(zip(names, cells, strict=True))


def read_json_lines(path: str, start: int, is_finished: bool) -> Curves:
    return curves_of_rows(_json_rows(_read(path, start)[1]))


def _json_rows(data: bytes) -> Iterator[Row]:
    """A line that a kill has cut short is left out."""
    lines = [line for line in data.decode(errors="replace").split("\n") if line.lstrip().startswith("{")]
    for at in range(0, len(lines), 500):
        try:
            rows = json.loads(f"[{','.join(lines[at : at + 500])}]")  # twice as fast as one by one
        except ValueError:
            rows = []
            for line in lines[at : at + 500]:
                with contextlib.suppress(ValueError):
                    rows.append(json.loads(line))
        yield from (row for row in rows if isinstance(row, dict))


def read_json(path: str, start: int, is_finished: bool) -> Curves:
    """Ray and Detectron2 write JSON Lines under this suffix."""
    first, data = _read(path, start)
    if first.startswith(b"{") and first.rstrip().endswith(b"}") and (start or data[len(first) :].strip()):
        return curves_of_rows(_json_rows(data))
    document = json.loads(_read(path)[1] if start else data)
    if isinstance(document, list):
        return _of_list(document)
    if not isinstance(document, dict):
        return {}
    if "log_history" in document:  # the rest of the Trainer's state is no metric
        return _of_list(document["log_history"])
    columns = list(document.values())
    if columns and all(isinstance(one, list) and len(one) == len(columns[0]) for one in columns):  # as Keras has it
        return curves_of_rows(dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True))
    return joined(_of_list(document.get("history")), summary(document))


def _of_list(rows: Any) -> Curves:
    return curves_of_rows(row for row in rows if isinstance(row, dict)) if isinstance(rows, list) else {}


def summary(row: Row) -> Curves:
    """Final values. An `epoch` among them is no step of a curve, and would cut that curve short."""
    return {name: Curve([1], [curve.last.value], False) for name, curve in curves_of_rows([row]).items()}


def read_return_value(path: str, start: int, is_finished: bool) -> Curves:
    value = json.loads(_read(path)[1])
    if isinstance(value, list):
        value = {f"return.{index}": item for index, item in enumerate(value)}
    return summary(value if isinstance(value, dict) else {"return": value})


def read_any(path: str, start: int, is_finished: bool) -> Curves:
    """A file that the user has named, and whose name does not give its format."""
    with open(path, "rb") as file:
        is_json = file.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))
    return (read_json if is_json else read_csv)(path, start, is_finished)


def read_log(path: str, start: int, is_finished: bool, patterns: Sequence[re.Pattern[str]]) -> Curves:
    """Each named group is a metric. A progress bar's carriage return ends a line too."""

    def rows(lines: Iterator[str]) -> Iterator[Row]:
        for line in lines:
            if is_finished or line.endswith("\n"):
                plain = _COLOUR.sub("", line) if "\x1b" in line else line
                matches = filter(None, (pattern.search(plain) for pattern in patterns))
                if row := numbers_in(item for match in matches for item in match.groupdict().items()):
                    yield row

    with open(path, encoding="utf-8", errors="replace") as file:
        if start:
            file.seek(start)
            file.readline()
        return curves_of_rows(rows(file))
