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

    def _config(self) -> tuple[str, str, Any]:
        """Its file, text and content. Whatever refuses a key of the config has imported a YAML library to read it."""
        yaml = sys.modules.get("yaml")
        if not (yaml and self.launch["config_files"]):
            return "", "", {}
        path = os.path.join(os.environ["EXPCOMPILE_UNIT_DIR"], self.launch["config_files"][-1])
        with open(path, encoding="utf-8") as file:
            text = file.read()
        return path, text, yaml.safe_load(text)

    def key_named_by(self, names: list[str]) -> list[Any]:
        """The shortest key of its config that has the most of these names in it, or as its value."""
        parts = {part for name in names for part in name.split(".")}

        def fit(key: tuple[Any, ...], value: Any) -> tuple[int, int]:
            is_lacking = key[-1:] == ("class_path",) and value in names
            return 2 * len(parts.intersection(key)) + is_lacking, -len(key)

        return list(max(walk(self._config()[2], ()), key=lambda node: fit(*node))[0])

    def remove(self, key: list[Any]) -> bool:
        """Takes a key out of its config, until it is entered again."""
        path, text, content = self._config()
        section = dict(walk(content, ())).get(tuple(key[:-1]))
        if not (key and isinstance(section, dict) and key[-1] in section):
            return False
        del section[key[-1]]
        with open(path, "w", encoding="utf-8") as file:
            file.write(text.partition("\n")[0] * text.startswith("#") + "\n" + sys.modules["yaml"].safe_dump(content))
        return True


everything: list[Case] = []
left: set[int] = set()  # those that need a process of their own
rules: dict[int, dict[str, str]] = {}  # by `like`; it has none until a parser or Hydra has taken that case


def walk(value: Any, key: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each node of a config, with its key."""
    yield key, value
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, child in children:
        yield from walk(child, (*key, name))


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
