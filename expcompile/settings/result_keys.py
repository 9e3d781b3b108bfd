"""The keys under `launch.results`. Compiling only checks them; `results` reads them from the run's config.yaml."""

import re

from expcompile.errors import bad_input
from expcompile.settings.field_types import JobPath, ListOf, Reader, Verbatim
from expcompile.settings.sections import Section, setting
from expcompile.yaml.nodes import KeyPath, Node
from expcompile.yaml.words import Word


class _Pattern(Verbatim):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> str:
        text, fix = (
            super().read(reader, node, name, path),
            r"Write one such as 'step (?P<step>\d+) loss (?P<loss>\S+)'.",
        )
        try:
            metrics = re.compile(text).groupindex.keys() - {"step"}
        except re.error as error:
            raise bad_input("bad-value", f"this pattern is no regular expression: {error}", node.at, fix) from None
        if not metrics:
            raise bad_input("bad-value", "this pattern has no group that names a metric", node.at, fix)
        return text


class ResultKeys(Section):
    files: tuple[Word, ...] = setting(ListOf(JobPath()), (), "More files, folders or globs that hold metrics.")
    pattern: tuple[str, ...] = setting(
        ListOf(_Pattern()), (), "Regular expressions for the log's lines. Each named group is a metric, or `step`."
    )
