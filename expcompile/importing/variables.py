"""What is known of a script's variables at one statement."""

import os
import re
from itertools import count
from typing import NamedTuple

from expcompile.importing.report import Untranslatable
from expcompile.importing.request import JobRequest
from expcompile.importing.values import Hole, Part, Value, WordCount, number, words_in

# Their values are expcompile's to choose, so they are never written into other values.
RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT")
_SHELLS_OWN = ("RANDOM", "HOSTNAME", "UID", "SECONDS", "PPID")  # not in the environment
# Set in every job, and the same in the batch shell and in each task.
_CONSTANT = re.compile(r"HOME|USER|SCRATCH|WORK|PWD|SLURM_(JOB_?ID|JOB_NAME|SUBMIT_DIR|NNODES|JOB_NUM_NODES)")
_ONE_WORD = re.compile(r"SLURM_(PROCID|LOCALID|NODEID|(JOB_)?NODELIST)|SLURMD_NODENAME|PATH")
# In the text that `bash -c` is given, the outer shell's holes are these private-use characters.
FIRST_MARK = 0xF0000


class Variable(NamedTuple):
    items: tuple[Value, ...] | None  # one, unless it is an array; None if only the job can know
    number: int | None = None
    words: WordCount = WordCount.ANY


class Variables:
    def __init__(self, request: JobRequest) -> None:
        self.request, self.facts = request, request.facts()
        self.variables: dict[str, Variable] = {}
        self.exported: set[str] = set()
        self.untracked: set[str] = set()  # set by code that is not followed, which may export them or change their type
        self.has_sourced = False  # after which any variable may have been set
        self.has_unknown_exports = False
        self.at = 0
        self.in_task = False
        self.marks: list[Part] = []
        self.serials = count(1)

    def assign(self, name: str, given: Value) -> None:
        self.variables[name] = Variable((given,), number(given), words_in(given))

    def is_constant(self, name: str) -> bool:
        is_slurms = name in self.request.variables() and name.startswith(("SLURM_ARRAY_", "SLURM_CPUS_"))
        return name not in self.variables and (is_slurms or bool(_CONSTANT.fullmatch(name)))

    def is_outer(self, name: str) -> bool:
        """Whether it can only come from the environment in which the job is submitted."""
        return not (name in self.variables or self.has_sourced or name.startswith("SLURM"))

    def read(self, name: str, index: str = "0") -> list[Value]:
        found = self.variables.get(name)
        if found and found.items is not None and name not in RENDEZVOUS:
            return list(found.items) if index == "@" else list(found.items[int(index) :][:1]) or [()]
        if index == "@":
            raise Untranslatable(f"only the job can know what the array `{name}` holds")
        if index != "0":
            return [(self.hole(f"${{{name}[{index}]}}"),)]
        if name in _SHELLS_OWN and not found:
            return [(self.hole(f"${{{name}}}", WordCount.ONE),)]
        is_set = self.is_constant(name) or name in ("PWD", "PATH", *(self.exported - self.untracked))
        known = found or Variable(None, self.facts.get(name), self._words(name))
        words = WordCount.ONE if name in RENDEZVOUS and found else known.words
        return [(Hole(f"${{{name}}}", self.at, name, known.number, words, is_set, in_task=self.in_task),)]

    def _words(self, name: str) -> WordCount:
        if not (self.is_constant(name) or name in self.request.variables() or _ONE_WORD.fullmatch(name)):
            return WordCount.ANY
        here = {"PWD": os.getcwd() + self.request.folder, "SLURM_SUBMIT_DIR": os.getcwd()}
        return words_in(({**here, "SLURM_JOB_NAME": self.request.name}.get(name) or os.environ.get(name) or "1",))

    def hole(self, code: str, words: WordCount = WordCount.ANY) -> Hole:
        if any(ord(character) >= FIRST_MARK for character in code):
            raise Untranslatable("it nests one shell's expansions in another's")
        return Hole(code, self.at, words=words, in_task=self.in_task, serial=next(self.serials))
