"""Pointing a finished plan at a snapshot of its code. Fingerprints and the program's arguments stay as they are."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from expcompile.errors import bad_input
from expcompile.files import read_text
from expcompile.hydra_app.detection import module_source
from expcompile.plan.launch.environment import SetUp
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.loops import Loops
from expcompile.plan.plan import Plan
from expcompile.resolve.config import ResolvedConfig
from expcompile.snapshot.code_files import CONFIG, SOURCE, Snapshot, Sources, Tree, is_small_file, suffix
from expcompile.snapshot.shell_code import (
    called_files,
    calling_copies,
    in_snapshot,
    keeping_hook,
    script_among,
    written_files,
)
from expcompile.yaml.nodes import strings
from expcompile.yaml.words import Expression, Var, Word, expanded, filled, literal, shown, word

CODE = Var("EXPCOMPILE_CODE")  # the copy of /a/b is $EXPCOMPILE_CODE/a/b
_PYTHON_PATH = word(CODE, "/.expcompile", Expression("${PYTHONPATH:+:$PYTHONPATH}"))
_OUTPUT_FLAG = re.compile(r"-o|--?[\w-]*(out|save|log|result|dest)[\w-]*")
_STARTS_PYTHON = re.compile(r"\.py\b|\s-m\s|\bpython[\d.]*\s|/submitted\.sh")
_ISOLATED = r"(?:^|[ /])python[\d.]*(?: -[a-zBOS]+)* (-[a-zBOS]*[IE])"


def sources_of(plan: Plan) -> Sources:
    sources = Sources([], [], [], [], [plan.config.output_dir])
    swept = set(filter(_is_file_name, {value for task in plan.tasks for value in task.values}))
    for config in [launch_plan.config for launch_plan in plan.launch_plans] or [plan.config]:
        launch, program = config.settings.launch, config.program
        workdir = expanded(program.workdir)
        known = os.environ | {name: expanded(value) for name, value in config.settings.env.vars.items() if value}
        module = module_source(launch.module, Path(workdir)) if launch.module else None
        program_file = os.path.join(workdir, expanded(program.script, known)) if program.script else str(module or "")
        main = [program_file] if os.path.isfile(program_file) else []
        named = [os.path.join(workdir, os.path.expanduser(text)) for text in set(_file_names(config, swept))]
        named = list(filter(is_small_file, named))
        commanded = [os.path.join(workdir, expanded(item)) for item in launch.command]
        code = [*main, *(path for path in commanded if path in named and suffix(path) in SOURCE)]
        imports = [known.get("PYTHONPATH", ""), os.environ.get("PYTHONPATH", "")]
        folders = [os.path.join(workdir, entry) for entry in ":".join(imports).split(":") if entry]
        sources.workdirs.append(workdir)
        sources.files.extend([*main, *named])
        sources.outputs.extend(os.path.join(workdir, name) for name in _written_configs(config, named))
        sources.folders.extend(os.path.dirname(place) for path in code for place in (path, os.path.realpath(path)))
        # Not a site's software, nor the snapshot of a job that submits another.
        folders = [folder for folder in folders if os.path.isdir(folder) and "/.snapshots/" not in folder]
        sources.folders.extend(folder for folder in folders if os.stat(folder).st_uid == os.getuid())
        sources.config_folders.extend([str(program.app.config_dir)] if program.app.config_dir else [])
    sources.config_folders.extend(plan.config_folders)
    for launch_plan in plan.launch_plans:
        sources.outputs.extend(map(expanded, launch_plan.stage.creates) if launch_plan.stage else ())
    return Sources(*(sorted(set(filter(os.path.isabs, paths))) for paths in sources))


def _written_configs(config: ResolvedConfig, named: list[str]) -> list[str]:
    """Those that shell code or another program writes. A snapshot sees only Python's writes, and would hide these."""
    launch = config.settings.launch
    command = " ".join(map(expanded, (*launch.command, *launch.args))) if launch.command else ""
    scripts = (read_text(file) or "" for file in named if suffix(file) in ("sh", "bash"))
    code = (*config.settings.env.setup, command, *scripts)
    return [name for text in code for name in written_files(text) if suffix(name) in CONFIG]


def _file_names(config: ResolvedConfig, swept: Iterable[str]) -> Iterator[str]:
    """The values that look like the name of a source or config file."""
    launch, hydra = config.settings.launch, config.hydra
    content = (hydra and hydra.composed) or config.content
    texts = [node.value for _, node in strings(content)]
    texts += map(expanded, (*launch.command, *launch.args, *launch.launcher_args, *launch.wrapper, *launch.prefix))
    texts += (file for code in config.settings.env.setup for file in called_files(code))
    names = (str(text).rpartition("=")[2] for text in (*texts, *swept))
    return filter(_is_file_name, names)


def _is_file_name(text: str) -> bool:
    return suffix(text) in SOURCE or suffix(text) in CONFIG


def _with_hook(value: Word) -> Word:
    """`env PYTHONPATH=...` in a command keeps the snapshot's folder on the path."""
    first = value[0] if value else ""
    if isinstance(first, str) and first.startswith("PYTHONPATH=") and value != ("PYTHONPATH=",):
        return word("PYTHONPATH=", CODE, "/.expcompile:", first.partition("=")[2], *value[1:])
    return value


def with_snapshot(plan: Plan, snapshot: Snapshot) -> Plan:
    if loops := plan.loops:
        blocks = (in_snapshot(code, snapshot.tree.base_names, "\n".join(loops[:5])) for code in loops[:5])
        plan = plan._replace(loops=Loops._make((*blocks, *loops[5:])))
    launch_plans = [_in_copy(plan, launch_plan, snapshot.tree) for launch_plan in plan.launch_plans]
    return plan._replace(launch_plans=launch_plans, snapshot=snapshot)


def _copy_of(name: str, workdir: str, tree: Tree) -> Word | None:
    """Of a file, or of a link to code."""
    folder, base = os.path.split(os.path.join(workdir, name))
    path = os.path.join(os.path.realpath(folder), base)
    return word(CODE, path) if path in tree.files or tree.links.get(path) in tree.files else None


def _copied_words(plan: Plan, launch_plan: LaunchPlan, tree: Tree) -> Iterator[tuple[Word, Word]]:
    """The words of the command that name something in the snapshot, each with what takes its place.

    Python finds the copy of any other file by itself, through templates/snapshot/sitecustomize.py.
    """
    launch, program = launch_plan.config.settings.launch, launch_plan.config.program
    workdir = os.path.realpath(expanded(program.workdir))
    if program.script and (name := literal(program.script)) and (copy := _copy_of(name, workdir, tree)):
        yield program.script, copy
    if program.app.config_dir and (real := os.path.realpath(program.app.config_dir)) in tree.config_folders:
        yield word(str(program.app.config_dir)), word(CODE, real)
    _refuse_isolated_python(launch_plan.config)
    if launch.command:
        command = (*launch.command, *launch.args)
        index, is_code = script_among(list(map(shown, command)))
        if index and is_code and command[index] and isinstance(code := command[index][0], str):
            yield command[index], word(in_snapshot(code, tree.base_names), *command[index][1:])
    for given in filter(None, (launch.command and (*launch.command, *launch.args), launch.wrapper, launch.prefix)):
        is_python = re.search(r"python[\d.]*$", shown(given[0]))
        for before, item in zip([(), *given], given, strict=False):
            flag, equals, name = shown(item).rpartition("=")
            is_on_the_path = not before and "/" not in name
            is_input = not (is_python or _OUTPUT_FLAG.fullmatch(flag or shown(before)))
            if is_on_the_path or not (is_input or suffix(name) in SOURCE):
                continue
            if launch_plan.varies([item]):
                names = {literal(filled(item, values)) or "/" for values in plan.point_values(launch_plan, [item])}
                if all(_copy_of(name, workdir, tree) and not name.startswith(("/", "..")) for name in names):
                    yield item, word(CODE, workdir, "/", *item)
            elif literal(item) and (copy := _copy_of(name, workdir, tree)):
                yield item, word(flag + equals, *copy)


def _refuse_isolated_python(config: ResolvedConfig) -> None:
    launch = config.settings.launch
    if launch.command and (found := re.search(_ISOLATED, " ".join(map(shown, (*launch.command, *launch.args))))):
        message = f"`python {found[1]}` ignores PYTHONPATH, so it would import your code as it is when the job starts"
        fix = "Remove that option (`-s` keeps out ~/.local), or set `launch.snapshot: false` to run in place."
        raise bad_input("conflict", message, config.at("launch.command"), fix)


def _in_copy(plan: Plan, launch_plan: LaunchPlan, tree: Tree) -> LaunchPlan:
    moved = dict(_copied_words(plan, launch_plan, tree))

    def replaced(values: Iterable[Word]) -> list[Word]:
        return [moved.get(value) or _with_hook(value) for value in values]

    # The project may have lost such a file by the time that the job starts.
    copied = [c for c in launch_plan.checks if c.kind in ("script", "program") and c.arguments[0] in moved]

    environment, container, launch = launch_plan.environment, launch_plan.container, launch_plan.launch
    whole = "\n".join(launch_plan.config.settings.env.setup)
    set_up = [
        SetUp(kind, word(calling_copies(expanded(value), tree.base_names, whole)) if kind == "code" else value)
        for kind, value in environment.set_up
    ]
    first = next((n for n, i in enumerate(set_up) if i.kind == "code" and _STARTS_PYTHON.search(expanded(i.value))), -1)
    if first >= 0:  # that program must find the copy too
        set_up[first:] = [
            SetUp(kind, word(keeping_hook(expanded(value))) if kind == "code" else value)
            for kind, value in set_up[first:]
        ]
        set_up.insert(first, set_up[first]._replace(value=word(f'export PYTHONPATH="{shown(_PYTHON_PATH)}"')))
    environment = environment._replace(set_up=set_up)
    if container:
        environment = environment._replace(inner_exports=[*environment.inner_exports, ("PYTHONPATH", _PYTHON_PATH)])
        container = container._replace(paths=[*container.paths, word(CODE), *map(word, tree.roots)])
    else:
        environment = environment._replace(exports=[*environment.exports, ("PYTHONPATH", _PYTHON_PATH)])
    return launch_plan._replace(
        environment=environment,
        container=container,
        launch=launch._replace(command=replaced(launch.command), logged=replaced(launch.logged)),
        checks=[check for check in launch_plan.checks if check not in copied],
    )
