"""Pointing a finished plan at a snapshot of its code. Fingerprints and the program's arguments stay as they are."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from expcompile.hydra_app.detection import module_source
from expcompile.plan.launch.containers import ContainerPlan
from expcompile.plan.launch.environment import SetUp
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.resolve.config import ResolvedConfig
from expcompile.snapshot.code_files import (
    CONFIG,
    MAX_SOURCE_BYTES,
    SOURCE,
    Snapshot,
    Sources,
    Tree,
    is_small_file,
    suffix,
)
from expcompile.yaml.nodes import strings
from expcompile.yaml.words import Expression, Var, Word, expanded, filled, literal, shown, word

CODE = Var("EXPCOMPILE_CODE")  # the copy of /a/b is $EXPCOMPILE_CODE/a/b
_PYTHON_PATH = word(CODE, "/.expcompile", Expression("${PYTHONPATH:+:$PYTHONPATH}"))
_JOIN = word('source "$EXPCOMPILE_CODE/.expcompile/task.sh" && read_as_submitted "$EXPCOMPILE_CODE"')
_LOSES_HOOK = re.compile(r"(?m)python[\d.]*(?: -\w+)* -[a-zBOS]*[IE]|PYTHONPATH=(?!.*\$\{?PYTHONPATH)|env -i")
_STARTS_PYTHON = re.compile(r"\.py\b|\s-m\s|\bpython[\d.]*\s")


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
        named = [path for path in named if is_small_file(path, MAX_SOURCE_BYTES)]
        commanded = [os.path.join(workdir, expanded(item)) for item in launch.command]
        code = [*main, *(path for path in commanded if path in named and suffix(path) in SOURCE)]
        imports = [known.get("PYTHONPATH", ""), os.environ.get("PYTHONPATH", "")]
        folders = [os.path.join(workdir, entry) for entry in ":".join(imports).split(":") if entry]
        sources.workdirs.append(workdir)
        sources.files.extend([*main, *named])
        sources.folders.extend(os.path.dirname(place) for path in code for place in (path, os.path.realpath(path)))
        sources.folders.extend([workdir] if launch.command and not code else [])  # as for `make` or `bash -c`
        # Not a site's software, nor the snapshot of a job that submits another.
        folders = [folder for folder in folders if os.path.isdir(folder) and "/.snapshots/" not in folder]
        sources.folders.extend(folder for folder in folders if os.stat(folder).st_uid == os.getuid())
        sources.config_folders.extend([str(program.app.config_dir)] if program.app.config_dir else [])
    sources.config_folders.extend(plan.config_folders)
    for launch_plan in plan.launch_plans:
        sources.outputs.extend(map(expanded, launch_plan.stage.creates) if launch_plan.stage else ())
    return Sources(*(sorted(set(filter(os.path.isabs, paths))) for paths in sources))


def _file_names(config: ResolvedConfig, swept: Iterable[str]) -> Iterator[str]:
    """The values that look like the name of a source or config file."""
    launch, hydra = config.settings.launch, config.hydra
    content = (hydra and hydra.composed) or config.content
    texts = [node.value for _, node in strings(content)]
    texts += map(expanded, (*launch.command, *launch.args, *launch.launcher_args, *launch.wrapper, *launch.prefix))
    texts += _named_in_set_up(config)
    names = (str(text).rpartition("=")[2] for text in (*texts, *swept))
    return filter(_is_file_name, names)


def _is_file_name(text: str) -> bool:
    return suffix(text) in SOURCE or suffix(text) in CONFIG


def _named_in_set_up(config: ResolvedConfig) -> list[str]:
    """Apart from the scripts that start conda or modules."""
    names = re.findall(r"[\w./-]+", "\n".join(config.settings.env.setup))
    return [name for name in names if (_is_file_name(name) or name == "make") and not re.search("/(etc|init)/", name)]


def unhooked_reads(plan: Plan) -> str:
    """What the job may read where Python's hook does not see it: `all` files, those `other` than Python's, or ``.

    Where the preloaded library cannot be used, a task stops if one of those has changed.
    """
    scopes, blocks = {""}, "\n".join(plan.loops[:5]) if plan.loops else ""
    for config in [launch_plan.config for launch_plan in plan.launch_plans] or [plan.config]:
        launch, set_up = config.settings.launch, "\n".join(config.settings.env.setup)
        command = " ".join(map(shown, (*launch.prefix, *launch.wrapper, *launch.command, *launch.args)))
        starts_script = any(suffix(shown(item)) in SOURCE - {"py"} for item in (*launch.prefix, *launch.wrapper))
        is_other_program = launch.command and not re.search(r"python[\d.]*$", shown(launch.command[0]))
        if _STARTS_PYTHON.search(set_up) or _LOSES_HOOK.search(f"{command}\n{blocks}"):
            scopes.add("all")
        elif blocks or starts_script or is_other_program or _named_in_set_up(config):
            scopes.add("other")
    return "all" if "all" in scopes else max(scopes)


def with_snapshot(plan: Plan, snapshot: Snapshot) -> Plan:
    launch_plans = [_in_copy(plan, launch_plan, snapshot.tree) for launch_plan in plan.launch_plans]
    return plan._replace(launch_plans=launch_plans, snapshot=snapshot._replace(unhooked_reads=unhooked_reads(plan)))


def _copy_of(name: str, workdir: str, tree: Tree) -> Word | None:
    """Of a file, or of a link to code."""
    folder, base = os.path.split(os.path.join(workdir, name))
    path = os.path.join(os.path.realpath(folder), base)
    return word(CODE, path) if path in tree.files or tree.links.get(path) in tree.files else None


def _copied_words(plan: Plan, launch_plan: LaunchPlan, tree: Tree) -> Iterator[tuple[Word, Word]]:
    """The words of the command that name Python code in the snapshot, each with what takes its place.

    The job finds the copy of any other file by itself, through templates/snapshot/.
    """
    launch, program = launch_plan.config.settings.launch, launch_plan.config.program
    workdir = os.path.realpath(expanded(program.workdir))
    if program.script and (name := literal(program.script)) and (copy := _copy_of(name, workdir, tree)):
        yield program.script, copy
    if program.app.config_dir and (real := os.path.realpath(program.app.config_dir)) in tree.config_folders:
        yield word(str(program.app.config_dir)), word(CODE, real)
    for given in filter(None, (launch.command and (*launch.command, *launch.args), launch.wrapper, launch.prefix)):
        for before, item in zip([(), *given], given, strict=False):
            flag, equals, name = shown(item).rpartition("=")
            is_on_the_path = not before and "/" not in name
            if is_on_the_path or suffix(name) != "py":
                continue
            if launch_plan.varies([item]):
                names = {literal(filled(item, values)) or "/" for values in plan.point_values(launch_plan, [item])}
                if all(_copy_of(name, workdir, tree) and not name.startswith(("/", "..")) for name in names):
                    yield item, word(CODE, workdir, "/", *item)
            elif literal(item) and (copy := _copy_of(name, workdir, tree)):
                yield item, word(flag + equals, *copy)


def _moved_folders(container: ContainerPlan, tree: Tree) -> list[tuple[str, Word]]:
    """Tells the preloaded library where else the container shows the project."""
    pairs = {(os.path.normpath(expanded(m.inside)), os.path.realpath(expanded(m.host))) for m in container.mounts}
    pairs = {(inside, host) for inside, host in pairs if inside != host and host in tree.folders}
    text = "".join(f"{inside}:{host}:" for inside, host in sorted(pairs, reverse=True))  # the innermost first
    return [("EXPCOMPILE_MOUNTS", word(text))] if text else []


def _in_copy(plan: Plan, launch_plan: LaunchPlan, tree: Tree) -> LaunchPlan:
    moved = dict(_copied_words(plan, launch_plan, tree))

    def replaced(values: Iterable[Word]) -> list[Word]:
        return [moved.get(value, value) for value in values]

    # The project may have lost such a file by the time that the job starts.
    copied = [c for c in launch_plan.checks if c.kind in ("script", "program") and c.arguments[0] in moved]

    environment, container, launch = launch_plan.environment, launch_plan.container, launch_plan.launch
    if container:
        environment = environment._replace(
            exports=[*environment.exports, *_moved_folders(container, tree)],
            inner_set_up=[SetUp("code", _JOIN), *environment.inner_set_up],
            inner_exports=[*environment.inner_exports, ("PYTHONPATH", _PYTHON_PATH)],
        )
        container = container._replace(paths=[*container.paths, word(CODE), *map(word, tree.roots)])
    else:
        environment = environment._replace(exports=[*environment.exports, ("PYTHONPATH", _PYTHON_PATH)])
    return launch_plan._replace(
        environment=environment,
        container=container,
        launch=launch._replace(command=replaced(launch.command), logged=replaced(launch.logged)),
        checks=[check for check in launch_plan.checks if check not in copied],
    )
