"""Inputs that are missing here. That a value is an input is a guess, so these are warnings."""

import contextlib
import glob
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from expcompile.errors import Problem, did_you_mean, warning
from expcompile.lint.given_values import Given, given_values, known_variables
from expcompile.lint.path_keys import is_folder, is_path, may_be_on_a_hub, resumes, role_of
from expcompile.phrases import counted
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.resolve.program import modules_of
from expcompile.yaml.words import Word, expanded, literal, word

_SETS_UP_THE_SHELL = re.compile(r"\s*($|#|(source|\.|export|unset|module|ml|conda|ulimit|set)\s|\w+=\S*$)")
_WRITES = r"""makedirs|mkdir|\bsave\w*\(|dump\(|\.to_(csv|json|parquet)\(|\.write_|download|['"][wax]b?['"]"""
_MOST_SHOWN = 3  # of one key's values, of which a sweep may have thousands


def missing_inputs(plan: Plan, is_after_a_run: bool, notes: list[str]) -> Iterator[Problem]:
    missing: dict[str, dict[str, tuple[Given, _Inputs]]] = defaultdict(dict)
    undecided: dict[str, dict[str, None]] = defaultdict(dict)
    for launch_plan in plan.launch_plans:
        inputs = _Inputs(plan, launch_plan)
        if "missing-input" in launch_plan.config.settings.launch.skip_checks or not os.path.isdir(inputs.workdir):
            continue
        for given, path in inputs.missing():
            if writer := inputs.writer_of(path) or (is_after_a_run and "the run that this one waits for"):
                undecided[writer][path] = None
            else:
                missing[given.key].setdefault(path, (given, inputs))
    for writer, paths in undecided.items():
        notes.append(f"{next(iter(paths))}{_more(len(paths) - 1)} is not there yet; {writer} may write it")
    for found in missing.values():
        for number, (path, (given, inputs)) in enumerate(itertools.islice(found.items(), _MOST_SHOWN), 1):
            named = f"`{given.key}`" if given.key else "an argument"
            more = _more(len(found) - number) if number == _MOST_SHOWN else ""
            fix = (
                f"{inputs.near_match(given.text, path)} If it need not exist here, "
                f"list it in `launch.preflight` as {{path: ..., when: never}}."
            )
            message = f"{named} looks like an input, but {path}{more} does not exist"
            yield warning("missing-input", message, given.locate(), fix.strip())


def _more(count: int) -> str:
    return f" (and {counted(count, 'other path')})" if count else ""


def on_this_machine(launch_plan: LaunchPlan, text: str) -> str | None:
    """The path that the program will open; None if only its container's image could hold it."""
    path = os.path.join(expanded(launch_plan.config.program.workdir), os.path.expanduser(text))
    path = path if ".." in path else os.path.normpath(path)
    if launch_plan.container:
        return literal(launch_plan.container.host_path(word(path)) or ()) or None
    return None if "${" in path else path


def _exists(path: str) -> bool:
    """Also as a pattern, or as the common stem of several files."""
    with contextlib.suppress(PermissionError):  # the job may belong to other groups
        try:
            os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            top = path.partition("**")[0]  # below which a search could take hours
            patterns = (re.sub(r"\{.*?\}", "*", top) + "*" * (top != path), f"{glob.escape(path)}.*")
            return any(next(glob.iglob(pattern), None) for pattern in patterns)
    return True


def _holds(folders: Iterable[str], path: str) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


class _Inputs:
    def __init__(self, plan: Plan, launch_plan: LaunchPlan) -> None:
        self.plan, self.launch_plan, self.config = plan, launch_plan, launch_plan.config
        self.workdir = expanded(self.config.program.workdir)
        inputs = given_values(plan, launch_plan, lambda key: role_of(key) == "input")
        self.given = [given for given in inputs if is_path(given.key, given.text)]
        self._source_says: dict[tuple[str, str], bool] = {}

    def missing(self) -> Iterator[tuple[Given, str]]:
        for given in self.given:
            path = on_this_machine(self.launch_plan, given.text)
            with contextlib.suppress(OSError):  # such as a text that is too long for a name
                if path and not _exists(path) and not self._is_settled(path) and not self._is_explained(given, path):
                    yield given, path

    def _paths(self, words: Iterable[Word]) -> list[str]:
        known = known_variables(self.launch_plan)
        return list(filter(None, (on_this_machine(self.launch_plan, expanded(item, known)) for item in words)))

    @cached_property
    def _named(self) -> tuple[list[str], list[str]]:
        """The paths that preflight checks, and those under which nothing is expected here."""
        listed, stage = self.config.settings.launch.preflight, self.launch_plan.stage
        checks = [check for check in self.plan.early_checks(self.launch_plan) if check.kind in ("path", "pattern")]
        checked = [check.arguments[0] for check in checks] + [needed.path for needed in self.config.paths]
        elsewhere = [check.path for check in listed if check.when != "always"] + list(stage.needs if stage else ())
        later = itertools.dropwhile(lambda other: other.id != self.launch_plan.id, self.plan.stages)
        return self._paths(checked), self._paths(elsewhere + _created(later))

    def _is_settled(self, path: str) -> bool:
        return path in self._named[0] or _holds(self._named[1], path)

    def _is_explained(self, given: Given, path: str) -> bool:
        """Whether something shows that the program does not need this very path."""
        key, text = given.key, given.text
        first, slash, _ = text.partition("/")
        if may_be_on_a_hub(key, text) and not (slash and os.path.isdir(os.path.join(self.workdir, first))):
            return True
        if "," in text and all(_exists(on_this_machine(self.launch_plan, item) or "/") for item in text.split(",")):
            return True
        if not text.startswith(("/", "~")) and any(_exists(os.path.join(root, text)) for root in self._roots):
            return True
        if resumes(key) and (self.config.settings.launch.requeue or self._in_source(key, r"exists\(|is_?file\(")):
            return not self.near_match(text, path)  # the first start has nothing to resume from
        return self._in_source(key, _WRITES) or (is_folder(key) and self._downloads)

    @cached_property
    def _roots(self) -> list[str]:
        """Other folders from which the program may read a relative path."""
        named = given_values(self.plan, self.launch_plan, is_folder)[:20]
        folders = [on_this_machine(self.launch_plan, g.text) or "" for g in named if is_path(g.key, g.text)]
        source = self.config.program.app.source
        if source and re.search(r"__file__|chdir\(", self._source):
            folders += map(str, source.parents[:2])
        return list(filter(os.path.isdir, folders))

    @cached_property
    def _source(self) -> str:
        return "\n".join(module.text for module in modules_of(self.config.program, self.config.settings.launch.command))

    def _in_source(self, key: str, pattern: str) -> bool:
        """Whether a line of the program has both this key and the pattern."""
        if (key, pattern) not in self._source_says:
            name = next((name for name in reversed(key.split(".")) if not name.isdecimal()), "").replace("-", "_")
            lines = [line for line in self._source.splitlines() if name and name in line and "help=" not in line]
            uses = rf"""(?<!\bos)(\.|\[['"]){re.escape(name)}\b"""
            self._source_says[key, pattern] = any(re.search(uses, line) and re.search(pattern, line) for line in lines)
        return self._source_says[key, pattern]

    @cached_property
    def _downloads(self) -> bool:
        switches = given_values(self.plan, self.launch_plan, lambda key: key.endswith("download"))
        return any(given.text.lower() == "true" for given in switches) or "download=True" in self._source

    def writer_of(self, path: str) -> str:
        """What runs before the program, and may write this path."""
        for name, paths in self._earlier_outputs.items():
            if paths is None or _holds(paths, path) or any(_holds([path], other) for other in paths):
                return f"the stage `{name}`"
        lines = re.split(r"[\n;&|]", "\n".join(self.config.settings.env.setup))
        return "" if all(map(_SETS_UP_THE_SHELL.match, lines)) else "`env.setup`"

    @cached_property
    def _earlier_outputs(self) -> dict[str, list[str] | None]:
        """None for a stage that names no output, and so may write anything. Those that name some come first."""
        outputs: dict[str, list[str] | None] = {}
        for earlier in itertools.takewhile(lambda other: other.id != self.launch_plan.id, self.plan.stages):
            assert earlier.stage
            given = given_values(self.plan, earlier, lambda key: role_of(key) == "output")
            paths = [on_this_machine(earlier, g.text) or "" for g in given if is_path(g.key, g.text)]
            outputs[earlier.stage.name] = [*filter(None, paths), *self._paths(_created([earlier]))] or None
        return dict(sorted(outputs.items(), key=lambda item: item[1] is None))

    def near_match(self, text: str, path: str) -> str:
        if os.path.exists(beside := os.path.join(self.config.document.folder, text)) and not os.path.isabs(text):
            return f"There is {beside}, but the program runs in {self.workdir}."
        folder, rest = os.path.split(path)
        while not os.path.lexists(folder):
            folder, rest = os.path.dirname(folder), f"{os.path.basename(folder)}/{rest}"
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            name = rest.partition("/")[0]
            return did_you_mean(name, (entry.name for entry in entries if entry.name != name))
        return ""


def _created(launch_plans: Iterable[LaunchPlan]) -> list[Word]:
    return [path for launch_plan in launch_plans if launch_plan.stage for path in launch_plan.stage.creates]
