"""Every problem of an experiment at once."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from expcompile import Experiment
from expcompile.advice.broken_references import reference_problems
from expcompile.advice.error_recovery import ErrorRecovery, parse_past_errors, split_past_errors
from expcompile.advice.static_preflight import static_preflight
from expcompile.errors import ConfigError, ExpcompileError, Location, Problem, UsageError, did_you_mean
from expcompile.lint.before_launch import read_before_launch
from expcompile.lint.catalogue import CODES
from expcompile.lint.likely_mistakes import near_misses
from expcompile.lint.skipping import kept
from expcompile.plan.plan import Plan
from expcompile.plan.planner import slurm_job_scripts
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.required_paths import placeholders
from expcompile.runs.preflight import build_environments, preflight
from expcompile.settings.experiment_file import Document, from_mapping
from expcompile.settings.secrets import by_reference
from expcompile.usage.earlier_runs import from_earlier_runs
from expcompile.yaml.files import STDIN, decode, read_bytes
from expcompile.yaml.nodes import Map, merged, strings

Source = str | os.PathLike[str] | Mapping[str, Any]
# Not `name` or `env`, which CI workflows and conda's files have too.
_KEYS_OF_AN_EXPERIMENT = re.compile(r"(?m)^[\"']?(launch|slurm|nccl|expcompile|train_args)[\"']? *[:：]")


class CheckResult(NamedTuple):
    problems: list[Problem]  # in the order of the file
    notes: list[str]  # what the cluster or the app said, and what could not be checked
    refused: bool = False  # the file is sound, but the cluster would not take it


def check(
    source: Source,
    overrides: Sequence[str] = (),
    site: str | None = None,
    *,
    text: str | bytes | None = None,
    app: bool = False,
    live: bool = False,
    multirun: bool = False,
) -> list[Problem]:
    """Every problem of a file or mapping, in the order of its lines. Bad input is reported, never raised.

    The arguments are those of `load`. `app` adds a dry start of the program, and is the only way that
    the user's code is run. `live` asks the cluster whether the request fits.
    """
    return report(source, overrides, site, text, app, live, multirun).problems


def report(
    source: Source,
    overrides: Sequence[str] = (),
    site: str | None = None,
    text: str | bytes | None = None,
    app: bool = False,
    live: bool = False,
    multirun: bool = False,
) -> CheckResult:
    """As `check`, with the notes."""
    whole_file = Location("<mapping>" if isinstance(source, Mapping) else os.fspath(source))
    problems: list[Problem] = []
    notes: list[str] = []
    refused = False
    try:
        given = _read(source, text, problems)._replace(site=site)
        problems += near_misses(given)
        recovery = ErrorRecovery(given, list(map(by_reference, overrides)), multirun)
        if app and recovery.plan and any(one.config.unsure for one in recovery.plan.launch_plans):
            from expcompile.dry_start.answers import ask

            build_environments(recovery.plan, lambda message: print(message, file=sys.stderr))
            given = given._replace(answers=ask(recovery.plan, is_asked=True))
            recovery = ErrorRecovery(given, list(map(by_reference, overrides)), multirun)
        if plan := recovery.plan:
            problems += (_placed(p, plan.config) for p in _of_plan(plan, app, notes) if not recovery.caused(p))
            problems += [] if recovery.problems else from_earlier_runs(plan, may_ask=text is None)
            problems = kept(problems, plan.config)
        else:
            problems += _of_text(given)
        problems += recovery.problems
        if live and plan and not recovery.problems:
            from expcompile.schedulers.slurm.live_check import check_live

            answer = check_live(plan)
            refused = _has_error(answer.problems) and not _has_error(problems)
            problems += answer.problems
            notes += answer.notes
        elif live:
            notes.append("the cluster was not asked, since the file does not compile")
    except ConfigError as error:
        problems += error.problems
    except (ExpcompileError, OSError) as error:
        problems.append(Problem("cannot-check", str(error), whole_file, "Correct that, and check again."))
    return CheckResult(_in_order(problems, whole_file), notes, refused)


def check_paths(experiment: Experiment) -> list[Problem]:
    """The paths, programs and variables that are missing here. It runs none of the user's code."""
    return static_preflight(experiment.plan)


def known_codes(text: str) -> set[str]:
    codes = set(text.replace(",", " ").split())
    for code in sorted(codes - CODES.keys()):
        raise UsageError(f"unknown code `{code}`. {did_you_mean(code, CODES, 'Each problem ends with its code.')}")
    return codes


def is_experiment(file: str) -> bool:
    """By its text, so that one whose YAML is broken is still checked."""
    if not os.path.isfile(file):
        return True  # a pipe can be read only once, and a missing file is reported
    try:
        data = read_bytes(file)
    except ConfigError:
        return True
    try:
        return bool(_KEYS_OF_AN_EXPERIMENT.search(decode(data, file)))
    except ConfigError:
        return bool(_KEYS_OF_AN_EXPERIMENT.search(data.decode(errors="replace")))


def _read(source: Source, text: str | bytes | None, problems: list[Problem]) -> Document:
    if isinstance(source, Mapping):
        return from_mapping(source)
    file = os.fspath(source)
    if text is None:
        data, file = read_bytes(file), STDIN if file == "-" else file
    else:
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return split_past_errors(parse_past_errors(decode(data, file), file, problems), file, data, problems)


def _has_error(problems: list[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def _of_text(given: Document) -> Iterator[Problem]:
    """What can be told of a file that does not compile, whatever is taken out of it."""
    yield from (problem._replace(severity="error") for problem in placeholders(given.meta, given.content))
    yield from reference_problems(given.content, given.content, complete=False)


def _of_plan(plan: Plan, app: bool, notes: list[str]) -> Iterator[Problem]:
    yield from (read := read_before_launch(plan, notes, every_module=True))
    if app:
        build_environments(plan, lambda message: print(message, file=sys.stderr))
    absent = preflight(plan) if app else static_preflight(plan)
    unnamed = [problem for problem in plan.warnings if problem.code == "missing-program"]
    yield from (problem._replace(severity="error") if problem in unnamed else problem for problem in plan.warnings)
    # Preflight misses the default program too, but cannot say that none was named.
    yield from (p for p in absent if not (unnamed and p.code == "missing-program" and "train.py" in p.message))
    for config in [plan.config] if plan.stages else [launch_plan.config for launch_plan in plan.launch_plans]:
        yield from _of_content(config)
    try:
        slurm_job_scripts(plan, chained=True)
        if plan.config.settings.launch.rehearsal:
            from expcompile.plan.rehearsal.planner import plan_rehearsal

            plan_rehearsal(plan, f"{plan.config.output_dir}/.rehearsals", {})
    except ConfigError as error:
        yield from error.problems
    if app:
        yield from _of_app(plan, [*read, *absent], notes)
    elif (hydra := plan.config.hydra) and hydra.composed is None:
        notes.append(f"only the program can compose its config, since {hydra.not_composed}; --app asks it")


def _of_content(config: ResolvedConfig, from_app: Map | None = None) -> Iterator[Problem]:
    hydra, root = config.hydra, config.root
    content = root.only(*((hydra and hydra.composed) or config.content).entries)
    is_complete = hydra.composed is not None if hydra else "defaults" not in content.entries
    if from_app:
        content, is_complete = merged(from_app, content), True
    own = {node.at for _, node in strings(config.document.content)}
    for problem in reference_problems(merged(root, content), content, is_complete):
        is_own = not hydra or not problem.at or problem.at.origin == "override" or problem.at in own
        # OmegaConf resolves a value only when it is read, and the app's authors know which it reads.
        yield problem if is_own else problem._replace(severity="warning")


def _of_app(plan: Plan, known: list[Problem], notes: list[str]) -> Iterator[Problem]:
    from expcompile.dry_start.start import dry_start

    found = dry_start(plan, known=known, is_asked=True)
    notes += found.notes
    yield from found.problems
    for launch_plan, composed in found.configs:
        notes.append("the program composed its config")
        yield from _of_content(launch_plan.config, composed)
        unfilled = {problem.message for problem in launch_plan.config.placeholders}
        yield from (p for p in placeholders(composed) if p.message not in unfilled)


def _placed(problem: Problem, config: ResolvedConfig) -> Problem:
    """Hydra does not say which of an app's files a value came from, so the line that names the app stands in."""
    app = config.program.app
    if not config.hydra or problem.at != Location(str(app.config_dir or app.source)):
        return problem
    at = config.at("launch.config_dir", "launch.script", "launch.module", "launch")
    return problem._replace(message=f"in the app's own config, {problem.message}", at=at)


def _in_order(problems: list[Problem], whole_file: Location) -> list[Problem]:
    """Each finding once, as an error if it is one anywhere."""
    once: dict[object, Problem] = {}
    secret_lines = {problem.at[:2] for problem in problems if problem.code == "secret" and problem.at}
    for problem in sorted(problems, key=lambda problem: problem.severity):
        at = problem.at or whole_file
        same = (problem.code, at, problem.message)
        once.setdefault(same, problem._replace(at=at._replace(source="") if at[:2] in secret_lines else at))

    def position(problem: Problem) -> tuple[bool, str, int, int]:
        at = problem.at or whole_file
        return at.origin != "file", at.file if at.origin == "site" else "", at.line, at.column

    return sorted(once.values(), key=position)
