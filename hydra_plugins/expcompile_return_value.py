"""Saves the numbers that a Hydra app's main function returns, in the folder of the task that runs it.

Hydra imports every module of `hydra_plugins`. Each snapshot has a copy of this one, for jobs whose environment lacks
expcompile. So it imports nothing of expcompile's, and runs under an older Python.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from hydra._internal.hydra import Hydra

_MOST_ITEMS, _DEEPEST = 1000, 4  # anything larger is data, not a metric


def rank() -> int:
    """Lightning gives the processes that it starts only a local rank."""
    return int(os.environ.get("RANK") or 0) or int(os.environ.get("LOCAL_RANK") or 0)


def _numbers(value: Any, depth: int = 0) -> Any:
    """Null stands for anything else. Text is left out too, since a config that is returned may hold a secret."""
    with contextlib.suppress(Exception):
        if isinstance(value, (Mapping, Sequence)) and not isinstance(value, (str, bytes)):
            if len(value) > _MOST_ITEMS or depth == _DEEPEST:
                return None
            if isinstance(value, Mapping):
                return {str(key): _numbers(value.get(key), depth + 1) for key in value}
            return [_numbers(item, depth + 1) for item in value]
        if hasattr(value, "item"):  # a tensor or an array, if it has one element
            value = value.item()
        if isinstance(value, (int, float)):
            return value
    return None


def save_return_value(value: Any) -> None:
    """It never fails the program, whose work is done."""
    with contextlib.suppress(OSError, ValueError):
        if not rank():
            path, numbers = os.path.join(os.environ["EXPCOMPILE_UNIT_DIR"], "return_value.json"), _numbers(value)
            if numbers is None:
                os.unlink(path)  # an earlier attempt's
                return
            with open(f"{path}.tmp", "w") as file:
                json.dump(numbers, file)
            os.replace(f"{path}.tmp", path)


def _saving(original: Any) -> Any:
    @functools.wraps(original)
    def run(*args: Any, **kwargs: Any) -> Any:
        save_return_value(None)
        result = original(*args, **kwargs)
        save_return_value(result.return_value)
        return result

    return run


if "EXPCOMPILE_UNIT_DIR" in os.environ:
    Hydra.run = _saving(Hydra.run)  # type: ignore[method-assign]
