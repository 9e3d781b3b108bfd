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

from expcompile.results.curves import Curve, Curves, SortedSteps, is_sorted, joined, number
from expcompile.results.readers.rows import FOLD, SPLITS, Row, curves_of_rows, is_metric, numbers_in, step_and_epoch

MAX_BYTES = 128 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def _first_line(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.readline(1 << 20)


def _blocks(path: str, start: int = 0) -> Iterator[bytes]:
    """The lines that begin at `start` or later, in pieces that stay in the processor's cache."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size - start > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
        if start:
            file.seek(start - 1)
            file.readline()
        while block := file.read(1 << 15) + file.readline():
            yield block.removeprefix(codecs.BOM_UTF8)


def _heading(line: bytes) -> tuple[list[str], str]:
    delimiter = max(",\t;", key=lambda one: line.count(one.encode()))
    return [name.strip() for name in next(csv.reader([line.decode("utf-8-sig")], delimiter=delimiter))], delimiter


def end_has_every_column(path: str, start: int) -> bool:
    """Whether a CSV file's last values, with their steps, all lie after `start`."""
    with contextlib.suppress(OSError, ValueError, csv.Error):
        names, curves = _heading(first := _first_line(path))[0], read_csv(path, start, False)
        if FOLD in map(str.lower, names):  # the end may have only one
            return False
        if curves.keys() == set(filter(is_metric, names)) and all(curve.is_numbered for curve in curves.values()):
            return not any(names[0].encode() in block for block in _blocks(path, len(first)))  # a second heading
    return False


def read_csv(path: str, start: int, is_finished: bool) -> Curves:
    def blocks() -> Iterator[bytes]:
        """Half a number is a number too, so a last line without its end counts only if the program has finished."""
        for block in _blocks(path, max(start, len(first))):
            is_whole = block.endswith(b"\n")
            yield block if is_whole else block + b"\n" if is_finished else block[: block.rfind(b"\n") + 1]

    if not (first := _first_line(path)).endswith(b"\n"):
        return {}
    names, delimiter = _heading(first)
    if all(number(name) is not None for name in names):
        raise ValueError("its first line does not name the columns")
    with contextlib.suppress(ValueError):
        return _plain_table(names, blocks(), delimiter.encode())
    lines = (line for block in blocks() for line in io.StringIO(block.decode(errors="replace"), newline=""))
    return curves_of_rows(_csv_rows(names, csv.reader(lines, delimiter=delimiter)))


def _plain_table(names: list[str], blocks: Iterator[bytes], delimiter: bytes) -> Curves:
    """The quick way, for a table with no quotes and with rising steps. It raises ValueError for any other."""
    columns: list[list[bytes]] = [[] for _ in names]
    for block in blocks:
        # Each line's end changes its length by one, which counts the lines. A lone newline leaves a spare cell.
        end, spare = (b"\r\n", 0) if block.endswith(b"\r\n") else (b"\n", 1)
        cells = (flat := block.replace(end, delimiter * (1 + spare))).split(delimiter)
        width = len(names) + spare
        is_regular = len(cells) == width * abs(len(flat) - len(block)) + 1
        if not is_regular or b'"' in flat or b"\n" in flat or b"\r" in flat:
            raise ValueError
        for index, column in enumerate(columns):
            column += cells[index:-1:width]
    step = step_and_epoch(names)[0]
    steps = list(map(int, columns[names.index(step)])) if step else range(1, len(columns[0]) + 1)
    if not is_sorted(steps) or any(name in SPLITS for name in names) or (not step and names[0].encode() in columns[0]):
        raise ValueError
    if any(name.lower() == FOLD and len(set(column)) > 1 for name, column in zip(names, columns, strict=True)):
        raise ValueError
    steps = SortedSteps(steps) if step else steps
    return {
        name: Curve(steps, column, bool(step))
        for name, column in zip(names, columns, strict=True)
        if is_metric(name) and any(number(cell) is not None for cell in filter(None, reversed(column)))
    }


def _csv_rows(names: list[str], lines: Iterator[list[str]]) -> Iterator[Row]:
    for cells in lines:
        if cells and cells[0].strip() == names[0] != "":  # a program that appends has written its heading again
            names = [cell.strip() for cell in cells]
        elif len(cells) == len(names):  # in any other, there is no telling which column is which
            yield numbers_in(zip(names, cells, strict=True))


def read_json_lines(path: str, start: int, is_finished: bool) -> Curves:
    return curves_of_rows(row for block in _blocks(path, start) for row in _json_rows(block) if isinstance(row, dict))


def _json_rows(block: bytes) -> list[Any]:
    """A line that a kill has cut short is left out."""
    text = block.decode(errors="replace").strip()
    with contextlib.suppress(ValueError):
        return list(json.loads("[" + text.replace("\n", ",") + "]"))  # twice as fast as one by one
    rows = []
    for line in text.split("\n"):
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return rows


def read_json(path: str, start: int, is_finished: bool) -> Curves:
    """Ray and Detectron2 write JSON Lines under this suffix."""
    first = _first_line(path)
    is_a_row = first.removeprefix(codecs.BOM_UTF8).startswith(b"{") and first.rstrip().endswith(b"}")
    if is_a_row and any(block.strip() for block in _blocks(path, max(start, len(first)))):
        return read_json_lines(path, start, is_finished)
    document = json.loads(b"".join(_blocks(path)))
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
    value = json.loads(b"".join(_blocks(path)))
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
