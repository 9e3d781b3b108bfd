"""Settings that the launcher, or the container's runtime, cannot take."""

import re
from collections.abc import Iterator

from expcompile.errors import Problem
from expcompile.plan.launch.environment import names_in
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.launchers import option_name
from expcompile.yaml.words import shown

# What follows from the file's own settings, and would break the launch if `launcher_args` said otherwise.
_PLANNED = {
    "torchrun": "nnodes nproc-per-node node-rank standalone rdzv-id rdzv-backend rdzv-endpoint master-addr master-port",
    "accelerate": "num-machines num-processes machine-rank main-process-ip main-process-port gpu-ids cpu",
    "deepspeed": "num-nodes num-gpus hostfile include exclude node-rank master-addr master-port launcher",
    "srun": "nodes ntasks ntasks-per-node",
}
_SEPARATORS = {"pyxis": ",", "shifter": ";"}  # which these runtimes cannot escape in a mount


def launcher_settings(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, layout = launch_plan.config, launch_plan.layout
    launch, name, at = config.settings.launch, layout.launcher, config.at("launch.launcher_args")
    if launch.launcher_args and name == "python":
        message = f"`launch.launcher_args` has no launcher to go to, since {layout.reason}"
        yield Problem("conflict", message, at, "Name `launch.launcher`, or move them to `launch.args`.")
    for option in map(option_name, launch.launcher_args if name in _PLANNED else ()):
        if option in (*_PLANNED[name].split(), "module", "no-python"):
            message = f"`launch.launcher_args` cannot hold `--{option}`, which expcompile decides for {name}"
            fix = "Remove it. `num_nodes`, `num_gpus` and `procs_per_node` set the size; the rendezvous is automatic."
            yield Problem("conflict", message, at, fix)
    for key in ("prefix", "launcher_args") if name != "srun" else ("launcher_args",):
        if layout.processes > 1 and (late := {"RANK", "LOCAL_RANK"}.intersection(names_in(getattr(launch, key)))):
            message = f"`launch.{key}` reads ${{{min(late)}}}, which is not set until {name} has started the ranks"
            yield Problem("conflict", message, config.at(f"launch.{key}"), "Use it in `launch.wrapper`.")
    if name == "deepspeed" and 0 < launch.num_gpus < layout.processes_per_node:
        message = f"deepspeed gives each process a GPU, but there are {layout.processes_per_node} for {launch.num_gpus}"
        yield Problem("conflict", message, config.at("launch.procs_per_node"), "Lower it, or use torchrun.")


def mount_separators(launch_plan: LaunchPlan) -> Iterator[Problem]:
    if (container := launch_plan.container) and (separator := _SEPARATORS.get(container.family)):
        listed = [(path, mount.at) for mount in container.mounts for path in (mount.host, mount.inside)]
        for path, at in (*listed, *((path, launch_plan.config.at("env.container")) for path in container.automatic())):
            if found := re.search(f"[{separator}:]", shown(path)):
                message = f"{container.runtime} cannot mount {shown(path)}, since it splits mounts at `{found[0]}`"
                yield Problem("unsupported", message, at, "Rename it, or list a folder above it in `mounts`.")
                return
