"""Every problem code, and what it means. A code keeps its meaning from release to release."""

from functools import partial
from typing import NamedTuple


class CatalogueRow(NamedTuple):
    severity: str  # as `check` reports it, or the command that has it
    meaning: str


_error, _warning, _either = (partial(CatalogueRow, severity) for severity in ("error", "warning", "either"))

GROUPS: dict[str, dict[str, CatalogueRow]] = {
    "The file": {
        "unreadable-file": _error("The file is missing, or cannot be read."),
        "encoding": _error("The file is not UTF-8, nor UTF-16 with a byte-order mark."),
        "syntax": _error("Broken YAML, a tab as indentation, a full-width colon, or an empty file."),
        "several-documents": _error("A second YAML document follows the first."),
        "too-large": _error("A limit on size, depth, expansion or sweep points is passed."),
        "duplicate-key": _either("A key is set twice, and the last one wins. An error if that drops a section's keys."),
        "cannot-check": _error("The check itself could not go on, for instance for want of bash."),
    },
    "Meta keys": {
        "unknown-key": _error("A meta section has no such key."),
        "missing-key": _error("A required key is absent, such as a container's `image`."),
        "wrong-type": _error("A list or mapping stands where one value belongs, or the reverse."),
        "bad-value": _error("A value is not one that the key takes."),
        "near-miss": _either("A top-level key such as `lanch` sets nothing. A warning if it may be the program's."),
        "unknown-site": _error("No profile has this name, or profiles extend each other in a circle."),
        "bad-sweep": _error("A sweep is malformed, or has no point."),
        "bad-stage": _error("A stage's name, workers or GPUs do not add up."),
        "unsupported": _error("Two features cannot be used together, such as a search and a pipeline."),
        "secret": _either("A token or password would be written into the script. A warning if the file holds it."),
        "no-unit": _warning("A time or size has no unit, and Slurm reads it as minutes or megabytes."),
    },
    "Content and overrides": {
        "placeholder": _either("A value is `???` or `??`. A warning in a Hydra app's own config, or when printing."),
        "dangling-interpolation": _either("`${a.b}` names no key. A warning if it is in a Hydra app's own files."),
        "circular-interpolation": _either("Values refer to each other in a circle. A warning, likewise."),
        "bad-interpolation": _either("`${` is not closed, is the shell's `${A:-b}`, or has no value there. Likewise."),
        "bad-override": _error("An override cannot be parsed or applied, or would not reach the program."),
        "unknown-override": _error("An override names a key that the config lacks."),
        "unknown-group": _error("A Hydra app has no such config group, or the group no such option."),
        "group-as-key": _either("`model: big` names an option of a Hydra app's group, which only `defaults` chooses."),
        "new-key": _either("A new key is one letter away from a Hydra app's key. A warning if the app may read it."),
        "overruled-group": _either("The file wins over a group that an override chooses. An error if that undoes it."),
        "compose-failed": _error("Hydra refuses to compose the config."),
        "unknown-switch": _either("It is not known how the program is told `false`. A warning if it shows no parser."),
        "count-mismatch": _warning("A count of nodes, GPUs or ranks in the content differs from `launch`."),
    },
    "Lightning and the Transformers Trainer": {
        "separate-trainings": _error("A trainer would not join all the ranks that are launched."),
        "no-resume": _error("With `launch.requeue`, each restart would begin where the first start did."),
        "shared-checkpoints": _error("Tasks would share a checkpoint folder, or go on from other work's."),
    },
    "The request": {
        "conflict": _error("Two settings contradict each other, such as `slurm.gres` and `launch.num_gpus`."),
        "sbatch-conflict": _error("Two sbatch options exclude each other, such as `mem` and `mem_per_cpu`."),
        "idle-resources": _warning("`slurm` asks for more than `launch` uses, or the config leaves the GPUs idle."),
        "no-gpus": _warning("The config chooses a GPU, but the job asks for none."),
        "hidden-gpus": _warning("A mask in `env.vars`, or `slurm.gpus_per_task`, hides GPUs from the ranks."),
        "too-many-threads": _warning("A node's processes, times their threads, outnumber the CPUs asked for."),
        "early-signal": _warning("`launch.requeue.signal_before` is as long as the time limit, or longer."),
        "site-rule": _error("The site profile requires an option that is absent, or forbids one that is given."),
        "site-limit": _error("The request is over a limit that the site profile states."),
    },
    "The compute nodes, as a probe or the profile describes them": {
        "not-cached": _warning("A Hugging Face model or data set is not in the cache, and they have no internet."),
        "online-wandb": _warning("W&B would log online, and they have no internet."),
        "unmounted-path": _warning("They do not see a folder that the job reads or writes."),
        "old-driver": _warning("Their NVIDIA driver is too old for the CUDA version that torch is built for."),
        "other-architecture": _warning("The Python environment is built for another processor than theirs."),
        "unknown-interface": _warning("`NCCL_SOCKET_IFNAME` names no interface that they have."),
    },
    "This machine": {
        "missing-path": _error("A path in the content or in `launch.preflight` does not exist."),
        "missing-program": _error("The script, module, interpreter or launcher is not found."),
        "missing-image": _error("The container's image file does not exist."),
        "unset-variable": _either("A variable is not set. A warning if the job's own set-up may set it."),
        "workdir": _error("`launch.workdir` does not exist."),
        "missing-input": _warning("A path that looks like one of the program's inputs does not exist."),
        "output-folder": _either("The output folder cannot be written. A warning for a folder of the program's own."),
        "disk-full": _either("Its disk or quota is full. A warning likewise, or if under 100 MB is free."),
        "python-syntax": _either("A Python file has a syntax error. A warning unless the job would surely meet it."),
        "uv-build": _either("uv cannot build the environment. A warning from `sbatch`, which does not build it."),
        "unchecked-path": _warning("A path needs one of the program's own resolvers, so it is not checked."),
    },
    "Earlier runs of the experiment": {
        "limit-exceeded": _warning("An earlier run needed more time or memory than is asked for, or nearly all of it."),
        "oversized-request": _warning("The request is three or more times what earlier runs used."),
        "unused-gpu": _warning("An earlier run never used a GPU that it had asked for."),
    },
    "The dry start": {
        "dry-start": _warning("The name of the whole dry start, for turning it off."),
        "environment": _error("A module, the conda environment, the venv or a set-up line of `env.setup` fails."),
        "missing-import": _error("The program imports a module, or a name, that the job's environment lacks."),
        "app-failed": _error("The app's own Hydra refuses its config, or the program fails as it loads."),
        "bad-target": _either("A `_target_` does not resolve. A warning unless it is surely instantiated."),
        "target-arguments": _either("A `_target_` does not take a key, or still needs one. A warning likewise."),
        "refused-flag": _error("The program's parser refuses a flag or its value, or still needs a flag."),
        "misread-flag": _either("The program would get another value than the file's. A warning for a near miss."),
    },
    "The cluster, with `--live`": {
        "live-limit": _either("The request is over a limit of the cluster. A warning if a plug-in may lower it."),
        "live-refused": _error("`sbatch --test-only` refuses the job for another reason, which is quoted."),
        "live-unavailable": _warning("The nodes that would fit are out of service now."),
        "live-queue": _warning("A sweep or pipeline makes more jobs than you may queue."),
    },
    "In the job, before the program starts": {
        "missing-runtime": _error("The node lacks the container runtime, or its srun lacks the plug-in."),
        "gpus": _error("`node_checks.gpus`: a node shows too few GPUs. Or the Trainer's ranks would see none."),
        "interface": _error("`node_checks.interface`: no interface matches `NCCL_SOCKET_IFNAME`."),
        "master": _error("`node_checks.master`: a node cannot reach the master's port."),
        "disk": _error("`node_checks.free_disk`: a folder has too little free space."),
        "import": _error("`node_checks.imports`: a Python module fails to import."),
    },
    "From other commands": {
        "log-folder": _warning("`sbatch`: the folder of `slurm.output` or `slurm.error` is missing."),
        "stage-option": _warning("`sbatch`: a stage's own option has no effect in one allocation."),
        "template": _error("`--templates`: a template of your own is broken."),
        "bad-blocks": _error("`script`: a shell file's `#####` blocks are malformed."),
    },
    "From `import`": {
        "import-left-out": _warning("The experiment will not do what these lines of the script did."),
        "import-changed": _warning("The experiment does this in a way that differs from the script's."),
        "import-kept": _warning("The `launch` keys cannot say this, so it is kept as it was written."),
        "import-edited": _warning("A compiled script's directive was edited afterwards; the edit is taken over."),
        "import-unchecked": _warning("A compiled script cannot be compiled again here, so edits cannot be found."),
    },
    "From `experts`": {
        "experts-file": _error("A file or folder cannot be read."),
        "experts-format": _error("A file is not valid JSON Lines, CSV or Parquet."),
        "experts-limit": _error("A line or file is over the size limit."),
        "experts-column": _error("A column is missing or repeated."),
        "experts-value": _error("A cell is empty, or is not what its column holds."),
        "experts-shape": _error("A table's shape differs from the others of its instance."),
        "experts-rank": _error("One rank is in two processes, or two ranks in one."),
        "experts-order": _error("Two different rows of a rank have one `markId`."),
        "experts-counter": _error("A counter is negative, or falls within a period."),
        "experts-periods": _error("Ranks disagree on the periods."),
        "experts-placement": _error("An expert is put in a slot that does not exist, or is taken."),
        "experts-torn": _warning("The end of a file is cut off; the rows before it were read."),
        "experts-repeat": _warning("Rows that repeat others exactly were left out."),
        "experts-empty": _warning("An instance has no samples, and was left out."),
        "experts-early": _warning("Samples before the first routing row were left out."),
        "experts-gap": _warning("A rank has no rows, though ranks on both sides of it have."),
        "experts-cut-short": _warning("A rank's rows end early, or are absent."),
        "experts-uneven": _warning("Ranks end a period after different numbers of samples."),
        "experts-unplaced": _warning("Tokens lie in slots where no expert is placed."),
        "experts-time": _warning("`start_time` looks rounded, or wrongly scaled."),
    },
}

CODES = {code: entry for group in GROUPS.values() for code, entry in group.items()}
