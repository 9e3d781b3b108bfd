"""What may be different by the time that the job starts, so that a failure here is no certain failure there."""

import os
import re
from typing import Any

from expcompile.dry_start.probe.cases import UNKNOWN
from expcompile.dry_start.process import SCRATCH, Outcome
from expcompile.dry_start.setup_lines import installs, may_bring_code, without_work
from expcompile.phrases import one_line
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.yaml.words import expanded, shown

_PLAIN_WRAPPERS = ("nsys", "ncu", "rocprof", "numactl", "taskset", "nice", "time", "timeout", "stdbuf", "py-spy")
_ABOUT_A_FILE = (
    r"(?i)No such file|does not exist|not (be )?found|not find|can't open|not a (file|directory)|not readable"
    r"|unable to load"
)
_ABOUT_FORM = r"(?i)invalid (int|float|choice)|required|expected|unrecognized|not accept"


class Doubts:
    """Each is the reason in words, or nothing."""

    def __init__(self, launch_plan: LaunchPlan, earlier: list[LaunchPlan], waits: bool, outcome: Outcome) -> None:
        self.launch_plan, self.earlier, config = launch_plan, earlier, launch_plan.config
        set_up = [without_work(shown(item.value)) for item in launch_plan.environment.set_up if item.kind == "code"]
        skipped = [command for one in set_up for command in one.skipped]
        places = " ".join(
            [outcome.last("places"), *(one.code for one in set_up if re.search("PATH|source|cd ", one.code))]
        )
        venvs = (expanded(item.value) for item in launch_plan.environment.set_up if item.kind == "venv")
        pythons = [os.path.realpath(f"{venv}/bin/python") for venv in venvs]  # without it, the PATH gives another
        absent = [path for path in (*missing_files(outcome), *pythons) if self.is_elsewhere(path)]
        unknown = re.findall(r"(?m)(\S+): command not found", outcome.errors)
        unentered = [*filter(None, (one.unentered for one in set_up)), *filter(installs, skipped)]
        self.everything = _first(
            *map(_not_run, unentered), *(f"only the job's nodes may have {name}" for name in (*absent, *unknown))
        )
        added = (
            (set(outcome.last("places").split(":")) - {*os.environ.get("PATH", "").split(":"), ""})
            if not launch_plan.container
            else set()
        )
        wrapper = [shown(word) for word in config.settings.launch.wrapper[:1]]
        commands = (one.stage.name for one in earlier if one.stage and one.config.settings.launch.command)
        self.imports = self.everything or _first(
            *(_not_run(command) for command in skipped if may_bring_code(command, places)),
            *(f"only the job's nodes may have {path}" for path in sorted(added) if self.is_elsewhere(path)),
            *(
                f"`{name}` may change the environment"
                for name in wrapper
                if os.path.basename(name) not in _PLAIN_WRAPPERS
            ),
            *(f"the stage `{name}` may provide it" for name in commands),
        )
        self.files = self.imports or _first(
            *map(_not_run, skipped),
            "an earlier stage may write it" * bool(earlier),
            "the run that it waits for may write it" * waits,
        )

    def about(self, finding: dict[str, Any]) -> str:
        code, message = finding["code"], finding["message"]
        if code in ("missing-import", "missing-program", "bad-target"):
            top = finding.get("module", "").split(".")
            return self.imports or _first(
                *(
                    f"an earlier stage writes {p}"
                    for p in self._created()
                    if set(top) & set(re.split(r"[/.]", p)) - {""}
                )
            )
        is_own_test = "refuses its arguments" in message and not re.search(_ABOUT_FORM, message)
        if re.search(_ABOUT_A_FILE, message) or (is_own_test and re.search(r"(?i)/|path|dir|file", message)):
            paths = [path for path in re.findall(r"/[^\s'\"]+", message) if self.is_elsewhere(path)]
            return self.files or _first(*(f"only the job's nodes may have {path}" for path in paths))
        return self.imports if "import" in message.lower() else self.everything

    def about_set_up(self, outcome: Outcome) -> str:
        if re.search(r"conda was not found|there is no module command", outcome.errors):
            return "only the job's nodes may have that program"
        items = self.launch_plan.environment.set_up[int(outcome.last("step")) :][:1]
        if any(item.kind == "code" and re.search(r"\[|\b(test|exit|grep)\b", shown(item.value)) for item in items):
            return "its test may give another answer on the job's nodes"
        return self.files

    def is_elsewhere(self, path: str) -> bool:
        """Whether it may be a path of the job's nodes: a job's own folder, or on a disk that this machine lacks."""
        if UNKNOWN in path or SCRATCH in path:
            return True
        if not path.startswith("/") or os.path.exists(path):
            return False
        later = [expanded(needed.path) for needed in self.launch_plan.config.paths if needed.when != "always"]
        if any(f"{path}/".startswith(f"{other.rstrip('/')}/") for other in (*later, *self._created())):
            return True
        while not os.path.exists(path):
            path = os.path.dirname(path)
        return path.count("/") == 1 or path == "/dev/shm"

    def _created(self) -> list[str]:
        return [expanded(path) for one in self.earlier if one.stage for path in one.stage.creates]


def missing_files(outcome: Outcome) -> list[str]:
    named = (
        r"(?m)([^\s:]+): No such file or directory|Not a conda environment: (\S+)|prefix does not exist at: '?([^\s']+)"
    )
    return ["".join(groups) for groups in re.findall(named, outcome.errors)]


def _not_run(command: str) -> str:
    text = one_line(command)
    return f"`{text if len(text) < 60 else text[:57] + '...'}` of `env.setup` was not run"


def _first(*reasons: str) -> str:
    return next(filter(None, reasons), "")
