"""The command lines and configs to try: one for a single run or a stage, and some of a sweep's points."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from .rules import allows

UNKNOWN = "7654321"  # stands for a variable that only the job has; it passes for a number, a word or a path


class Case:
    def __init__(self, number: int, launch: dict[str, Any], given: dict[str, Any]) -> None:
        self.number, self.launch, self.values = number, launch, given["values"]
        self.like: int = given["like"]  # the first case of its launch, from which it differs by `changes`
        self.changes: list[list[str]] = given["changes"]
        self.earlier = ""  # what parsers that leave flags over have made of it
        self.rest: list[str] | None = None  # the flags that they left

    def enter(self) -> list[str]:
        """Sets its variables and writes its config, as the job's script does. Gives its arguments."""
        os.environ.update(self.values)
        for name, value in self.launch["exports"]:
            os.environ[name] = expand(value)
        for name in self.launch["config_files"]:
            path = os.path.join(os.environ["EXPCOMPILE_UNIT_DIR"], name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
                file.write(expand(self.launch["config"]))
        return [expand(word) for word in self.launch["arguments"]]

    def remove(self, key: str) -> bool:
        """Takes a key out of its config, until it is entered again. Whatever refused the key has read YAML."""
        yaml = sys.modules.get("yaml")
        if not (yaml and self.launch["config_files"]):
            return False
        path = os.path.join(os.environ["EXPCOMPILE_UNIT_DIR"], self.launch["config_files"][-1])
        with open(path, encoding="utf-8") as file:
            text = file.read()
        section = content = yaml.safe_load(text)
        *parents, last = key.split(".")
        for part in parents:
            section = section.get(part) if isinstance(section, dict) else None
        if not isinstance(section, dict) or last not in section:
            return False
        del section[last]
        with open(path, "w", encoding="utf-8") as file:
            file.write(text.partition("\n")[0] * text.startswith("#") + "\n" + yaml.safe_dump(content))
        return True


everything: list[Case] = []
left: set[int] = set()  # those that need a process of their own
rules: dict[int, dict[str, str]] = {}  # by `like`; it has none until a parser or Hydra has taken that case


def expand(word: list[Any]) -> str:
    """A variable is its name and its default."""
    return "".join(part if isinstance(part, str) else _variable(part[0], part[1]) for part in word)


def _variable(name: str, default: list[Any] | None) -> str:
    return os.environ.get(name, UNKNOWN if default is None else expand(default))


def to_try() -> Iterator[Case]:
    """The cases of this process, less those whose values are of a kind that has been taken already."""
    for case in everything:
        known = rules.get(case.like) if case.like != case.number else None
        if case.earlier != everything[0].earlier:
            left.add(case.number)
        if case.number not in left and not (known and all(allows(known, *change) for change in case.changes)):
            yield case
