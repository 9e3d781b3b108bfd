"""Loading an experiment, printing what it compiles to, and starting it."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

# First, and not ten imports deep: there Python 3.11 maps and unmaps its stack hundreds of times, which takes 5 ms.
import yaml  # noqa: F401

from expcompile.errors import ConfigError, OverLimitError, PreflightError, Problem, UsageError, warning
from expcompile.lint.skipping import kept
from expcompile.plan.launch.environment import plan_environment
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.planner import make_plan, slurm_job_scripts
from expcompile.settings import experiment_file
from expcompile.settings.secrets import by_reference, is_secret
from expcompile.yaml.nodes import from_python
from expcompile.yaml.words import expanded, shown

if TYPE_CHECKING:
    import submitit

    from expcompile.api.dry_run import DryRun
    from expcompile.api.run import Run
    from expcompile.runs.resume_plan import Resume
    from expcompile.schedulers.submitit_jobs import RunJob
    from expcompile.script.previews import StageSummary

StrPath = str | os.PathLike[str]
# The arguments of `make_plan`
_Given = tuple[experiment_file.Document, Sequence[str], bool, str | None, str | None, bool]


def load(
    source: StrPath | Mapping[str, Any] | None,
    overrides: Sequence[str] | None = None,
    site: str | None = None,
    *,
    text: str | bytes | None = None,
    templates: StrPath | None = None,
    multirun: bool = False,
    from_stage: str | None = None,
    only_stage: str | None = None,
    force: bool = False,
    serial: bool = False,
    resume: bool | StrPath = False,
    forget: Sequence[str] = (),
    skip_checks: Sequence[str] = (),
    on: str | None = None,
    send: Sequence[StrPath] = (),
) -> Experiment:
    """Compiles an experiment file, or a mapping of the same shape.

    With `text`, that is compiled as if it were saved at `source`. With `multirun`, overrides that have several
    values are swept. `from_stage`, `only_stage`, `force`, `serial`, `resume` and `forget` are the command line's flags.
    With `resume`, a `source` of None stands for the run's own file. `skip_checks` names checks to turn off.
    With `on`, it is compiled and started on that ssh host; `send` names files to send there beside the code.
    """
    if isinstance(overrides, str):
        raise UsageError(f"`overrides` is a list of strings: [{overrides!r}]")
    if overrides and isinstance(overrides, Mapping):
        raise UsageError(f"`overrides` is a list of strings: {[f'{k}={v}' for k, v in overrides.items()]}")
    if forget and not resume:
        raise UsageError("--forget leaves out an override of an earlier run, so it needs --resume")
    if (on := getattr(resume, "host", None) if on is None else on) is not None:
        from expcompile.remote.experiment import RemoteExperiment

        there: dict[str, Any] = {"source": source, "overrides": overrides, "site": site, "text": text}
        there |= {"multirun": multirun, "from_stage": from_stage, "only_stage": only_stage, "force": force}
        there |= {
            "serial": serial,
            "resume": resume,
            "forget": forget,
            "skip_checks": skip_checks,
            "templates": templates,
        }
        return RemoteExperiment(on, {"load": {**there, "templates": templates}}, send)
    if source is None:
        from expcompile.runs.resume_plan import own_file

        resume, found = own_file(resume if isinstance(resume, bool) else os.fspath(resume))
    elif isinstance(source, Mapping):
        found = experiment_file.from_mapping(source)
    elif text is None:
        found = experiment_file.from_file(os.fspath(source))
    else:
        found = experiment_file.from_bytes(text.encode() if isinstance(text, str) else text, os.fspath(source))
    if serial:
        found = found.with_meta(("launch", "local", "serial"), from_python(True, found.meta.at))
    overrides = (*map(by_reference, overrides or ()), *found.skipping(skip_checks))
    given = (found._replace(site=site), overrides, multirun, from_stage, only_stage, force)
    if resume:
        return _resumed(resume, given, _path(templates), forget)
    experiment = Experiment(make_plan(*given), _path(templates))
    experiment._given = given
    return experiment


def _resumed(resume: bool | StrPath, given: _Given, templates: str | None, forget: Sequence[str] = ()) -> Experiment:
    from expcompile.runs.resume_plan import earlier_run, resumed_plan

    run = earlier_run(resume if isinstance(resume, bool) else os.fspath(resume), given[0], lambda: make_plan(*given))
    plan, resumes = resumed_plan(run, forget, *given)
    if not run.record.source:
        from expcompile.runs import hydra_batches

        if hydra_batches.is_batch(run):
            if hydra_batches.starts_clean(resumes, plan):
                plan, resumes = resumed_plan(run, forget, given[0], [*given[1], hydra_batches.new_time()], *given[2:])
            else:
                hydra_batches.require_same_configs(run)
            plan = plan._replace(config_folders=hydra_batches.config_folders(run))
    experiment = Experiment(plan, templates or run.moved_path(run.record.templates) or None)
    experiment._given, experiment._forget, experiment.resumes = given, forget, resumes
    return experiment


def _path(path: StrPath | None) -> str | None:
    return os.fspath(path) if path else None


def _to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


class Experiment:
    """A compiled experiment. Of a sweep, `command`, `env` and `hydra_config` show the first point."""

    def __init__(self, plan: Plan, templates: str | None = None) -> None:
        self.plan, self.templates = plan, templates
        self.notify: Callable[[str], None] = _to_stderr
        self.resumes: Resume | None = None
        self._given: _Given | None = None
        self._forget: Sequence[str] = ()
        self._has_checks = True

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r} ({self.kind})>"

    @property
    def name(self) -> str:
        """The file's `name`."""
        return self.plan.config.settings.name

    @property
    def kind(self) -> str:
        """`single`, `sweep`, `pipeline`, or `study` for a pipeline that is swept."""
        return self.plan.kind

    @property
    def warnings(self) -> list[Problem]:
        """What is likely a mistake, but does not stop the experiment."""
        return [*self.plan.warnings, *self.plan.placeholders]

    @property
    def placeholders(self) -> list[Problem]:
        """The warnings about values that are still to be filled in. Preflight makes them errors."""
        return self.plan.placeholders

    @property
    def notes(self) -> tuple[str, ...]:
        """A pipeline's stages and resources, as lines to print."""
        return self.plan.notes

    @property
    def hydra_overrides(self) -> bool | None:
        """Whether a Hydra app gets overrides on its command line, beside its config. None for any other program."""
        hydra = self._launch_plan.config.hydra
        return bool(hydra.changes) if hydra else None

    @property
    def _launch_plan(self) -> LaunchPlan:
        if not self.plan.stages:
            return self.plan.launch_plans[0]
        whole = self.plan.config
        return self.plan.launch_plans[0]._replace(config=whole, environment=plan_environment(whole), sweep_variables={})

    def command(self, hydra_config: StrPath | None = None, *, write: bool = True) -> str:
        """The launch command. Unless a config's path is given, the content is written so that it runs as it is."""
        from expcompile.script import previews

        if self.plan.stages:
            plan = self.plan.study.plain() if self.plan.study else self.plan
            commands = list(previews.pipeline_commands(plan, plan.tasks))
        else:
            values = previews.sample_values(self.plan, self._launch_plan)
            commands = [previews.standalone_command(self.plan, self._launch_plan, values, _path(hydra_config))]
        if write:
            self._write({path: text for command in commands for path, text in command.files.items()})
        return "\n".join(command.text for command in commands)

    def hydra_config(self, *, compose: bool = False, resolve: bool = False) -> str:
        """The content. `compose` gives what a Hydra app will get; `resolve` fills in what it can."""
        from expcompile.script import previews

        return previews.content(self.plan, self._launch_plan, compose, resolve)

    def env(self, *, secrets: bool = True) -> dict[str, str]:
        """The variables that the job exports. One that is not set here stays as `${NAME}`.

        Without `secrets`, so does a token or password.
        """
        from expcompile.script import previews

        given = {name: value for name, value in os.environ.items() if secrets or not is_secret(name, suspect=True)}
        result: dict[str, str] = {}
        for name, value in previews.exports(self.plan, self._launch_plan):
            result[name] = expanded(value, {**given, **result})
        return result

    def env_exports(self) -> str:
        """The same as `export` lines."""
        from expcompile.script import previews

        return previews.export_lines(self.plan, self._launch_plan)

    def env_set_up(self) -> dict[str, Any]:
        """The `conda_env` that the job activates, or None, and the `modules` that it loads."""
        env = self.plan.config.settings.env
        return {"conda_env": shown(env.conda_env) if env.conda_env else None, "modules": env.modules}

    def env_args(self) -> str:
        """The same in one line, with `-` for no conda environment."""
        from expcompile.script import previews

        return previews.env_args(self._launch_plan)

    def slurm(self) -> dict[str, str]:
        """The main values of the Slurm request, such as `NODES` and `TIME`."""
        from expcompile.script import previews

        script = slurm_job_scripts(self.plan, chained=False)[0]
        return previews.slurm_values(script.directives, script.gpus)

    def slurm_lines(self) -> str:
        """The same as `KEY=value` lines for the shell."""
        from expcompile.script import previews

        return previews.assignments(self.slurm())

    def gpu_hours(self) -> float | None:
        """The most that it can use on Slurm, restarts aside; None if it has no time limit."""
        return self.plan.gpu_hours()

    def setting(self, name: str) -> str:
        """The value in force of a meta key such as `launch.num_gpus`, as text; empty if it has none."""
        from expcompile.script import previews

        return previews.setting(self._launch_plan, name)

    def data_files(self) -> list[str]:
        """The paths that preflight checks, with `${NAME}` left for the job."""
        from expcompile.script import previews

        return previews.data_files(self.plan)

    def points(self) -> dict[str, str]:
        """A sweep's points: each id, with its values as `key=value` words."""
        if self.plan.study:
            return self.plan.study.labels
        return {task.point_id: task.label for task in self.plan.tasks} if self.plan.is_swept else {}

    def stages(self) -> list[StageSummary]:
        """A pipeline's stages, each with its `name`, `launcher`, `nodes`, `gpus` and `workers`."""
        from expcompile.script import previews

        return [
            previews.StageSummary(
                one.stage.name, one.layout.launcher, one.layout.nodes, one.gpus, one.stage.workers or 0
            )
            for one in {one.stage.name: one for one in self.plan.stages if one.stage}.values()
            if one.stage
        ]

    def sbatch_warnings(self) -> list[Problem]:
        """What matters only when the script is printed and then given to sbatch by hand."""
        found = []
        for option in ("output", "error"):
            folder = os.path.dirname(str(self.plan.launch_plans[0].directives.get(option, "")))
            if folder and "%" not in folder and not os.path.isdir(folder):
                fix = "Create it first: Slurm fails a job whose log it cannot open, and leaves no message."
                at = self.plan.config.at(f"slurm.{option}")
                found.append(warning("log-folder", f"the folder {folder} is missing", at, fix))
        if self.plan.stages:
            from expcompile.plan.pipeline.allocation import ignored_in_one_allocation

            found += ignored_in_one_allocation(self.plan)
        if any(launch_plan.config.settings.env.uv for launch_plan in self.plan.launch_plans):
            from expcompile.runs.uv_environment import unbuilt_warnings

            found += unbuilt_warnings(self.plan)
        return kept(found, self.plan.config)

    def sbatch(self) -> str:
        """One self-contained script for Slurm."""
        scripts = self.sbatch_files()
        if len(scripts) > 1:
            why = "they differ in resources, or do not fit one job array"
            raise UsageError(f"this sweep needs {len(scripts) - 1} scripts: {why}. Use `submit`, or `sbatch -o DIR`.")
        return scripts["submit.sh"]

    def sbatch_files(self, *, write: bool = True) -> dict[str, str]:
        """As many scripts as Slurm needs, by name; with several, `submit_all.sh` queues them.

        Without `write`, a snapshot is not taken, so the scripts are only a preview.
        """
        from expcompile.script.scripts import slurm_scripts

        return slurm_scripts(self._printed(write), self.templates)

    def script(self) -> str:
        """One self-contained script for a machine without Slurm."""
        return self._local_files(beside=False, write=True)["script.sh"]

    def script_files(self, *, write: bool = True) -> dict[str, str]:
        """The same by name, with a sweep's dispatcher as `gpu_utility.sh`."""
        return self._local_files(beside=self.plan.is_swept, write=write)

    def _local_files(self, beside: bool, write: bool) -> dict[str, str]:
        from expcompile.script.scripts import local_files

        return local_files(self._printed(write), self.templates, beside)

    def _printed(self, write: bool) -> Plan:
        """A printed script runs in place, unless the file asks for a snapshot, or `--on` keeps changing that place."""
        wanted = self.plan.config.settings.launch.snapshot
        if not ("EXPCOMPILE_COPY" in os.environ if wanted is None else wanted):
            return self.plan
        from expcompile.snapshot import store

        return store.for_script(self.plan, write)

    def _write(self, files: Mapping[Path, str]) -> None:
        """What a printed command refers to."""
        if files:
            from expcompile.files import make_ignored, write_atomic
            from expcompile.permissions import closed_for

            with contextlib.suppress(OSError):  # writing says why
                make_ignored(self.plan.config.output_dir)
            for path, text in files.items():
                write_atomic(path, text, 0o666 & ~closed_for([self.plan.config], str(path.parent)))

    def without_checks(self) -> Experiment:
        """The same experiment, with no preflight in its scripts."""
        launch_plans = [one._replace(checks=[]) for one in self.plan.launch_plans]
        unchecked = Experiment(self.plan._replace(launch_plans=launch_plans), self.templates)
        unchecked.notify, unchecked.resumes, unchecked._given = self.notify, self.resumes, self._given
        unchecked._has_checks, unchecked._forget = False, self._forget
        return unchecked

    def preflight(self, *, on_slurm: bool | None = None, after: bool = False) -> list[Problem]:
        """What the checks that can be made here find. Any error among them would stop `submit`.

        With `after`, the job waits for another run, which may yet write its inputs.
        """
        from expcompile.runs.preflight import before_launch

        return before_launch(self.plan, self.templates, self.notify, on_slurm, after)

    def dry_run(self, cluster: str | None = None, *, rehearse: bool | None = None) -> DryRun:
        """What `start` would run, as `text` and as `data` for JSON. It creates nothing."""
        from expcompile.api.dry_run import dry_run
        from expcompile.schedulers import scheduler_named

        self._ask_program(self._has_checks)
        return dry_run(self, scheduler_named(cluster).has_queue, rehearse)

    def start(
        self,
        cluster: str | None = None,
        *,
        preflight: bool = True,
        live: bool = True,
        resume: bool | StrPath = False,
        after: Sequence[StrPath] | StrPath = (),
        attached: bool = False,
        rehearse: bool | None = None,
    ) -> Run:
        """What `submit` does, giving a `Run` instead of a submitit job. `rehearse` beats `launch.rehearsal`."""
        from expcompile.api.run import Run
        from expcompile.runs import control, submission
        from expcompile.runs.lookup import find_run
        from expcompile.runs.preflight import build_environments
        from expcompile.schedulers import StartOptions, scheduler_named

        if resume and self._given and not (resume is True and self.resumes):
            again = _resumed(resume, self._given, self.templates, self._forget)
            again.notify = self.notify
            again = again if self._has_checks else again.without_checks()
            return again.start(
                cluster, preflight=preflight, live=live, after=after, attached=attached, rehearse=rehearse
            )
        if resume and not self.resumes:
            raise UsageError("only an experiment that `load` gave can resume a run")
        if any(one.config.unsure for one in self.plan.launch_plans) or self.plan.config.document.answers:
            build_environments(self.plan, self.notify)
            self._ask_program(preflight and self._has_checks)
        for note in self.resumes.notes if self.resumes else ():
            self.notify(f"expcompile: {note}")
        scheduler, plan = scheduler_named(cluster), (self if preflight else self.without_checks()).plan
        earlier = [after] if isinstance(after, str | os.PathLike) else after
        if earlier and not scheduler.has_queue:
            raise UsageError("`after` needs Slurm; for a local run, wait for the other one first")
        if scheduler.has_queue:
            scheduler.job_scripts(plan)  # a broken rule of the site is a bad file, whatever preflight finds
        before = [find_run(os.fspath(name)) for name in earlier]
        needs = [job for run in before for job in control.dependencies(run)]
        if self.resumes and not before:
            needs = control.awaited_jobs(self.resumes.run)
            if needs and not scheduler.has_queue:
                raise UsageError(f"{self.resumes.run.id} is to start after job {needs[0]}, which has not ended")
        build_environments(plan, self.notify)
        if preflight:
            asks = live and scheduler.has_queue and not self._has_finished()
            is_dry = self._has_checks and (scheduler.has_queue or bool(plan.table_rows))  # a single run fails at once
            self.raise_for_preflight(asks, on_slurm=scheduler.has_queue, after=bool(needs), dry_start=is_dry)
        plan = plan._replace(imported=self.plan.imported)
        plan = plan._replace(remembered={**plan.remembered, "after_runs": [run.folder for run in before]})
        said: set[str] = set()

        def notify_once(message: str) -> None:
            if message not in said:
                said.add(message)
                self.notify(f"expcompile: {message}")

        compiled = submission.compile_run(plan, scheduler, self.templates)
        options = StartOptions(notify_once, needs, attached)
        if rehearse or (rehearse is None and (plan.config.settings.launch.rehearsal or self.resumes)):
            from expcompile.api.rehearsal import rehearsal_for

            options = options._replace(rehearsal=rehearsal_for(self, plan, scheduler, rehearse, live and preflight))
        return Run(submission.start(compiled, scheduler, options, self.resumes))

    def _ask_program(self, may_ask: bool) -> None:
        """Compiles again with what only the program can tell. Only then is it known which `false` is left out."""
        before, document = self.warnings, self.plan.config.document
        if may_ask and self._given and (document.answers or any(one.config.unsure for one in self.plan.launch_plans)):
            from expcompile.dry_start.answers import ask

            if (answers := ask(self.plan)) != document.answers:
                self._given = given = (self._given[0]._replace(answers=answers), *self._given[1:])
                if self.resumes:
                    again = _resumed(self.resumes.run.folder, given, self.templates, self._forget)
                    self.plan, self.resumes = again.plan, again.resumes
                else:
                    self.plan = make_plan(*given)
        for problem in self.warnings:
            if problem not in before or problem.code == "unknown-switch":
                self.notify(str(problem))

    def _has_finished(self) -> bool:
        if self.resumes is None:
            return False
        from expcompile.runs.resume import has_finished

        return has_finished(self.resumes, self.plan)

    def raise_for_preflight(
        self, live: bool = False, *, on_slurm: bool | None = None, after: bool = False, dry_start: bool = False
    ) -> None:
        """Raises `PreflightError` if a check fails. With `live`, it also asks the cluster whether the request fits.

        With `dry_start`, it also loads the program in the job's environment, as `submit` does.
        """
        problems = self.preflight(on_slurm=on_slurm, after=after)
        if dry_start:
            from expcompile.api.dry_start import dry_start_problems

            problems += dry_start_problems(self, problems, after)
        self._raise_errors(problems, PreflightError)
        if live:
            from expcompile.schedulers.slurm.live_check import check_live

            found = check_live(self.plan)
            self._raise_errors(found.problems, OverLimitError)
            for note in found.notes:
                self.notify(f"expcompile: {note}")

    def _raise_errors(self, problems: list[Problem], kind: type[ConfigError]) -> None:
        problems = kept(problems, self.plan.config)
        for problem in (problem for problem in problems if problem.severity == "warning"):
            self.notify(problem.named())
        if errors := [problem for problem in problems if problem.severity == "error"]:
            raise kind(*errors)

    def submit(self, cluster: str | None = None, **options: Any) -> RunJob:
        """Starts the experiment and returns at once. `cluster` is `slurm`, or `local`; by default Slurm if it is here.

        The options are `preflight`, `live`, `resume`, `after` and `rehearse`, as for the command line's `submit`. The
        job's `result()` is 0, the program's exit status; any other raises, with the end of the log.
        """
        return self.start(cluster, **options).job()

    def submit_sweep(self, cluster: str | None = None, **options: Any) -> list[RunJob]:
        """As `submit`, with a job for each point."""
        return self.start(cluster, **options).point_jobs()

    def executor(self, cluster: str | None = None, folder: StrPath | None = None) -> submitit.AutoExecutor:
        """A submitit executor with this file's resources and environment, for Python functions."""
        from expcompile.runs.preflight import build_environments
        from expcompile.schedulers import scheduler_named
        from expcompile.schedulers.submitit_executor import make_executor

        if self.plan.table_rows:
            raise UsageError(f"a {self.kind} has no one set of resources; load the file without it")
        build_environments(self.plan, self.notify)
        return make_executor(self.plan, scheduler_named(cluster).name, _path(folder), self.templates)
