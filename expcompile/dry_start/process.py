"""Entering a job's environment on this machine, under a cap on time and memory."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.dry_start.probe.cases import UNKNOWN
from expcompile.dry_start.probe.report import MARK
from expcompile.dry_start.requests import Request
from expcompile.dry_start.setup_lines import OF_THE_JOB, without_work
from expcompile.files import read_text
from expcompile.plan.launch.environment import MASKS, SetUp
from expcompile.plan.launch.shell_functions import early_entry
from expcompile.plan.plan import Plan
from expcompile.script import helpers
from expcompile.script.jinja import render
from expcompile.settings.secrets import hide_secrets
from expcompile.yaml.words import Var, shown, word

MEGABYTES = 4096
PROBE = Path(__file__).with_name("probe")
SCRATCH = "expcompile-dry-"
# No GPU, no tracker, and one thread for each library.
_CLOSED = dict.fromkeys((*MASKS.values(), "ROCR_VISIBLE_DEVICES"), "")
_CLOSED |= {"JAX_PLATFORMS": "cpu", "WANDB_MODE": "disabled", "COMET_DISABLE_AUTO_LOGGING": "1", "LANGUAGE": "en"}
_CLOSED |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START = (
    "import sys; before = set(sys.modules); sys.version_info < (3, 8) and sys.exit('it is older than 3.8');"
    " sys.path[:0 if getattr(sys.flags, 'safe_path', 0) else 1] = sys.argv[1:2];"
    " from expcompile_probe.start import main; main(before)"
)


class Outcome(NamedTuple):
    marks: dict[str, list[str]]  # what the shell said
    facts: list[dict[str, Any]]  # what the probe said
    errors: str  # what the set-up printed
    cap: str  # the one that was reached

    def last(self, mark: str) -> str:
        return self.marks.get(mark, [""])[-1]

    def of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [fact for fact in self.facts if fact["kind"] == kind]


def script_for(plan: Plan, request: Request) -> str | None:
    """None if the job's container cannot be entered here."""
    launch, launch_plan = request.launch, request.launch.plan
    environment, entry = launch_plan.environment, None
    if container := launch_plan.container:
        options = [option for option in container.options if shown(option) not in ("--nv", "--rocm")]
        launch_plan = launch_plan._replace(container=container._replace(options=options))
        if not (entry := early_entry(plan, launch_plan._replace(sweep_variables={}), launch_plan.checks)):
            return None
        entry = entry._replace(paths=[word(Var("EXPCOMPILE_SCRATCH")), *entry.paths], set_up=None)
        entry = entry._replace(variables=[*entry.variables, "RANK", "LOCAL_RANK", "WORLD_SIZE"])
    set_up = [
        SetUp("code", word(without_work(shown(i.value)).code)) if i.kind == "code" else i for i in environment.set_up
    ]
    exports, inner = (
        [pair for pair in pairs if pair not in launch.exports and pair[0] != environment.mask]
        for pairs in (environment.exports, environment.inner_exports)
    )
    read = " ".join(
        shown(value) for _, value in (*environment.set_up, *environment.exports, *environment.inner_exports)
    )
    return render(
        "dry_start.sh.j2",
        None,
        launch_plan=launch_plan,
        helpers=helpers.for_environment(launch_plan),
        program=launch.program,
        programs=launch_plan.launch.programs,
        set_up=set_up,
        exports=exports,
        inner_exports=inner,
        entry=entry,
        unknown=sorted({found[1] for found in re.finditer(rf"\$\{{?({OF_THE_JOB})", read)}),
        placeholder=UNKNOWN,
        closed=_CLOSED.items(),
        start=_START,
    )


def run(script: str, request: Request, for_probe: dict[str, Any] | None, deadline: float) -> Outcome:
    """With nothing for the probe, it only enters the environment."""
    launch_plan = request.launch.plan
    with tempfile.TemporaryDirectory(prefix=SCRATCH, ignore_cleanup_errors=True) as folder:
        scratch = os.path.realpath(folder)
        os.mkdir(task := f"{scratch}/run")
        variables = {f"EXPCOMPILE_{name}_DIR": task for name in ("RUN", "UNIT", "SWEEP")}
        variables |= {"EXPCOMPILE_SCRATCH": scratch, "TMPDIR": scratch, "SLURM_SUBMIT_DIR": os.getcwd()}
        if launch_plan.layout.launcher != "python":
            variables |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(launch_plan.layout.processes)}
        if for_probe:
            seconds = int(deadline - time.monotonic()) + 5
            Path(scratch, "request.json").write_text(json.dumps({**for_probe, "seconds": seconds}), encoding="utf-8")
            (shutil.copytree if launch_plan.container else os.symlink)(PROBE, f"{scratch}/expcompile_probe")
        Path(scratch, "enter.sh").write_text(script, encoding="utf-8", errors="surrogateescape")
        worker = {name: value for name, value in request.cases[0].variables.items() if name.startswith("EXPCOMPILE_")}
        out, errors, cap = _capped(
            f"{scratch}/enter.sh", {**os.environ, **variables, **worker, **request.decisive}, deadline
        )
    marks: dict[str, list[str]] = {}
    facts = []
    for line in re.findall(rf"(?m)^{MARK}(.*)\n", out):
        if line.startswith("{"):
            facts.append(json.loads(line))
        else:
            marks.setdefault(line.partition(" ")[0], []).append(line.partition(" ")[2])
    return Outcome(marks, facts, hide_secrets(errors), cap)


def _capped(file: str, variables: dict[str, str], deadline: float) -> tuple[str, str, str]:
    cap, pipe = "", subprocess.PIPE
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, "start_new_session": True}
    with subprocess.Popen(["bash", file], env=variables, **options) as process:
        try:
            while process.poll() is None and not cap:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=0.1)
                if process.returncode is None:
                    cap = (
                        "time"
                        if time.monotonic() > deadline
                        else "memory"
                        if _megabytes(process.pid) > MEGABYTES
                        else ""
                    )
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        try:
            out, errors = process.communicate(timeout=1)
        except subprocess.TimeoutExpired as late:  # an agent that the set-up started holds the pipes
            out, errors = late.stdout or b"", late.stderr or b""
    return os.fsdecode(out), errors.decode(errors="replace"), cap


def _megabytes(pid: int) -> float:
    """That it and its descendants hold. A limit on the address space would break libraries that only reserve it."""
    pages = int((read_text(f"/proc/{pid}/statm") or "0 0").split()[1])
    children = (read_text(f"/proc/{pid}/task/{pid}/children") or "").split()
    return pages * os.sysconf("SC_PAGESIZE") / 2**20 + sum(_megabytes(int(child)) for child in children)
