"""Every combination of the features works, or is refused when compiling, with its reason.

All combinations are compiled. Enough of them run that any two choices have run together.
"""

import itertools
import json
from typing import NamedTuple

import pytest
from container_image import image  # noqa: F401
from project import sh, until

import expcompile
from expcompile.hydra_app.composition import composing_once
from expcompile.plan.planner import slurm_job_scripts
from expcompile.script.scripts import saved_files
from expcompile.snapshot import store

pytestmark = pytest.mark.usefixtures("dry_start")

NOTE = "it's epoch=9, s-{000..123}.tar #1 ~/données $HOME"
HYDRA_APP = """
import hydra
from contract import train

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    train(config.lr, config.note)

main()
"""


class Case(NamedTuple):
    launcher: str
    style: str
    kind: str
    way: str  # `run` here, `submit`, or the script of `sbatch` submitted by hand
    container: bool
    requeue: bool
    snapshot: bool

    def __str__(self):
        return "-".join(name if value is True else value for name, value in self._asdict().items() if value)

    @property
    def refusal(self):
        if self.launcher == "srun" and self.way == "run":
            return "use srun or several nodes" if self.kind == "sweep" else "needs srun"
        if self.kind == "pipeline" and self.way == "sbatch" and self.requeue:
            return "cannot have `requeue` in one allocation"
        return None

    @property
    def ranks(self):
        return 1 if self.launcher == "python" else 2

    @property
    def nodes(self):
        """Several, unless that would double many starts of PyTorch. Other tests have torchrun on two nodes."""
        starts_once = self.kind != "sweep" and not self.is_interrupted
        is_wide = self.launcher == "srun" or (self.launcher in ("accelerate", "deepspeed") and starts_once)
        return 2 if is_wide and self.way != "run" else 1

    @property
    def is_interrupted(self):
        return self.requeue and self.way != "run"

    @property
    def starts_of_pytorch(self):
        return (self.launcher in SLOW_LAUNCHERS) * self.nodes * (1 + (self.kind == "sweep") + self.is_interrupted)

    def pairs(self):
        """Requeueing does nothing without Slurm, so there it vouches for no other choice."""
        idle = self.requeue and not self.is_interrupted
        found = [*itertools.combinations(self._asdict().items(), 2), (("launcher", self.launcher), self.nodes)]
        return {pair for pair in found if not (idle and ("requeue", True) in pair and ("way", "run") not in pair)}


SLOW_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
LAUNCHERS = ("python", "srun", *SLOW_LAUNCHERS)
STYLES = ("file", "hydra", "flags", "none")
KINDS = ("single", "sweep", "pipeline")
WAYS = ("run", "submit", "sbatch")
CASES = [Case(*values) for values in itertools.product(LAUNCHERS, STYLES, KINDS, WAYS, *[(False, True)] * 3)]


def covering(cases):
    """Greedily, the case that brings the most pairs not yet seen. A slow launcher runs only for pairs of its own."""
    pairs = {case: case.pairs() for case in cases}
    missing, chosen = set().union(*pairs.values()), []
    while missing:
        slow = {pair for pair in missing if pair[0][1] in SLOW_LAUNCHERS}
        worth = {case: (len(own & slow), -case.starts_of_pytorch, len(own & missing)) for case, own in pairs.items()}
        chosen.append(max(cases, key=worth.get))
        missing -= pairs[chosen[-1]]
    return chosen


@pytest.fixture
def code(project):
    project.add_recorder("contract.py", "contract.py")
    project.write("app.py", HYDRA_APP)
    project.write("conf/config.yaml", "lr: 0\nnote: unset")
    project.write(".gitignore", "calls\n__pycache__\nsubmit.sh\n*.out")
    sh("git", "init", "-q")
    return project


def write_experiment(project, case, image_path):
    shape = {"launcher": case.launcher, "num_nodes": case.nodes, "procs_per_node": case.ranks // case.nodes}
    launch = {"script": "app.py" if case.style == "hydra" else "contract.py", "config_style": case.style, **shape}
    launch |= {"num_gpus": 0, "requeue": case.requeue and {"signal_before": 40}, "snapshot": case.snapshot}
    if case.style == "none":
        launch["args"] = {"lr": "${lr}", "note": "${note}"}
    if case.kind == "sweep":
        launch |= {"sweep": {"grid": {"lr": [0.5, 0.25]}}, "local": {"max_cpu": 100, "max_ram": 100}}
    if case.kind == "pipeline":
        launch["stages"] = [{"name": "train"}, {"name": "score", "workers": 2}]
    env = {"vars": {"AWAIT_WARNING": 0.5} if case.is_interrupted else {}}
    if case.container:
        env = {"container": str(image_path), "vars": {**env["vars"], "HOME": "/dev/shm"}}
    experiment = {"launch": launch, "env": env, "slurm": {"time": "20m"}, "lr": 0.5, "note": NOTE}
    return project.write("job.yaml", json.dumps(experiment, indent=1, ensure_ascii=False))


def scripts(case, experiment):
    if case.way == "submit":
        plan = store.for_run(experiment.plan)
        return ["".join(saved_files(plan, job, True, None).values()) for job in slurm_job_scripts(plan, True)]
    return [experiment.sbatch() if case.way == "sbatch" else experiment.script()]


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "style", "kind"), list(itertools.product(LAUNCHERS, STYLES, KINDS)))
@composing_once()
def test_every_combination_compiles_or_is_refused(code, launcher, style, kind):
    rendered, loaded = [], {}
    for case in (case for case in CASES if case[:3] == (launcher, style, kind)):
        file = write_experiment(code, case, "image.sif")
        if case.refusal:
            words = ["run", "--no-preflight"] if case.way == "run" else [case.way]
            assert case.refusal in code.quick(*words, file, code=2).stderr, case
            assert not code.runs()
            continue
        text = file.read_text()
        experiment = loaded[text] = loaded.get(text) or expcompile.load(file)
        assert experiment.warnings == [], case
        for script in scripts(case, experiment):
            assert ("apptainer" in script.partition("bookkeeping")[0]) == case.container, case
            assert ("scontrol requeue" in script) == case.is_interrupted, case
            assert ("/.snapshots/" in script) == case.snapshot, case
            rendered.append(script)
    sh("bash", "-n", code.write("all.sh", "".join(rendered).encode()))


def interrupt(project, case):
    """Gives the warning that Slurm gives before the time limit, once every rank can take it."""

    def waiting():
        assert str(project.path) in sh("squeue", "-ho", "%Z").stdout.split(), project.cli("logs", code=None).stdout
        jobs = [path.read_text() for path in project.calls_folder.glob("*.waiting")]
        return len(jobs) == case.ranks and all(jobs) and jobs[0]

    job = until(waiting, 300)
    # An array's last task has the array's own id, which scancel would take for all of its tasks.
    task = sh("squeue", "-rhj", job, "-o", "%A %i").stdout.split()
    sh("scancel", "--batch", "--signal=USR1", task[task.index(job) + 1])


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=pytest.mark.slow if case.way == "run" else pytest.mark.cluster)
        for case in covering([case for case in CASES if not case.refusal])
    ],
    ids=str,
)
def test_each_rank_gets_its_values(code, need, request, case):
    need({"torchrun": "torch", "srun": None, "python": None}.get(case.launcher, case.launcher))
    file = write_experiment(code, case, request.getfixturevalue("image") if case.container else None)
    if case.way == "sbatch":
        code.sbatch(file)
    else:
        code.cli(case.way, file)
    if case.is_interrupted:
        interrupt(code, case)
    code.until_state("RUNNING", "COMPLETED", "FAILED")
    assert code.cli("wait", code=None).returncode == 0, code.quick("status").stdout + code.cli("logs").stdout

    expected = [(lr, rank, "") for lr in (0.5, 0.25)[: 1 + (case.kind == "sweep")] for rank in range(case.ranks)]
    expected += [(0.5, 0, worker) for worker in "01" if case.kind == "pipeline"]
    calls = code.calls()
    found = [(c["lr"], int(c["env"].get("RANK", 0)), c["env"].get("EXPCOMPILE_WORKER_ID", "")) for c in calls]
    assert sorted(found) == sorted(expected)
    for call in calls:
        assert call["note"] == NOTE
        assert ("FROM_IMAGE" in call["env"]) == case.container
        assert ("/.snapshots/" in call["program"]) == case.snapshot
        assert call["env"]["EXPCOMPILE_UNIT_DIR"].startswith(str(code.runs()[0]))
    assert len(list(code.calls_folder.glob("*.warned"))) == case.ranks * case.is_interrupted
    if case.nodes > 1:
        assert len({call["env"]["SLURMD_NODENAME"] for call in calls}) > 1
    until(lambda: not code.processes(), 30)
