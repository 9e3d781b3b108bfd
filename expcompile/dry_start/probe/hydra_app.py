"""Letting the app's own Hydra compose each case's config. The task function is never called."""

from __future__ import annotations

import ast
import inspect
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from . import cases, failures, flags, leash, report, sources, targets
from .cases import Case
from .parsers import backstop, before
from .rules import FLOAT, INT, SCALAR, TEXT, TRUTH

_RULES = {"AnyNode": SCALAR, "IntegerNode": INT, "FloatNode": FLOAT, "StringNode": f"{FLOAT}|{TEXT}"}
_RULES.update({"BooleanNode": TRUTH, "PathNode": TEXT})
_LAUNCHERS_OVERRIDE = "EXPCOMPILE_HYDRA_OVERRIDE_{}"
_MOST_REFUSALS = 10
config_folders: list[str] = []


def install() -> None:
    leash.on_load["hydra.core.utils"] = lambda module: backstop(module, "run_job")
    leash.on_load["hydra._internal.hydra"] = lambda module: before(module.Hydra, "compose_config", _compose)


def _compose(real: Any, hydra: Any, *arguments: Any, **options: Any) -> None:
    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == "_run_hydra" and "args_parser" in frame.f_locals):
        frame = frame.f_back
    if frame is None:  # the compose API, which the program may use as it likes
        return
    flags.is_busy = True
    try:
        with leash.holding(""):
            _check_cases(hydra, frame.f_locals)
    except Exception as error:  # Hydra would swallow it, and start the task
        failures.report_failure(error, "Hydra could not be asked")
    flags.finish()


def _check_cases(hydra: Any, start: dict[str, Any]) -> None:
    first, started = cases.everything[0], start["args"]
    is_as_given = sys.argv[1:] == first.enter()
    taken = {name for rules in cases.rules.values() for name in rules}
    cases.rules.clear()
    task = _task(start["task_function"])
    for case in cases.to_try():
        arguments = case.enter()
        given = started if case is first else start["args_parser"].parse_known_args(arguments)[0]
        places = [(one.config_path, one.config_name) for one in (given, started)]
        if case is not first and not (is_as_given and places[0] == places[1]):
            cases.left.add(case.number)
        elif (
            config := _composed(hydra, start["config_name"], list(given.overrides), given.multirun, case)
        ) is not None:
            rules = _check_config(config, task, case, given.multirun)
            if case.launch["is_unsure"] and not _answer(config, case):
                rules = {}
            if case.like == case.number:
                cases.rules[case.number] = {"": "", **(rules if is_as_given else {}), **dict.fromkeys(taken, "")}
    cases.rules.setdefault(first.number, {"": ""})


def _answer(config: Any, case: Case) -> bool:
    """Tells what no config file shows. False if that may change with any of the config's values."""
    from omegaconf import OmegaConf

    own: Any = OmegaConf.to_container(config.hydra, resolve=False, enum_to_str=True)
    params = own["sweeper"].get("params")
    plain: Any = OmegaConf.to_container(config, resolve=False, enum_to_str=True)
    request = {key: plain[key] for key in ("launch", "env", "slurm", "nccl", "expcompile") if key in plain}
    report.send(
        "answer",
        case=case.number,
        keys=[key for key in ("name", "description") if key in config.keys()],  # noqa: SIM118 (`in` leaves out a `???`)
        request=request,
        mode="MULTIRUN" if own.get("mode") == "MULTIRUN" else None,
        params=OmegaConf.to_container(config.hydra.sweeper.params, resolve=True) if params else {},
        sweeper=own["runtime"]["choices"].get("hydra/sweeper"),
    )
    return "${" not in str(params)


def _task(function: Any) -> tuple[str, ast.FunctionDef] | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    tree = sources.parsed(code.co_filename) if code and sources.is_own(code.co_filename) else None
    nodes = ast.walk(tree) if isinstance(tree, ast.Module) else ()
    found = [node for node in nodes if isinstance(node, ast.FunctionDef) and code and node.name == code.co_name]
    return (code.co_filename, found[0]) if code and len(found) == 1 and found[0].args.args else None


def _load(hydra: Any, name: str | None, overrides: list[str], is_multirun: bool) -> Any:
    from hydra.types import RunMode

    loader = hydra.config_loader
    if _LAUNCHERS_OVERRIDE.format(0) in os.environ:
        own: list[str] = []
        while os.environ.get(_LAUNCHERS_OVERRIDE.format(len(own))):
            own.append(os.environ[_LAUNCHERS_OVERRIDE.format(len(own))])
        return loader.load_sweep_config(loader.load_configuration(name, overrides, RunMode.MULTIRUN), own)
    try:
        return loader.load_configuration(name, overrides, RunMode.MULTIRUN if is_multirun else RunMode.RUN)
    except Exception as error:
        if "--multirun" not in str(error):
            raise
        config = loader.load_configuration(name, overrides, RunMode.MULTIRUN)  # the app's config may ask for one
        if "MULTIRUN" not in str(config.hydra.get("mode")):
            raise
        return config


def _composed(hydra: Any, name: str | None, overrides: list[str], is_multirun: bool, case: Case) -> Any:
    """Hydra stops at the first key that it refuses. So that one is taken out, and it is asked again."""
    said = set()
    for _ in range(_MOST_REFUSALS):
        try:
            return _load(hydra, name, overrides, is_multirun)
        except Exception as error:
            cause = error.__cause__ or error.__context__ or error
            reason = " ".join(re.split(r"\n\s*(?:full_key|Config search path|To append)", str(error))[0].split())
            if cause is not error and (more := str(cause).split("\n")[0]) not in reason:
                reason = f"{reason.rstrip('.')}: {more}"
            if reason in said:
                return None
            said.add(reason)
            named = re.search(r"(?:override '?[+~]*|Could not find ')([\w.@/-]+)", reason)
            key = named[1] if named else str(getattr(cause, "full_key", None) or getattr(error, "full_key", "") or "")
            is_hydras = type(error).__module__.split(".")[0] in ("hydra", "omegaconf", "yaml")
            is_sure = is_hydras and not re.search(rf"{cases.UNKNOWN}|Environment variable", reason)
            known = getattr(getattr(cause, "object_type", None), "__dataclass_fields__", ())
            where = {"key": re.findall(r"[^.\[\]]+", key), "word": key.rpartition(".")[2], "choices": list(known)}
            where = where if " not in " in reason else {"key": where["key"]}
            report.found(
                "error" if is_sure else "note",
                "app-failed",
                f"the app's Hydra refuses the config: {reason[:600]}",
                case=case.number,
                **where,
            )
            kept = [one for one in overrides if one.partition("=")[0].lstrip("+~") != key]
            if not key or (kept == overrides and not case.remove(key.split("."))):
                return None
            overrides = kept
    return None


def _check_config(
    config: Any, task: tuple[str, ast.FunctionDef] | None, case: Case, is_multirun: bool
) -> dict[str, str]:
    from omegaconf import OmegaConf

    config_folders.extend(one.path for one in config.hydra.runtime.config_sources if one.schema == "file")
    plain: Any = OmegaConf.to_container(config, resolve=False, enum_to_str=True)
    plain.pop("hydra")
    if case.like == case.number and case.launch["wants_config"]:
        report.send("config", case=case.number, config=plain)
    may_change = is_multirun and _LAUNCHERS_OVERRIDE.format(0) not in os.environ  # by the app's own sweeper
    decisive = targets.check(config, plain, None if may_change else task, case)
    decisive |= {(group,) for group in config.hydra.runtime.get("choices", ())}  # an override of one chooses a file
    leaves = _leaves(config, ())
    return {
        "." + ".".join(map(str, key)): _RULES.get(type(node).__name__, "")
        for key, node in leaves
        if key[0] != "hydra" and key not in decisive and not re.fullmatch(r"_\w+_", str(key[-1]))
    }


def _leaves(node: Any, key: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    content = vars(node).get("_content")
    if not isinstance(content, (dict, list)):
        yield key, node
        return
    for name, child in content.items() if isinstance(content, dict) else enumerate(content):
        yield from _leaves(child, (*key, name))
