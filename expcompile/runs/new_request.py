"""`retry` with `slurm.*` overrides: the saved scripts run as they are, but ask Slurm for something else."""

import contextlib
import re
import shlex
from collections.abc import Sequence

from expcompile.errors import ConfigError, Location, UsageError
from expcompile.runs.change import FolderChange
from expcompile.runs.folder import RunFolder
from expcompile.runs.resume_plan import layered, swept_values
from expcompile.schedulers import scheduler_of
from expcompile.script.quoting import directive
from expcompile.settings.experiment_file import from_file, from_mapping
from expcompile.settings.field_types import Reader, References
from expcompile.settings.sbatch_options import Options, SbatchOptions
from expcompile.settings.secrets import by_reference
from expcompile.yaml.nodes import Map, Seq, find, from_python

_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
# Any other option may be written into the launch command too, or be one on which the run's own bookkeeping depends.
_OUTSIDE_THE_SCRIPT = (
    *_MEMORY,
    *("time", "time-min", "partition", "qos", "account", "constraint", "prefer", "exclude", "nodelist", "exclusive"),
    *("reservation", "tmp", "begin", "deadline", "nice", "comment", "mail-type", "mail-user"),
)


def read_overrides(run: RunFolder, overrides: Sequence[str]) -> dict[str, Options]:
    """By stage, after "" for all jobs."""
    given: dict[str, list[str]] = {"": []}
    for override in overrides:
        found = re.match(r"\+*(?:expcompile\.)?launch\.stages\.([\w-]+)\.(?=slurm\.)", override)
        given.setdefault(found[1] if found and _scripts_of(run, found[1]) else "", []).append(override)
    return {stage: _options(run, own, stage) for stage, own in given.items() if own}


def refuse_secrets(overrides: Sequence[str]) -> None:
    for override in (override for override in overrides if by_reference(override) != override):
        raise UsageError(f"`{override.partition('=')[0]}` would hold a secret, and anyone can see a job's options")


def _scripts_of(run: RunFolder, stage: str) -> set[str]:
    """Those that run the stage, which is given by name or position."""
    tasks = (task for task in run.tasks() if task.stage)
    ids = {task.launch_id for task in tasks if stage in (task.stage, str(int(task.launch_id.split("_")[1]) - 1))}
    return {script.file for script in run.record.scripts if not ids.isdisjoint(script.launch_ids)}


def _options(run: RunFolder, overrides: Sequence[str], stage: str) -> Options:
    place = re.escape(stage and f"launch.stages.{stage}.")
    values: dict[str, str | bool | None] = {}
    refuse_secrets(overrides)
    for override in overrides:
        found = re.fullmatch(rf"(?s)\+*(?:expcompile\.)?{place}slurm\.([\w-]+)=(['\"]?)(.*)\2", override)
        if not found or found[1].replace("_", "-") not in _OUTSIDE_THE_SCRIPT or "${" in override:
            resume = shlex.join(["expcompile", scheduler_of(run).command, "--resume", run.folder, *overrides])
            keys = ", ".join(option.replace("-", "_") for option in _OUTSIDE_THE_SCRIPT)
            raise UsageError(
                f"`retry` runs the saved script, so it cannot take `{override}`; `{resume}` compiles it again.\n"
                f"`retry` takes slurm.KEY=VALUE for these keys: {keys}"
            )
        if not scheduler_of(run).has_queue:
            raise UsageError(f"{run.id} does not run on Slurm, so `{override}` would change nothing")
        text = re.sub(r"^\[(.*)\]$", r"\1", found[3])
        values[found[1]] = {"null": None, "true": True, "false": False}.get(text, text)
    node = from_python(values, Location("the command line", origin="override"))
    options: Options = Reader(References()).checked(SbatchOptions(), node, "slurm", ())
    if len(memory := [option for option in _MEMORY if options.get(option)]) > 1:
        raise UsageError(f"Slurm takes only one of {' and '.join(memory)}")
    return dict.fromkeys(_MEMORY if memory else ()) | options


def change_request(change: FolderChange, stage: str, options: Options) -> None:
    """In the scripts and in the record, so that it lasts."""
    run, scripts = change.run, []
    files = _scripts_of(run, stage) if stage else {script.file for script in run.record.scripts}
    lines = "".join(f"#SBATCH {directive(option, value)}\n" for option, value in options.items() if value)
    for script in run.record.scripts:
        if script.file not in files:
            scripts.append(script)
            continue
        text = change.text_of(script.file)
        header = re.match(r"(?:#.*\n|\s*\n)*#SBATCH .*\n", text)
        if not header:
            raise UsageError(f"{run.folder}/{script.file} has no #SBATCH lines to change")
        kept = re.sub(rf"(?m)^#SBATCH --({'|'.join(options)})(=.*)?\n", "", header[0])
        change.write(script.file, kept + lines + text[header.end() :])
        scripts.append(script._replace(options={k: v for k, v in (script.options | options).items() if v}))
    overrides = layered(run.record.overrides, _same(run, stage, options))
    run.record = run.record._replace(scripts=scripts, overrides=overrides)


def _same(run: RunFolder, only: str, options: Options) -> list[str]:
    """The overrides with which `--resume` and `rerun` ask for the same. A swept key stays: it names the points."""
    document = from_mapping({})
    with contextlib.suppress(ConfigError):  # a shell file's run has no such file
        document = from_file(f"{run.folder}/config.yaml")
        document = document.with_overrides(run.record.overrides)
    places = {} if only else {"slurm": document.meta.section("slurm")}
    stages = find(document.meta, ("launch", "stages"))
    for index, stage in enumerate(stages.items if isinstance(stages, Seq) else ()):
        if isinstance(stage, Map):
            name = getattr(stage.entries.get("name"), "text", None) or "."
            if only in ("", name, str(index)):
                places[f"launch.stages.{index if '.' in name else name}.slurm"] = stage.section("slurm")
    found: dict[str, object] = {}
    for place, written in places.items():
        spelt = {str(key).replace("_", "-"): key for key in written.entries}
        for option, value in options.items():
            if option in spelt or ((only or place == "slurm") and (value or option not in _MEMORY)):
                key = ".".join(map(str, (*document.meta_path, place, spelt.get(option, option.replace("-", "_")))))
                found[key] = "true" if value is True else value or "null"
    swept = swept_values(run)
    return [f"{key}={value}" for key, value in found.items() if key.replace("-", "_") not in swept]
