"""What a Hydra app adds to a sweep: the `hydra.sweeper.params` of its config, and checks across the points."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from expcompile.errors import Location, bad_input
from expcompile.hydra_app.composition import is_choice
from expcompile.hydra_app.overrides import read_change
from expcompile.plan.launch.hydra_command import JOB_FOLDER, JOB_NUM, given_setting
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.program import SweepVariable
from expcompile.plan.plan import Plan
from expcompile.plan.sweep.axes import AxisReader, listed_axis
from expcompile.plan.sweep.hydra_time import at_time
from expcompile.plan.sweep.points import Axis, Cell, bare, cell
from expcompile.resolve.layers import stack
from expcompile.resolve.program import find_program
from expcompile.settings.experiment_file import Assignment, Document, override_location
from expcompile.yaml.nodes import Scalar

if TYPE_CHECKING:
    from expcompile.resolve.hydra_content import HydraContent

JOB_VARIABLES = {
    f"${{point:{v.name.removeprefix('point_')}}}": SweepVariable(v, is_text=False) for v in (JOB_NUM, JOB_FOLDER)
}
_WORD = re.compile(
    r"(?!(true|false|null)$|[-+]?(inf|nan|[\d_.]+(e[-+]?[\d_]+)?)$)[\w./:+@%-]+", re.ASCII | re.IGNORECASE
)


def before_sweeping(document: Document, axes: Iterable[Axis]) -> HydraContent | None:
    """The app with the values that all points share. Hydra reads its sweeper's settings from that."""
    program = find_program(stack(document)[0], [])
    if program.style != "hydra":
        return None
    from expcompile.resolve.hydra_content import hand_over

    shared = (Assignment(cell.key, cell.node) for axis in axes if axis.size == 1 for row in axis.rows() for cell in row)
    own = [assignment for assignment in shared if not document.meta_key(assignment.key)]
    layers = stack(document._replace(content_overrides=(*document.content_overrides, *own)))[0]
    return hand_over(layers, program, partly=True)


def sweeper_axes(hydra: HydraContent, reader: AxisReader, taken: set[str], multirun: bool) -> list[Axis]:
    """An override, or the file's sweep, replaces a parameter with the same key."""
    at = Location("`hydra.sweeper.params`")
    if hydra.sweeper != "basic":
        if multirun and not hydra.is_multirun and hydra.params:
            message = f"the app's sweeper is `{hydra.sweeper}`, which picks its points while it runs"
            fix = "Use the Hydra launcher `expcompile`; or pass hydra.mode=MULTIRUN without -m, to search in one job."
            raise bad_input("unsupported", message, at, fix)
        return []
    axes = []
    for text in hydra.params:
        key = text.partition("=")[0]
        if bare(key) in taken:
            continue
        if key.startswith("~"):
            raise bad_input("bad-sweep", f"`{key}` cannot be a parameter of the sweep", at, "Pass it as an override.")
        axis = reader.of_override(text, at)
        axes.append(axis or listed_axis(key, [value] if (value := read_change(text).value) else [], at))
    return axes


def as_hydra_spells(axis: Axis, document: Document) -> Axis:
    """Hydra's sweeper passes `1e-3` on as `0.001` and words unquoted, and `override_dirname` shows that."""
    own = {key for key in axis.keys if not document.meta_key(key)}

    def spelt(item: Cell) -> Cell:
        if item.key.lstrip("+").startswith("hydra."):
            return item._replace(form="")  # Hydra's own settings decide what is compiled
        if item.key in own and isinstance(node := item.node, Scalar):
            if item.form.startswith("number") and (text := str(node.value)) != node.text and text[-1].isdigit():
                return item._replace(node=node._replace(text=text))
            if item.form.startswith("text") and _WORD.fullmatch(node.text):
                return item._replace(form=item.form.replace("text", "text word"))
        return item

    return axis._replace(rows=lambda: (tuple(map(spelt, row)) for row in axis.rows()))


def check_points(shared: HydraContent, launch_plans: list[LaunchPlan], multirun: bool) -> None:
    for override in launch_plans[0].config.document.overrides if multirun else ():
        key, _, text = override.partition("=")
        if bare(key) == "name" and "," in text and any(c.key == "name" for c in _hydra(launch_plans[0]).changes):
            fix = "To sweep the app's `name`, put the meta keys under a top-level `expcompile:`."
            raise bad_input("bad-sweep", "`name` is the same for a whole sweep", override_location(override), fix)
    seen: dict[str, str] = {}
    for launch_plan in launch_plans:
        hydra = _hydra(launch_plan)
        choices = [change for change in hydra.changes if is_choice(hydra.app, change)]
        chosen = " ".join(change.text for change in choices)
        if choices and shared.settings and hydra.params != shared.params and "${point:" not in str(hydra.params):
            message = f"`{chosen}` brings `hydra.sweeper.params` of its own, which only some points would have"
            raise bad_input("bad-sweep", message, choices[0].at, "Sweep it in a run of its own.")
        overruled = [problem for problem in launch_plan.warnings if problem.code == "overruled-group"]
        others = [change.text for change in hydra.changes if change not in choices]
        same = repr((cell("", hydra.composed).identity, others)) if hydra.composed and overruled else ""
        if same and seen.setdefault(same, chosen) != chosen:
            message = f"the file's values win over `{seen[same]}` and `{chosen}`, so both points get the same config"
            raise bad_input("overruled-group", message, overruled[0].at, overruled[0].fix)


def numbered(plan: Plan) -> Plan:
    """With the values of `JOB_VARIABLES`, which give each point its folder, and the sweep's time."""
    folders = [given_setting(_hydra(launch_plan), "hydra.run.dir") for launch_plan in plan.launch_plans]
    if len(plan.tasks) > len(set(folders)) and all(folder and "${" not in folder for folder in folders):
        hydra = _hydra(plan.launch_plans[0])
        at = next((c.at for c in hydra.overrides if c.key == "hydra.run.dir"), None) or hydra.content.where("hydra")
        fix = "Set `hydra.sweep.dir` instead, or leave it out: each point has a folder of its own."
        raise bad_input("bad-sweep", "with this `hydra.run.dir`, several points would write to one folder", at, fix)
    tasks = [task._replace(values=(*task.values, str(n), task.point_id)) for n, task in enumerate(plan.tasks)]
    now = datetime.now()
    return plan._replace(tasks=tasks, launch_plans=[at_time(launch_plan, now) for launch_plan in plan.launch_plans])


def _hydra(launch_plan: LaunchPlan) -> HydraContent:
    assert launch_plan.config.hydra
    return launch_plan.config.hydra
