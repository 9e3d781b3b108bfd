"""What to try: which launches can share a process, and which of a sweep's points stand for the others."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from expcompile.dry_start.setup_lines import FINDS_CODE
from expcompile.errors import ConfigError, Location
from expcompile.plan.launch.environment import Exports, names_in
from expcompile.plan.launch.hydra_command import JOB_FOLDER, JOB_NUM
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.program import CONFIG_FILE, plan_program
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.arguments import Arguments
from expcompile.settings.interpolation import Interpolator, NeedsValue
from expcompile.yaml.nodes import Map, Node, Scalar, dotted, find, walk
from expcompile.yaml.words import Var, Word, filled, shown, word

MOST_CASES = 2000
_PLACE_IN_SWEEP = {JOB_NUM.name: "0", JOB_FOLDER.name: "0"}


class Program(NamedTuple):
    python: Word  # empty for a command, whose first line may name one
    script: Word
    module: str
    arguments: list[Word]


class Launch(NamedTuple):
    plan: LaunchPlan
    program: Program
    exports: Exports  # those that differ between the cases of one process
    values: list[tuple[str, Word]]  # all that the program is given, each with a name as in probe/rules.py
    shape: str  # the rest


class Case(NamedTuple):
    launch: Launch
    variables: dict[str, str]

    def text(self, index: int) -> str:
        return shown(filled(self.launch.values[index][1], self.variables))


class Request(NamedTuple):
    """The cases that one process can try."""

    cases: list[Case]
    decisive: dict[str, str]  # the sweep's variables that choose the environment or the program

    @property
    def launch(self) -> Launch:
        return self.cases[0].launch


def requests(plan: Plan, tasks: Sequence[Task]) -> tuple[list[Request], bool]:
    """Also says whether every distinct value is among them."""
    each = list(map(_exports, plan.launch_plans))
    shared = [pair for pair in each[0] if all(pair in exports for exports in each)]
    by_id = {one.id: one for one in plan.launch_plans}
    known: dict[str, tuple[Launch, str, list[str], list[set[str]]]] = {}
    found: dict[object, Request] = {}
    count = 0
    for task in tasks:
        if is_new := task.launch_id not in known:
            launch = _launch(by_id[task.launch_id], shared if plan.is_swept and not plan.stages else None)
            known[task.launch_id] = (launch, *_process(launch), [set() for _ in launch.plan.variable_names])
        launch, process, decisive, seen = known[task.launch_id]
        names = launch.plan.variable_names
        variables = {name: _PLACE_IN_SWEEP.get(name, value) for name, value in zip(names, task.values, strict=False)}
        if not is_new and all(value in values for value, values in zip(variables.values(), seen, strict=True)):
            continue
        if (count := count + 1) > MOST_CASES:
            return list(found.values()), False
        for value, values in zip(variables.values(), seen, strict=True):
            values.add(value)
        if launch.plan.stage and launch.plan.stage.workers:
            variables |= {"EXPCOMPILE_WORKER_ID": "0", "EXPCOMPILE_WORKER_COUNT": str(launch.plan.stage.workers)}
            variables |= {"EXPCOMPILE_WORKER_GPU": "0"}
        chosen = {name: variables[name] for name in decisive}
        found.setdefault((process, *chosen.values()), Request([], chosen)).cases.append(Case(launch, variables))
    return list(found.values()), True


def _exports(launch_plan: LaunchPlan) -> Exports:
    environment = launch_plan.environment
    return [*environment.exports, *environment.inner_exports, *environment.per_rank.items()]


def _launch(launch_plan: LaunchPlan, shared: Exports | None) -> Launch:
    config, own = launch_plan.config, list(launch_plan.environment.per_rank.items())
    varying = {*launch_plan.variable_names, "EXPCOMPILE_WORKER_ID"}
    for name, value in _exports(launch_plan):
        differs = (shared is not None and (name, value) not in shared) or varying.intersection(names_in([value]))
        if differs and name != launch_plan.environment.mask and not re.fullmatch(FINDS_CODE, name):
            own.insert(len(own) - len(launch_plan.environment.per_rank), (name, value))
            varying.add(name)
    program = _program(launch_plan)
    values = [*_argument_values(program.arguments, bool(config.hydra)), *((f"${name}", value) for name, value in own)]
    nodes = list(walk(config.content)) if launch_plan.config_text else []
    values += [(f".{dotted(path)}", _swept(node.text, launch_plan)) for path, node in nodes if isinstance(node, Scalar)]
    kinds = [(path, type(node).__name__) for path, node in nodes if not isinstance(node, Scalar)]
    kinds += [(path, "text") for path, node in nodes if isinstance(node, Scalar) and node.value == node.text]
    shape = ([name for name, _ in values], kinds, _truths(config), is_unsure(config))
    return Launch(launch_plan, program, own, values, repr(shape))


def _program(launch_plan: LaunchPlan) -> Program:
    config, launch = launch_plan.config, launch_plan.config.settings.launch
    planned = plan_program(config, launch_plan.sweep_variables, launch_plan.layout.processes)
    first, *rest = [launch.python, *planned.target] if planned.is_python else planned.target
    if planned.is_python or re.fullmatch(r"python[\d.]*", os.path.basename(shown(first))):
        rest = [*rest[rest[:1] == [word("-u")] :], *planned.arguments]
        if rest[1:] and rest[0] == word("-m"):
            return Program(first, (), shown(rest[1]), rest[2:])
        if rest and not shown(rest[0]).startswith("-"):
            return Program(first, rest[0], "", rest[1:])
        return Program(first, (), "", [])
    return Program((), first, "", [*rest, *planned.arguments])


def _argument_values(arguments: list[Word], is_hydra: bool) -> Iterator[tuple[str, Word]]:
    flag = ""
    for argument in arguments:
        head = argument[0] if argument and isinstance(argument[0], str) else ""
        if named := re.match(r"(--[\w.-]+)=" + r"|(\+*)([\w.]+)=" * is_hydra, head):
            value = word(head[named.end() :], *argument[1:])
            yield "", word(named[0])
            yield named[1] or f".{named[3]}", value
            flag = ""
        elif re.fullmatch(r"--?[A-Za-z_][\w.-]*", shown(argument)):
            yield "", argument
            flag = head
        else:
            yield flag, argument
            flag = ""


def _swept(text: str, launch_plan: LaunchPlan) -> Word:
    parts = re.split(r"(\$\{point:\w+\})", text)
    return word(*(swept.variable if (swept := launch_plan.sweep_variables.get(part)) else part for part in parts))


def _process(launch: Launch) -> tuple[str, list[str]]:
    """What cases must have in common to share a process, and the sweep's variables that this reads."""
    launch_plan, program, environment = launch.plan, launch.program, launch.plan.environment
    exports = [pair for pair in _exports(launch_plan) if pair not in launch.exports and pair[0] != environment.mask]
    set_up, container = [*environment.set_up, *environment.inner_set_up], launch_plan.container
    mounted = [container.image, *(mount.spelled for mount in container.mounts)] if container else []
    read = names_in([*program[:2], *mounted, *(item.value for item in set_up), *(value for _, value in exports)])
    launch_keys = launch_plan.config.settings.launch
    common = (program[:3], exports, set_up, container, launch_plan.config.program.workdir, launch_plan.launch.programs)
    process = repr((common, launch_keys.prefix, launch_keys.wrapper, launch_keys.skip_checks))
    return process, [name for name in launch_plan.variable_names if name in read]


def written_flags(config: ResolvedConfig) -> dict[str, tuple[Node, Location]]:
    """Each flag that a mapping of the file gives, with its value and the place of its key."""
    args = find(config.meta, ("launch", "args"))
    sections = [config.content] if config.program.style == "flags" else []
    if config.old_form:
        sections = [config.content.section("entrypoint").section("args"), config.content.section("train_args")]
        sections = sections[:1] if config.content.section("entrypoint").entries else sections[1:]
    found = {}
    for section in [*sections, *([args] if isinstance(args, Map) else [])]:
        for path, holder in walk(section):
            for key, node in holder.entries.items() if isinstance(holder, Map) else ():
                name = dotted((*path, key))
                at = node.at if node.at.origin == "override" else holder.where(key)  # type: ignore[union-attr]
                found[name if name.startswith("-") else f"--{name}"] = node, at
    return found


def _truths(config: ResolvedConfig) -> dict[str, bool]:
    truths = {}
    for flag, (given, _) in written_flags(config).items():
        try:
            node, _ = Interpolator(config.root).follow(given, ("(flags)",))
        except (ConfigError, NeedsValue):
            continue
        if isinstance(node, Scalar) and Arguments.is_switch(node):
            truths[flag] = node.value
    return truths


def is_unsure(config: ResolvedConfig) -> bool:
    """An earlier answer may be out of date."""
    return bool(config.unsure) or config.program.key in config.document.answers


def changes(case: Case, first: Case) -> list[tuple[str, str]]:
    """Between two cases of one launch."""
    varying = (index for index, (_, value) in enumerate(case.launch.values) if any(isinstance(p, Var) for p in value))
    return [(case.launch.values[i][0], case.text(i)) for i in varying if case.text(i) != first.text(i)]


def firsts(cases: list[Case]) -> dict[str, int]:
    """The number of each launch's first case."""
    return {case.launch.plan.id: number for number, case in reversed(list(enumerate(cases)))}


def for_probe(request: Request, is_asked: bool) -> dict[str, Any]:
    cases, first = request.cases, firsts(request.cases)
    launch_plan, launch = request.launch.plan, request.launch.plan.config.settings.launch
    launchers = {"torchrun": "torch", "accelerate": "accelerate", "deepspeed": "deepspeed"}
    is_module = launch.python != word("python") and launch_plan.layout.launcher in launchers
    return {
        "module": request.launch.program.module,
        "launcher_modules": [launchers[launch_plan.layout.launcher]] if is_module else [],
        "is_asked": is_asked,
        "launches": {id: _launch_for_probe(cases[number].launch, is_asked) for id, number in first.items()},
        "cases": [
            {
                "number": number,
                "launch": (id := case.launch.plan.id),
                "values": case.variables,
                "like": first[id],
                "changes": changes(case, cases[first[id]]),
            }
            for number, case in enumerate(cases)
        ],
    }


def _launch_for_probe(launch: Launch, is_asked: bool) -> dict[str, Any]:
    """In JSON, a word is a list of texts and variables."""
    launch_plan, hydra = launch.plan, launch.plan.config.hydra
    files = [CONFIG_FILE, f"conf/{launch_plan.hydra_file}"] if hydra else [CONFIG_FILE]
    return {
        "arguments": launch.program.arguments,
        "exports": launch.exports,
        "config": launch_plan.config_text,
        "config_files": files if launch_plan.config_text else [],
        "truths": _truths(launch_plan.config),
        "is_unsure": is_unsure(launch_plan.config),
        "wants_config": is_asked and hydra is not None and hydra.composed is None,
    }
