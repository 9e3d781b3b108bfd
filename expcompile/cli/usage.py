"""`expcompile usage`"""

import argparse
import os
from collections.abc import Callable, Iterator, Sequence

from expcompile import Run, find_run, list_runs
from expcompile.api.run import is_run_folder
from expcompile.api.usage import Change, GpuHours, PartUsage, RunUsage, duration, gpu_hours, size, usage_of
from expcompile.cli.ages import moment
from expcompile.cli.output import columns, print_result
from expcompile.cli.run_options import add_output_dir
from expcompile.phrases import counted, one_line, say

_UNKNOWN = "unknown"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="*", help="folders, names or job ids; by default all runs")
    add_output_dir(parser)
    parser.add_argument("--since", type=moment, metavar="AGE", help="only jobs that ran since then: 30d, 12h or a date")
    parser.add_argument("--json", action="store_true", help="print JSON, with every job")


def run(args: argparse.Namespace) -> int:
    found = usage_of(_chosen(args), since=args.since)
    if not found:
        say("no run was active in that time" if args.since else "no runs were started from here; give --output-dir")
    lines = _report(found, in_detail=len(found) <= max(1, len(args.runs))) if found else ()
    return print_result(
        args, "\n".join(map(one_line, lines)), [usage.as_json() for usage in found] if args.json else ()
    )


def _chosen(args: argparse.Namespace) -> list[Run]:
    def inside(folder: str | None) -> list[Run]:
        return list_runs(folder, on_error=lambda error: say(f"warning: {error}"))

    runs = [] if args.runs else inside(args.output_dir)
    for text in args.runs:
        runs += ([] if is_run_folder(text) else inside(text)) or [find_run(text, args.output_dir)]
    return list({os.path.realpath(run): run for run in runs}.values())


def _report(found: Sequence[RunUsage], in_detail: bool) -> Iterator[str]:
    latest = list({usage.name: usage for usage in found}.values())
    if in_detail:
        for usage in found:
            yield from [""] * (usage is not found[0])
            yield from _details(usage)
    else:
        heading = ("RUN", "STATE", "WAIT", "TIME", "MEMORY", "CPUS", "GPUS", "BUSY", "GPU-HOURS", "LOST")
        yield from columns([heading, *(row for usage in found for row in _rows(usage))])
        yield "Each pair is used/asked, and ? is unknown. `expcompile usage RUN` says more."
        yield from (f"{usage.run}: {note}." for usage in found for note in usage.notes if "never used" in note)
    if found[1:]:
        yield ""
        yield f"GPU-hours of {len(found):,} runs: {_hours(gpu_hours([job for usage in found for job in usage.jobs]))}"
    for usage in latest:
        for part in dict.fromkeys(change.part for change in usage.changes):
            yield from _lines_to_change(usage, [change for change in usage.changes if change.part == part])


def _shown(value: float | None, form: Callable[[float], str], otherwise: str = _UNKNOWN) -> str:
    return otherwise if value is None else form(value)


def _pairs(part: PartUsage, usage: RunUsage, unknown: str) -> list[tuple[str, str, str]]:
    """Nothing but GPUs is asked for on this machine."""
    unasked = "-" if usage.where == "local" else unknown
    count = "{:.0f}".format
    gpus_used = "-" if part.gpus_asked == 0 else _shown(part.gpus_used, count, unknown)
    return [
        ("Time", _shown(part.time_asked, duration, unasked), _shown(part.time_used, duration, unknown)),
        ("Memory", _shown(part.memory_asked, size, unasked), _shown(part.memory_used, size, unknown)),
        ("CPUs", _shown(part.cpus_asked, count, unasked), _shown(part.cpus_used, "{:.1f}".format, unknown)),
        ("GPUs", _shown(part.gpus_asked, count, unknown), gpus_used),
    ]


def _details(usage: RunUsage) -> Iterator[str]:
    yield f"{usage.run} {usage.state}"
    for part in usage.parts:
        rows = _pairs(part, usage, _UNKNOWN)
        if part.gpus_asked != 0:
            rows.append(("GPU busy", "", _shown(part.gpu_busy, "{:.0f}%".format)))
            total = f" of {size(part.gpu_memory_total)}" if part.gpu_memory_total else ""
            rows.append(("GPU memory", "", _shown(part.gpu_memory_used, size) + total))
        used = "USED" if part.jobs < 2 else f"USED (most of {part.jobs:,} jobs)"
        rows.append(("Queue wait", "", _shown(part.queue_wait, duration) + " (median)" * (part.jobs > 1)))
        yield ""
        yield from columns([(part.name, "ASKED", used), *rows]) if part.jobs else [f"{part.name or 'It'} has not run."]
    yield ""
    yield f"GPU-hours: {_hours(usage.gpu_hours)}"
    yield from (f"Note: {note}." for note in usage.notes)


def _rows(usage: RunUsage) -> Iterator[tuple[str, ...]]:
    hours = [_shown(value, _number, "?") for value in usage.gpu_hours[:2]]
    if len(usage.parts) != 1 or not usage.parts[0].jobs:
        yield usage.run, usage.state, *[""] * 6, *hours
    for part in (part for part in usage.parts if part.jobs):
        pairs = [used if asked in ("-", "0") else f"{used}/{asked}" for _, asked, used in _pairs(part, usage, "?")]
        busy = "-" if part.gpus_asked == 0 else _shown(part.gpu_busy, "{:.0f}%".format, "?")
        cells = _shown(part.queue_wait, duration, "?"), *pairs, busy
        yield (f"  {part.name}", "", *cells, "", "") if usage.parts[1:] else (usage.run, usage.state, *cells, *hours)


def _number(hours: float) -> str:
    return "0" if not hours else f"{hours:,.2f}" if hours >= 0.005 else "<0.01"


def _hours(hours: GpuHours) -> str:
    if not hours.total:
        return _shown(None if hours.unmeasured else hours.total, _number)
    text = f"{_number(hours.total)}, of which {_number(hours.lost or 0)} lost to failures"
    text += f" and {_number(hours.cancelled)} cancelled" if hours.cancelled else ""
    return text + (f"; those of {counted(hours.unmeasured, 'more job')} are unknown" if hours.unmeasured else "")


def _lines_to_change(usage: RunUsage, changes: list[Change]) -> Iterator[str]:
    file = min(os.path.relpath(usage.source), usage.source, key=len) if usage.source else "the experiment"
    part = changes[0].part
    is_stage = part and not part.endswith(".sh")
    place = f"stage {part} of {file}" if is_stage else f"{file}, for the points of {part}" if part else file
    yield ""
    yield f"Going by {usage.run}, set in {place}:"
    rows = []
    for section in ("launch", "slurm"):
        own = [change for change in changes if change.key.startswith(section)]
        is_flat = is_stage and section == "launch"  # a stage has its launch keys at its top
        rows += [(f"  {section}:", "")] if own and not is_flat else []
        rows += [(f"{'  ' if is_flat else '    '}{c.key.partition('.')[2]}: {c.value}", f"# {c.reason}") for c in own]
    yield from columns(rows)
