"""What starting or resuming an experiment would run."""

from typing import Any, NamedTuple

from expcompile.api.experiment import Experiment
from expcompile.errors import SlurmError, UsageError
from expcompile.phrases import counted
from expcompile.schedulers import scheduler_named
from expcompile.script.previews import pipeline_commands
from expcompile.script.quoting import comment, directive


class DryRun(NamedTuple):
    text: str
    data: Any
    notes: list[str]  # for the user, beside the text


def dry_run(experiment: Experiment, on_slurm: bool) -> DryRun:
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
    requests = [" ".join(["# sbatch", *(directive(*option) for option in one.directives.items())]) for one in scripts]
    text = "\n".join(filter(None, [*banner, *requests, "" if banner else experiment.env_exports(), command]))
    return DryRun(text, {"env": experiment.env(secrets=False), "commands": command.splitlines()}, notes)


def resume_summary(experiment: Experiment) -> str:
    """In a few lines, for an experiment that was loaded with `resume`."""
    from expcompile.runs.resume import left_to_run

    assert experiment.resumes
    work = left_to_run(experiment.resumes, experiment.plan)
    if work is None:
        return "It has already finished with these values."
    some = f"{counted(len(work.waiting), 'task')} of {len(work.table):,} will run."
    return "\n".join([some if work.table else "It will run again.", *experiment.resumes.notes, *work.notes])
