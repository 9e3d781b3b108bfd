"""Pointing a finished plan at a snapshot of its code. Fingerprints and the program's arguments stay as they are."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from expcompile.config.nodes import strings
from expcompile.config.words import Expression, Var, Word, expanded, literal, word
from expcompile.content.code_files import CONFIG, SOURCE, Snapshot, Sources, Tree, is_small_file, suffix
from expcompile.content.experiment import Experiment
from expcompile.content.hydra_app import module_source
from expcompile.plan.checks import Check
from expcompile.plan.plan import Plan
from expcompile.plan.step import Step

CODE = Var("EXPCOMPILE_CODE")  # the copy of /a/b is $EXPCOMPILE_CODE/a/b
_PYTHON_PATH = word(CODE, "/.expcompile", Expression("${PYTHONPATH:+:$PYTHONPATH}"))
_OUTPUT_FLAG = re.compile(r"-o|--?[\w-]*(out|save|log|result|dest)[\w-]*")
_SOURCED = re.compile(r"(?m)((?:^|[;&|])\s*(?:source|\.|bash|sh) +)([\w./-]+)(?=$|[\s;&|])")


def sources_of(plan: Plan) -> Sources:
    from pathlib import Path

    sources = Sources([], [], [], [], [plan.experiment.output_dir])
    for experiment in [step.experiment for step in plan.steps] or [plan.experiment]:
        launch, program = experiment.settings.launch, experiment.program
        workdir = expanded(program.workdir)
        module = module_source(launch.module, Path(workdir)) if launch.module else None
        main = [os.path.join(workdir, expanded(program.script))] if program.script else [str(module)] * bool(module)
        main = list(filter(os.path.isfile, main))
        named = [os.path.join(workdir, os.path.expanduser(text)) for text in set(_file_names(experiment))]
        named = list(filter(is_small_file, named))
        commanded = [os.path.join(workdir, expanded(item)) for item in launch.command]
        code = [*main, *(path for path in commanded if path in named and suffix(path) in SOURCE)]
        imports = [expanded(experiment.settings.env.vars.get("PYTHONPATH") or ()), os.environ.get("PYTHONPATH", "")]
        folders = [os.path.join(workdir, entry) for entry in ":".join(imports).split(":") if entry]
        sources.workdirs.append(workdir)
        sources.files.extend([*main, *named])
        sources.folders.extend(os.path.dirname(place) for path in code for place in (path, os.path.realpath(path)))
        sources.folders.extend(folder for folder in folders if _is_own_code(folder))
        sources.config_folders.extend([str(program.app.config_dir)] if program.app.config_dir else [])
    sources.config_folders.extend(plan.config_folders)
    for step in plan.steps:
        sources.outputs.extend(map(expanded, step.stage.creates) if step.stage else ())
    return Sources(*(sorted(set(filter(os.path.isabs, paths))) for paths in sources))


def _is_own_code(folder: str) -> bool:
    """Not a site's software, nor the snapshot of a job that submits another."""
    return os.path.isdir(folder) and os.stat(folder).st_uid == os.getuid() and "/.snapshots/" not in folder


def _file_names(experiment: Experiment) -> Iterator[str]:
    """The values that look like the name of a source or config file."""
    launch, hydra = experiment.settings.launch, experiment.hydra
    content = (hydra and hydra.composed) or experiment.content
    texts = [node.value for _, node in strings(content)]
    texts += map(expanded, (*launch.command, *launch.args, *launch.launcher_args, *launch.wrapper, *launch.prefix))
    texts += (found[2] for code in experiment.settings.env.setup for found in _SOURCED.finditer(code))
    names = (str(text).rpartition("=")[2] for text in texts)
    return (name for name in names if (suffix(name) in SOURCE or suffix(name) in CONFIG) and "\0" not in name)


def with_snapshot(plan: Plan, snapshot: Snapshot) -> Plan:
    return plan._replace(steps=[_in_copy(step, snapshot.tree) for step in plan.steps], snapshot=snapshot)


def _in_copy(step: Step, tree: Tree) -> Step:
    launch, workdir = step.experiment.settings.launch, expanded(step.experiment.program.workdir)

    def copy_of(text: str) -> Word | None:
        folder, name = os.path.split(os.path.join(workdir, text))
        path = os.path.join(os.path.realpath(folder), name)
        return word(CODE, path) if path in tree.files or tree.links.get(path, path) != path else None

    # Python finds the copy of any other file by itself, through templates/snapshot/sitecustomize.py.
    script = step.experiment.program.script
    moved = {script: copy} if script and (copy := copy_of(expanded(script))) else {}
    config_dir = step.experiment.program.app.config_dir
    if config_dir and (real := os.path.realpath(config_dir)) in tree.config_folders:
        moved[word(str(config_dir))] = word(CODE, real)
    for command in (launch.command, launch.wrapper, launch.prefix):
        is_python = bool(command and re.search(r"python[\d.]*$", expanded(command[0])))
        given = [*command, *(launch.args if command and command is launch.command else ())]
        for before, item in zip([None, *given], given, strict=False):
            flag, equals, text = (literal(item) or "").rpartition("=")
            is_on_the_path = before is None and "/" not in text
            is_input = not _OUTPUT_FLAG.fullmatch(flag or expanded(before or ())) and not is_python
            if text and not is_on_the_path and (is_input or suffix(text) in SOURCE) and (copy := copy_of(text)):
                moved[item] = word(flag + equals, *copy) if not os.path.isdir(os.path.join(workdir, text)) else item

    def replaced(values: Iterable[Word]) -> list[Word]:
        return [moved.get(value, value) for value in values]

    def sourcing_the_copy(code: Word) -> Word:
        found = r'\1"$(submitted \2)"'  # a function of templates/snapshot/task.sh
        return word(_SOURCED.sub(lambda match: match.expand(found) if copy_of(match[2]) else match[0], expanded(code)))

    def is_of_a_copied_file(check: Check) -> bool:
        """The project may have lost that file by the time that the job starts."""
        return check.kind in ("script", "program") and check.arguments[0] in moved

    environment, container = step.environment, step.container
    set_up = [i._replace(value=sourcing_the_copy(i.value)) if i.kind == "code" else i for i in environment.set_up]
    environment = environment._replace(set_up=set_up)
    if container:
        environment = environment._replace(inner_exports=[*environment.inner_exports, ("PYTHONPATH", _PYTHON_PATH)])
        container = container._replace(paths=[*container.paths, word(CODE), *map(word, tree.roots)])
    else:
        environment = environment._replace(exports=[*environment.exports, ("PYTHONPATH", _PYTHON_PATH)])
    return step._replace(
        environment=environment,
        container=container,
        launch=step.launch._replace(command=replaced(step.launch.command), logged=replaced(step.launch.logged)),
        checks=[check for check in step.checks if not is_of_a_copied_file(check)],
    )
