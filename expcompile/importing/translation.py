"""A script that has been read, as the meta keys of an experiment."""

import os
import re
from itertools import dropwhile
from pathlib import Path
from typing import Any

from expcompile.importing.directives import Directives
from expcompile.importing.job_array import array_as_sweep
from expcompile.importing.placement import DEFAULT_ORDER, Placer
from expcompile.importing.remarks import refuse_losing_results, remark, remark_on_arguments
from expcompile.importing.report import Report, Untranslatable
from expcompile.importing.request import read_request, slurm_section
from expcompile.importing.script import Script, read_script
from expcompile.importing.setup_code import setup_lines
from expcompile.importing.syntax import Statement
from expcompile.importing.values import Hole, Value, holes, is_relative, join, literal, shown, value, without_prefix
from expcompile.importing.verbatim import verbatim_keys
from expcompile.importing.yaml_values import Speller, needs_shell
from expcompile.yaml.reader import plain_value
from expcompile.yaml.references import escape

Keys = dict[str, Any]
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")


def translate(statements: list[Statement], directives: Directives, report: Report, folder: str) -> Keys:
    """`folder` is where the experiment file will be saved, as seen from where the script was submitted."""
    request = read_request(directives, report)
    try:
        script = read_script(statements, directives, request, report)
        refuse_losing_results(script, report)
        translation = _Translation(script, folder)
        launch, env, tasks = translation.launch_keys(), translation.env_keys(), script.launch.tasks_per_node
        remark(script, directives, translation.placed, report)
    except Untranslatable as reason:
        message = f"{reason}, so the script stays whole in `env.setup`, and `launch` runs nothing"
        fix = "To get rank logs, sweeps or requeueing, move the program to `launch` by hand."
        report.warn("import-kept", reason.line, message, fix)
        launch, env = verbatim_keys(request, report)
        launch |= {"workdir": _from_file(request.folder, folder)} if request.folder else {}
        tasks = launch.get("procs_per_node", 1)
    remark_on_arguments(statements, report)
    slurm = slurm_section(directives, request, tasks)
    if "workdir" in launch:  # Slurm's logs were relative to where the job started
        for option in {"output", "error", "input"} & slurm.keys():
            slurm[option] = os.path.join(escape(os.path.abspath(request.folder)), str(slurm[option]))
    name = request.name or Path(report.file.strip("<>")).stem
    settings = {"name": escape(name.strip() or "experiment"), "launch": launch, "env": env, "slurm": slurm}
    return array_as_sweep(settings, statements, directives["array"], report) if "array" in directives else settings


def _from_file(path: str, folder: str) -> str:
    """`script` and `workdir` are relative to the experiment file."""
    relative = path if os.path.isabs(path) else os.path.relpath(path or ".", folder)
    return escape(f"./{relative}" if relative.startswith("~") else relative)


def _given(keys: Keys) -> Keys:
    return {key: setting for key, setting in keys.items() if setting}


def _arguments(words: list[str]) -> dict[str, Any] | list[str]:
    """A mapping, whose entries can be overridden one by one, if that gives back the very same words."""
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        key = word.removeprefix("--")
        if _FLAG.fullmatch(word) and key not in flags and key != "when" and plain_value(key) == key:
            flags[key] = values = []
        elif flags and not word.startswith("-") and not (values and "=" in word):  # which is Hydra's, not the flag's
            values.append(word)
        else:
            return words
    return {key: values if len(values) > 1 else values[0] if values else True for key, values in flags.items()}


class _Translation:
    def __init__(self, script: Script, folder: str) -> None:
        self.script, self.launch, self.folder = script, script.launch, folder
        placer = Placer(script)
        self.placed = placer.place()
        taken = {*os.environ, *(name for statement in script.statements for name in statement.mentions)}
        self.speller = Speller(taken, placer.is_direct)
        self.spell = self.speller.text
        # The arguments from the first that must still be split or matched. A shell puts them after the others.
        self.for_a_shell = list(dropwhile(lambda word: not needs_shell(word), self.launch.program[1:]))

    def launch_keys(self) -> Keys:
        launch, request = self.launch, self.script.request
        workdir, last_folder = self._folders()
        program = self._program_keys(launch.folder or last_folder)
        # Unless the program is a `command`, the default is a process for each GPU.
        is_implied = launch.processes == max(1, request.gpus) or (launch.launcher == "python" and "command" in program)
        rest = " ".join(map(self.speller.code, self.for_a_shell))
        others = {
            "parser": isinstance(program.get("args"), dict) and bool(program["args"]) and "plain",
            "launcher": launch.launcher != "python" and launch.launcher,
            "launcher_args": list(map(self.spell, launch.launcher_args)),
            "prefix": list(map(self.spell, launch.prefix)),
            "wrapper": launch.wrapper + (["bash", "-c", escape(f'exec "$@" {rest}'), "bash"] if rest else []),
            "num_nodes": request.nodes > 1 and request.nodes,
            "num_gpus": str(request.gpus),
            "procs_per_node": not is_implied and launch.processes,
            "device": launch.device,
            "workdir": shown(workdir) not in ("", ".") and self._from_file(workdir),
            "site": "generic",
        }
        return _given(program | others)

    def _folders(self) -> tuple[Value, Value]:
        """`workdir`, and the folder that the program starts in, after any `cd` in `env.setup`."""
        workdir = folder = value(self.script.request.folder)
        variables, unknown = self.script.shell.variables, (Hole("${PWD}", self.script.shell.at, "PWD", is_set=True),)
        for step in self.script.steps:
            if step.role == "cd" and all(h.is_set and h.name not in (*variables, "PWD") for h in holes(step.words[0])):
                start = () if "SLURM_SUBMIT_DIR" in step.statement.reads else folder
                folder = unknown if start == unknown else join(start, step.words[0])
            elif "PWD" in step.statement.writes and not step.statement.function:
                folder = unknown
            if step.role == "cd" and step not in self.placed.kept:
                workdir = folder
        return workdir, folder

    def _program_keys(self, folder: Value) -> Keys:
        launch, (target, *args) = self.launch, self.launch.program
        args = args[: len(args) - len(self.for_a_shell)]
        if launch.kind == "command" and args[:1] == [("-c",)]:
            return {"command": list(map(self.spell, [target, *args]))}
        words = _arguments(list(map(self.spell, args)))
        if launch.kind == "command":
            return {"command": [self.spell(target)], "args": words}
        if [hole.name for hole in holes(target[:1]) if self.speller.is_direct(hole)] == ["PWD"]:
            target = without_prefix(target[1:], "/")
        return {
            launch.kind: self._from_file(join(folder, target)) if launch.kind == "script" else self.spell(target),
            "python": launch.python != ("python",) and self.spell(launch.python),
            "config_style": "none",
            "args": words,
        }

    def _from_file(self, path: Value) -> str:
        if not is_relative(path):
            return self.spell(path)
        if (text := literal(path)) is None:
            return self.spell(join(value(os.path.relpath(".", self.folder)), path))
        return _from_file(text, self.folder)

    def env_keys(self) -> Keys:
        moved = [step for step in self.script.steps if step not in self.placed.kept]
        # The placement has seen to it that these holes can be read as they stand.
        plain = Speller(set(), lambda hole: True).text
        variables: Keys = {name: plain(given) for name, given in self.placed.variables.items()}
        variables |= {name: self.spell(given) for name, given in self.launch.variables.items()}
        variables.setdefault("OMP_NUM_THREADS", None)  # or expcompile would set it
        container = self.launch.container and {
            "runtime": self.launch.container.runtime,
            "image": self.spell(self.launch.container.image),
            "mounts": list(map(self.spell, self.launch.container.mounts)),
            "args": list(map(self.spell, self.launch.container.args)),
        }
        keys = {
            "modules": [plain(word) for step in moved if step.role == "modules" for word in step.words],
            **{step.key: plain(step.words[0]) for step in moved if step.role == "python"},
            "vars": variables,
            "setup": setup_lines(self.script, self.placed.kept, self.speller),
            "setup_order": self.placed.order != DEFAULT_ORDER and list(self.placed.order),
            "container": container and _given(container),
        }
        return _given(keys)
