"""JSON Lines, CSV, Parquet and DataFrames, read a row at a time into a profile."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from expcompile.errors import ConfigError, Location, bad_input, warning
from expcompile.experts.rows import COLUMNS_FIX, DOMAIN, Profile, column_named, locate_columns

if TYPE_CHECKING:
    import pandas as pd

MAX_LINE = 16 * 2**20
_LIMIT = f"{MAX_LINE // 2**20} MiB"
HEADER_WITHIN = 50  # lines; spreadsheets put titles above the header
_TORN = "the last row is cut off, and was left out"
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_file(path: Path, profile: Profile) -> None:
    """The content decides the format, since profilers name their files freely."""
    file = str(path)
    profile.sources += 1
    try:
        magic = b""
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as stream:
                magic = stream.read(4)
        if magic in _WORKBOOK:
            message = "this is a workbook or an archive, not JSON Lines, CSV or Parquet"
            raise bad_input("experts-format", message, Location(file), "Save the sheet as CSV, or unpack it.")
        if magic == b"PAR1" or path.suffix.lower() == ".parquet":
            _read_parquet(path, profile)
            return
        with open_text(path) as opened:
            _read_text(_lines(opened, file), file, profile)
    except EOFError:
        message = "the compressed file is cut off; the rows before the cut were read"
        profile.notes.append(warning("experts-torn", message, Location(file)))
    except (OSError, zlib.error) as error:
        message = f"cannot read the file: {getattr(error, 'strerror', None) or error}"
        raise bad_input("experts-file", message, Location(file)) from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Whatever its line ends or compression."""
    with path.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text:
            yield text


def _lines(text: TextIO, file: str) -> Iterator[str]:
    """Lines with their ends. Only the last can lack one, which is how a torn write shows."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            message = f"the line is longer than the limit of {_LIMIT}"
            raise bad_input("experts-limit", message, Location(file, number), "Write one row on each line.")
        # Joined files carry marks in the middle; a crash on NFS leaves zeros; DOS ends with ^Z.
        yield line.lstrip("\ufeff").rstrip("\0\x1a")


def _read_text(lines: Iterator[str], file: str, profile: Profile) -> None:
    head: list[str] = []
    filled: list[str] = []
    while len(filled) < 2 and (line := next(lines, None)) is not None:
        head.append(line)
        filled += [line.strip()] if line.strip() else []
    lines = chain(head, lines)
    if not filled:
        return
    start = filled[0]
    if "\0" in start:
        message = "this is not JSON Lines, CSV or Parquet in UTF-8"
        raise bad_input("experts-format", message, Location(file, 1), "If it is UTF-16, save it as UTF-8.")
    if start.startswith("{") or (filled[-1].startswith('{"') and not start.startswith("[")):
        _read_records(_json_lines(lines, file, profile), file, profile)
    elif re.match(r"\[\s*(\{|\]?$)", start):
        _read_records(_json_array(lines, file), file, profile)
    else:
        _read_table(lines, file, profile)


def _json_lines(lines: Iterable[str], file: str, profile: Profile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if not line or line.isspace():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            if line.endswith("\n") or not line.startswith("{") or line.count("{") <= line.count("}"):
                raise _not_json(error, Location(file, number, source=line.rstrip())) from None
            profile.notes.append(warning("experts-torn", _TORN, Location(file, number)))
        else:
            yield number, record


def _json_array(lines: Iterable[str], file: str) -> Iterable[tuple[int, Any]]:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > MAX_LINE:
            message = f"the JSON array is larger than the limit of {_LIMIT}"
            raise bad_input("experts-limit", message, Location(file), "Write it as JSON Lines.")
    try:
        return enumerate(json.loads("".join(kept)), 1)
    except (ValueError, RecursionError) as error:
        number = min(getattr(error, "lineno", 1), len(kept))
        raise _not_json(error, Location(file, number, source=kept[number - 1].rstrip())) from None


def _not_json(error: Exception, at: Location) -> ConfigError:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        at = at._replace(column=error.colno if error.lineno in (1, at.line) else len(at.source))
    else:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    at = at._replace(source=re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", at.source))
    return bad_input("experts-format", f"not valid JSON: {cause}", at, "Write one whole object on each line.")


def _read_records(records: Iterable[tuple[int, Any]], file: str, profile: Profile) -> None:
    first, has_domain = None, False
    for number, record in records:
        at = Location(file, number)
        if not isinstance(record, dict):
            raise bad_input("experts-format", "the row is not a JSON object", at, COLUMNS_FIX)
        ours = {column: value for key, value in record.items() if (column := column_named(key))}
        first, has_domain = first or at, has_domain or "domain" in ours
        profile.add(ours, at)
    if first and not has_domain:
        raise bad_input("experts-column", "missing column `domain`", first, COLUMNS_FIX)


def _find_header(head: list[str]) -> tuple[int, str]:
    """The index and the delimiter of the first line that names the most of our columns."""

    def named(choice: tuple[int, str]) -> int:
        index, delimiter = choice
        return len({column_named(cell[:40]) for cell in head[index][:65536].split(delimiter)} - {None})

    return max(((index, delimiter) for index in range(len(head)) for delimiter in ",;\t|"), key=named)


def _read_table(lines: Iterator[str], file: str, profile: Profile) -> None:
    head = list(islice(lines, HEADER_WITHIN))
    skipped, delimiter = _find_header(head)
    last_line = ""

    def remembered() -> Iterator[str]:
        nonlocal last_line
        for last_line in chain(head[skipped:], lines):  # noqa: UP028 (the loop sets last_line)
            yield last_line

    reader = csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True)
    at = Location(file, skipped + 1)
    usual_limit = csv.field_size_limit(MAX_LINE)
    try:
        header = next(reader)
        columns = locate_columns(header, at)
        while True:
            at = Location(file, skipped + reader.line_num + 1)
            if (row := next(reader, None)) is None:
                break
            record = {column: row[index] if index < len(row) else "" for column, index in columns.items()}
            if column_named(record["domain"][:40]) == "domain":  # the header again, in joined files
                header, columns = row, locate_columns(row, at)
            elif at.line == skipped + reader.line_num and _is_torn(last_line, record, len(row) < len(header)):
                profile.notes.append(warning("experts-torn", _TORN, at))
            elif any(cell.strip() for cell in row[len(header) :]):
                message = f"the row has {len(row)} cells and the header {len(header)}"
                raise bad_input("experts-format", message, at, "Put double quotes round each list.")
            else:
                profile.add(record, at, any_locale=delimiter != ",")
    except csv.Error as error:
        raise bad_input("experts-format", f"not valid CSV: {error}", at, "Is a quote left open?") from None
    finally:
        csv.field_size_limit(usual_limit)


def _is_torn(line: str, record: dict[str, str], short: bool) -> bool:
    """Whether a row of ours is the last, and stops inside a list or before it gets to one."""
    if line.endswith("\n") or not any(record.values()) or not DOMAIN.startswith(record["domain"]):
        return False
    return line.count("[") > line.count("]") or (short and "[" not in line)


def _read_parquet(path: Path, profile: Profile) -> None:
    import pyarrow as pa  # type: ignore[import-untyped,unused-ignore]
    import pyarrow.parquet as pq  # type: ignore[import-untyped,unused-ignore]

    def values(column: Any) -> list[Any]:
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("ns", column.type.tz)).cast(pa.int64())
        elif pa.types.is_binary(column.type):
            column = column.cast(pa.string())
        return list(column.to_pylist())

    file, number = str(path), 0
    try:
        with pq.ParquetFile(path) as table:
            headings = table.schema_arrow.names
            columns = {name: headings[i] for name, i in locate_columns(headings, Location(file)).items()}
            for batch in table.iter_batches(batch_size=256, columns=list(columns.values())):
                for row in zip(*(values(batch[heading]) for heading in columns.values()), strict=True):
                    number += 1
                    profile.add(dict(zip(columns, row, strict=True)), Location(file, number))
    except pa.ArrowException as error:
        raise bad_input("experts-format", f"not valid Parquet: {error}", Location(file)) from None


def read_frame(frame: "pd.DataFrame", label: str, profile: Profile) -> None:
    profile.sources += 1
    if frame.empty:
        return
    if any(column_named(str(name)) for name in frame.index.names if name not in frame.columns):
        frame = frame.reset_index(allow_duplicates=True)
    columns = {}
    for name, index in locate_columns(frame.columns, Location(label)).items():
        # Column by column, since iterating over rows would turn whole numbers into floats.
        series = frame.iloc[:, index]
        pairs = zip(series.tolist(), series.isna().tolist(), strict=True)
        columns[name] = [None if missing else value for value, missing in pairs]
        if name == "start_time" and series.dtype.kind in "mM":
            columns[name] = _dates_as_nanoseconds(columns[name], label, profile)
    for number, row in enumerate(zip(*columns.values(), strict=True), 1):
        profile.add(dict(zip(columns, row, strict=True)), Location(label, number))


def _dates_as_nanoseconds(dates: list[Any], label: str, profile: Profile) -> list[int | None]:
    try:
        times = [None if date is None else date.as_unit("ns").value for date in dates]
    except (ValueError, OverflowError):
        times = []
    fix = "Pass `convert_dates=False` to pandas.read_json."
    if not times:
        raise bad_input("experts-value", "`start_time` holds dates past the year 2262", Location(label), fix)
    # read_json guesses the unit of a column named *_time, and takes small nanoseconds for a coarser one.
    if not any(time % 1000 for time in times if time):
        message = "`start_time` holds dates; if pandas guessed their unit, the times may be scaled wrongly"
        profile.notes.append(warning("experts-time", message, Location(label), fix))
    return times
