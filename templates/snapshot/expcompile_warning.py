"""Part of a snapshot by expcompile: tells a program that ran to its end from one that stopped for the time limit.

A rank that exits with 0 after its warning starts again. That is taken back only where it cannot have stopped early:
each handler that it had was a trainer's, whose training was not cut short, or one that does no more than print.
"""

import _signal
import atexit
import faulthandler
import os
from types import CodeType

import expcompile_task as task
from expcompile_links import stand_in

IS_ON = "EXPCOMPILE_REQUEUE" in os.environ
_TRAINERS = ("lightning.pytorch.trainer.", "pytorch_lightning.trainer.", "transformers.trainer_jit_checkpoint")
_PRINTING = {"print", "sys", "stdout", "stderr", "signal", "Signals", "name"}
_PRINTING |= {"logging", "logger", "log", "debug", "info", "warning"}
_kinds = {}  # by signal, those of all the handlers that it has had
unfinished = set()  # the trainers that are at work, or that the warning may have cut short


def signal_taken():
    """The signal that this process was warned with, if any. rank.sh notes its name and who got it."""
    name, *pids = task.read(f"{task.folder()}/ranks/{task.rank()}.warned").split() or [""]
    return getattr(_signal, "SIG" + name) if str(os.getpid()) in pids else None


def _kind(handler):
    if str(getattr(handler, "__module__", "")).startswith(_TRAINERS):
        return "trainer"
    code = getattr(handler, "__code__", None)
    # An event loop's handler is empty, and wakes it through a pipe.
    if (
        not isinstance(code, CodeType)
        or "/lib/python" in code.co_filename
        or code.co_freevars
        or set(code.co_names) - _PRINTING
    ):
        return "acts"
    import dis

    steps = (step.opname for step in dis.get_instructions(code))
    return "acts" if any(name.startswith(("STORE", "DELETE", "RAISE")) for name in steps) else "prints"


def _take_back_warning():
    kinds = "EXPCOMPILE_UNIT_DIR" in os.environ and _kinds.get(signal_taken())
    if kinds and "acts" not in kinds and not ("trainer" in kinds and unfinished):
        task.write(f"{task.folder()}/ranks/{task.rank()}.warned", "")


def watch_handlers():
    atexit.register(_take_back_warning)

    @stand_in(_signal, "signal")
    def _(signal, number, handler):
        before = signal(number, handler)
        if callable(handler):
            _kinds.setdefault(number, set()).add(_kind(handler))
        return before

    @stand_in(faulthandler, "register")
    def _(register, signum, *args, **options):
        register(signum, *args, **options)
        _kinds.setdefault(signum, set()).add("prints")
