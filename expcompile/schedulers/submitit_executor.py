"""A submitit executor with an experiment's resources and environment, for Python functions."""

import math
import os
import re
import sys
from typing import Any

import submitit
from submitit.core.utils import DelayedSubmission

from expcompile.files import make_ignored, write_atomic
from expcompile.permissions import closed_for
from expcompile.plan.fingerprint import fingerprint_of
from expcompile.plan.launch.directives import GPU_OPTIONS, folder_name
from expcompile.plan.launch.environment import MASKS
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.script.quoting import quote
from expcompile.script.scripts import render_environment
from expcompile.settings.sbatch_options import seconds
from expcompile.snapshot import store
from expcompile.yaml.words import expanded, word

Parameters = dict[str, Any]

_LEFT_TO_SUBMITIT = ("output", "error", "open_mode", "signal", "array")
_GPUS = {"num_gpus", *(option.replace("-", "_") for option in GPU_OPTIONS)}
# Slurm takes one of each group, so a later one replaces the file's.
_ALTERNATIVES = (
    _GPUS,
    {"mem", "mem_per_cpu", "mem_per_gpu"},
    {"cpus_per_task", "cpus_per_gpu"},
    {"ntasks", "ntasks_per_node", "ntasks_per_gpu"},
    {"requeue", "no_requeue"},
)
_GPU_GRES = re.compile(r"(gres/)?(gpu|dcu|npu)(:[^:]*[^:\d][^:]*)?(?=(:\d+)?$)")

_ENTER = """\
_callers_folder=$PWD # where the function's module may lie
if [[ -f ${{EXPCOMPILE_FUNCTION_CODE-}}/.expcompile/task.sh ]]; then
    fail() {{ printf 'expcompile: %s\\n' "$2" >&2; exit "$1"; }}
    source "$EXPCOMPILE_FUNCTION_CODE/.expcompile/task.sh"
    EXPCOMPILE_UNHOOKED={} read_as_submitted "$EXPCOMPILE_FUNCTION_CODE"
fi
"""
_LAUNCH = """\
[[ $_callers_folder -ef . ]] || export PYTHONPATH=$_callers_folder${PYTHONPATH:+:$PYTHONPATH}
if [[ -n ${EXPCOMPILE_FUNCTION_CODE-} ]]; then
    [[ -d $EXPCOMPILE_FUNCTION_CODE ]] || fail 3 "the copy of the code is gone: $EXPCOMPILE_FUNCTION_CODE"
    export PYTHONPATH=$EXPCOMPILE_FUNCTION_CODE/.expcompile${PYTHONPATH:+:$PYTHONPATH}
fi
exec "$@"
"""


class ExperimentExecutor(submitit.AutoExecutor):
    """What `update_parameters` is given lies over the file's values."""

    def __init__(self, folder: str, cluster: str, plan: Plan, command: list[str]) -> None:
        requeue = plan.config.settings.launch.requeue
        limits: Parameters = {"slurm_max_num_timeout": requeue.max_restarts} if requeue else {}
        super().__init__(folder, cluster=cluster, **limits)
        self._plan, self._command, self._copy = plan, command, ""
        self._given: Parameters = {}
        self._lay_over_file()

    def _internal_update_parameters(self, **kwargs: Any) -> None:
        self._executor.parameters = dict(self._given)
        try:
            super()._internal_update_parameters(**kwargs)
            self._given = self._executor.parameters
        finally:
            self._lay_over_file()

    def _internal_process_submissions(self, delayed_submissions: list[DelayedSubmission]) -> list[submitit.Job[Any]]:
        """Each call gets the code as it is now, since a notebook keeps one executor through many edits."""
        if self._plan.config.settings.launch.snapshot is not False:
            given = (item for one in delayed_submissions for item in (one.function, *one.args))
            modules = {sys.modules.get(getattr(item, "__module__", "")) for item in given}
            files = {str(getattr(module, "__file__", "")) for module in modules}
            self._copy = store.for_functions(self._plan, [os.path.dirname(file) for file in files if _is_own(file)])
            self._lay_over_file()
        return super()._internal_process_submissions(delayed_submissions)

    def _lay_over_file(self) -> None:
        launch_plan, command = (
            self._plan.launch_plans[0],
            ["env", f"EXPCOMPILE_FUNCTION_CODE={self._copy}", *self._command],
        )
        limit = seconds(str(launch_plan.directives.get("time", ""))) or math.inf
        minutes = math.ceil(min(limit / 60, 525_600))
        if self.cluster == "slurm":
            options: Parameters = {name.replace("-", "_"): value for name, value in launch_plan.directives.items()}
            if requeue := launch_plan.config.settings.launch.requeue:
                options["signal_delay_s"] = requeue.signal_before
            parameters = _slurm_parameters(options | {"time": minutes}, self._given)
        else:
            launch, layout = launch_plan.config.settings.launch, launch_plan.layout
            parameters = {"timeout_min": minutes, "gpus_per_node": launch.num_gpus}
            parameters |= {"nodes": layout.nodes, "tasks_per_node": layout.tasks_per_node} | self._given
            self._executor._internal_update_parameters(**parameters)  # which refuses several nodes
            command = ["env", *_masks(launch_plan, parameters["gpus_per_node"]), *command]
        self.parameters = self._executor.parameters = parameters
        self._executor.python = " ".join(map(quote, command))  # type: ignore[attr-defined]


def _is_own(file: str) -> bool:
    """Not the standard library, nor an installed package."""
    return os.path.isabs(file) and not re.search(r"/lib\w*/python[\d.]*t?/", file)


def _slurm_parameters(options: Parameters, given: Parameters) -> Parameters:
    given = dict(given)
    additional = {name.replace("-", "_"): value for name, value in given.pop("additional_parameters", {}).items()}
    later = given | additional
    gres = str(options.get("gres", "")).split(",")
    own_gpus = next(filter(None, map(_GPU_GRES.match, gres)), None)
    replaced = {*later, *_LEFT_TO_SUBMITIT}.union(*(group for group in _ALTERNATIVES if group & later.keys()))
    if any(map(_GPU_GRES.match, str(later.get("gres", "")).split(","))):
        replaced |= _GPUS
    elif own_gpus:
        others = [later["gres"]] if "gres" in later else [item for item in gres if not _GPU_GRES.match(item)]
        if not _GPUS & later.keys():
            others.insert(0, own_gpus.string)
        elif own_gpus[0] != "gpu" and given.get("gpus_per_node"):  # the kind of GPU stays
            others.insert(0, f"{own_gpus[0]}:{given.pop('gpus_per_node')}")
        additional.pop("gres", None)
        given["gres"] = ",".join(others) or None

    named = submitit.SlurmExecutor._valid_parameters()
    kept = {name: value for name, value in options.items() if name not in replaced}
    kept |= {name: int(kept[name]) for name in ("nodes", "ntasks_per_node") if name in kept}
    parameters = {"wckey": None} | {name: value for name, value in kept.items() if name in named} | given
    parameters["additional_parameters"] = {name: kept[name] for name in kept if name not in named} | additional
    if cpus := (parameters | additional).get("cpus_per_task"):  # from 22.05 to 23.11 srun does not inherit this
        parameters["srun_args"] = [f"--cpus-per-task={cpus}", *given.get("srun_args", ())]
    return parameters


def _masks(launch_plan: LaunchPlan, count: int) -> list[str]:
    """submitit would take the machine's first GPUs, even those that the caller's mask hides."""
    launch = launch_plan.config.settings.launch
    mask = MASKS.get(launch.device, MASKS["cuda"])
    is_within_rocr = mask != MASKS["cuda"] and "ROCR_VISIBLE_DEVICES" in os.environ
    callers = os.environ.get(mask, None if is_within_rocr else os.environ.get(MASKS["cuda"]))
    devices = callers.split(",") if callers is not None else list(map(str, launch.local.gpu_ids or range(count)))
    return [f"{name}={','.join(devices[:count])}" for name in sorted({mask, MASKS["cuda"]})]


def make_executor(plan: Plan, where: str, folder: str | None, templates: str | None) -> submitit.AutoExecutor:
    launch_plan = plan.launch_plans[0]
    config, environment = launch_plan.config, launch_plan.environment
    folder = folder or os.path.join(config.output_dir, ".submitit", folder_name(config.settings.name))
    # The number of GPUs can still change, and with it their mask.
    exports = [pair for pair in environment.exports if pair != (environment.mask, environment.default_mask)]
    text = render_environment(launch_plan._replace(environment=environment._replace(exports=exports)), templates)
    text = _ENTER.format(store.unhooked_reads(plan)) + text + _LAUNCH
    script = os.path.join(config.output_dir, ".submitit", f"environment-{fingerprint_of(text)}.sh")
    make_ignored(config.output_dir)
    write_atomic(script, text, 0o666 & ~closed_for([config], os.path.dirname(script)))

    python = config.settings.launch.python
    if python == word("python") and not any(item.kind != "code" for item in environment.set_up):
        python = word(sys.executable)  # the function was pickled by this one
    return ExperimentExecutor(folder, where, plan, ["bash", script, expanded(python)])
