"""The job's request: the counts that become `launch` keys, and the `slurm` keys that remain."""

import re
from typing import Any, NamedTuple

from expcompile.importing.directives import Directives
from expcompile.importing.report import Report
from expcompile.settings.sbatch_options import KINDS
from expcompile.yaml.references import escape

_GPU_COUNT = r"(?:[^:,]+:)?([0-9]{1,4})"


class JobRequest(NamedTuple):
    nodes: int
    tasks: int  # in the whole job
    gpus: int  # on each node
    cpus: int  # for each task; 0 if not given
    is_dcu: bool
    may_be_uneven: bool  # Slurm chooses how many tasks each node gets
    options: frozenset[str]  # the directives' names
    name: str
    folder: str  # where the job starts, as seen from where it was submitted

    def variables(self) -> set[str]:
        """Those that Slurm sets only for a job with certain options."""
        counts = ("cpus-per-task", "ntasks", "ntasks-per-node", "gpus", "gpus-per-node", "gpus-per-task")
        names = {option.upper().replace("-", "_") for option in counts if option in self.options}
        names |= {"NTASKS", "NPROCS"} if {"ntasks", "ntasks-per-node"} & self.options else set()
        names |= {"GPUS_ON_NODE"} if self.gpus and not self.is_dcu else set()
        if "array" in self.options:
            names |= {"ARRAY_JOB_ID", *(f"ARRAY_TASK_{fact}" for fact in ("ID", "COUNT", "MIN", "MAX"))}
        return {f"SLURM_{name}" for name in names}

    def facts(self) -> dict[str, int]:
        """The values of Slurm's variables in the job."""
        facts = dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), self.nodes)
        facts |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), self.tasks)
        facts |= dict.fromkeys(("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), self.gpus)
        facts |= {"SLURM_NTASKS_PER_NODE": self.tasks // self.nodes, "SLURM_GPUS": self.gpus * self.nodes}
        facts |= {"SLURM_CPUS_PER_TASK": self.cpus, "SLURM_GPUS_PER_TASK": self.gpus * self.nodes // self.tasks}
        return {name: count for name, count in facts.items() if count}


def read_request(directives: Directives, report: Report) -> JobRequest:
    def count(option: str, pattern: str = r"([0-9]{1,6})") -> int:
        items = str(directives[option].value).split(",") if option in directives else []
        return sum(int(match[1] or 1) for item in items if (match := re.fullmatch(pattern, item)))

    tasks, each = count("ntasks"), count("ntasks-per-node")
    nodes = count("nodes", r"([0-9]{1,5})(?:-[0-9]+)?") or (-(-tasks // each) if tasks and each else 1)
    if "nodes" in directives and str(directives["nodes"].value) not in (str(nodes), f"{nodes}-{nodes}"):
        message = f"an experiment has a fixed number of nodes, so `launch.num_nodes` is {nodes}"
        report.warn("import-changed", directives["nodes"].line, message)
    elif "nodes" not in directives and tasks > 1 and not each:
        message = "Slurm was free to spread these tasks over nodes; the experiment asks for one node"
        report.warn("import-changed", directives["ntasks"].line, message, "Set `launch.num_nodes` if they need more.")
    may_be_uneven = tasks > nodes > 1 and not each
    dcus = count("gres", rf"(?:gres/)?dcu(?::{_GPU_COUNT})?")
    gpus = count("gres", rf"(?:gres/)?gpu(?::{_GPU_COUNT}|:[^:]+)?") or dcus or count("gpus-per-node", _GPU_COUNT)
    gpus = gpus or count("gpus", _GPU_COUNT) // nodes
    tasks = tasks or nodes * (each or gpus * count("ntasks-per-gpu") or 1)
    gpus = gpus or count("gpus-per-task", _GPU_COUNT) * tasks // nodes
    name, folder = (str(directives[option].value) if option in directives else "" for option in ("job-name", "chdir"))
    cpus = count("cpus-per-task")
    return JobRequest(nodes, tasks, gpus, cpus, bool(dcus), may_be_uneven, frozenset(directives), name, folder)


def slurm_section(directives: Directives, request: JobRequest, tasks_per_node: int) -> dict[str, Any]:
    """Leaves out what the `launch` keys ask for by themselves, which includes `tasks_per_node`."""
    given: dict[str, Any] = {name: directive.value for name, directive in directives.items()}
    for option in ("job-name", "nodes", "chdir", "array"):
        given.pop(option, None)
    if given.get("gres") == f"gpu:{request.gpus}" and request.gpus:
        del given["gres"]
    if "ntasks-per-gpu" in given:
        given["ntasks-per-node"] = None
    elif request.tasks == request.nodes * tasks_per_node:
        given.pop("ntasks", None)
        given.pop("ntasks-per-node", None)
    else:
        given.setdefault("ntasks-per-node", None)
    given.setdefault("time", None)  # the partition's default, not expcompile's
    given = {name: escape(value) if isinstance(value, str) else value for name, value in given.items()}
    section = {name.replace("-", "_"): value for name, value in given.items() if name in KINDS}
    extra = {name: value for name, value in given.items() if name not in KINDS}
    return section | ({"extra": extra} if extra else {})
