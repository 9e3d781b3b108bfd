"""A word is text with variables that the job fills in. Only `script/quoting.py` turns one into shell."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple, TypeVar


class Var(NamedTuple):
    name: str
    default: "Word | None" = None
    dashed: bool = False  # known to start with `-`


class Expression(NamedTuple):
    """Shell code of expcompile's own. Users' text never becomes one."""

    code: str


Part = str | Var | Expression
Word = tuple[Part, ...]
H = TypeVar("H")  # a variable


def joined(parts: Iterable[str | H]) -> tuple[str | H, ...]:
    """Joins neighbouring text, so that equal words compare equal."""
    result: list[str | H] = []
    for is_text, run in groupby((part for part in parts if part != ""), lambda part: isinstance(part, str)):
        alike = list(run)
        result += ["".join(map(str, alike))] if is_text else alike
    return tuple(result)


def split(value: Iterable[str | H], separator: str, limit: int = -1) -> list[tuple[str | H, ...]]:
    """As `str.split`. What is not text is never cut."""
    pieces: list[list[str | H]] = [[]]
    for part in value:
        left = limit - len(pieces) + 1 if limit >= 0 else -1
        first, *others = part.split(separator, left) if isinstance(part, str) else [part]
        pieces[-1].append(first)
        pieces += [[other] for other in others]
    return [joined(piece) for piece in pieces]


def word(*parts: Part) -> Word:
    return joined(parts)


def words(*texts: object) -> list[Word]:
    return [word(str(text)) for text in texts]


def literal(value: Word) -> str | None:
    """The text of a word that has no variables."""
    return None if any(not isinstance(part, str) for part in value) else "".join(map(str, value))


def shown(value: Word) -> str:
    """For people, with each variable as `${NAME}`."""
    return "".join(
        part if isinstance(part, str) else f"${{{part.name}}}" if isinstance(part, Var) else part.code for part in value
    )


def variables(values: Iterable[Word]) -> Iterator[str]:
    """The variables that must be set for these words to mean anything."""
    for value in values:
        yield from (part.name for part in value if isinstance(part, Var) and part.default is None)


def filled(value: Word, known: Mapping[str, str]) -> Word:
    return word(*(known.get(part.name, part) if isinstance(part, Var) else part for part in value))


def with_home(value: Word) -> Word:
    """A leading `~` becomes the job's `HOME`."""
    first = value[0] if value else ""
    if isinstance(first, str) and (first == "~" or first.startswith("~/")):
        return word(Var("HOME"), first[1:], *value[1:])
    return value


def absolute(value: Word, folder: Word) -> Word:
    """`value` as seen from `folder`. One that starts with a variable is left for the job, which runs there."""
    if value and not isinstance(value[0], str):
        return value
    path = value if shown(value).startswith("/") else word(*folder, "/", *value)
    text = literal(path)
    if text is None:
        return path
    tidy = os.path.normpath(text)
    # `link/..` is not the folder that holds the link.
    return word(tidy if ".." not in text or os.path.realpath(tidy) == os.path.realpath(text) else text)


def folder_of(path: Word) -> Word:
    """`path` up to its last `/`; nothing if it has none."""
    for index, part in reversed(list(enumerate(path))):
        if isinstance(part, str) and "/" in part:
            return word(*path[:index], part.rpartition("/")[0])
    return ()


def expanded(value: Word, environment: Mapping[str, str] = os.environ) -> str:
    """The word with the variables filled from `environment`, where it can fill them."""

    def fill(part: Part) -> str:
        if isinstance(part, Var) and part.name in environment:
            return environment[part.name]
        if isinstance(part, Var) and part.default is not None:
            return expanded(part.default, environment)
        return shown((part,))

    return "".join(map(fill, value))
