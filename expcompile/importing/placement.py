"""Which steps can become settings, and which must stay shell code in `env.setup`.

A compiled script enters `workdir`, then takes modules, the Python environment and `env.setup` in some order, and
exports `env.vars` last. A step is moved to its setting only where that change of order cannot matter.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from expcompile.importing.script import Script
from expcompile.importing.steps import GUIDES_LOADING, LOADING, Step
from expcompile.importing.syntax import NAME, parse
from expcompile.importing.values import Hole, Value, holes, is_relative, shown
from expcompile.importing.variables import RENDEZVOUS
from expcompile.settings.interpolation import ENV_NAME

DEFAULT_ORDER = ("modules", "python", "setup")
# What even `date`, `mktemp`, `nproc` and their like read
_GUIDES_TOOLS = re.compile(r"TZ|TMPDIR|LANG|HOME|.*PATH|(LC|GIT|RSYNC|TAR|OMP|SLURM|SQUEUE)_.*")
_SET_BY_SLURM = re.compile(r"SLURMD?_.*|HOME|USER|HOSTNAME|RANDOM")


class Placement(NamedTuple):
    order: tuple[str, ...]
    kept: set[Step]
    variables: dict[str, Value]  # for env.vars


class Placer:
    def __init__(self, script: Script) -> None:
        self.script, self.provided = script, script.provided()
        self.steps = steps = script.steps
        exported = script.exported()
        self.movable = [step for step in steps if step.role in ("modules", "python", "cd")]
        self.writers: dict[str, list[Step]] = {}
        for step in steps:
            for name in dict.fromkeys((*step.values, *sorted(step.statement.writes))):
                self.writers.setdefault(name, []).append(step)
        self.exported = [name for name in self.writers if name in exported and name not in self.provided]
        self.loading = [step for step in steps if step.role in (*LOADING, "source") or not step.is_inert]
        # In arithmetic, a value may itself name variables.
        has_arithmetic = any(re.search(r"\(\(|\blet |\w\[|-(i|eq|ne|[gl][te]) ", one.text) for one in script.statements)
        given = (shown(text) for step in steps for text in step.values.values() if text and has_arithmetic)
        self.operands = {name for text in given if re.fullmatch(r"[\w +*/()-]+", text) for name in NAME.findall(text)}
        self.needed = script.launch.holes()
        # The lines that pass a value on to the launch have their places among the steps.
        self.captures = [self._capture(hole) for hole in dict.fromkeys(self.needed) if not self.is_direct(hole)]
        self.steps = sorted([*self.captures, *steps], key=lambda step: step.statement.index)

    def is_direct(self, hole: Hole) -> bool:
        """Whether the launch finds the same value in this variable, in every task."""
        if hole.in_task or (hole.name in RENDEZVOUS and hole.name in self.provided):
            return True
        launch = self.script.launch
        if launch.container and re.fullmatch("HOME|PWD|.*PATH", hole.name) and hole in holes(*launch.program[1:]):
            return False
        is_set = hole.is_set or (hole.is_path and self._is_outer(hole) and not self.script.shell.has_sourced)
        return is_set and self._lasts(hole) and hole.name not in launch.variables

    def _lasts(self, hole: Hole) -> bool:
        """Whether the variable keeps its value from where it was read to the end of the set-up."""
        later = [step for step in self.loading if step.role == "source" or GUIDES_LOADING.fullmatch(hole.name)]
        changes = [*self.writers.get(hole.name, ()), *(() if self.script.shell.is_constant(hole.name) else later)]
        is_ours = hole.name in (*self.provided, "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
        # Slurm sets these anew in each task.
        is_tasks = hole.name in self.writers and re.fullmatch("SLURM.*|.*_VISIBLE_DEVICES|TMPDIR", hole.name)
        is_stale = any(step.statement.index >= hole.at for step in changes)
        return bool(ENV_NAME.fullmatch(hole.name)) and not (is_stale or is_ours or is_tasks)

    def _capture(self, hole: Hole) -> Step:
        statement, origin = parse(f'JOB_="{hole.code}"')[0], self.script.statements[hole.at]
        if origin.calls and statement.commands:
            statement = replace(origin, commands=[*origin.commands, "function"])
        return Step(replace(statement, index=hole.at, writes=set()), "source" if statement.is_indirect else "assign")

    def place(self) -> Placement:
        feeding = self.script.feeding(self.script.main.reads)  # these may be dropped if nothing needs them
        replaced = self.script.feeding({name for hole in self.script.option_holes for name in NAME.findall(hole.code)})
        feeding = {step for step in feeding if step in replaced or self._passes_on_its_commands(step)}
        pythons = [step for step in self.steps if step.role == "python"]
        seed = {*self.captures, *(step for step in self.steps if self._is_code(step, feeding))}
        if self.script.launch.container:  # which would get `env.vars` and the Python environment within it
            seed |= {step for name in self.exported for step in self.writers[name]}
        seed |= set(pythons if self.script.launch.container or len(pythons) > 1 else ())
        orders = dict.fromkeys([DEFAULT_ORDER, ("setup", "modules", "python"), *permutations(DEFAULT_ORDER)])
        best = min((self._settle(set(seed), order) for order in orders), key=lambda found: len(found.kept))
        # A line that only prints is not worth keeping the assignments that it shows.
        gone = {name for step in self.steps if step not in best.kept for name in step.statement.writes} - {"PWD"}
        prints = {step for step in self.steps if step.role == "print" and not gone & step.statement.reads}
        best.kept.update(step for step in prints if self._fits(step, best.kept, best.order))
        return best

    def _passes_on_its_commands(self, step: Step) -> bool:
        """Whether the launch takes the output of each. A name in its text may not be read at all, as in `'$A'`."""
        used = {(h.serial, h.code) for h in (*self.needed, *self.script.option_holes) if h.at == step.statement.index}
        return sum(_count_commands(code) for _, code in used) >= _count_commands(step.statement.text)

    def _is_code(self, step: Step, feeding: set[Step]) -> bool:
        if step.role == "assign":
            # `${NAME:?}` ends the job.
            has_effect = step.may_export or step.may_read_unset or re.search(r"\$\{\w+:?\?", step.statement.text)
            is_named = self.operands & step.statement.writes
            is_needed = (has_effect or is_named) and not step.statement.writes <= self.provided
            is_replaced = all(self.writers[name][-1] is not step for name in step.statement.writes)
            is_unused = step not in feeding or (is_replaced and "errexit" in step.options and not step.is_known)
            return bool(is_needed or (step.statement.commands and is_unused))
        if step.role in ("python", "cd"):
            # `workdir` must be known when compiling.
            usable = ("HOME", "USER") if step.role == "cd" else None
            return not all(self._is_outer(hole) and hole.name in (usable or hole.name) for hole in holes(*step.words))
        return step.role in ("code", "source", "loads") or (step.role == "print" and step.may_read_unset)

    def _is_outer(self, hole: Hole) -> bool:
        return bool(ENV_NAME.fullmatch(hole.name)) and hole.name not in self.writers

    def _settle(self, kept: set[Step], order: tuple[str, ...]) -> Placement:
        while True:
            size = len(kept)
            variables = self._variables(kept)
            self._keep_what_is_read(kept, [*self.needed, *holes(*variables.values())])
            self._keep_out_of_order(kept, order)
            if len(kept) == size:
                return Placement(order, kept, variables)

    def _variables(self, kept: set[Step]) -> dict[str, Value]:
        variables = {}
        for name in self.exported:
            last = self.writers[name][-1]
            given = last.values.get(name)
            if shown(given or ()) == f"${{{name}}}":  # as a setting, this would demand the variable
                given = None
            if last not in kept and given is not None and all(self._can_wait(h, name, kept) for h in holes(given)):
                variables[name] = given
            else:
                kept.add(last)
        return variables

    def _can_wait(self, hole: Hole, name: str, kept: set[Step]) -> bool:
        if hole.name == name and ENV_NAME.fullmatch(name):
            return not any(step in kept and step.statement.index >= hole.at for step in self.writers[name])
        return hole.is_set and self._lasts(hole) and hole.name not in self.script.launch.variables

    def _keep_what_is_read(self, kept: set[Step], needed: list[Hole]) -> None:
        read_at: dict[int, set[str]] = {}
        for hole in needed:
            if not (hole.name in RENDEZVOUS and hole.name in self.provided):
                read_at.setdefault(hole.at, set()).update(re.findall(r"[A-Za-z_]\w*", hole.code))
        wanted: set[str] = set()
        later_loading = later_program = later_tool = later_source = False
        for step in reversed(self.steps):
            index, writes = step.statement.index, step.statement.writes - {"PWD"}
            for at in [at for at in read_at if at > index]:
                wanted |= read_at.pop(at)
            exports = writes.intersection(self.exported)
            if step.role == "assign" and (
                writes & wanted
                or (later_source and not writes.issubset(self.provided))
                or ((later_program or later_loading) and exports)
                or (later_tool and any(map(_GUIDES_TOOLS.fullmatch, exports)))
            ):
                kept.add(step)
            later_loading |= step.role in LOADING
            if step in kept:
                is_plain = step.role == "assign" and not re.search(r"[(\[]|\$\{\w+:[^-]", step.statement.text)
                wanted |= step.statement.reads | writes | (set() if is_plain else step.statement.mentions)
                later_tool |= bool(step.statement.commands)
                later_source |= step.role == "source"
                later_program |= step.role in ("code", "assign") and not step.is_inert
                if step.role == "code" and not step.is_inert:
                    wanted.update(self.provided)

    def _keep_out_of_order(self, kept: set[Step], order: tuple[str, ...]) -> None:
        for step in self.movable:
            if step not in kept and not self._fits(step, kept, order):
                kept.add(step)
        if any("PWD" in step.statement.writes for step in kept):  # an environment's path is taken from `workdir`
            kept.update(step for step in self.movable if step.role == "cd" or _uses_folder(step))
        uses_conda = any(step.role != "hook" and {"conda", "micromamba"} & {*step.statement.commands} for step in kept)
        if uses_conda or not any(step.key == "conda_env" and step not in kept for step in self.steps):
            kept.update(step for step in self.steps if step.role == "hook")

    def _fits(self, step: Step, kept: set[Step], order: Sequence[str]) -> bool:
        """Whether it may trade places with every step that the new order puts on its other side."""

        def rank(one: Step) -> int:
            return ["cd", *order].index("setup" if one in kept or one.role == "print" else one.role)

        own = rank(step)
        # Shell code keeps its order, so only the steps that move can be in a printing line's way.
        for other in self.movable if step.role == "print" else self.steps:
            is_earlier = other.statement.index < step.statement.index
            if step.role == "cd" and is_earlier and "PWD" in other.statement.reads:
                return False
            runs = other in kept or other.role in ("modules", "python", "cd")
            if runs and (rank(other) > own if is_earlier else rank(other) < own) and not self._commute(step, other):
                return False
        return True

    def _commute(self, one: Step, other: Step) -> bool:
        if other.role == "cd":
            one, other = other, one
        if one.role == "cd":
            return not _uses_folder(other)
        return not (self._depends_on_loading(one) and self._depends_on_loading(other))

    def _depends_on_loading(self, step: Step) -> bool:
        names = step.statement.reads | step.statement.writes
        outer = (name for name in step.statement.reads - self.writers.keys() if not _SET_BY_SLURM.fullmatch(name))
        writes = step.statement.writes
        exports = step.may_export or writes.intersection(self.exported) or (step.role == "code" and writes - {"PWD"})
        return bool(not step.is_inert or exports or any(outer) or any(map(GUIDES_LOADING.fullmatch, names - {"HOME"})))


def _count_commands(code: str) -> int:
    return len(re.findall(r"\$\((?!\()|`", re.sub(r"\$\(pwd\)|`pwd`", "", code)))


def _uses_folder(step: Step) -> bool:
    statement = step.statement
    if step.role in ("python", "source") and step.words:
        return is_relative(step.words[0]) and (step.key != "conda_env" or "/" in shown(step.words[0]))
    if step.role in ("assign", "print"):
        is_plain = {"date", "hostname", "echo"}.issuperset(statement.commands) and "PWD" not in statement.reads
        return not is_plain or bool(re.search(r"[*?<]|=\(.*\[", statement.text))
    return step.role not in ("modules", "hook", "loads") or bool(re.search(r"\s\.*/?\w+/bin/|\s\.", statement.text))
