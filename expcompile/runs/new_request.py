"""`retry` with `slurm.*` overrides: the saved scripts run as they are, but ask Slurm for something else."""

import re
import shlex
from collections.abc import Sequence

from expcompile.errors import Location, UsageError
from expcompile.runs.change import FolderChange
from expcompile.runs.folder import RunFolder
from expcompile.schedulers import scheduler_of
from expcompile.script.quoting import directive
from expcompile.settings.field_types import Reader, References
from expcompile.settings.sbatch_options import Options, SbatchOptions
from expcompile.yaml.nodes import from_python

_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
# Any other option may be written into the launch command too, or be one on which the run's own bookkeeping depends.
_OUTSIDE_THE_SCRIPT = (
    *_MEMORY,
    *("time", "time-min", "partition", "qos", "account", "constraint", "prefer", "exclude", "nodelist", "exclusive"),
    *("reservation", "tmp", "begin", "deadline", "nice", "comment", "mail-type", "mail-user"),
)


def read_overrides(run: RunFolder, overrides: Sequence[str]) -> Options:
    values: dict[str, str | bool | None] = {}
    for override in overrides:
        found = re.fullmatch(r"(?s)\+*(?:expcompile\.)?slurm\.([\w-]+)=(['\"]?)(.*)\2", override)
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


def change_request(change: FolderChange, options: Options, overrides: Sequence[str]) -> None:
    """In the scripts and in the record, so that it lasts."""
    if not options:
        return
    run, scripts = change.run, []
    lines = "".join(f"#SBATCH {directive(option, value)}\n" for option, value in options.items() if value)
    for script in run.record.scripts:
        text = change.text_of(script.file)
        header = re.match(r"(?:#.*\n|\s*\n)*#SBATCH .*\n", text)
        if not header:
            raise UsageError(f"{run.folder}/{script.file} has no #SBATCH lines to change")
        kept = re.sub(rf"(?m)^#SBATCH --({'|'.join(options)})(=.*)?\n", "", header[0])
        change.write(script.file, kept + lines + text[header.end() :])
        scripts.append(script._replace(options={k: v for k, v in (script.options | options).items() if v}))
    run.record = run.record._replace(scripts=scripts, overrides=[*run.record.overrides, *overrides])
