"""Which files to read: all that are named, and those in a folder that hold profiler rows."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from expcompile.errors import Location, UsageError, bad_input, warning
from expcompile.experts import readers
from expcompile.experts.rows import DOMAIN, HOT, ROUTING, Profile, column_named

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "pd.DataFrame | str | os.PathLike[str]"

_TABLE = re.compile(r"\.(jsonl|ndjson|json|csv|tsv)(\.gz)?$|\.(parquet|pq)$", re.IGNORECASE)
_RUN_FILES = {"record.json", "units.tsv"}  # they quote the experiment, which may name our domain
_SIGNS = re.compile(rf"\b({DOMAIN}|{HOT}|{ROUTING})\b")
_CHUNK = 2**20


def read(sources: Iterable[Source]) -> Profile:
    profile = Profile()
    seen: set[str] = set()
    for index, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            for path in _files(Path(source), profile):
                if (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    readers.read_file(path, profile)
        elif hasattr(source, "iloc") and hasattr(source, "columns"):
            readers.read_frame(source, f"frames[{index}]", profile)
        else:
            raise UsageError(f"frames[{index}] is a {type(source).__name__}, not a DataFrame or a path")
    return profile


def _files(given: Path, profile: Profile) -> Iterator[Path]:
    if not os.path.isdir(given):
        yield given
        return

    def refuse(error: OSError) -> None:
        raise bad_input("experts-file", f"cannot list the folder: {error.strerror}", Location(error.filename))

    # Links to folders are not followed: one may lead to a whole data set.
    for folder, folders, names in os.walk(given, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(folder, name)
            if name.startswith(".") or name in _RUN_FILES or not _TABLE.search(name) or not path.is_file():
                continue
            try:
                if _holds_profiler_rows(path):
                    yield path
            except (OSError, EOFError, ValueError, zlib.error) as error:
                message = f"left out, since it cannot be read: {getattr(error, 'strerror', None) or error}"
                profile.notes.append(warning("experts-file", message, Location(str(path))))


def _holds_profiler_rows(path: Path) -> bool:
    if path.suffix.lower() in (".parquet", ".pq"):
        import pyarrow.parquet as pq  # type: ignore[import-untyped,unused-ignore]

        return bool({HOT, ROUTING} & {column_named(name) for name in pq.read_schema(path).names})
    with readers.open_text(path) as opened:
        chunk = opened.readline(_CHUNK)
        if path.suffix.lower() == ".json" and chunk.strip() == "{":  # one document, such as a config
            return False
        if _SIGNS.search(chunk.replace("\0", "")):  # UTF-16 is refused, not passed over
            return True
        chunk += opened.read(_CHUNK)
        # Other domains may come first, but a large data set with no such column need not be searched.
        search_on = "domain" in chunk.lower()
        while not _SIGNS.search(chunk):
            if not search_on or not (more := opened.read(_CHUNK)):
                return False
            chunk = chunk[-32:] + more
    return True
