"""Compiling past errors: each faulty value is taken out, or a misspelt key corrected, and the rest compiled again."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from expcompile.errors import ConfigError, Location, PreflightError, Problem
from expcompile.plan.plan import Plan
from expcompile.plan.planner import make_plan
from expcompile.resolve.layers import DEFAULT
from expcompile.settings.experiment_file import Document, from_tree, override_location
from expcompile.settings.meta_keys import PROGRAM_KEYS, WRAPPER
from expcompile.yaml.nodes import KeyPath, Map, dotted, find, from_python, walk, with_value
from expcompile.yaml.reader import parse_mapping

MAX_ROUNDS = 40
MAX_CORRECTED = 200  # in one round; each copies a part of the tree

_PROGRAM = ("missing-program", "unknown-override", "bad-override", "unknown-group")
_SET_UP = ("missing-program", "unset-variable")
_SIZE = ("conflict", "idle-resources", "too-many-threads", "hidden-gpus", "no-gpus")
# Without one of these keys, findings with these codes would be about a file that nobody wrote.
_IN_DOUBT = {
    **dict.fromkeys((*PROGRAM_KEYS, "config_style", "config_dir", "config_name", "entrypoint"), _PROGRAM),
    **dict.fromkeys(("env", "conda_env", "venv", "uv", "modules", "setup", "container", "python", "prefix"), _SET_UP),
    **dict.fromkeys(("num_nodes", "num_gpus", "procs_per_node", "launcher", "device"), _SIZE),
    **dict.fromkeys(("launch", "stages"), (*_PROGRAM, *_SIZE, "count-mismatch", "missing-path")),
    "workdir": ("missing-path", "missing-input", "missing-program"),
    "creates": ("missing-path", "missing-input"),
    "workers": ("bad-interpolation", "bad-stage"),
    "vars": ("unset-variable",),
    "defaults": ("unknown-override", "dangling-interpolation", "compose-failed", "app-failed"),
    "site": ("site-rule", "site-limit", *_SET_UP),
}


class _Place(NamedTuple):
    tree: str  # `meta` or `content`
    path: KeyPath


def parse_past_errors(text: str, file: str, problems: list[Problem]) -> Map:
    """The tree, with odd colons, spaces and tabs corrected where it is clear what they mean. `problems` gets those."""
    for _ in range(MAX_ROUNDS):
        warnings: list[Problem] = []
        try:
            root = parse_mapping(text, Location(file), warnings)
        except ConfigError as error:
            lines, at = text.split("\n"), error.problems[0].at
            culprit = at.source[at.column - 1 :][:1] if at and error.problems[0].code == "syntax" else ""
            if at and culprit == "：":
                lines[at.line - 1] = at.source.replace("：", ": ", 1)
            elif at and culprit in ("\xa0", "\u3000"):
                lines[at.line - 1] = at.source.replace(culprit, " ")
            elif culprit == "\t" and not re.search(r"(?m)^\t* +[^\s#]", text):
                lines = [re.sub(r"^\t+", lambda tabs: " " * len(tabs[0]), line) for line in lines]
            if lines == text.split("\n"):
                raise
            problems += error.problems
            text = "\n".join(lines)
        else:
            problems += warnings
            return root
    return parse_mapping(text, Location(file), problems)


def split_past_errors(root: Map, file: str, data: bytes | None, problems: list[Problem]) -> Document:
    """The document, without the unknown keys under its wrapper. `problems` gets those."""
    while True:
        try:
            return from_tree(root, file, data, [])
        except ConfigError as error:
            wrapper, problem = root.section(WRAPPER), error.problems[0]
            path = next(((WRAPPER, key) for key in wrapper.entries if wrapper.where(key) == problem.at), None)
            if path is None or error.problems[MAX_CORRECTED:]:
                raise
            problems.append(problem)
            root, _ = _respelt(root, path, problem) or (with_value(root, path, None), path)


class ErrorRecovery:
    """`plan` is what is left of the file once it compiles; None if it never does."""

    def __init__(self, document: Document, overrides: Sequence[str], multirun: bool) -> None:
        self.problems: list[Problem] = []
        self.plan: Plan | None = None
        self._document, self._overrides = document, list(overrides)
        self._changed: list[_Place] = []
        self._removed: set[str] = set()
        self._in_doubt: set[str] = set()
        for _ in range(MAX_ROUNDS):
            try:
                self.plan = make_plan(self._document, self._overrides, multirun)
                return
            except PreflightError:  # a program that is not here, which `check` reports with all else that is missing
                self._document = self._document.with_meta(("launch", "config_style"), from_python("file", DEFAULT))
                continue
            except ConfigError as error:
                problems = error.problems
            places = _places(self._document)
            holders = {(tree, path[:end]) for tree, path in self._changed for end in range(len(path) + 1)}
            self.problems += [p for p in problems if not self.caused(p) and holders.isdisjoint(places[p.at])]
            if problems[MAX_CORRECTED:] or any(problem.code == "too-large" for problem in problems):
                return
            before = self._document, list(self._overrides)
            # From the end, so that taking an item out of a list moves none that is still to go.
            for problem in sorted(problems, key=lambda problem: (problem.at or DEFAULT)[1:3], reverse=True):
                self._correct(problem, places.pop(problem.at, []))
            if before == (self._document, self._overrides):
                return

    def caused(self, problem: Problem) -> bool:
        """Whether a finding may stem from what was taken out, and not from the file."""
        names = re.findall(r"`(?:\$\{)?([\w.-]+)\}?`", problem.message)
        return problem.code in self._in_doubt or any(
            f"{name}.".startswith(f"{removed}.") for name in names for removed in self._removed
        )

    def _correct(self, problem: Problem, places: list[_Place]) -> None:
        at = problem.at
        if culprits := [override for override in self._overrides if override_location(override) == at]:
            self._overrides = [override for override in self._overrides if override not in culprits]
            key = culprits[0].lstrip("+~").partition("=")[0]
            meta = self._document.meta_key(key)
            self._note_removed(tuple(meta or key.split(".")), is_meta=bool(meta))
        elif problem.code == "unknown-site" or (at and at.origin == "site"):
            self._document = self._document._replace(site="generic")
            self._in_doubt.update(_IN_DOUBT["site"])
        for place in reversed(places):
            tree: Map = getattr(self._document, place.tree)
            corrected = _respelt(tree, place.path, problem)
            if corrected is None:
                self._note_removed(place.path, is_meta=place.tree == "meta")
            tree, path = corrected or (with_value(tree, place.path, None), place.path)
            self._changed.append(place._replace(path=path))
            self._document = self._document._replace(**{place.tree: tree})  # type: ignore[arg-type]

    def _note_removed(self, path: KeyPath, is_meta: bool) -> None:
        self._removed |= {dotted(path), dotted((*self._document.meta_path, *path))} if is_meta else {dotted(path)}
        self._in_doubt.update(("separate-trainings", "no-resume", "shared-checkpoints"))  # any value may settle these
        key = next((key for key in reversed(path) if isinstance(key, str)), "") if is_meta else path[0]
        if is_meta or key in ("defaults", "entrypoint"):
            self._in_doubt.update(_IN_DOUBT.get(key, ()))


def _places(document: Document) -> defaultdict[Location | None, list[_Place]]:
    """What is written at each location: one value, or several where an alias repeats it."""
    places: defaultdict[Location | None, list[_Place]] = defaultdict(list)
    for tree in ("meta", "content"):
        for path, node in walk(getattr(document, tree)):
            written = {node.at: path}
            if isinstance(node, Map):
                written |= {at: (*path, key) for key, at in node.key_at.items() if key in node.entries}
            for at, found in written.items():
                if found and at.line:
                    places[at].append(_Place(tree, found))
    return places


def _respelt(tree: Map, path: KeyPath, problem: Problem) -> tuple[Map, KeyPath] | None:
    """The tree with an unknown key spelt as the error suggests, and that key's new path."""
    meant = re.match(r"Did you mean `([\w-]+)`\?", problem.fix)
    if problem.code != "unknown-key" or not meant or find(tree, new := (*path[:-1], meant[1])) is not None:
        return None
    return with_value(with_value(tree, new, find(tree, path)), path, None), new
