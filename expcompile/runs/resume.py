"""What a resume leaves as it is, what it runs, and what it puts aside so that changed work starts clean."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from expcompile.errors import SlurmError, UsageError
from expcompile.phrases import counted
from expcompile.plan.fingerprint import job_variables
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.runs import control
from expcompile.runs.app_configs import ran_another_config
from expcompile.runs.folder import STATUS, RunFolder, read_status
from expcompile.runs.named_configs import read_other_files
from expcompile.runs.old_checkpoints import old_checkpoints
from expcompile.runs.resume_plan import Resume
from expcompile.runs.status import unit_status
from expcompile.runs.variables import variables_of
from expcompile.script.record import variable_digests
from expcompile.yaml.words import expanded

REBUILD = ".rebuild"  # holds a file for each stage whose `creates` paths are out of date
_EARLIER = "earlier"  # in place of a step, for a finished task that today's scripts do not hold
_BOOKKEEPING = {"record.json", "ended.json", ".gitignore", ".change", "attempts", "claim", "cancelled", STATUS, REBUILD}
_BOOKKEEPING |= {"code", "code.tsv", "config.yaml", "gpu_utility.sh", "log.out", "log.err"}
_OF_TASKS = ("units.tsv", "queue", "slurm", "points", "stages")


class Work(NamedTuple):
    table: Sequence[Task] = ()  # every task that the run lists from now on
    waiting: Sequence[Task] = ()
    clean: Collection[str] = ()  # the folders of the tasks that must find no old output
    outdated: Sequence[str] = ()  # files and folders to put aside, from the run folder
    rebuilt: Sequence[str] = ()  # the folders of stages whose `creates` paths no longer count
    notes: Sequence[str] = ()
    checkpoints: Mapping[str, str] = {}  # the new name of each outdated folder that lies outside the run folder


def left_to_run(resume: Resume, plan: Plan) -> Work | None:
    """None if the run has already finished with these values. It changes nothing."""
    run = resume.run
    status = control.settled_status(run).overall
    if not status.has_ended:
        raise UsageError(f"{run.id} is {status.state}; wait for it, or cancel it first")
    if resume.overrides is not None and run.record["overrides"] not in (resume.overrides, plan.remembered["overrides"]):
        raise UsageError(f"{run.id} has been resumed with other overrides meanwhile; try again")
    was, now = _kind(run.record["kind"], run.record["parts"][0]["steps"]), _kind(plan.kind, plan.launch_plans)
    if was != now:
        raise UsageError(f"{run.id} is a {was} run, so a {now} one cannot resume it")
    variables = _changed_variables(run, plan)
    work = {"single": _single, "sweep": _sweep, "pipeline": _pipeline}.get(now, _passes)(resume, plan)
    is_idle = bool(plan.launch_plans) and not (work.waiting or work.outdated)
    # A point that finished and then left the table comes back into it.
    is_listed = {unit.folder for unit in work.table} <= {unit.folder for unit in run.units()}
    if is_idle and is_listed and status.state == "COMPLETED":
        return None
    renamed = {
        path: f"{path}.{run.id}-{len(run.record['attempts'])}" for path in old_checkpoints(run, plan, work.clean)
    }
    notes = [f"old checkpoints go to {os.path.realpath(f'{run.folder}/{new}')}" for new in list(renamed.values())[:3]]
    notes += [f"and likewise for {counted(len(renamed) - 3, 'more folder')}"] if len(renamed) > 3 else []
    return work._replace(checkpoints=renamed, notes=[*variables, *work.notes, *notes])


def has_finished(resume: Resume, plan: Plan) -> bool:
    try:
        return left_to_run(resume, plan) is None
    except (UsageError, SlurmError):
        return False  # resuming reports it


def _kind(kind: str, steps: Collection[Any]) -> str:
    return kind if steps else "shell file's"


def _changed_variables(run: RunFolder, plan: Plan) -> list[str]:
    """A new shell that lacks one would give the program its default, and so another experiment."""
    then = run.record.get("variables", {})
    names = sorted({name for step in plan.launch_plans for name in job_variables(step.config)} & then.keys())
    if not plan.force and (unset := [name for name in names if then[name] and name not in os.environ]):
        raise UsageError(f"{run.id} got {', '.join(unset)} from your shell. Export the same here, or the new value.")
    now = variable_digests(names, expanded(plan.config.program.workdir))
    return [f"{name} has changed since {run.id} was started" for name in names if now[name] != then[name]]


def _changed(run: RunFolder, plan: Plan, units: list[Task], listed: dict[str, str]) -> set[str]:
    """The folders of the tasks that were given other values, whether or not they got to start."""
    steps, workdir = {step.id: step for step in plan.launch_plans}, expanded(plan.config.program.workdir)
    names = {id: [n for s in (*step.upstream, step) for n in job_variables(s.config)] for id, step in steps.items()}
    digests = {id: variable_digests(own, workdir) for id, own in names.items()}
    of_app, of_files = ran_another_config(run, plan), read_other_files(run, plan)

    def has_changed(unit: Task) -> bool:
        folder, then = f"{run.folder}/{unit.folder}", variables_of(run, unit.folder)
        was = read_status(folder).get("fingerprint") or listed.get(unit.folder)
        if was is None:
            return os.path.exists(folder)
        if was != unit.fingerprint or any(then.get(name, now) != now for name, now in digests[unit.launch_id].items()):
            return True
        return of_app(steps[unit.launch_id], folder) or of_files(steps[unit.launch_id], unit)

    return {unit.folder for unit in units if plan.force or has_changed(unit)}


def _is_done(run: RunFolder, unit: Task) -> bool:
    return unit_status(run, unit).get("state") == "COMPLETED"


def _single(resume: Resume, plan: Plan) -> Work:
    run, step = resume.run, plan.launch_plans[0]
    whole = Task("", step.id, step.fingerprint, "", "")
    if not _changed(run, plan, [whole], {"": run.record["parts"][0]["fingerprint"]}):
        return Work()
    return Work(clean=[""], outdated=[STATUS, *_output(run)], notes=[_put_aside(run, plan, "the run")])


def _sweep(resume: Resume, plan: Plan) -> Work:
    run, listed = resume.run, {unit.folder: unit for unit in resume.run.units()}
    changed = _changed(run, plan, plan.tasks, {folder: unit.fingerprint for folder, unit in listed.items()})
    planned = {unit.folder: unit for unit in plan.tasks}
    spared = changed - resume.chosen if resume.chosen is not None else set()
    others = [unit for folder, unit in listed.items() if folder not in planned or folder in spared]
    kept = {unit.folder: unit._replace(launch_id=_EARLIER) for unit in others if _is_done(run, unit)}
    changed -= kept.keys()
    rows = planned | kept
    table = [rows[folder] for folder in listed | planned if folder in rows]
    waiting = [unit for unit in table if unit.folder in changed or not _is_done(run, unit)]
    outdated = [folder for folder in changed if os.path.exists(f"{run.folder}/{folder}")]
    notes = [_put_aside(run, plan, counted(len(outdated), "point"))] if outdated else []
    if (stale := len(spared & kept.keys())) and not plan.force:
        notes.append(
            f"{counted(stale, 'point')} that you did not name finished with other values, and stay as they are"
        )
    if dropped := [unit.label for folder, unit in listed.items() if folder not in rows]:
        notes.append(f"leaving out {counted(len(dropped), 'unfinished point')}, such as {dropped[0]}")
    shared = _output(run) if outdated and len(changed) == len(table) else []
    return Work(table, waiting, changed | (planned.keys() - listed.keys()), [*outdated, *shared], notes=notes)


def _passes(resume: Resume, plan: Plan) -> Work:
    """A shell file's loops list their passes as they run, so only the finished ones are listed before."""
    run, listed = resume.run, resume.run.units()
    if not plan.force and all(unit.fingerprint == plan.remembered["pass_fingerprint"] for unit in listed):
        done = {unit.folder: unit for unit in listed if _is_done(run, unit)}
        return Work(list(done.values()), [unit for unit in listed if unit.folder not in done])
    return Work(outdated=["points", *_output(run)], notes=[_put_aside(run, plan, "every pass")])


def _pipeline(resume: Resume, plan: Plan) -> Work:
    """Once a stage runs again, all after it start clean, since they read its output."""
    run, listed = resume.run, resume.run.units()
    changed = set(map(_stage, _changed(run, plan, plan.tasks, {unit.folder: unit.fingerprint for unit in listed})))
    started = [f"stages/{path.name}" for path in sorted(run.path.glob("stages/*"))]
    planned = dict.fromkeys(_stage(unit.folder) for unit in plan.tasks)
    in_file = [
        f"stages/{step.stage.name}" for step in (*plan.launch_plans[-1].upstream, plan.launch_plans[-1]) if step.stage
    ]
    order = list(dict.fromkeys([*in_file, *(_stage(unit.folder) for unit in listed), *started]))
    left = [unit for unit in plan.tasks if _stage(unit.folder) in changed or not _is_done(run, unit)]
    unfinished = {unit.folder for unit in left}
    rest = order[order.index(_stage(left[0].folder)) :] if left else []
    clean = [stage for stage in rest if stage in changed or stage != rest[0]]

    others = (unit for unit in listed if _stage(unit.folder) not in planned and _stage(unit.folder) not in clean)
    kept = [unit._replace(launch_id=_EARLIER) for unit in others if _is_done(run, unit)]
    table = sorted([*kept, *plan.tasks], key=lambda unit: order.index(_stage(unit.folder)))
    waiting = [unit for unit in plan.tasks if _stage(unit.folder) in clean or unit.folder in unfinished]
    outdated = [stage for stage in clean if read_status(f"{run.folder}/{stage}") or _has_workers(run, stage)]
    first_new = next((index for index, stage in enumerate(clean) if stage in changed or stage in outdated), len(clean))
    if not outdated:
        return Work(table, waiting, rebuilt=clean[first_new:])
    ends = (path for stage in started if stage not in clean for path in (run.path / stage).glob(f"**/{STATUS}"))
    output = _output(run, max((path.stat().st_mtime_ns for path in ends), default=0))
    now = [stage for stage in outdated if stage in planned]
    notes = [_put_aside(run, plan, ", ".join(map(os.path.basename, now)))] if now else []
    if later := [os.path.basename(stage) for stage in outdated if stage not in planned]:
        notes.append(f"{', '.join(later)} read the old output: put aside, and left for the next `--resume`")
    folders = {unit.folder for unit in waiting if _stage(unit.folder) in outdated}
    return Work(table, waiting, folders, [*outdated, *output], clean[first_new:], notes)


def _stage(folder: str) -> str:
    return "/".join(folder.split("/")[:2])


def _has_workers(run: RunFolder, stage: str) -> bool:
    return any(path.is_dir() for path in (run.path / stage).iterdir()) if (run.path / stage).is_dir() else False


def _output(run: RunFolder, since: int = 0) -> list[str]:
    """What programs wrote into the run folder itself. Stages share it, so theirs is told apart by its time."""
    scripts = [part["script"] for part in run.record["parts"]]
    own = {*_BOOKKEEPING, *scripts}
    own.update(_OF_TASKS if run.record["kind"] != "single" else ["hydra_config.yaml"])
    paths = (
        f"{run.folder}/{name}"
        for name in sorted(os.listdir(run.folder))
        if name not in own and not name.startswith(".lock")
    )
    return [os.path.relpath(new, run.folder) for path in paths for new in _written_since(path, since)]


def _written_since(path: str, since: int) -> Iterator[str]:
    """A folder as a whole if all in it is new."""
    inside = sorted(f"{path}/{name}" for name in os.listdir(path)) if since and _is_folder(path) else []
    new = [found for one in inside for found in _written_since(one, since)]
    if new != inside:
        yield from new
    elif inside or not since or os.lstat(path).st_mtime_ns > since:
        yield path


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _put_aside(run: RunFolder, plan: Plan, what: str) -> str:
    why = "--force" if plan.force else "other values"
    return f"starting {what} clean ({why}); the old output goes to {run.folder}/attempts/{len(run.record['attempts'])}"
