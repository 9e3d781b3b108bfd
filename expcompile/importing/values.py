"""What a shell word comes to when the script is only read: text, with holes for what the job alone can know."""

import re
from enum import IntEnum
from typing import NamedTuple

from expcompile.yaml.words import joined


class WordCount(IntEnum):
    """What bash makes of a value that is not in quotes."""

    ONE = 0
    LIKELY_ONE = 1  # such as `${LR:-0.1}`; the job checks it
    ANY = 2


class Hole(NamedTuple):
    code: str  # shell code that gives its value within double quotes
    at: int  # the index of the statement that reads it
    name: str = ""  # if it is one variable
    number: int | None = None  # its value under the script's own #SBATCH lines and defaults
    words: WordCount = WordCount.ANY
    is_set: bool = False  # certainly, and exported
    splits: bool = False  # it is unquoted, and may come to no word or to several
    checked: bool = False  # it is unquoted, and taken as one word
    is_path: bool = False  # a part of a path that preflight checks
    is_code: bool = False  # `bash -c` or `eval` reads its value as shell code
    in_task: bool = False  # read within srun's task, not in the batch shell
    serial: int = 0  # keeps apart two runs of one command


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


def words_in(word: Value) -> WordCount:
    if not word or any(re.search(r"[\s*?]", shown((part,))) for part in word if not isinstance(part, Hole)):
        return WordCount.ANY
    return max((hole.words for hole in holes(word)), default=WordCount.ONE)


def number(word: Value) -> int | None:
    text = "".join(str(p.number) if isinstance(p, Hole) and p.number is not None else shown((p,)) for p in word)
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else None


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
