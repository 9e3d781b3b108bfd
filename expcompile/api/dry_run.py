"""What starting or resuming an experiment would run."""

from typing import Any, NamedTuple

from expcompile.api.experiment import Experiment
from expcompile.api.rehearsal import is_rehearsed, still_to_run
from expcompile.errors import SlurmError, UsageError
from expcompile.phrases import counted
from expcompile.plan.plan import JobScript
from expcompile.runs.rehearsal import REHEARSALS
from expcompile.schedulers import scheduler_named
from expcompile.script.previews import pipeline_commands
from expcompile.script.quoting import comment, directive
from expcompile.settings.secrets import hide_secrets


class DryRun(NamedTuple):
    text: str
    data: Any
    notes: list[str]  # for the user, beside the text


def dry_run(experiment: Experiment, on_slurm: bool, rehearse: bool | None = None) -> DryRun:
    plan, tasks, notes = experiment.plan, experiment.plan.tasks, []
    scripts = scheduler_named("slurm").job_scripts(plan) if on_slurm else []
    if resume := experiment.resumes:
        from expcompile.runs.resume import left_to_run

        try:
            work = left_to_run(resume, plan)
        except (UsageError, SlurmError) as error:
            notes = [f"warning: --resume would fail now: {error}"]
        else:
            if work is None:
                nothing: Any = [] if plan.is_swept else {"env": {}, "commands": []}
                return DryRun("", nothing, [f"{resume.run.id} has already finished with these values"])
            tasks, notes = list(work.waiting), [*resume.notes, *work.notes]
    if on_slurm and is_rehearsed(experiment, rehearse):
        notes += _rehearsal(experiment)
    if plan.is_swept:
        text = "\n".join(f"{task.point_id}  {comment(task.label)}" for task in tasks)
        return DryRun(text, [{"id": task.point_id, "values": task.label} for task in tasks], notes)
    if plan.stages:
        command = "\n".join(line.text for line in pipeline_commands(plan, tasks))
        wanted = {task.launch_id for task in tasks}
        scripts = [script for script in scripts if any(one.id in wanted for one in script.launch_plans)]
    else:
        command = experiment.command(write=False)
    banner = [f"# {' '.join(note.split())}" for note in plan.notes]
    requests = [f"# {_request(script)}" for script in scripts]
    text = "\n".join(filter(None, [*banner, *requests, "" if banner else experiment.env_exports(), command]))
    return DryRun(text, {"env": experiment.env(secrets=False), "commands": command.splitlines()}, notes)


def _request(script: JobScript) -> str:
    return " ".join(["sbatch", *(directive(*option) for option in script.directives.items())])


def _rehearsal(experiment: Experiment) -> list[str]:
    """As notes, so that what is printed stays the real job's. The cluster is not asked for its debug queue."""
    from expcompile.plan.rehearsal.planner import settings_of
    from expcompile.schedulers.slurm.debug_queue import placed_rehearsal

    plan = still_to_run(experiment, experiment.plan)
    planned = placed_rehearsal(plan, f"{plan.config.output_dir}/{REHEARSALS}/ID/output", False)
    notes = [f"a rehearsal would go first: {_request(planned.job)}", *planned.notes]
    if overrides := settings_of(plan).overrides:
        notes.append(hide_secrets(f"the rehearsal's overrides: {' '.join(overrides)}"))
    if not {"partition", "qos"} & settings_of(plan).slurm.keys():
        notes.append("`submit` also asks the cluster where it fits, and prefers a debug partition or QOS")
    return notes


def resume_summary(experiment: Experiment) -> str:
    """In a few lines, for an experiment that was loaded with `resume`."""
    from expcompile.runs.resume import left_to_run

    assert experiment.resumes
    work = left_to_run(experiment.resumes, experiment.plan)
    if work is None:
        return "It has already finished with these values."
    some = f"{counted(len(work.waiting), 'task')} of {len(work.table):,} will run."
    return "\n".join([some if work.table else "It will run again.", *experiment.resumes.notes, *work.notes])
