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
    from expcompile.api.clean import plan_cleanup
    from expcompile.api.experiment import Experiment, load
    from expcompile.api.results import Results, Row, read_results
    from expcompile.api.run import Run, Status, TaskStatus, attach, find_run, list_runs
    from expcompile.api.usage import usage_of

__version__ = "0.1.0"
__all__ = [
    "ConfigError",
    "ExpcompileError",
    "Experiment",
    "HostUnreachableError",
    "JobFailedError",
    "PreflightError",
    "Problem",
    "Results",
    "Row",
    "Run",
    "SlurmError",
    "Status",
    "TaskStatus",
    "UsageError",
    "attach",
    "find_run",
    "list_runs",
    "load",
    "plan_cleanup",
    "read_results",
    "usage_of",
]
_MODULES = {"Experiment": "experiment", "load": "experiment", "plan_cleanup": "clean", "usage_of": "usage"}
_MODULES |= dict.fromkeys(("Results", "Row", "read_results"), "results")


def __getattr__(name: str) -> Any:
    """The compiler is imported on first use, so that `status` and `--help` do not pay for it."""
    if name in __all__:
        return getattr(importlib.import_module(f"expcompile.api.{_MODULES.get(name, 'run')}"), name)
    raise AttributeError(f"module 'expcompile' has no attribute {name!r}")
