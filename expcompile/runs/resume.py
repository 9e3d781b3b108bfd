"""What a resume leaves as it is, what it runs, and what it moves away so that changed work starts clean."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from expcompile.errors import SlurmError, UsageError
from expcompile.files import IGNORE_ALL
from expcompile.phrases import counted
from expcompile.plan.fingerprint import job_variables
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task, downstream
from expcompile.runs import control
from expcompile.runs.change import OLD_OUTPUT
from expcompile.runs.changed_configs import (
    NOT_COMPARED,
    command_to_pass_over,
    not_compared,
    ran_another_config,
    read_other_files,
)
from expcompile.runs.folder import (
    CANCELLED,
    CLAIM,
    EXIT_UNKNOWN,
    RECORD,
    STARTED,
    STATUS,
    TABLE,
    RunFolder,
    read_status,
)
from expcompile.runs.old_checkpoints import old_checkpoints
from expcompile.runs.resume_plan import Resume
from expcompile.runs.trials import journal_of
from expcompile.schedulers.accounting import USAGE
from expcompile.script.record import stages_of, variable_digests, variables_of
from expcompile.yaml.words import expanded

_REBUILD = ".rebuild"  # holds a file for each stage whose `creates` paths are out of date
_EARLIER = "earlier"  # the launch id of a finished task that today's scripts do not hold
_BOOKKEEPING = {RECORD, STATUS, STARTED, CLAIM, CANCELLED, _REBUILD, "ended.json", ".gitignore", ".change", "attempts"}
_BOOKKEEPING |= {"code", "code.tsv", "config.yaml", "git.txt", "gpu_utility.sh", "task.sh", "log.out", "log.err"}
_BOOKKEEPING |= {USAGE, ".packages", EXIT_UNKNOWN, NOT_COMPARED}
_OF_TASKS = (TABLE, "queue", "slurm", "points", "stages")
_OF_A_STAGE = {"code.txt", "conf", "hostfile", "hydra_config.yaml", "opened.tsv", "point.json", "rank.sh", "ranks"}


class Work(NamedTuple):
    """Paths are given from the run folder."""

    table: Sequence[Task]  # every task that the run has from now on
    waiting: Sequence[Task]
    moves: Mapping[str, str]  # where old output goes
    notes: Sequence[str]
    stages: dict[str, list[str]]  # for the record
    files: Mapping[str, str]  # to write besides the scripts


def left_to_run(resume: Resume, plan: Plan) -> Work | None:
    """None if the run has already finished with these values. It changes nothing."""
    run = resume.run
    status = control.settled_status(run)
    control.require_ended(status)
    if resume.overrides is not None and run.record.overrides not in (resume.overrides, plan.remembered["overrides"]):
        raise UsageError(f"{run.id} has been resumed with other overrides meanwhile; try again")
    was = "shell file's" if run.record.pass_fingerprint else run.record.kind
    if was != (now := plan.kind if plan.launch_plans else "shell file's"):
        raise UsageError(f"{run.id} is a {was} run, so a {now} one cannot resume it")
    if run.record.pass_fingerprint:
        control.require_confirmed([] if plan.force else status.tasks)
        return _passes(run, plan)
    notes, listed = changed_job_variables(run, plan), {task.folder: task for task in run.tasks()}
    # In a study all that has changed runs again, since a stage may gather it. Only `--force` keeps to what is named.
    forced, named = (resume.chosen, None) if plan.study else (None, resume.chosen)
    changed = set(map(_top, _changed(run, plan, listed, forced)))
    unnamed = changed - named if named is not None else set()
    spared = {folder for folder in unnamed if folder in listed and _is_done(run, listed[folder])}
    same = {run.folder_of(task) for task in plan.tasks if _top(task) not in changed}
    control.require_confirmed(task for task in status.tasks if task.folder in same)
    _refuse_unclear_switches(run, plan, listed.values(), changed)
    # A point that finished and then left the table comes back into it.
    if changed == spared and status.overall.state == "COMPLETED" and all(task.folder in listed for task in plan.tasks):
        return None
    work = _work(run, plan, listed, changed - spared, spared)
    return work._replace(notes=[*notes, *work.notes])


def has_finished(resume: Resume, plan: Plan) -> bool:
    try:
        return left_to_run(resume, plan) is None
    except (UsageError, SlurmError):
        return False  # resuming reports it


def changed_job_variables(run: RunFolder, plan: Plan) -> list[str]:
    then = run.record.variables
    names = [name for name in variables_of(plan) if name in then]
    control.require_exported(run, () if plan.force else names)
    now = variable_digests(names, expanded(plan.config.program.workdir))
    return [f"{name} has changed since {run.id} was started" for name in names if now[name] != then[name]]


def _changed(run: RunFolder, plan: Plan, listed: Mapping[str, Task], forced: Collection[str] | None) -> Iterator[Task]:
    """The tasks that were given other values, whether or not they got to start."""
    launches, workdir = {one.id: one for one in plan.launch_plans}, expanded(plan.config.program.workdir)
    names = {id: [n for s in (*one.upstream, one) for n in job_variables(s.config)] for id, one in launches.items()}
    digests = {id: variable_digests(own, workdir) for id, own in names.items()}
    of_app, of_files = ran_another_config(run, plan), read_other_files(run, plan)

    def has_changed(task: Task) -> bool:
        folder, launch, then = run.folder_of(task), launches[task.launch_id], run.record.variables_of(task.folder)
        was = read_status(folder).fingerprint or (task.folder in listed and listed[task.folder].fingerprint)
        if not was:
            return os.path.exists(folder)
        if was != task.fingerprint or any(then.get(name, now) != now for name, now in digests[launch.id].items()):
            return True
        if of_app(launch, folder) or of_files(launch, task):
            return True
        if not run.record.format_1_scripts:
            return False
        from expcompile.runs.format_1_values import had_other_values

        return had_other_values(run, launch, folder)

    return (t for t in plan.tasks if (plan.force and (forced is None or _top(t) in forced)) or has_changed(t))


def _refuse_unclear_switches(run: RunFolder, plan: Plan, listed: Iterable[Task], changed: set[str]) -> None:
    """A finished stage is switched off either to keep its output, or to see the later ones do without it.

    It is to keep it if the stage declares that output, or if a new run would find the same.
    """
    earlier = [one.stage for launch in plan.launch_plans for one in launch.upstream if one.stage]
    off = {stage.name for stage in earlier} - {s.name for s in earlier if s.when or s.creates or s.outputs}
    repeated = {stage.name for stage in earlier if stage.when and not stage.creates}  # and may undo its edits
    for task in (task for task in listed if task.stage in off and changed.isdisjoint(task.after)):
        if not _is_done(run, task) or (name := f"stages/{task.stage}") in not_compared(run):
            continue
        if not repeated.isdisjoint(map(os.path.basename, task.after)) or _wrote_into_the_run(run, task):
            raise UsageError(
                f"the stage `{task.stage}` is switched off, but it has finished in {run.id}, "
                "so the later stages would still have its output.\nTo do without that, start a new run.\n"
                f"To keep it, switch the stage on, or type this and resume: {command_to_pass_over(run, [name])}"
            )


def _wrote_into_the_run(run: RunFolder, task: Task) -> bool:
    folder, place = run.folder_of(task), task.folder.rpartition("stages/")[0]
    later = _output(run, os.stat(f"{folder}/{STATUS}").st_mtime_ns, place)
    names = [*{*os.listdir(folder)} - _BOOKKEEPING - _OF_A_STAGE, *{*_output(run, 0, place)} - {*later}]
    return any(not os.path.basename(name).startswith(".") for name in names)


def _is_done(run: RunFolder, task: Task) -> bool:
    return run.status_file(task).state == "COMPLETED"


def _top(task: Task) -> str:
    """Tasks with one parent start clean together."""
    return task.parent or task.folder


def _work(run: RunFolder, plan: Plan, listed: dict[str, Task], changed: set[str], spared: set[str]) -> Work:
    """A changed task starts clean. So does all that comes after a task that runs, since it has read the old output."""
    planned, stages = {_top(task) for task in plan.tasks}, stages_of(plan)
    # Stages that today's plan does not reach come after those that it does.
    stages |= {top: sorted({*stages, *after}) for top, after in run.record.stages.items() if top not in stages}
    recorded = stages
    if plan.study:  # whose stages each run many times
        stages = {_top(task): list(task.after) for task in (*listed.values(), *plan.tasks)}
    tasks = [task for task in plan.tasks if task.folder not in spared]
    left = {task.folder for task in tasks if not _is_done(run, task)}
    running = changed | {_top(task) for task in tasks if task.folder in left}
    clean = changed | downstream(stages, running)

    others = (task for task in listed.values() if _top(task) in spared or _top(task) not in planned)
    kept = [task._replace(launch_id=_EARLIER) for task in others if _top(task) not in clean and _is_done(run, task)]
    rows = {task.folder: task for task in (*tasks, *kept)}
    table = [rows[folder] for folder in listed | rows if folder in rows]
    table.sort(key=lambda task: len(recorded.get(f"stages/{task.stage}", ())))
    waiting = [task for task in table if task.folder in left or _top(task) in clean]

    outdated = [top for top in {**stages, **dict.fromkeys(clean)} if top in clean and (run.path / top).exists()]
    causes = {*changed, *outdated}
    rebuilt = sorted((causes & stages.keys()) | downstream(stages, causes))
    staying = {*map(_top, table), *(top for top in stages if (run.path / top).exists())} - clean
    moves = _moves(run, [*filter(None, outdated)])
    stay_in = _by_place(staying)
    for place, own in _by_place(outdated).items():
        beside = stay_in.get(place, set()) if place else staying
        if beside <= {earlier for top in own for earlier in stages.get(top, ())}:
            # What the outdated tasks wrote into the folder that stages share. Only its time tells it from others'.
            ends = (path.stat().st_mtime_ns for top in beside for path in (run.path / top).glob(f"**/{STATUS}"))
            moves |= _moves(run, _output(run, max(ends, default=0), place))
    # A new or changed task that follows another may be meant to read that one's checkpoints.
    fresh = changed | (planned - set(map(_top, listed.values())))
    unused = {t.folder for t in waiting if _top(t) in outdated or (_top(t) in fresh and not t.after)}
    renamed = old_checkpoints(run, plan, unused, set(outdated), _old_output(run))

    notes = [_starting_clean(run, plan, _names(now, stages))] if (now := [t for t in outdated if t in planned]) else []
    if later := [top for top in outdated if top not in planned]:
        notes.append(f"{_names(later, stages)} read the old output: put aside, and left for the next `--resume`")
    if spared and not plan.force:
        notes.append(f"{_names(spared, stages)} that you did not name finished with other values, and stay as they are")
    if dropped := [
        task.label
        for task in listed.values()
        if task.folder not in rows and run.is_point(task) and not (plan.study and _top(task) in clean)
    ]:
        notes.append(f"leaving out {counted(len(dropped), 'unfinished point')}, such as {dropped[0]}")
    notes += [f"old checkpoints go to {os.path.realpath(f'{run.folder}/{new}')}" for new in [*renamed.values()][:3]]
    notes += [f"and likewise for {counted(len(renamed) - 3, 'more path')}"] if len(renamed) > 3 else []
    files = {top.replace("stages/", f"{_REBUILD}/", 1): "" for top in rebuilt}
    files |= {f"{_old_output(run)}/.gitignore": IGNORE_ALL} if moves or (renamed and outdated) else {}
    files |= journal_of(run.folder, rows.keys() - clean) if plan.search else {}
    return Work(table, waiting, moves | renamed, notes, recorded, files)


def _by_place(tops: Iterable[str]) -> dict[str, set[str]]:
    """By the folder that they see as EXPCOMPILE_RUN_DIR, if that is a study's point's."""
    found: dict[str, set[str]] = {}
    for top in tops:
        found.setdefault(top.rpartition("stages/")[0], set()).add(top)
    return found


def _passes(run: RunFolder, plan: Plan) -> Work:
    """A shell file's loops list their tasks as they run, so only the finished ones are listed before."""
    listed, notes = run.tasks(), changed_job_variables(run, plan)
    now = variable_digests(variables_of(plan), expanded(plan.config.program.workdir))

    def is_same(task: Task) -> bool:
        then = run.record.variables_of(task.folder)
        return task.fingerprint == plan.remembered["pass_fingerprint"] and (now | then).items() >= now.items()

    if not plan.force and all(map(is_same, listed)):
        done = {task.folder: task for task in listed if _is_done(run, task)}
        return Work(list(done.values()), [task for task in listed if task.folder not in done], {}, [], {}, {})
    moves = _moves(run, ["points", *_output(run, 0)])
    files = {f"{_old_output(run)}/.gitignore": IGNORE_ALL}
    return Work([], [], moves, [*notes, _starting_clean(run, plan, "every pass")], {}, files)


def _names(tops: Collection[str], stages: Collection[str]) -> str:
    if "" in tops:
        return "the run"
    counts = Counter(map(os.path.basename, tops))
    names = (name + f" of {count:,} points" * (count > 1) for name, count in counts.items())
    return ", ".join(names) if stages else counted(len(tops), "point")


def _old_output(run: RunFolder) -> str:
    """Outside the run folder, or a program that searches its folder would find the old checkpoints."""
    return f"../{OLD_OUTPUT}/{run.id}-{len(run.record.attempts)}"


def _moves(run: RunFolder, paths: Sequence[str]) -> dict[str, str]:
    return {path: f"{_old_output(run)}/{path}" for path in paths}


def _starting_clean(run: RunFolder, plan: Plan, what: str) -> str:
    place = os.path.realpath(f"{run.folder}/{_old_output(run)}")
    return f"starting {what} clean ({'--force' if plan.force else 'other values'}); the old output goes to {place}"


def _output(run: RunFolder, since: int, place: str = "") -> list[str]:
    own = {*_BOOKKEEPING, *(script.file for script in run.record.scripts)}
    own.update(["hydra_config.yaml"] if run.record.fingerprint else _OF_TASKS)
    own, folder = {"stages", _REBUILD} if place else own, f"{run.folder}/{place}"
    names = (name for name in sorted(os.listdir(folder)) if name not in own and not name.startswith(".lock"))
    return [os.path.relpath(new, run.folder) for name in names for new in _written_since(folder + name, since)]


def _written_since(path: str, since: int) -> Iterator[str]:
    """A folder as a whole if all in it is new."""
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    inside = sorted(f"{path}/{name}" for name in os.listdir(path)) if since and is_folder else []
    new = [found for one in inside for found in _written_since(one, since)]
    if new != inside:
        yield from new
    elif inside or not since or os.lstat(path).st_mtime_ns > since:
        yield path
