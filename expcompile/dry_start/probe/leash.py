"""Letting the program load, and stopping it before it works.

A stop ends the process where it stands, so that no `except` or `finally` of the program's can go on.
"""

from __future__ import annotations

import contextlib
import importlib._bootstrap
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from . import sources

# While its modules load, the program may call anything but these.
_WORK = (
    r"fit|train|backward|step|save\w*|to_(csv|parquet|hdf|pickle)|imwrite|from_pretrained|load_(dataset|from_disk)"
    r"|\w*download\w*|init_process_group|init_distributed|spawn"
)
_TRACKERS = r"wandb|mlflow|comet_ml|neptune|clearml|aim|swanlab|trackio|tensorboardX|ray"
_STARTS_TRACKING = r"init\w*|login|start\w*|set_experiment|__init__"
# Under its `__main__` guard it may call only the standard library, these packages, and these functions of others.
_PARSERS = (
    r"hydra|hydra_zen|click|typer|tyro|jsonargparse|transformers.hf_argparser|trl.scripts.utils"
    r"|(lightning.pytorch|pytorch_lightning).cli"
)
_HARMLESS = (
    r"omegaconf|yaml|dotenv|(py)?rootutils|rich|loguru|packaging|typing_extensions|transformers.utils"
    r"|torch.(backends|distributed.elastic.multiprocessing.errors)"
)
_SETTINGS = (
    r"is_\w*available|device_count|\w*seed\w*|set_\w+|get_?[lL]ogger|add_\w*arg\w*|use|<\w+>|remove"
    r"|__(?!init__|new__|call__|iter__|next__)\w+__"
)
_MOST_CALLS = 200_000  # under the guard; more is no longer the building of a parser
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES = {"os.remove": 0, "os.rmdir": 0, "os.mkdir": 0, "os.truncate": 0, "os.chmod": 0, "os.utime": 0}
_CHANGES.update({"os.rename": 0, "os.link": 1, "os.symlink": 1, "shutil.rmtree": 0, "sqlite3.connect": 0})
_PROCESSES = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.kill")
_NETWORK = ("socket.connect", "socket.sendto", "socket.getaddrinfo")
_AUDITED = {"open", "os.listdir", "os.scandir", *_CHANGES, *_PROCESSES, *_NETWORK}

stop: Callable[[str, FrameType | None], None] = lambda reason, frame: None  # noqa: E731
on_load: dict[str, Callable[[Any], None]] = {}  # by module
opened: set[str] = set()
listed: set[str] = set()
sought: set[str] = set()  # the last part of each module's name
_mode, _calls, _scratch = "", 0, ""


@contextlib.contextmanager
def holding(mode: str) -> Iterator[None]:
    """`loading`, `guarded`, or nothing while a library runs, which the watch would only slow down."""
    before = _mode
    _hold(mode)
    try:
        yield
    finally:
        _hold(before)


def _hold(mode: str) -> None:
    global _mode
    _mode = mode
    sys.setprofile(_watch if mode else None)


def is_guarded() -> bool:
    return _mode == "guarded"


def release() -> None:
    global stop
    _hold("")
    stop = lambda reason, frame: None  # noqa: E731


def fasten(scratch: str) -> None:
    global _scratch
    _scratch = os.path.realpath(scratch) + os.sep
    bootstrap: Any = importlib._bootstrap
    load, find, mkdir = bootstrap._load_unlocked, bootstrap._find_spec, os.mkdir

    def find_spec(name: str, *arguments: Any) -> Any:
        sought.add(name.rpartition(".")[2])
        return find(name, *arguments)

    def load_module(spec: Any) -> Any:
        with holding("loading" if sources.is_own(spec.origin) else ""):
            module = load(spec)
        if hook := on_load.pop(spec.name, None):
            hook(module)
        return module

    def make_folder(path: Any, *arguments: Any, **options: Any) -> None:
        """Many programs make their output folder as they load. They can go on without it."""
        real = os.path.realpath(os.fsdecode(path))
        if real.startswith(_scratch) or (_actor(sys._getframe())[0] == "library" and not _in_project(real)):
            mkdir(path, *arguments, **options)

    bootstrap._load_unlocked, bootstrap._find_spec, os.mkdir = load_module, find_spec, make_folder
    on_load["logging"] = lambda module: setattr(module.FileHandler, "_open", lambda _: open(os.devnull, "w"))  # noqa: SIM115
    for name in [name for name in on_load if name in sys.modules]:
        on_load.pop(name)(sys.modules[name])
    sys.addaudithook(_audit)


def _watch(frame: FrameType, event: str, function: Any) -> None:
    global _calls
    if event == "call" and frame.f_back and sources.is_own(frame.f_back.f_code.co_filename):
        caller, name = frame.f_back, frame.f_code.co_name
        module, file = frame.f_globals.get("__name__") or "", frame.f_globals.get("__file__")
    elif event == "c_call" and sources.is_own(frame.f_code.co_filename):
        caller, name = frame, function.__name__
        module = function.__module__ or type(function.__self__).__module__
        file = getattr(sys.modules.get(module), "__file__", None) or getattr(
            sys.modules.get(module.split(".")[0]), "__file__", None
        )
    else:
        return
    kind = sources.kind_of(file)
    if _mode == "guarded":
        _calls += 1
        if _calls > _MOST_CALLS:
            stop("is at work", caller)
    if kind == "own":
        return
    if _within(module, _PARSERS) and name not in ("instantiate", "call"):
        if (name == "decorated_main" and frame.f_locals.get("cfg_passthrough") is None) or (
            name == "__init__" and module.endswith(".cli")
        ):
            _hold("")  # Hydra and LightningCLI go straight on to where we step in, and the watch would slow them
    elif _is_work(module, name, kind):
        stop(f"calls `{name}` of {module}", caller)


def _is_work(module: str, name: str, kind: str) -> bool:
    if kind == "standard":
        starts_a_thread = name in ("start", "submit", "Pool") and re.match(
            "threading|multiprocessing|concurrent", module
        )
        return name in ("sleep", "input") or bool(starts_a_thread)
    if _within(module, _TRACKERS) and re.fullmatch(_STARTS_TRACKING, name):
        return True
    if _mode == "guarded":
        return not (_within(module, _HARMLESS) or re.fullmatch(_SETTINGS, name))
    return bool(re.fullmatch(_WORK, name)) or (name == "load" and module.startswith(("torch", "numpy")))


def _within(module: str, packages: str) -> bool:
    return bool(re.match(rf"({packages})(\.|$)", module))


def _actor(frame: FrameType | None) -> tuple[str, FrameType | None]:
    """Who wants this done: a `library` that is loading, or the program's `own` code, with its frame."""
    while frame:
        kind = sources.kind_of(frame.f_code.co_filename)
        if kind == "own":
            return kind, frame
        if frame.f_code.co_name == "_load_unlocked":
            return "library", None
        frame = frame.f_back
    return "library", None


def is_library_loading() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not sources.is_own(frame.f_code.co_filename):
        if frame.f_code.co_name == "_load_unlocked":
            return True
        frame = frame.f_back
    return False


def _in_project(path: str) -> bool:
    """A project may be the home folder, whose hidden folders hold the libraries' caches."""
    hidden = os.path.join(os.path.expanduser("~"), ".")
    return path.startswith(tuple(sources.roots)) and not (sources.is_installed(path) or path.startswith(hidden))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _AUDITED:
        return
    if event == "open" or event in _CHANGES:
        path = arguments[_CHANGES.get(event, 0)]
        if isinstance(path, int) or path == ":memory:":
            return
        if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):  # within an open folder
            _change(os.path.join(f"/proc/self/fd/{arguments[1]}", os.fsdecode(path)), event)
        elif event != "open" or arguments[2] & _WRITING:
            _change(os.fsdecode(path), event)
            if event == "os.rename":
                _change(os.fsdecode(arguments[1]), event)
        else:
            opened.add(os.path.abspath(os.fsdecode(path)))
    elif event in ("os.listdir", "os.scandir"):
        if not isinstance(arguments[0], int) and sys._getframe(1).f_code.co_name != "_fill_cache":
            listed.add(os.path.abspath(os.fsdecode(arguments[0] or ".")))
    else:
        actor, frame = _actor(sys._getframe())
        if actor == "own" and not re.search(r"\bgit\W+(rev-parse|describe|log)\b|'uname'", str(arguments[:2])):
            stop("uses the network" if event in _NETWORK else "starts another process", frame)
        if event in _NETWORK:
            raise OSError("the network is closed in a dry start")


def _change(path: str, event: str) -> None:
    real = os.path.realpath(path)
    if f"{real}/".startswith((_scratch, "/dev/", "/proc/")):
        return
    actor, frame = _actor(sys._getframe())
    if actor == "own" and "__pycache__" not in real:
        stop(f"{'writes' if event == 'open' else 'changes'} {path}", frame)
    if _in_project(real):
        raise PermissionError(f"a dry start leaves {path} as it is")
