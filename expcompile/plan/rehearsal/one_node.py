"""A launch as it would run on one node, with a person at the keyboard."""

from __future__ import annotations

from typing import Any

from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.planner import plan_one_launch
from expcompile.plan.pipeline.workers import WORKER
from expcompile.plan.rehearsal.planner import changed, node_counts, on_fewer_nodes, program_values, provided_by
from expcompile.resolve.config import resolve
from expcompile.settings.sbatch_options import Options
from expcompile.yaml.nodes import KeyPath, with_value
from expcompile.yaml.references import escape


def on_one_node(launch_plan: LaunchPlan, options: Options) -> LaunchPlan:
    """As one task, which asks for what all of the node's did. `options` are for sbatch."""
    config, layout = launch_plan.config, launch_plan.layout
    meta = on_fewer_nodes(config.document.meta, ("launch",), config, 1)
    changes: dict[KeyPath, Any] = {("meta", "launch", "requeue"): False}
    changes |= node_counts(program_values(config), layout.nodes, 1)
    changes |= {("meta", "slurm", name.replace("-", "_")): escape(str(value)) for name, value in options.items()}
    if layout.launcher == "srun":  # a shell is one task, so torchrun starts the ranks
        ranks = 1 if config.settings.launch.command else layout.processes_per_node
        changes |= {("meta", "launch", "launcher"): "python", ("meta", "launch", "procs_per_node"): ranks}
        for key in ("launcher_args", "ntasks", "ntasks_per_node", "gpus_per_task"):
            meta = with_value(meta, ("launch" if key == "launcher_args" else "slurm", key), None)
        if cpus := config.settings.slurm.get("cpus-per-task"):
            changes["meta", "slurm", "cpus_per_task"] = int(cpus) * layout.processes_per_node
    document = changed(config.document._replace(meta=meta), changes, config.at("launch"))
    provided = WORKER if launch_plan.stage and launch_plan.stage.workers else provided_by(launch_plan)
    new = resolve(document, provided)._replace(output_dir=config.output_dir)
    return plan_one_launch(new, launch_plan.id, launch_plan.sweep_variables, launch_plan.stage, launch_plan.stage_node)
