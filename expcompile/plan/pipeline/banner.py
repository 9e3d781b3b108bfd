"""The lines that show a pipeline's resolved settings before it starts."""

from collections.abc import Collection

from expcompile.errors import ConfigError
from expcompile.phrases import counted, one_line
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.pipeline.workers import lanes
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.interpolation import Interpolator
from expcompile.settings.secrets import is_private, is_secret_key
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, Seq, dotted, walk
from expcompile.yaml.words import shown

_MOST_PARAMETERS = 40
_WIDTH = 200


def parameter_lines(whole: ResolvedConfig, used: Collection[str]) -> list[str]:
    """`used` names the variables that compiling has read. No other's value gets into the script and its log.

    Nor does a private one, since Slurm's log may lie outside the run folder.
    """
    leaves = ((path, node) for path, node in walk(whole.root.only(*whole.content.entries)) if not isinstance(node, Map))
    values = [(path, node) for path, node in leaves if not any(isinstance(key, int) for key in path)]
    lines = [f"{dotted(path)} = {_resolved(whole, path, node, used)}" for path, node in values[:_MOST_PARAMETERS]]
    if len(values) > _MOST_PARAMETERS:
        lines.append(f"and {len(values) - _MOST_PARAMETERS} more parameters")
    return [_fitted(line) for line in lines]


def _resolved(whole: ResolvedConfig, path: KeyPath, node: Node, used: Collection[str]) -> str:
    if is_secret_key(str(path[-1])):
        return "(hidden)"
    if isinstance(node, Seq):
        return f"[{', '.join(_resolved(whole, (*path, i), item, used) for i, item in enumerate(node.items[:_WIDTH]))}]"
    if not isinstance(node, Scalar):
        return "{...}"
    interpolator = Interpolator(whole.root)
    try:
        text = shown(interpolator.word(node, path))
    except ConfigError:
        return node.text  # nothing that is compiled refers to it
    read = interpolator.env_read.items()
    return text if all(name in used and not is_private(name, value) for name, value in read if value) else node.text


def stage_line(launch_plan: LaunchPlan, force: bool, how_often: str = "") -> str:
    stage, layout, launch = launch_plan.stage, launch_plan.layout, launch_plan.config.settings.launch
    assert stage
    script = launch_plan.config.program.script
    program = shown(launch.command[0]) if launch.command else f"{shown(launch.python)} "
    program += shown(script).rpartition("/")[2] if script else f"-m {launch.module}" if launch.module else ""
    facts = [program]
    if stage.after is not None:
        facts.append(f"after {' and '.join(stage.after) or 'nothing'}")
    if layout.launcher != "python":
        facts.append(f"{layout.launcher} with {layout.processes_per_node} on each of {counted(layout.nodes, 'node')}")
    if stage.workers:
        at_once = len(lanes(launch_plan))
        facts.append(counted(stage.workers, "worker") + (f", {at_once} at once" if at_once < stage.workers else ""))
    if stage.gpu_ids and launch_plan.gpus:
        facts.append(f"GPUs {' '.join(','.join(map(str, lane)) for lane in lanes(launch_plan))}")
    elif launch_plan.gpus:
        facts.append(counted(launch_plan.gpus * layout.nodes, "GPU") + " each" * bool(stage.workers))
    else:
        facts.append("no GPU")
    if stage.creates and not force:
        facts.append(f"unless there is {' and '.join(map(shown, stage.creates))}")
    return _fitted(f"stage {stage.name}: {', '.join(facts)}{how_often and '; '}{how_often}")


def _fitted(text: str) -> str:
    line = " ".join(one_line(text).split())
    return line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."
