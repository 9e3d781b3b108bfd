"""The dry start of a whole plan."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.dry_start import cache, process
from expcompile.dry_start.doubts import Doubts
from expcompile.dry_start.findings import Finding, note, of_probe, of_shell, program_place
from expcompile.dry_start.requests import MOST_CASES, Request, for_probe, requests
from expcompile.errors import Location, Problem, UsageError
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.source.modules import read_module
from expcompile.source.own_parsing import PYTHON_MANAGERS, other_program, python_that_reads_argv
from expcompile.source.parsers import Parser
from expcompile.yaml.nodes import Map, map_of
from expcompile.yaml.words import expanded, shown

SECONDS = 120  # importing a large framework from a network file system can take a minute
_MOST_PROCESSES = 8  # for the points of a sweep that one process cannot answer for


class DryStart(NamedTuple):
    problems: list[Problem]
    notes: list[str]  # what could not be decided here
    configs: list[tuple[LaunchPlan, Map]]  # those that only a Hydra app could compose, if it `is_asked`
    answers: list[tuple[LaunchPlan, dict[str, Any]]]  # see answers.py
    modules: set[str]  # the files that were imported, but for Python's own and the installed packages


def dry_start(
    plan: Plan,
    tasks: Sequence[Task] | None = None,
    *,
    known: Sequence[Problem] = (),
    waits: bool = False,
    is_asked: bool = False,
) -> DryStart:
    """Of `tasks`, by default all. `known` is what has been found already, and `waits` says that a run comes first.

    `is_asked` is for `check --app`, which takes nothing from the cache and gives every note.
    """
    if plan.search and tasks != []:  # its trials hold examples, and these have one of each kind
        kinds = (Task("", one[0], "", "", "", tuple(one.variables.values())) for one in plan.search.launches)
        tasks = [*plan.tasks, *kinds]
    wanted = {one.id for one in plan.launch_plans if _will_start(plan, one) and "dry-start" not in _skipped(one)}
    chosen = [task for task in (plan.tasks if tasks is None else tasks) if task.launch_id in wanted]
    if not chosen:
        return DryStart([], [], [], [], set())
    starter = _Starter(plan, {task.launch_id for task in chosen}, waits, is_asked)
    found, is_whole = requests(plan, chosen)
    findings = [] if is_whole else [note(f"only the first {MOST_CASES:,} values of the sweep were checked", None)]
    for request in found:
        findings += starter.findings(request)
    findings = _new(findings, known)
    problems = [finding.problem for finding in findings if finding.level in ("error", "warning")]
    problems.sort(key=lambda problem: (problem.at or Location(""))[:2])
    has_error = any(problem.severity == "error" for problem in problems)
    levels = ("note", "detail") if is_asked and not has_error else ("note",)
    told = (finding.problem for finding in findings if finding.level in levels)
    notes = [f"{p.at}: {p.message}" if p.at and p.at.line else p.message for p in told]
    return DryStart(problems, notes, starter.configs, starter.answers, starter.modules)


def _new(findings: list[Finding], known: Sequence[Problem]) -> list[Finding]:
    """Each once. One that was known as a warning keeps its words, so that it can take that one's place."""

    def place(problem: Problem) -> object:
        return problem.at and (os.path.abspath(problem.at.file), problem.at.line, problem.code)

    earlier = {place(problem): problem for problem in known if problem.at}
    missing = {p.message.split(" (")[0].split()[-1] for p in known if p.code in ("missing-program", "missing-path")}
    once: dict[object, Finding] = {}
    for level, problem in sorted(findings, key=lambda finding: finding.level != "error"):
        if before := earlier.get(place(problem)):
            if before.severity == "warning" and level == "error":
                once[place(problem)] = Finding(level, before._replace(severity="error", fix="Correct it."))
        elif not (problem.code in ("missing-program", "environment") and missing.intersection(problem.message.split())):
            once.setdefault((problem.at, problem.code, problem.message.split(";")[0]), Finding(level, problem))
    return list(once.values())


def _skipped(launch_plan: LaunchPlan) -> Sequence[str]:
    return launch_plan.config.settings.launch.skip_checks


def _will_start(plan: Plan, launch_plan: LaunchPlan) -> bool:
    creates = launch_plan.stage.creates if launch_plan.stage and not plan.force else ()
    is_done = creates and all(os.path.exists(expanded(path)) for path in creates)
    return not is_done and os.path.isdir(expanded(launch_plan.config.program.workdir))


def _seconds() -> float:
    given = os.environ.get("EXPCOMPILE_DRY_START_SECONDS") or SECONDS
    try:
        return min(float(given), 86_400)
    except ValueError:
        raise UsageError(f"EXPCOMPILE_DRY_START_SECONDS must be a number, not {given!r}") from None


def _own_parsing(launch_plan: LaunchPlan, outcome: process.Outcome) -> list[str]:
    """The installed file that reads the arguments without a known parser, so that no watch in the job could help."""
    config, found = launch_plan.config, None
    command, workdir = list(map(expanded, config.settings.launch.command)), Path(expanded(config.program.workdir))
    if config.hydra or config.settings.launch.parser or re.search(PYTHON_MANAGERS, " ".join(command)):
        return []
    files = (Path(file) for end in outcome.of_kind("end") for file in end.get("sources", ()))
    if modules := list(filter(None, map(read_module, files))):
        found = None if Parser(modules).library else python_that_reads_argv(modules)
    elif (program := outcome.last("program")) and not any(os.path.isfile(workdir / word) for word in command[1:3]):
        # It may only start a later word, as `env` and `srun` do.
        path = (outcome.last("places") or "").partition(":")[2]
        programs = [program, *filter(None, (shutil.which(word, path=path) for word in command[1:]))]
        readers = [other_program([one, *command[1:]], workdir, config.unsure[0]) for one in programs]
        found = readers[-1] if all(readers) else None
    return [str(found)] if found else []


class _Starter:
    def __init__(self, plan: Plan, running: set[str], waits: bool, is_asked: bool) -> None:
        self.plan, self.running, self.waits, self.is_asked = plan, running, waits, is_asked
        self.seconds = _seconds()
        self.deadline = time.monotonic() + self.seconds
        self.configs: list[tuple[LaunchPlan, Map]] = []
        self.answers: list[tuple[LaunchPlan, dict[str, Any]]] = []
        self.modules: set[str] = set()

    def findings(self, request: Request) -> list[Finding]:
        launch_plan = request.launch.plan
        config, prefix = launch_plan.config, launch_plan.config.settings.launch.prefix
        if prefix and not (config.settings.env.uv and list(map(shown, prefix)) == ["uv", "run"]):
            found = [
                note(
                    f"the program was not checked, since `{shown(prefix[0])}` may do more than start it",
                    config.at("launch.prefix"),
                )
            ]
        elif script := process.script_for(self.plan, request):
            found = list(self._findings(script, request))
        else:
            found = [
                note(
                    "the program was not checked, since its container starts only in a job", config.at("env.container")
                )
            ]
        return [finding for finding in found if finding.problem.code not in _skipped(launch_plan)]

    def _findings(self, script: str, request: Request) -> Iterator[Finding]:
        at = program_place(request.launch.plan.config)
        for _ in range(_MOST_PROCESSES):
            outcome, launch_plan = self._outcome(script, request), request.launch.plan
            if outcome.cap:
                cap = f"{self.seconds:g} seconds" if outcome.cap == "time" else f"{process.MEGABYTES:,} MB of memory"
                yield note(f"the dry start reached its cap of {cap}, so the program was not checked to the end", at)
            else:
                yield from of_shell(launch_plan, outcome, self._doubts(launch_plan, outcome))
            for fact in outcome.of_kind("finding"):
                case = request.cases[fact.get("case", 0)]
                yield from of_probe(fact, case, self._doubts(case.launch.plan, outcome))
            for fact in outcome.of_kind("config"):
                composed = request.cases[fact["case"]].launch.plan
                app = composed.config.program.app
                self.configs.append((composed, map_of(fact["config"], Location(str(app.config_dir or app.source)))))
            self.answers += [(request.cases[fact["case"]].launch.plan, fact) for fact in outcome.of_kind("answer")]
            if launch_plan.config.unsure and not outcome.of_kind("answer"):
                self.answers += [(launch_plan, {"own_parsing": file}) for file in _own_parsing(launch_plan, outcome)]
            self.modules.update(file for end in outcome.of_kind("end") for file in end["modules"])
            left = [request.cases[number] for end in outcome.of_kind("end") for number in end["left"]]
            if not left:
                return
            request = request._replace(cases=left)
        yield note(f"{len(request.cases):,} of the sweep's points were not checked: each needs a start of its own", at)

    def _outcome(self, script: str, request: Request) -> process.Outcome:
        folder = cache.folder_for(script, request)
        if not self.is_asked and (
            recalled := cache.recall(folder, request, lambda: process.run(script, request, None, self.deadline))
        ):
            return recalled
        if time.monotonic() > self.deadline:
            return process.Outcome({}, [], "", "time")
        began = time.time_ns()
        outcome = process.run(script, request, for_probe(request, self.is_asked), self.deadline)
        # A crash may come of what no stamp covers, such as data that is yet to be written.
        is_clean = all(
            f["level"] != "error" and f["code"] not in ("app-failed", "refused-flag")
            for f in outcome.of_kind("finding")
        )
        if is_clean and [end["left"] for end in outcome.of_kind("end")] == [[]] and "missing" not in outcome.marks:
            cache.keep(folder, request, outcome, began)
        return outcome

    def _doubts(self, launch_plan: LaunchPlan, outcome: process.Outcome) -> Doubts:
        return Doubts(launch_plan, [one for one in launch_plan.upstream if one.id in self.running], self.waits, outcome)
