"""`hydra/launcher=expcompile`. Hydra imports this in every app, so the work is in modules that it skips."""

import os
from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig

SWEEP_VARIABLE = "EXPCOMPILE_HYDRA_SWEEP"  # set in the jobs
# Hydra wants a `+` before a key that is not declared, so the common ones are. Null has a meaning of its own.
UNSET = "(default)"
DECLARED = {
    "launch": "python launcher num_nodes num_gpus procs_per_node omp_num_threads device prefix output_dir site "
    "preflight rehearsal requeue snapshot",
    "launch.sweep": "max_parallel pack",
    "launch.local": "gpu_ids min_free_mb max_gpu_util settle_seconds max_per_gpu max_cpu max_ram constrain_total "
    "constrain_mine constrain_rate username serial",
    "env": "conda_env venv modules setup container",
    "slurm": "account partition qos time cpus_per_task mem constraint gres exclude nodelist",
    "nccl": "socket_ifname ib_hca",
}


class ExpcompileLauncher(Launcher):
    """`cluster` is `slurm` or `local`. `wait` hands the jobs' results back. `on` is an ssh host.

    The rest are the meta keys.
    """

    def __init__(
        self, cluster: str | None = None, wait: bool | None = None, on: str | None = None, **meta: Any
    ) -> None:
        # The meta keys are read from the config instead: Hydra resolves these twice, which loses a `\${`.
        self.cluster, self.wait, self.on = cluster, wait, on
        self.last_batch: Any = None  # every batch of a sweep runs the code that the first one did

    def setup(self, *, hydra_context: Any, task_function: Any, config: DictConfig) -> None:
        self.config, self.task_function, self.callbacks = config, task_function, hydra_context.callbacks.callbacks

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from hydra_plugins.expcompile_launcher._launcher import launch

        return launch(self, job_overrides, initial_job_idx)


def _defaults() -> dict[str, Any]:
    node: dict[str, Any] = {"_target_": f"{__name__}.ExpcompileLauncher", "_recursive_": False}
    node |= {"cluster": None, "wait": None, "on": None, "name": "${hydra.job.name}", "description": UNSET}
    for section, keys in DECLARED.items():
        outer, _, inner = section.partition(".")
        declared = dict.fromkeys(keys.split(), UNSET)
        node.setdefault(outer, {}).update({inner: declared} if inner else declared)
    return node


ConfigStore.instance().store(group="hydra/launcher", name="expcompile", node=_defaults(), provider="expcompile")
if SWEEP_VARIABLE in os.environ:
    from hydra_plugins.expcompile_launcher._job import replace_multirun

    replace_multirun()
