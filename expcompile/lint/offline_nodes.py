"""What a program would fetch from the Hugging Face Hub, or send to W&B, on nodes that have no internet."""

import ast
import glob
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial

from expcompile.errors import Location, Problem, warning
from expcompile.files import read_text
from expcompile.lint.given_values import Given, given_values, known_variables
from expcompile.lint.path_keys import may_be_on_a_hub
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.resolve.program import modules_of
from expcompile.script.quoting import quote
from expcompile.source.modules import Module
from expcompile.yaml.words import expanded

_SURELY_A_MODEL = re.compile(r"\w*name_or_path|(hf|hub)_model(_id|_name)?")
_PERHAPS_A_MODEL = re.compile(r"(\w+_)?(model|tokenizer)(_id|_name|_path)?")
_PERHAPS_A_DATA_SET = re.compile(r"(\w+_)?dataset(_id|_name|_path)?")
_NOT_FETCHED = re.compile(r"hub_model_id|(\w+_)?(output|save|new|push)\w*")
_BUILDERS = ("json", "csv", "text", "parquet", "arrow", "imagefolder", "audiofolder", "videofolder", "webdataset")
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "XDG_CACHE_HOME")
_MOST_SHOWN = 5


def _modules(launch_plan: LaunchPlan) -> list[Module]:
    return list(modules_of(launch_plan.config.program, launch_plan.config.settings.launch.command))


def _may_be_arranged(launch_plan: LaunchPlan, pattern: str) -> bool:
    """Whether the job's own set-up names a proxy, or one of these variables."""
    env = launch_plan.config.settings.env
    has_proxy = re.search(r"(?i)proxy", "\n".join([*env.setup, *env.modules, *env.vars]))
    return bool(has_proxy or re.search(pattern, "\n".join(env.setup)))


def _place(module: Module, node: ast.expr) -> Location:
    return Location(str(module.path), node.lineno, node.col_offset + 1, module.text.splitlines()[node.lineno - 1])


@lru_cache(maxsize=400)  # each kind of point asks again
def _unconditional_calls(module: Module) -> list[ast.Call]:
    """Those behind no condition but one on the rank or on `__name__`."""
    branches = [
        node
        for node in module.nodes
        if isinstance(node, ast.If | ast.IfExp)
        and (
            isinstance(node.test, ast.BoolOp)
            or not re.search(r"__name__|rank|main_process|master", ast.unparse(node.test))
        )
    ]
    return [call for call in module.calls if not any(b.lineno <= call.lineno <= (b.end_lineno or 0) for b in branches)]


def _last_name(given: Given) -> str:
    return given.key.rpartition(".")[2].replace("-", "_")


def _repositories(values: list[Given], modules: list[Module]) -> Iterator[tuple[str, Given]]:
    """Each with its kind, `model` or `dataset`. A vague key counts only in a program that loads from the Hub."""
    source = "\n".join([*(module.text for module in modules), *(given.text for given in values)])
    loaders = {given.key.removesuffix("_target_") + "path" for given in values if given.text.endswith("load_dataset")}
    for given in values:
        name = _last_name(given)
        if _NOT_FETCHED.fullmatch(name):
            continue
        if _SURELY_A_MODEL.fullmatch(name) or (
            _PERHAPS_A_MODEL.fullmatch(name)
            and "from_pretrained" in source
            and ("/" in given.text or _passes(source, "from_pretrained", name))
        ):
            yield "model", given
        elif given.key in loaders or (_PERHAPS_A_DATA_SET.fullmatch(name) and _passes(source, "load_dataset", name)):
            yield "dataset", given
    for module in (module for module in modules if re.search("from_pretrained|load_dataset", module.text)):
        for call in _unconditional_calls(module):
            called, first = module.full_name(call.func), next(iter(call.args), None)
            first = module.constants.get(first.id) if isinstance(first, ast.Name) else first
            kind = "model" if called.endswith(".from_pretrained") else "dataset" * (called == "datasets.load_dataset")
            has_own_cache = any(keyword.arg == "cache_dir" for keyword in call.keywords)
            if kind and isinstance(first, ast.Constant) and isinstance(first.value, str) and not has_own_cache:
                yield kind, Given("", first.value, partial(_place, module, first))


def _passes(source: str, function: str, name: str) -> bool:
    return bool(re.search(rf"{function}\(\s*[^,()]*\b{name}\b", source))


def _is_cached(kind: str, name: str, known: Mapping[str, str], own: list[str]) -> bool:
    """`own` are the config's cache folders. The Hub gives an old name, such as `gpt2`, an owner."""
    home = os.path.expanduser(known.get("HF_HOME") or f"{known.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface")
    variables = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "HF_DATASETS_CACHE")
    folders = [*own, f"{home}/hub", f"{home}/datasets", *filter(None, map(known.get, variables))]
    names = [f"{kind}s--{owner}{name.replace('/', '--')}/snapshots/*/*" for owner in ("", *["*--"] * ("/" not in name))]
    if kind == "dataset":  # as `datasets` keeps it once it is prepared
        owner, _, short = name.rpartition("/")
        short = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", short).lower()
        names = [f"{owner}___{short}/*"] if owner else [f"{short}/*", f"*___{short}/*"]
    patterns = (f"{glob.escape(os.path.expanduser(folder))}/{pattern}" for folder in folders for pattern in names)
    return any(next(glob.iglob(pattern), None) for pattern in patterns)


def hub_downloads(plan: Plan, launch_plan: LaunchPlan) -> Iterator[Problem]:
    known, workdir = known_variables(launch_plan), expanded(launch_plan.config.program.workdir)
    is_unknown = any("${" in known.get(name, "") for name in _CACHE_VARIABLES)
    if is_unknown or known.get("HF_ENDPOINT") or _may_be_arranged(launch_plan, r"\bHF_(HOME|ENDPOINT|\w+_CACHE)"):
        return
    values = given_values(plan, launch_plan)
    own = [
        os.path.join(workdir, os.path.expanduser(given.text)) for given in values if _last_name(given) == "cache_dir"
    ]
    subsets = [given.text for given in values if _last_name(given) in ("dataset_config_name", "dataset_config")]
    variables = "".join(
        f"{name}={quote(known[name])} " for name in _CACHE_VARIABLES if known.get(name) != os.environ.get(name)
    )
    said: set[tuple[str, str]] = set()
    for kind, given in _repositories(values, _modules(launch_plan)):
        name = given.text
        is_local = os.path.exists(os.path.join(workdir, name.partition("/")[0])) or name.lower() in (
            *_BUILDERS,
            "none",
            "true",
            "false",
        )
        if is_local or not may_be_on_a_hub("", name) or (kind, name) in said or len(said) == _MOST_SHOWN:
            continue
        if _is_cached(kind, name, known, own):
            continue
        said.add((kind, name))
        if kind == "model":
            command = f"hf download {quote(name)}" + "".join(f" --cache-dir {quote(folder)}" for folder in own[:1])
        else:
            arguments = [*map(repr, (name, *subsets[:1])), *(f"cache_dir={folder!r}" for folder in own[:1])]
            command = "python -c " + quote(
                f"import datasets; datasets.load_dataset({', '.join(arguments)})".replace("'", '"')
            )
        what = "model" if kind == "model" else "data set"
        message = f"the {what} `{name}` is not in the Hugging Face cache, and the compute nodes have no internet"
        offline = (
            ""
            if known.get("HF_HUB_OFFLINE")
            else "\nThen add env.vars.HF_HUB_OFFLINE=1, so that the job does not try the Hub first."
        )
        yield warning("not-cached", message, given.locate(), f"Download it here:\n  {variables}{command}{offline}")


def online_wandb(plan: Plan, launch_plan: LaunchPlan) -> Iterator[Problem]:
    known = known_variables(launch_plan)
    if known.get("WANDB_BASE_URL") or _may_be_arranged(launch_plan, r"WANDB_(MODE|BASE_URL|DISABLED)|wandb (off|dis)"):
        return
    values, modules = given_values(plan, launch_plan), _modules(launch_plan)
    sync = "\nAfterwards, `wandb sync` uploads the run from here."
    message = "W&B would log online, but the compute nodes have no internet"
    modes = [given for given in values if _last_name(given) in ("mode", "wandb_mode", "offline", "wandb_offline")]
    for given in modes:
        # What the program passes to `wandb.init` beats the variable.
        if given.text == "online" and ("wandb" in given.key or any("wandb" in module.text for module in modules)):
            yield warning("online-wandb", message, given.locate(), f"Change it:\n  {given.key}=offline{sync}")
            return
    is_off = any(given.text.lower() in ("offline", "disabled", "true") for given in modes)
    is_off |= known.get("WANDB_MODE", "online") != "online" or known.get("WANDB_DISABLED", "").lower() in ("true", "1")
    settings = read_text(f"{expanded(launch_plan.config.program.workdir)}/wandb/settings") or ""  # `wandb offline`
    if (
        not is_off
        and not re.search("offline|disabled", settings)
        and (at := next(_uses_of_wandb(values, modules), None))
    ):
        yield warning("online-wandb", message, at, f"Add:\n  env.vars.WANDB_MODE=offline{sync}")


def _uses_of_wandb(values: list[Given], modules: list[Module]) -> Iterator[Location]:
    for given in values:
        is_named = given.text == "wandb" and re.search(r"report_to|logger|log_with|tracker", given.key)
        is_on = given.text.lower() == "true" and re.search(r"(^|[._-])wandb([._-](log|enabled?))?$", given.key)
        if is_named or (is_on and "no" not in re.split(r"[._-]", given.key)) or given.text.endswith("WandbLogger"):
            yield given.locate()
    if any("wandb" in given.key for given in values) or any("WANDB_MODE" in module.text for module in modules):
        return  # then a setting decides, which the code may well read far from the call
    for module in (module for module in modules[:1] if re.search("wandb|WandbLogger", module.text)):
        for call in _unconditional_calls(module):
            is_told = any(keyword.arg in ("mode", "offline", None) for keyword in call.keywords)
            if re.fullmatch(r"wandb\.init|.*\.WandbLogger", module.full_name(call.func)) and not is_told:
                yield _place(module, call)
