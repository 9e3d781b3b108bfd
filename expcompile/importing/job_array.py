"""A job array as a sweep over its indices."""

import re
from typing import Any

from expcompile.importing.directives import Directive
from expcompile.importing.report import Report
from expcompile.importing.syntax import Statement

MAX_POINTS = 100_000
_INDEX = "SLURM_ARRAY_TASK_ID"
_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")
_POINT = "${task_id}"
_POINT_IN_SHELL = "$point_task_id"  # a sweep's script exports this before the set-up, and `env.vars` only after it


def array_as_sweep(
    settings: dict[str, Any], statements: list[Statement], array: Directive, report: Report
) -> dict[str, Any]:
    listed, _, limit = str(array.value).partition("%")
    matches = map(_SPAN.fullmatch, listed.split(","))
    spans = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) if m else range(0) for m in matches]
    if not all(spans) or sum(map(len, spans)) > MAX_POINTS or not re.fullmatch(r"[0-9]{0,9}", limit):
        message = f"this is not an array of 1 to {MAX_POINTS:,} indices, so it is left out"
        report.lose(range(array.line, array.line + 1), message, "`launch.sweep` describes several runs.")
        return settings
    indices = sorted({index for span in spans for index in span})
    result: dict[str, Any] = _with_point(settings)
    env = result["env"]
    # Slurm's own values would describe the sweep's array, which may be split, or hold only the points to retry.
    facts = {_INDEX: _POINT_IN_SHELL, "SLURM_ARRAY_TASK_COUNT": len(indices)}
    facts |= {"SLURM_ARRAY_TASK_MIN": indices[0], "SLURM_ARRAY_TASK_MAX": indices[-1]}
    read = {name for statement in statements for name in statement.reads} - {_INDEX}
    read |= {_INDEX} if env.get("setup") else set()  # a program or a sourced file may read it
    needed = [f"{name}={fact}" for name, fact in facts.items() if name in read or name in str(env.get("setup"))]
    if needed:
        env["setup"] = [f"export {' '.join(needed)}", *env.get("setup", [])]
    env.setdefault("vars", {})[_INDEX] = _POINT
    values = (
        f"range({spans[0].start}, {spans[0].stop}, {spans[0].step})" if len(spans[0]) == len(indices) > 16 else indices
    )
    sweep = {"grid": {"task_id": values}} | ({"max_parallel": limit} if limit.strip("0") else {})
    result["launch"] |= {"config_style": "none", "sweep": sweep}
    return result | {"task_id": indices[0]}


def _with_point(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: item if key == "setup" else _with_point(item) for key, item in node.items()}
    if isinstance(node, list):
        return [_with_point(item) for item in node]
    return re.sub(rf"(?<!\\)\$\{{{_INDEX}\}}", _POINT, node) if isinstance(node, str) else node
