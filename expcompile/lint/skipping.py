"""Turning a check off by its name, which is the code of the problems that it finds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from expcompile.errors import Problem
    from expcompile.resolve.config import ResolvedConfig


def kept(problems: Iterable[Problem], *configs: ResolvedConfig) -> list[Problem]:
    """Without those of the checks that any of these configs turns off."""
    skipped = {name for config in configs for name in config.settings.launch.skip_checks}
    return [problem for problem in problems if problem.code not in skipped]
