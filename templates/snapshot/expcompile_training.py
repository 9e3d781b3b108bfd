"""Part of a snapshot by expcompile: the checks of a training that only its running program can answer.

This file is all that every Python loads. The rest comes with the first checkpoint or training library.
"""

import os
import sys

# Each module, with the function of expcompile_trainers.py that watches it.
_WATCHED = {
    "torch.serialization": "watch_torch",
    "torch.optim.optimizer": "watch_optimizer",
    "safetensors.torch": "watch_safetensors",
    "lightning.pytorch.trainer.trainer": "watch_lightning",
    "pytorch_lightning.trainer.trainer": "watch_lightning",
    "lightning.fabric.fabric": "watch_fabric",
    "lightning_fabric.fabric": "watch_fabric",
    "transformers.trainer": "watch_transformers",
}
_HINTS = ("ckpt", "checkpoint", "best", "last", "latest", ".distcp")


def _call(module, function, *args):
    """No fault of a check may harm the program, whatever versions it runs with."""
    try:
        return getattr(__import__(module), function)(*args)
    except Exception:
        return None


def watch_training(name, loader):
    if name in _WATCHED:
        execute = loader.exec_module
        loader.exec_module = lambda module: execute(module) or _call("expcompile_trainers", _WATCHED[name], module)


def _may_be_checkpoint(file):
    if not isinstance(file, (str, os.PathLike)):
        return False
    folder, _, name = os.fsdecode(file).rpartition("/")
    end = (folder.rpartition("/")[2] + "/" + name).lower()
    return any(hint in end for hint in _HINTS) and not name.endswith(".py")


def before_open(file, mode):
    if _may_be_checkpoint(file):
        _call("expcompile_checkpoints", "opening", file, mode)


def before_rename(source, target):
    if "expcompile_checkpoints" in sys.modules or _may_be_checkpoint(target):
        _call("expcompile_checkpoints", "renaming", source, target)


if "EXPCOMPILE_REQUEUE" in os.environ:
    _call("expcompile_warning", "watch_handlers")
