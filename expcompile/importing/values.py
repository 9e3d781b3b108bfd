"""What a shell word comes to when the script is only read: text, with holes for what the job alone can know."""

from __future__ import annotations

import re
from typing import NamedTuple

from expcompile.config.words import joined


class Hole(NamedTuple):
    code: str  # shell code that gives its value
    at: int  # the index of the statement that reads it
    name: str = ""  # if it is one variable
    default: str | None = None  # of `${NAME:-default}`, for a variable from outside the script
    number: int | None = None  # its value under the script's own #SBATCH lines
    splits: bool = False  # it may come to no word, or to several
    in_task: bool = False  # read within srun's task, not in the batch shell


class Pattern(NamedTuple):
    """An unquoted wildcard or brace, which the shell expands."""

    code: str


Part = str | Hole | Pattern
Value = tuple[Part, ...]


def value(*parts: Part) -> Value:
    return joined(parts)


def literal(word: Value) -> str | None:
    return shown(word) if all(isinstance(part, str) for part in word) else None


def shown(word: Value) -> str:
    return "".join(part if isinstance(part, str) else part.code for part in word)


def holes(*words: Value) -> list[Hole]:
    return [part for word in words for part in word if isinstance(part, Hole)]


def number(word: Value) -> int | None:
    text = "".join(str(p.number) if isinstance(p, Hole) and p.number is not None else shown((p,)) for p in word)
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None


def split(word: Value, separator: str, limit: int = -1) -> list[Value]:
    pieces: list[list[Part]] = [[]]
    for part in word:
        left = limit - len(pieces) + 1 if limit >= 0 else -1
        first, *others = part.split(separator, left) if isinstance(part, str) else [part]
        pieces[-1].append(first)
        pieces += [[other] for other in others]
    return [value(*piece) for piece in pieces]


def without_prefix(word: Value, prefix: str) -> Value:
    return value(word[0].removeprefix(prefix), *word[1:]) if word and isinstance(word[0], str) else word


def without_suffix(word: Value, suffix: str) -> Value:
    return value(*word[:-1], word[-1].removesuffix(suffix)) if word and isinstance(word[-1], str) else word


def is_relative(path: Value) -> bool:
    """A path that starts with a hole is taken to be absolute."""
    return not path or (isinstance(path[0], str) and not path[0].startswith("/"))


def join(folder: Value, path: Value) -> Value:
    return value(*folder, "/", *without_prefix(path, "./")) if folder and is_relative(path) else path


def program_name(word: Value) -> str:
    return shown(word).rpartition("/")[2]
