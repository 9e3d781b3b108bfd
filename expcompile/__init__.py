"""Compile one YAML experiment file into launch commands, preflight checks and sbatch scripts."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from expcompile.errors import (
    ConfigError,
    ExpcompileError,
    HostUnreachableError,
    JobFailedError,
    PreflightError,
    Problem,
    SlurmError,
    UsageError,
)

if TYPE_CHECKING:
    from expcompile.api.experiment import Experiment, load
    from expcompile.api.run import Run, Status, TaskStatus, attach, find_run, list_runs

__version__ = "0.1.0"
__all__ = [
    "ConfigError",
    "ExpcompileError",
    "Experiment",
    "HostUnreachableError",
    "JobFailedError",
    "PreflightError",
    "Problem",
    "Run",
    "SlurmError",
    "Status",
    "TaskStatus",
    "UsageError",
    "attach",
    "find_run",
    "list_runs",
    "load",
]


def __getattr__(name: str) -> Any:
    """The compiler is imported on first use, so that `status` and `--help` do not pay for it."""
    if name in __all__:
        module = "experiment" if name in ("Experiment", "load") else "run"
        return getattr(importlib.import_module(f"expcompile.api.{module}"), name)
    raise AttributeError(f"module 'expcompile' has no attribute {name!r}")
