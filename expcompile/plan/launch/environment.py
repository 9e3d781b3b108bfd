"""The job's environment: what is loaded, what is exported, and where."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from expcompile.resolve.config import ResolvedConfig, framework_of
from expcompile.yaml.words import Expression, Var, Word, absolute, shown, word

MASKS = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "dcu": "HIP_VISIBLE_DEVICES",
    "ascend": "ASCEND_RT_VISIBLE_DEVICES",
}
RUN_DIR = word(Var("EXPCOMPILE_RUN_DIR"))
RANK_VARIABLES = frozenset(("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
# In the batch shell these have the first task's values.
_TASK_VARIABLES = frozenset(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURMD_NODENAME"))
# These name places in a container's own files, and would mislead the host's srun and runtime.
IMAGE_VARIABLES = frozenset(("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "HOME"))
# Both would otherwise take any GPU that they find, and accelerate would not join its ranks without one.
_ON_CPU = {"accelerate": {"ACCELERATE_USE_CPU": word("true")}, "deepspeed": {"DS_ACCELERATOR": word("cpu")}}
# The GPU driver's libraries are found through LD_LIBRARY_PATH, so a value that replaces the image's must keep them.
_DRIVER_FOLDERS: dict[str, str | Expression] = {
    "apptainer": ":/.singularity.d/libs",
    "singularity": ":/.singularity.d/libs",
    "shifter": Expression("${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"),  # what its modules have put there
    "pyxis": "",  # enroot runs ldconfig
}
_SWITCHES = {"true": word("1"), "false": word("0")}  # NCCL reads them as numbers

Exports = list[tuple[str, Word]]


class SetUp(NamedTuple):
    kind: str  # module, conda, venv or code
    value: Word

    @property
    def code(self) -> Word:
        """For `eval`. After an error in an expansion bash goes on with the next line, but not within braces."""
        text = shown(self.value)
        # Braces are parsed before any of their lines has run. So extglob must come first, and an alias would not work.
        opening = "shopt -s extglob\n{ :\n" if "extglob" in text else "{ :\n"
        may_go_on = "\n" in text and any(start in text for start in ("${", "$((", "$[", "]="))
        return word(opening, *self.value, "\n}") if may_go_on and "alias" not in text else self.value


class Environment(NamedTuple):
    set_up: list[SetUp]
    mask: str | None  # the variable; None when no GPU is used
    exports: Exports
    default_mask: Word | None  # the one among the exports that yields to the scheduler's or the caller's
    per_rank: dict[str, Word]  # variables whose values differ between ranks or nodes
    inner_set_up: list[SetUp]  # within the container, like `inner_exports`
    inner_exports: Exports
    asks_for_devices: bool  # Slurm sets no mask for them


def is_set_in_job(name: str) -> bool:
    """Whether a variable appears only once the job, the launcher or the script has started."""
    ranks = (f"{scope}{count}" for scope in ("", "LOCAL_", "GROUP_", "ROLE_") for count in ("RANK", "WORLD_SIZE"))
    return name.startswith(("SLURM_", "SLURMD_", "EXPCOMPILE_", "TORCHELASTIC_", "MASTER_", "point_")) or name in ranks


def names_in(values: Iterable[Word]) -> list[str]:
    """Every variable that these words read, with or without a default."""
    return list(dict.fromkeys(part.name for value in values for part in value if isinstance(part, Var)))


def inlined(value: Word, known: Mapping[str, Word]) -> Word:
    """`value` with the known variables replaced by their words."""
    return word(*(p for part in value for p in (known.get(part.name, (part,)) if isinstance(part, Var) else (part,))))


def plan_environment(config: ResolvedConfig) -> Environment:
    launch, env = config.settings.launch, config.settings.env
    mask = MASKS.get(launch.device) if launch.num_gpus else None
    generated = _generated(config, mask)
    chosen = {name: value for name, value in generated.items() if name not in env.vars} | env.vars
    if env.container and (path := chosen.get("LD_LIBRARY_PATH")) and "LD_LIBRARY_PATH" not in names_in([path]):
        uses_gpus = mask or {"--nv", "--rocm"}.intersection(map(shown, env.container.args))
        chosen["LD_LIBRARY_PATH"] = word(*path, _DRIVER_FOLDERS[env.container.runtime]) if uses_gpus else path
    exports, per_rank = _split_per_rank([(name, value) for name, value in chosen.items() if value is not None])
    set_up, default_mask = _set_up(config), generated.get(mask or "")
    request = f"{config.profile.terms.gpu_request} {config.settings.slurm.get('gres')}"
    is_unmasked = launch.device in ("dcu", "ascend") or "dcu" in request or "npu" in request
    asks = bool(mask and is_unmasked and mask not in env.vars)
    if not env.container:
        return Environment(set_up, mask, exports, default_mask, per_rank, [], [], asks)

    # The variables that describe the image or extend one of its values, and those that are made from them.
    inner: set[str] = set()
    for name, value in exports:
        if name in IMAGE_VARIABLES or (set(names_in([value])) - set(MASKS.values())) & {name, *inner}:
            inner.add(name)
    python = [item for item in set_up if item.kind in ("conda", "venv")]
    # A site's default environment is the host's; a container brings its own.
    is_sites = config.at("env.conda_env" if env.conda_env else "env.venv").origin == "site"
    return Environment(
        [item for item in set_up if item not in python],
        mask,
        [(name, value) for name, value in exports if name not in inner],
        default_mask,
        per_rank,
        [] if is_sites and config.at("env.container").origin != "site" else python,
        [(name, value) for name, value in exports if name in inner],
        asks,
    )


def exporting(environment: Environment, names: Iterable[str]) -> Environment:
    """Exports those of the variables that `env.setup` may assign. Other nodes and containers see no others."""
    code = "\n".join(shown(item.value) for item in environment.set_up if item.kind == "code")
    may_assign = r"(?m)(^|[;&|]\s*)\s*(source|\.) |(?<!export )(?<![\w${{]){}\b"
    if hidden := [name for name in dict.fromkeys(names) if re.search(may_assign.format(name), code)]:
        return environment._replace(set_up=[*environment.set_up, SetUp("code", word(f"export {' '.join(hidden)}"))])
    return environment


def _generated(config: ResolvedConfig, mask: str | None) -> dict[str, Word | None]:
    launch, nccl = config.settings.launch, config.settings.nccl
    generated: dict[str, Word | None] = {"OMP_NUM_THREADS": word(str(launch.omp_num_threads))}
    if config.settings.env.uv:  # so that `uv run` in the job uses the environment, and leaves it as it is
        generated |= {"UV_PROJECT_ENVIRONMENT": word(Var("VIRTUAL_ENV", default=())), "UV_NO_SYNC": word("1")}
    if mask:
        generated[mask] = word(Var(mask, default=word(",".join(map(str, range(launch.num_gpus))))))
    else:
        generated |= _ON_CPU.get(launch.launcher, {})
        if launch.num_nodes * (launch.procs_per_node or 1) > 1:
            generated |= _ON_CPU["accelerate"] if framework_of(config) == "transformers" else {}
    if launch.num_nodes > 1:
        generated |= config.profile.site.multi_node_vars
        for key, value in nccl.items():
            name = f"NCCL_{key.upper().removeprefix('NCCL_')}"
            generated[name] = value and _SWITCHES.get(shown(value).lower(), value)
    return generated


def _split_per_rank(exports: Exports) -> tuple[Exports, dict[str, Word]]:
    shared: Exports = []
    per_rank: dict[str, Word] = {}
    differing = set(RANK_VARIABLES | _TASK_VARIABLES)
    for name, value in exports:
        # All ranks must agree on the master, and the batch shell runs on it.
        if name.startswith("MASTER_") or differing.union(per_rank).isdisjoint(names_in([value])):
            shared.append((name, value))
            differing.discard(name)  # the file's own `RANK` is an ordinary variable
        else:
            per_rank[name] = inlined(value, per_rank)
    return shared, per_rank


def _set_up(config: ResolvedConfig) -> list[SetUp]:
    env, workdir = config.settings.env, config.program.workdir
    python = [SetUp("venv", absolute(env.venv, workdir))] if env.venv else []
    if env.conda_env:
        python = [SetUp("conda", absolute(env.conda_env, workdir) if "/" in shown(env.conda_env) else env.conda_env)]
    elif env.uv:
        from expcompile.plan.launch.uv_project import uv_project

        python = [SetUp("venv", word(uv_project(config).venv))]
    modules = dict.fromkeys((*config.profile.terms.modules, *env.modules))
    groups = {
        "modules": [SetUp("module", word(name)) for name in modules],
        "python": python,
        "setup": [SetUp("code", word(code.strip("\n"))) for code in env.setup],
    }
    order = dict.fromkeys((*env.setup_order, *config.profile.site.setup_order, *groups))
    return [item for group in order for item in groups[group]]
