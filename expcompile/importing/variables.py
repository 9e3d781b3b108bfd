"""What is known of a script's variables at one statement."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from expcompile.importing.report import Untranslatable
from expcompile.importing.values import Hole, Part, Value, number

# Their values are expcompile's to choose, so they are never written into other values.
RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT")
_SHELLS_OWN = ("RANDOM", "HOSTNAME", "UID", "SECONDS", "PPID")  # not in the environment
# In the text that `bash -c` is given, the outer shell's holes are these private-use characters.
FIRST_MARK = 0xF0000
HOLDS_OPTIONS = re.compile(
    r"(^|_)(ARGS?|ARGUMENTS|OPTS?|OPTIONS?|FLAGS?|PARAMS|OVERRIDES|EXTRAS?|CMD|COMMAND|LAUNCHER)$", re.IGNORECASE
)


class Variable(NamedTuple):
    items: tuple[Value, ...] | None  # one, unless it is an array; None if only the job can know
    number: int | None = None
    holds_options: bool = False


class Variables:
    """`facts` are the numbers that Slurm's variables will have."""

    def __init__(self, facts: Mapping[str, int]) -> None:
        self.facts = facts
        self.variables: dict[str, Variable] = {}
        self.exported: set[str] = set()
        self.exports_all = False  # set -a
        self.has_sourced = False  # after which any variable may have been set
        self.at = 0
        self.in_task = False
        self.marks: list[Part] = []

    def set_all(self, values: Mapping[str, Value]) -> None:
        self.variables |= {name: Variable((given,), number(given)) for name, given in values.items()}

    def is_set(self, name: str) -> bool:
        return name in self.variables or self.has_sourced or name.endswith("PATH")

    def read(self, name: str, index: str = "0") -> list[Value]:
        found = self.variables.get(name)
        if found and found.items is not None and name not in RENDEZVOUS:
            return list(found.items) if index == "@" else list(found.items[int(index) :][:1]) or [()]
        if index == "@":
            raise Untranslatable(f"only the job can know what the array `{name}` holds")
        if index != "0" or (name in _SHELLS_OWN and not found):
            return [(self.hole(f"${{{name}[{index}]}}" if int(index) else f"${{{name}}}"),)]
        count = found.number if found else self.facts.get(name)
        return [(self.hole(f"${{{name}}}")._replace(name=name, number=count, splits=self.holds_options(name)),)]

    def holds_options(self, name: str) -> bool:
        """Any other variable whose value is not known is taken to be one word."""
        return bool(HOLDS_OPTIONS.search(name)) or (name in self.variables and self.variables[name].holds_options)

    def hole(self, code: str) -> Hole:
        if any(ord(character) >= FIRST_MARK for character in code):
            raise Untranslatable("it nests one shell's expansions in another's")
        return Hole(code, self.at, in_task=self.in_task)
