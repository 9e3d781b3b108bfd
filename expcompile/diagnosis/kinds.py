"""The table of the kinds of failure: kinds.yaml, and what a run's site profile adds."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from expcompile.errors import ExpcompileError, Location
from expcompile.runs.folder import RunFolder
from expcompile.settings.field_types import Choice, ListOf, MappingOf, Reader, References, Switch, Text, Verbatim
from expcompile.settings.sections import Record, Section, setting
from expcompile.yaml.nodes import Node
from expcompile.yaml.reader import parse_mapping

GROUPS = ("program", "environment", "hardware", "host_memory", "time", "stall", "preempted", "cancelled", "witness")


class _Pattern(Text):
    expects = "a regular expression"

    def convert(self, text: str, node: Node, name: str) -> str:
        try:
            matches_anything = re.search(text, "", re.MULTILINE)  # as `Kinds` does, so it is compiled once
        except re.error as error:
            raise self.wrong(node, name, f"Python's `re` says: {error}.", text) from None
        if matches_anything:
            raise self.wrong(node, name, "This one matches every line.", text)
        return text


class FailureKind(Section):
    title: str = setting(Verbatim(), "", "What to call it.")
    group: str = setting(Choice(*GROUPS, "unknown"), "environment", "What is at fault; `launch.retry` goes by it.")
    match: tuple[str, ...] = setting(ListOf(_Pattern()), (), "Regular expressions for a line that proves it.")
    maybe: tuple[str, ...] = setting(ListOf(_Pattern()), (), "Those for a line that only suggests it.")
    advice: str = setting(Verbatim(), "", "What to do.")
    second_hand: bool = setting(Switch(), False, "Another rank's crash can cause it, so that crash is named first.")
    vague: bool = setting(Switch(), False, "The lines before it may tell more.")


class Match(NamedTuple):
    kind: str
    sure: bool
    line: str


class Kinds:
    """`problem` is why the site's own could not be read."""

    def __init__(self, table: dict[str, FailureKind], problem: str = "") -> None:
        self.table, self.problem = table, problem
        self._patterns = [
            (name, patterns is kind.match, re.compile(pattern, re.MULTILINE))
            for name, kind in table.items()
            for patterns in (kind.match, kind.maybe)
            for pattern in patterns
        ]

    def __getitem__(self, name: str) -> FailureKind:
        return self.table[name]

    def find(self, text: str) -> Match | None:
        for name, sure, pattern in self._patterns if text else ():
            if found := pattern.search(text):
                start = text.rfind("\n", 0, found.start()) + 1
                return Match(name, sure, text[start:].partition("\n")[0].strip())
        return None


def read_kinds(node: Node) -> dict[str, FailureKind]:
    table = Reader(References()).checked(MappingOf(Record(FailureKind, required=("title",))), node, "failures", ())
    return {name: kind for name, kind in (table or {}).items() if kind}


@lru_cache(maxsize=1)
def bundled_kinds() -> Kinds:
    path = Path(__file__).with_name("kinds.yaml")
    return Kinds(read_kinds(parse_mapping(path.read_text(encoding="utf-8"), Location(str(path)), [])))


def kinds_for(run: RunFolder | None) -> Kinds:
    """The profile is read as it is now, so a kind that was added since explains an old run too."""
    path = run and run.record.site_file
    if not run or not path or not os.path.isfile(path):
        return bundled_kinds()
    return _with_site(path, run.record.workdir, os.stat(path).st_mtime_ns)


@lru_cache(maxsize=16)
def _with_site(path: str, workdir: str, changed: int) -> Kinds:
    from expcompile.sites.profiles import load_profile

    bundled = bundled_kinds()
    try:
        node = load_profile(path, Path(workdir)).tree.entries.get("failures")
        own = read_kinds(node) if node else {}
    except ExpcompileError as error:
        return Kinds(bundled.table, str(error))
    for name in own.keys() & bundled.table.keys():  # the site adds to that kind, and does not lose its patterns
        old, new = bundled[name], own[name]
        changes = {key: value for key, value in vars(new).items() if value != FailureKind.fields[key].default}
        own[name] = old.replace(**changes | {"match": new.match + old.match, "maybe": new.maybe + old.maybe})
    return Kinds({name: kind for name, kind in own.items() if name not in bundled.table} | bundled.table | own)
