"""What `run` and `submit` have in common."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from expcompile.api import Experiment
from expcompile.cli.file_options import add_experiment, is_override, load_experiment, print_result
from expcompile.cli.progress import say
from expcompile.errors import SlurmError, UsageError
from expcompile.plan.plan import JobScript
from expcompile.runs.lookup import find_run, list_runs
from expcompile.script.previews import pipeline_commands, point_lines
from expcompile.script.quoting import directive


def add_launch(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True, resumes=True)
    parser.add_argument("--dry-run", action="store_true", help="print what would run, and create nothing")
    parser.add_argument("--no-preflight", action="store_true", help="skip every check, here and in the job")
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="RUN",
        help="go on with an earlier run, by default the latest of this name; it keeps its overrides, site and points",
    )
    parser.add_argument(
        "--forget",
        action="append",
        default=[],
        metavar="KEY",
        help="with --resume, leave out the run's override of KEY",
    )


def settle_resume(args: argparse.Namespace) -> None:
    """argparse takes an override that follows a bare `--resume` for the run's name, and the first one for FILE."""

    def is_no_path(word: object) -> bool:
        return isinstance(word, str) and is_override(word) and not os.path.exists(word)

    if args.resume and is_no_path(args.file):
        args.file, args.overrides = None, [args.file, *args.overrides]
    if is_no_path(args.resume) and not any(args.resume in (run.id, run.record["name"]) for run in list_runs()[0]):
        args.overrides, args.resume = [*args.overrides, args.resume], True
    if args.file is None and args.resume:
        run = find_run(None if args.resume is True else args.resume)
        args.resume = run.folder
        if not run.record["parts"][0]["steps"]:  # a shell file
            from expcompile.runs.resume_plan import recorded_path

            args.file = recorded_path(run, "source")


def load_for_launch(args: argparse.Namespace) -> Experiment:
    try:
        return load_experiment(args, placeholders=args.dry_run or args.no_preflight, makes_job=True)
    except UsageError as error:
        if not (args.dry_run and args.resume and args.file):
            raise
        args.resume, args.forget = False, []
        experiment = load_experiment(args)
        say(f"warning: --resume would fail now: {error}")
        return experiment


def dry_run(experiment: Experiment, args: argparse.Namespace, jobs: Sequence[JobScript] = ()) -> int:
    plan, left = experiment.plan, experiment.plan.tasks
    if resume := experiment.resumes:
        from expcompile.runs.resume import left_to_run

        try:
            work = left_to_run(resume, plan)
        except (UsageError, SlurmError) as error:
            say(f"warning: --resume would fail now: {error}")
        else:
            if work is None:
                say(f"{resume.run.id} has already finished with these values")
                return print_result(args, "", [] if plan.kind == "sweep" else {"env": {}, "commands": []})
            left = list(work.waiting)
            for note in (*resume.notes, *work.notes):
                say(note)
    if plan.kind == "sweep":
        points = [{"id": unit.point_id, "values": unit.label} for unit in left] if args.json else []
        return print_result(args, point_lines(left), points)
    if plan.kind == "pipeline":
        command, steps = (
            "\n".join(line.text for line in pipeline_commands(plan, left)),
            {unit.launch_id for unit in left},
        )
        jobs = [job for job in jobs if any(step.id in steps for step in job.launch_plans)]
    else:
        command = experiment.command(write=False)
    notes = [f"# {' '.join(note.split())}" for note in plan.notes]
    requests = [" ".join(["# sbatch", *(directive(*option) for option in job.directives.items())]) for job in jobs]
    text = "\n".join(filter(None, [*notes, *requests, experiment.env_exports() if not notes else "", command]))
    return print_result(args, text, {"env": experiment.env(secrets=False), "commands": command.splitlines()})
