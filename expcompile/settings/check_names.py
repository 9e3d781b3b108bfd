"""The names that `launch.skip_checks` takes, and how the lists of several layers add up."""

import os

from expcompile.errors import Location, bad_input, did_you_mean
from expcompile.settings.field_types import INTERPOLATION, Schema, Text
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, find, is_null, with_value

_KEY = ("launch", "skip_checks")
# With one of these, there is no script to run.
_STOP_COMPILING = """
    unreadable-file encoding syntax several-documents too-large cannot-check unknown-key missing-key
    wrong-type bad-value unknown-site bad-sweep bad-stage unsupported bad-override unknown-override unknown-group
    compose-failed conflict template bad-blocks uv-build
"""


def check_names() -> list[str]:
    from expcompile.lint.catalogue import GROUPS

    codes = (code for title, group in GROUPS.items() if not title.startswith("From `") for code in group)
    return [code for code in codes if code not in _STOP_COMPILING.split()]


class CheckName(Text):
    expects = "the name of a check"

    def convert(self, text: str, node: Node, name: str) -> str:
        if text in (names := check_names()):
            return text
        if text in _STOP_COMPILING.split():
            message = f"`{text}` cannot be turned off: with that fault, there is nothing to run"
            raise bad_input("bad-value", message, node.at, "Remove it, and correct what `expcompile check` reports.")
        fix = did_you_mean(text, names, "`expcompile check` gives each problem's name in brackets.")
        raise self.wrong(node, name, fix, text)

    def schema(self) -> Schema:
        return {"anyOf": [{"enum": check_names()}, INTERPOLATION]}


def skipped_by_the_shell() -> tuple[str, ...]:
    at = Location("EXPCOMPILE_SKIP_CHECKS", origin="override")
    names = os.environ.get(at.file, "").replace(",", " ").split()
    return tuple(CheckName().convert(name, Scalar(name, name, at), at.file) for name in names)


def adding_skipped(under: Map, over: Map) -> Map:
    """The meta keys `over`, with the checks that `under` turns off as well. `[]` and null turn those on again."""
    lists = [node for layer in (under, over) if (node := find(layer, _KEY)) and not is_null(node)]
    items: list[list[Node]] = [node.items if isinstance(node, Seq) else [node] for node in lists]
    return with_value(over, _KEY, Seq(items[0] + items[1], lists[1].at)) if items[1:] and items[1] else over
