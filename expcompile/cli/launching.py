"""What `run` and `submit` have in common."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from expcompile.api import Experiment
from expcompile.cli.loading import add_experiment, is_override, load_experiment, print_result
from expcompile.cli.watching import say
from expcompile.errors import SlurmError, UsageError
from expcompile.plan.plan import Part
from expcompile.render.listing import pipeline_commands, point_lines
from expcompile.render.quoting import directive
from expcompile.runs.resuming import foresee


def add_launch(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)
    parser.add_argument("--dry-run", action="store_true", help="print what would run, and create nothing")
    parser.add_argument("--no-preflight", action="store_true", help="skip every check, here and in the job")
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="RUN",
        help="compile into an earlier run, by default the latest of this name, and skip what it finished",
    )


def settle_resume(args: argparse.Namespace) -> None:
    """argparse takes an override that follows a bare `--resume` for the run's name."""
    if isinstance(args.resume, str) and is_override(args.resume):
        args.overrides, args.resume = [*args.overrides, args.resume], True


def load_for_launch(args: argparse.Namespace) -> Experiment:
    return load_experiment(args, placeholders=args.dry_run or args.no_preflight, makes_job=True)


def dry_run(experiment: Experiment, args: argparse.Namespace, jobs: Sequence[Part] = ()) -> int:
    plan, units = experiment.plan, experiment.plan.units
    try:
        run, left = foresee(plan, args.resume) if args.resume else (None, units)
    except (UsageError, SlurmError) as error:
        say(f"warning: --resume would fail now: {error}")
        run, left = None, units
    if left is None:
        say(f"{run and run.id} has already finished with these values")
        return print_result(args, "", [] if plan.kind == "sweep" else {"env": {}, "commands": []})
    if plan.kind == "sweep":
        points = [{"id": unit.point_id, "values": unit.label} for unit in left] if args.json else []
        return print_result(args, point_lines(left), points)
    if plan.kind == "pipeline":
        command, steps = "\n".join(line.text for line in pipeline_commands(plan, left)), {unit.step for unit in left}
        jobs = [job for job in jobs if any(step.id in steps for step in job.steps)]
    else:
        command = experiment.command(write=False)
    notes = [f"# {' '.join(note.split())}" for note in plan.notes]
    requests = [" ".join(["# sbatch", *(directive(*option) for option in job.directives.items())]) for job in jobs]
    text = "\n".join(filter(None, [*notes, *requests, experiment.env_exports() if not notes else "", command]))
    return print_result(args, text, {"env": experiment.env(secrets=False), "commands": command.splitlines()})
