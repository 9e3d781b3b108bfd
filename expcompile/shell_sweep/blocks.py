"""Reads a shell file that is cut into `##### setup`, `##### loop`, `##### main` and a closing block."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from expcompile.errors import ConfigError, Location, bad_input, did_you_mean

_NAMES = ("setup", "loop", "main")
_MARKER = re.compile(r"\s*#{5}(.*)")
_LAYOUT = (
    "The blocks are `##### setup`, `##### loop`, `##### main` and an unnamed one that closes the loops, "
    "in that order, each ended by a `#####` line."
)


class BlockScript(NamedTuple):
    """The text of each block as it was written, without its markers or a last line end."""

    setup: str
    loop: str
    main: str
    close: str


class _Line(NamedTuple):
    number: int
    text: str

    @property
    def marker(self) -> str | None:
        """The name on a marker line, which may be empty. None for any other line."""
        match = _MARKER.match(self.text)
        return match[1].strip("#: \t\r").lower() if match else None

    @property
    def is_code(self) -> bool:
        return self.text.strip()[:1] not in ("", "#")


class _Block(NamedTuple):
    name: str  # empty for the closing block
    opener: _Line
    body: list[_Line]

    @property
    def title(self) -> str:
        return f"the `{self.name}` block" if self.name else "the unnamed block"

    @property
    def has_code(self) -> bool:
        return any(line.is_code for line in self.body)


def parse_blocks(text: str, file: str) -> BlockScript:
    """Cut `text` into its four blocks, or raise a ConfigError that names the line at fault."""
    # Not splitlines(): bash does not end a line at a form feed or U+2028.
    rows = text.removeprefix("\ufeff").removesuffix("\n").split("\n")
    lines = [_Line(number, row) for number, row in enumerate(rows, 1)]
    blocks = list(_cut(lines, file))
    _check_layout(blocks, lines[-1], file)
    bodies = ["\n".join(line.text for line in block.body) for block in blocks]
    setup, loop, main, close, *_ = *bodies, ""
    return BlockScript(setup, loop, main, close)


def _cut(lines: list[_Line], file: str) -> Iterator[_Block]:
    block: _Block | None = None
    # A marker without a known name is only a ruler or a heading, unless code follows it.
    heading: _Line | None = None
    for line in lines:
        name = line.marker
        if block:
            if name in _NAMES:
                raise _unclosed(file, block, f"before line {line.number}")
            if name == "":
                yield block
                block = None
            else:
                block.body.append(line)
        elif name in _NAMES:
            block, heading = _Block(name, line, []), None
        elif name is not None:
            heading = line
        elif line.is_code:
            if not heading:
                fix = "Move it into a block. The unnamed block needs a `#####` line of its own to open it."
                raise _error(file, line, "this line is outside every block, so it would never run", fix)
            if heading.marker:
                fix = did_you_mean(heading.marker, _NAMES, _LAYOUT)
                raise _error(file, heading, f"unknown block `{heading.marker}`", fix)
            block, heading = _Block("", heading, lines[heading.number : line.number]), None
    if block:
        raise _unclosed(file, block, "after its last line")


def _check_layout(blocks: list[_Block], last: _Line, file: str) -> None:
    names = [block.name for block in blocks]
    for place, name in enumerate(_NAMES):
        if name not in names:
            at = blocks[place].opener if place < len(blocks) else last
            raise _error(file, at, f"the `{name}` block is missing")
    for place, block in enumerate(blocks):
        first = blocks[names.index(block.name)]
        if first is not block:
            fix = f"Merge it with the one at line {first.opener.number}."
            raise _error(file, block.opener, f"{block.title} is given twice", fix)
        if place < len(_NAMES) and block.name != _NAMES[place]:
            raise _error(file, block.opener, f"{block.title} comes before the `{_NAMES[place]}` block")
    _, loop, main, *close = blocks
    if not main.has_code:
        raise _error(file, main.opener, "the `main` block is empty", "Put the command to run in it.")
    if loop.has_code and not close:
        fix = "After `main`, add a `#####` line, a `done` for each loop, and another `#####` line."
        raise _error(file, last, "the unnamed block that closes the loops is missing", fix)


def _unclosed(file: str, block: _Block, where: str) -> ConfigError:
    return _error(file, block.opener, f"{block.title} is not closed", f"Add a `#####` line {where}.")


def _error(file: str, line: _Line, message: str, fix: str = _LAYOUT) -> ConfigError:
    shown = line.text.strip()
    at = Location(file, line.number, line.text.find(shown) + 1, line.text, len(shown))
    return bad_input("bad-blocks", message, at, fix)
