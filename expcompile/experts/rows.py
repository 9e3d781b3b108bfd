"""Records from any source, checked and kept as rows."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from expcompile.errors import Location, Problem, bad_input
from expcompile.experts import cells

DOMAIN = "eplb_observe"
HOT, ROUTING = "expert_hot", "expert_routing"
REQUIRED = ("domain", "hostuid", "pid", "rank", "markId", "start_time")
COLUMNS = (*REQUIRED, HOT, ROUTING)
COLUMNS_FIX = f"Profiler rows have {', '.join(REQUIRED)}, and {HOT} or {ROUTING}."

_BY_LETTERS = {column.lower().replace("_", ""): column for column in COLUMNS}
T = TypeVar("T")


class Row(NamedTuple):
    at: Location
    host: str
    pid: str
    rank: int
    mark: int
    time: int  # nanoseconds
    column: str  # HOT or ROUTING
    values: cells.Ints


@lru_cache(maxsize=1024)
def column_named(heading: str) -> str | None:
    """The column that a heading stands for: `Mark ID` is `markId`."""
    return _BY_LETTERS.get("".join(filter(str.isalnum, heading.lower())))


def locate_columns(headings: Collection[object], at: Location) -> dict[str, int]:
    """Where each of our columns is in a table."""
    found: dict[str, int] = {}
    for index, heading in enumerate(headings):
        if column := column_named(str(heading)):
            if column in found:
                raise bad_input("experts-column", f"two columns are named `{column}`", at, "Remove one.")
            found[column] = index
    if "domain" not in found:
        raise bad_input("experts-column", "missing column `domain`", at, COLUMNS_FIX)
    return found


@dataclass
class Profile:
    """Everything that has been read so far."""

    rows: list[Row] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)
    other_domains: Counter[str] = field(default_factory=Counter)
    sources: int = 0

    def add(self, record: Mapping[str, Any], at: Location, any_locale: bool = False) -> None:
        domain = record.get("domain")
        domain = domain.strip() if isinstance(domain, str) else ""
        if domain == DOMAIN:
            self.rows.append(_row(record, at, any_locale))
        elif domain:
            self.other_domains[domain] += 1
        elif not all(cells.is_blank(record.get(column)) for column in (HOT, ROUTING)):
            raise bad_input("experts-column", "missing column `domain` in this row", at, COLUMNS_FIX)


def _row(record: Mapping[str, Any], at: Location, any_locale: bool) -> Row:
    def cell(column: str, read: Callable[..., T], *options: bool) -> T:
        if column not in record:
            raise bad_input("experts-column", f"missing column `{column}`", at, COLUMNS_FIX)
        value = record[column]
        if cells.is_blank(value) and not (isinstance(value, str) and value.strip()):
            raise bad_input("experts-value", f"`{column}` is empty", at)
        try:
            return read(value, *options)
        except cells.CellError as error:
            raise bad_input("experts-value", f"`{column}` {error}", at, error.fix) from None

    filled = [column for column in (HOT, ROUTING) if not cells.is_blank(record.get(column))]
    if len(filled) == 2:
        message = f"the row has both `{HOT}` and `{ROUTING}`"
        raise bad_input("experts-column", message, at, "Write a sample and a placement as two rows.")
    if not filled:
        message = f"missing column: the row has neither `{HOT}` nor `{ROUTING}`"
        raise bad_input("experts-column", message, at, COLUMNS_FIX)
    row = Row(
        at,
        cell("hostuid", cells.name),
        cell("pid", cells.process, any_locale),
        cell("rank", cells.whole, any_locale),
        cell("markId", cells.whole, any_locale),
        cell("start_time", cells.nanoseconds, any_locale),
        filled[0],
        cell(filled[0], cells.matrix),
    )
    if row.rank < 0:
        raise bad_input("experts-value", f"`rank` is {row.rank}, which is negative", at)
    return row
