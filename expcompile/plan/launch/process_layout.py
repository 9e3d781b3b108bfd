"""Choosing the launcher, and how many processes it starts where."""

from typing import NamedTuple

from expcompile.errors import bad_input
from expcompile.resolve.config import ResolvedConfig


class ProcessLayout(NamedTuple):
    launcher: str
    reason: str
    nodes: int
    processes_per_node: int
    pyxis: bool = False  # only srun can start such a container

    @property
    def processes(self) -> int:
        return self.nodes * self.processes_per_node

    @property
    def tasks_per_node(self) -> int:
        return self.processes_per_node if self.launcher == "srun" else 1

    @property
    def uses_srun(self) -> bool:
        return self.launcher == "srun" or self.nodes > 1 or self.pyxis


def plan_process_layout(config: ResolvedConfig) -> ProcessLayout:
    launch, container = config.settings.launch, config.settings.env.container
    launcher, nodes, each = launch.launcher, launch.num_nodes, launch.procs_per_node or max(1, launch.num_gpus)
    if launcher != "python":
        reason = "`launch.launcher` names it"
    elif launch.command and (nodes > 1 or (launch.procs_per_node or 1) > 1):
        at = config.at("launch.num_nodes" if nodes > 1 else "launch.procs_per_node")
        fix = "Set `launch.launcher` to srun or torchrun."
        raise bad_input("conflict", "a `command` runs as one process unless a launcher is named", at, fix)
    elif launch.command:
        reason, each = "a `command` is wrapped only if a launcher is named", 1
    elif nodes * each > 1:
        launcher, reason = "torchrun", f"there are {nodes * each} processes"
    else:
        reason = "there is one process"
    return ProcessLayout(launcher, reason, nodes, each, bool(container and container.runtime == "pyxis"))
