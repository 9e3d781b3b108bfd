"""What the shell and the probe found, as problems and notes, each at the line where the value was written."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from expcompile.dry_start.doubts import Doubts
from expcompile.dry_start.process import Outcome
from expcompile.dry_start.requests import Case, written_flags
from expcompile.errors import ConfigError, Location, Problem, did_you_mean
from expcompile.files import read_text
from expcompile.phrases import one_line
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.secrets import hide_secrets
from expcompile.yaml.nodes import Map, Node, Seq, find, strings, walk
from expcompile.yaml.reader import parse
from expcompile.yaml.words import expanded, shown

_FIXES = {
    "environment": "Correct it, or create the environment.",
    "missing-program": "Install it in the job's environment, or correct the name.",
    "missing-import": "Install it in the job's environment, or correct the import.",
    "bad-target": "Correct the name, or install its package in the job's environment.",
    "target-arguments": "Make the keys match its signature.",
    "refused-flag": "The program's `--help` lists what it takes.",
    "misread-flag": "Spell the flag as the parser does, or correct its `type` or `action` there.",
    "app-failed": "Correct what it names.",
}
_SETTINGS = {"module": "env.modules", "conda": "env.conda_env", "venv": "env.venv", "code": "env.setup"}


class Finding(NamedTuple):
    level: str  # error, warning, note or detail
    problem: Problem


def _finding(level: str, code: str, message: str, at: Location | None, doubt: str = "", fix: str = "") -> Finding:
    if doubt and level in ("error", "warning"):
        level, message = "note", f"{message}; but {doubt}"
    problem = Problem(code, one_line(hide_secrets(message)), at, fix or _FIXES.get(code, ""))
    return Finding(level, problem._replace(severity="error" if level == "error" else "warning"))


def note(message: str, at: Location | None) -> Finding:
    return _finding("note", "dry-start", message, at)


def program_place(config: ResolvedConfig) -> Location:
    return config.at("launch.script", "launch.module", "launch.command")


def of_shell(launch_plan: LaunchPlan, outcome: Outcome, doubts: Doubts) -> Iterator[Finding]:
    config, step = launch_plan.config, outcome.last("step")
    lines = [line for line in outcome.errors.splitlines() if line.strip()]
    said = [
        re.sub(r"^\S*enter\.sh: (eval: )?line \d+: ", "", line) for line in lines if not line.startswith("expcompile: ")
    ]
    cause = next(
        (line for line in said if re.search(r"(?i)error|not ?found|no such|unable|not exist", line)), "".join(said[-1:])
    )
    if step.isdigit():
        items = [*launch_plan.environment.set_up, *launch_plan.environment.inner_set_up]
        item, text = items[int(step)], shown(items[int(step)].value)
        written = find(config.meta, _SETTINGS[item.kind].split("."))
        at = next((node.at for _, node in strings(written) if node.text.strip("\n") == text), None) if written else None
        what = (
            "`env.setup` fails"
            if item.kind == "code"
            else f"the {item.kind.replace('conda', 'conda environment')} {text} does not load"
        )
        cause = cause or "".join(lines[-1:]).removeprefix("expcompile: ")
        yield _finding(
            "error",
            "environment",
            f"{what}: {cause.strip()}",
            at or config.at(_SETTINGS[item.kind]),
            doubts.about_set_up(outcome),
        )
    elif "entered" not in outcome.marks:
        what = "container" if launch_plan.container else "environment"
        yield note(
            f"the program was not checked, since its {what} cannot be entered here: {cause}",
            config.at(f"env.{'container' if launch_plan.container else 'setup'}"),
        )
    elif "python" in outcome.marks and not outcome.of_kind("end"):
        yield note(
            f"the program was not checked to the end, since its Python stopped. {cause}".strip(), program_place(config)
        )
    programs = [check for check in launch_plan.checks if check.kind == "program"]
    for name in (launch_plan.launch.programs[int(index)] for index in outcome.marks.get("missing", ())):
        at = next((check.at for check in programs if check.arguments == (name,)), None)
        doubt = doubts.imports or "only the job's nodes may have it" * doubts.is_elsewhere(expanded(name))
        if at == Location(config.document.file):
            at = config.at("env.conda_env", "env.venv", "env.container", "env.modules", "env.setup", "launch")
        yield _finding("error", "missing-program", f"the job's environment has no program {expanded(name)}", at, doubt)


def of_probe(fact: dict[str, Any], case: Case, doubts: Doubts) -> Iterator[Finding]:
    config, message = case.launch.plan.config, fact["message"]
    near = _near(fact["word"], fact["choices"]) if "word" in fact else fact.get("fix", "")
    if fact.get("only_if_near") and not near:
        return
    if config.program.style == "file" and fact.get("flag") == config.settings.launch.config_flag.rstrip("="):
        near = "That is how it would get the file's content. Set `launch.config_flag`, or `launch.config_style: flags`."
    if fact.get("file"):
        at = _in_source(fact["file"], fact.get("line", 0), fact.get("column", 0))
    elif "flag" in fact:
        at = _of_flag(config, fact["flag"])
    elif fact.get("key"):
        at = _of_key(config, fact["key"], fact.get("target"))
    else:
        at = (
            config.at("launch.args")
            if fact["code"] == "refused-flag" and "launch.args" in config.origins
            else program_place(config)
        )
    if not fact.get("file"):
        at = _in_sweep(case, message) or at
    if fact["level"] == "warning" and "target" in fact:
        message += ". The job fails if the program instantiates it"
    yield _finding(fact["level"], fact["code"], message, at, doubts.about(fact), near)


def _near(word: str, choices: list[str]) -> str:
    """Of a class and its module, such as `AdamW` and `adamw`, the later one is named."""
    return did_you_mean(word, sorted(choices, key=lambda choice: choice[:1].isupper() == word[:1].isupper()))


def _in_sweep(case: Case, message: str) -> Location | None:
    """Where the sweep lists the value that the message quotes."""
    sweep = find(case.launch.plan.config.meta, ("launch", "sweep"))
    for path, node in walk(sweep) if sweep else ():
        names = ("point_" + re.sub(r"\W", "_", str(key).lstrip("+")) for key in path)
        is_its = any(
            name.endswith(key[5:]) and value == node.text for key in names for name, value in case.variables.items()
        )
        if is_its and re.search(rf"(?<![\w.]){re.escape(node.text or '')}(?!\w|\.\d)", message):
            return node.at
    return None


def _in_source(file: str, line: int, column: int) -> Location:
    lines = (read_text(file) or "").split("\n")
    return Location(_nearby(file), line, column, "".join(lines[line - 1 : line]).rstrip("\r") if line else "")


def _nearby(file: str) -> str:
    return file.removeprefix(os.path.join(os.getcwd(), ""))


def _of_flag(config: ResolvedConfig, flag: str) -> Location:
    def bare(name: str) -> str:
        return name.lstrip("-").replace("-", "_")

    written = {bare(name): at for name, (_, at) in written_flags(config).items()}
    for key in ("args", "command"):
        if isinstance(listed := find(config.meta, ("launch", key)), Seq):
            written |= {
                bare(node.text.partition("=")[0]): node.at for _, node in strings(listed) if node.text[:1] == "-"
            }
    at = written.get(bare(flag)) or written.get(re.sub(r"(^|\.)no_", r"\1", bare(flag)))
    return at or config.at("launch.config_flag", "launch.args", "launch.script", "launch.module", "launch")


def _of_key(config: ResolvedConfig, key: list[Any], target: str | None) -> Location:
    """An override, or else the file, or else one of the app's own config files."""
    path = tuple(map(str, key))
    for change in (config.hydra.overrides if config.hydra else [])[::-1]:
        if path[: len(change.path)] == change.path and (
            path == change.path or (change.value and find(change.value, path[len(change.path) :]))
        ):
            return change.at
    if at := _written(config.document.content, key):
        return at
    folder = config.hydra and config.hydra.app.config_dir
    chosen = (
        {f"{group.partition('@')[0]}/{option}.yaml" for group, option in config.hydra.choices.items()}
        if config.hydra
        else set()
    )
    found: list[tuple[bool, int, Location]] = []
    for file in sorted(folder.rglob("*.yaml"))[:2000] if folder and target else ():
        if str(key[-1]) in (text := read_text(str(file)) or "") and (tree := _parsed(text, str(file))):
            for start in range(len(key)):
                named = find(tree, [*key[start:-1], "_target_"])
                if (at := _written(tree, key[start:])) and (named.text == target if named else key[-1] != "_target_"):
                    found.append((any(str(file).endswith(name) for name in chosen), -start, at))
    return max(found)[2] if found else program_place(config)


def _written(tree: Node, key: list[Any]) -> Location | None:
    holder, node = find(tree, key[:-1]), find(tree, key)
    if node is None or not isinstance(holder, Map) or key[-1] not in holder.entries:
        return node.at if node else None
    return node.at if key[-1] == "_target_" else holder.where(key[-1])


def _parsed(text: str, file: str) -> Node | None:
    try:
        return parse(text, Location(_nearby(file)), [])
    except ConfigError:
        return None
