"""What would spoil a training under Lightning or the Transformers Trainer, often without an error from either.

Each check refuses only what it can read from the config and the source, and `launch.skip_checks` turns it off.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec

from expcompile.errors import ConfigError, Problem, bad_input
from expcompile.phrases import counted
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.process_layout import ProcessLayout
from expcompile.plan.pipeline.workers import WORKER
from expcompile.resolve.config import ResolvedConfig, framework_of
from expcompile.resolve.program_inputs import Received, Value, cli_setting, is_lightning_cli, trainer_setting, variable
from expcompile.source.modules import Module
from expcompile.yaml.nodes import dotted
from expcompile.yaml.words import Var, shown, word

CHECKPOINTS = "${EXPCOMPILE_RUN_DIR}/checkpoints"
_TRAINER_RESUMES = """Make the program go on from its last checkpoint:
  os.makedirs(trainer.args.output_dir, exist_ok=True)
  trainer.train(resume_from_checkpoint=transformers.trainer_utils.get_last_checkpoint(trainer.args.output_dir))"""

Change = tuple[str, Value, str]  # a trainer's argument, what it is, and what it should be


class Training:
    """`variable_names` are those of the variables that hold a sweep's values."""

    def __init__(self, config: ResolvedConfig, framework: str, variable_names: Iterable[str] = ()) -> None:
        self.config, self.framework = config, framework
        provided = {f"point:{name.removeprefix('point_')}": word(Var(name)) for name in variable_names}
        self.received = Received(config, provided | WORKER)

    def setting(self, name: str) -> list[Value]:
        return trainer_setting(self.received, self.framework, name)

    def surely(self, name: str, pattern: str) -> Value | None:
        """The setting, if each value that it may have fits the pattern."""
        values = self.setting(name)
        return values[0] if all(v.text is not None and re.fullmatch(pattern, v.text, re.I) for v in values) else None

    def starts(self) -> list[tuple[Module, ast.Call]]:
        """The calls that start a training."""
        if self.framework == "transformers":
            return self.received.calls(r"\.train\(", r"(?i).*trainer\w*\.train")
        return self.received.calls(r"\.fit\(", r"(?i).*trainer\w*\.fit|\.fit")

    def is_cli_fit(self) -> bool:
        return is_lightning_cli(self.received) and word("fit") in self.config.settings.launch.args

    def refusal(self, code: str, message: str, cause: str, changes: Sequence[Change], *advice: str) -> ConfigError:
        """`cause` is the setting to point at, where no value to change has a line."""
        config, meta = self.config, self.config.document.meta_path
        written = {}
        sentences = []
        for name, value, wanted in changes:
            place = f"{value.at.file}:{value.at.line}" if value.at else "the program"
            if not value.key and self.framework == "transformers":
                sentences.append(f"In {place}, pass `{name}={_as_python(wanted)}` to the training arguments.")
                continue
            if not value.key:
                sentences.append(f"In {place}, remove `{name}={value.text}`.")
                value = variable(self.received, self.framework, name)
            if value.key.startswith(("env.", "launch.")):
                path = [*meta, *value.key.split(".")]
            elif config.program.style == "none" or value.at == config.origins.get("launch.args", ()):
                dashes = "" if config.hydra else "--"
                sentences.append(f'In `launch.args`, give "{dashes}{value.key}={wanted}".')
                continue
            else:
                path = value.key.split(".")
            written[".".join(path)] = wanted
        sentences += ["Write in the file:", *(f"  {line}" for line in yaml_lines(written))] if written else []
        escape = f"If it is right as it is, set `launch.skip_checks: [{code}]`."
        at = next((value.at for _, value, _ in changes if value.at), config.at(cause, "launch"))
        return bad_input(code, message, at, "\n".join([*sentences, *advice, escape]))


def yaml_lines(values: Mapping[str, str]) -> Iterator[str]:
    """Dotted keys as nested ones. The values are ours, and need no quotes."""
    for head in dict.fromkeys(key.partition(".")[0] for key in values):
        inner = {key.partition(".")[2]: value for key, value in values.items() if key.startswith(f"{head}.")}
        yield f"{head}:" if inner else f"{head}: {values[head]}"
        yield from (f"  {line}" for line in yaml_lines(inner))


def _as_python(wanted: str) -> str:
    return "True" if wanted == "true" else re.sub(r"\$\{(\w+)\}(.*)", r'os.environ["\1"] + "\2"', wanted)


def training_of(config: ResolvedConfig, code: str, variable_names: Iterable[str] = ()) -> Training | None:
    """None if the check with this code does not apply."""
    framework = "" if code in config.settings.launch.skip_checks else framework_of(config)
    return Training(config, framework, variable_names) if framework else None


def separate_trainings(config: ResolvedConfig, layout: ProcessLayout) -> Iterator[Problem]:
    """Lightning counts its ranks by itself. Told of one device and one node, each rank trains alone."""
    training = training_of(config, "separate-trainings")
    if not training or training.framework == "transformers":
        return
    gpus = 0 if training.surely("accelerator", "cpu") else config.settings.launch.num_gpus
    nodes = {value: _count(value.text, 1) for value in training.setting("num_nodes")}
    devices = {value: _count(value.text, gpus or 1) for value in training.setting("devices")}
    totals = {a * b for a in nodes.values() for b in devices.values() if a and b}
    if layout.launcher != "srun" and not gpus and layout.processes in totals:
        return  # which is all that Lightning asks of torchrun
    faults, changes = [], []
    for name, counts, key, launched, noun in (
        ("num_nodes", nodes, "num_nodes", layout.nodes, "node"),
        ("devices", devices, "procs_per_node", layout.processes_per_node, "rank"),
    ):
        if not {None, launched} & set(counts.values()):
            value, count = next(iter(counts.items()))
            each = " on each node" * (name == "devices")
            faults.append(f"its `{name}` comes to {count}, but the job has {counted(launched, noun)}{each}")
            changes.append((name, value, f"${{{dotted((*config.document.meta_path, 'launch', key))}}}"))
    if faults:
        message = f"Lightning would not run one training: {'; '.join(faults)}"
        cause = "launch.num_nodes" if layout.nodes > 1 else "launch.num_gpus"
        yield from training.refusal("separate-trainings", message, cause, changes).problems


def joins_ranks_by_gpu(config: ResolvedConfig) -> bool:
    """Unless it is told to use CPUs, the Transformers Trainer joins its ranks only if it finds a GPU."""
    launch = config.settings.launch
    if launch.command or launch.device == "ascend" or "ACCELERATE_USE_CPU" in config.settings.env.vars:
        return False
    training = training_of(config, "separate-trainings")
    return bool(training and training.framework == "transformers" and not training.surely("use_cpu", "true|yes|1"))


def _count(text: str | None, automatic: int) -> int | None:
    if text in ("", "auto", "-1"):
        return automatic
    if text is None or not re.fullmatch(r"[\d\[\], ]+", text):
        return None
    return int(text) if text.isdecimal() else len(re.findall(r"\d+", text))


def resuming(launch_plan: LaunchPlan) -> Iterator[Problem]:
    """A requeued job that starts from the beginning never ends."""
    training, layout = training_of(launch_plan.config, "no-resume", launch_plan.variable_names), launch_plan.layout
    if training and training.framework == "lightning":
        # Lightning knows a Slurm job by SLURM_NTASKS, which sbatch sets only if it is given a count of tasks.
        has_tasks = layout.uses_srun or any(option.startswith("ntasks") for option in launch_plan.directives)
        yield from _lightning_resumes(
            training, layout.launcher == "srun" or (layout.launcher == "python" and has_tasks)
        )
    elif training and training.framework == "transformers":
        yield from _trainer_resumes(training)


def _lightning_resumes(training: Training, ranks_are_tasks: bool) -> Iterator[Problem]:
    received, fits = training.received, training.starts()
    starts = [
        value for module, call in fits for value in received.argument(module, call, "ckpt_path", 4) or [Value("")]
    ]
    if not fits and training.is_cli_fit():
        starts = [cli_setting(received, "ckpt_path")]
    if not starts or any(value.text is None for value in starts) or received.mentions("OnExceptionCheckpoint"):
        return
    changes: list[Change] = []
    advice = []
    if any(re.search(r"(^hpc|^last|last\.ckpt)$", value.text or "") for value in starts):
        folders = [("dirpath", received[key]) for key in received.keys(r"(.*\.)?dirpath")]
        folders += [("default_root_dir", value) for value in training.setting("default_root_dir") if not folders]
        changes += [(name, value, CHECKPOINTS) for name, value in folders if "${now:" in (value.text or "")]
        saves = {received[key].text for key in received.keys(r"(.*\.)?save_last")} - {"", "false", "False"}
        if {value.text for value in starts} == {"last"} and received.is_complete:
            if not (saves or received.mentions("save_last")):
                advice.append("Give ModelCheckpoint `save_last: true`; nothing else writes `last`.")
            is_named = any(name == "dirpath" and value.text != "" for name, value in folders)
            if not (is_named or received.mentions(r"dirpath|\bversion *=") or training.surely("logger", "false")):
                advice.append(f"Give ModelCheckpoint `dirpath: {CHECKPOINTS}`, or each start looks in a new folder.")
    elif all(value.text for value in starts):
        advice.append(f"Load `{starts[0].text}` in the program, and make `ckpt_path` null or `last`.")
    else:
        # Only with a Slurm task for each rank does Lightning save on the signal. It saves in its root folder.
        if not ranks_are_tasks:
            changes.append(("launcher", Value("", "launch.launcher"), "srun"))
        if root := training.surely("default_root_dir", r"|.*\$\{now:.*"):
            changes.append(("default_root_dir", root, CHECKPOINTS))
    # These loggers keep one folder for all the starts of a job, and the CLI will not replace its config.yaml there.
    same_folder = "false" + "||true" * any(map(find_spec, ("tensorboard", "tensorboardX")))
    is_unguarded = is_lightning_cli(received) and not received.mentions("overwrite|save_config_callback")
    if is_unguarded and not received.keys(r"(fit\.)?trainer\.logger\..*") and training.surely("logger", same_folder):
        advice.append('Give LightningCLI `save_config_kwargs={"overwrite": True}`, or it refuses to start again.')
    if changes or advice:
        message = "when the job is requeued, Lightning would not go on from its checkpoint"
        yield from training.refusal("no-resume", message, "launch.requeue", changes, *advice).problems


def _trainer_resumes(training: Training) -> Iterator[Problem]:
    received, trains = training.received, training.starts()
    if not trains:
        return
    starts = [v for m, call in trains for v in received.argument(m, call, "resume_from_checkpoint", 0) or [Value("")]]
    # A path on the command line is the same at each restart.
    is_fixed = all(value.text is not None and (value.key or value.text != "True") for value in starts)
    changes: list[Change] = []
    if training.surely("save_strategy", "no|false") and (jit := training.surely("enable_jit_checkpoint", "|false")):
        changes.append(("enable_jit_checkpoint", jit, "true"))
    if folder := training.surely("output_dir", r".*\$\{now:.*"):
        changes.append(("output_dir", folder, CHECKPOINTS))
    if (overwrite := received["overwrite_output_dir"]).text in ("true", "True"):
        changes.append(("overwrite_output_dir", overwrite, "false"))
    if changes or is_fixed:
        message = "when the job is requeued, the Trainer would not go on from its checkpoint"
        advice = [_TRAINER_RESUMES] if is_fixed else []
        yield from training.refusal("no-resume", message, "launch.requeue", changes, *advice).problems


def checkpoint_folders(training: Training, is_packed: bool = False) -> list[Change]:
    """Those that the config or the source names, each as a path in which variables stay as `${NAME}`."""
    received, config = training.received, training.config
    if training.framework == "transformers":
        saves = not training.surely("save_strategy", "no|false") or received.mentions(
            r"\.save_|push_to_hub|output_dir\b"
        )
        values = training.setting("output_dir") if saves else []
        folder = values[0] if len(values) == 1 else Value(None)
        found = [("output_dir", folder._replace(text="trainer_output") if folder.text == "" else folder)]
    else:
        found = [("dirpath", received[key]) for key in received.keys(r"(.*\.)?dirpath")]
        # Each job has a `version_N` of its own there, but the checkpoint of a requeue lies beside those.
        if training.framework == "lightning" and (config.settings.launch.requeue or is_packed):
            found += [("default_root_dir", value) for value in training.setting("default_root_dir")[:1]]
    # Before 1.2, and on request, Hydra runs the app in its output folder.
    moves = config.hydra and (
        not received.mentions(r"version_base *= *(None|['\"]1\.[2-9])") or received.keys(r".*\.chdir")
    )
    variables = {name: shown(value or ()) for name, value in config.settings.env.vars.items()}
    folders = []
    for name, value in found:
        text = re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], match[0]), value.text or "")
        is_relative = not text.startswith(("/", "${", "~")) and "://" not in text
        if text and not (moves and is_relative) and not re.search(r"\$\{(?!now:)[\w.]+:", text):
            path = os.path.join(shown(config.program.workdir), text) if is_relative else text
            folders.append((name, value._replace(text=path), CHECKPOINTS))
    return folders
