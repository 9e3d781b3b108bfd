"""Shell files that are cut into blocks. `run` and `script` take one in place of an experiment file."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from expcompile.yaml.files import read_bytes

if TYPE_CHECKING:
    from expcompile.api.run import Run


def is_shell_file(path: str) -> bool:
    if path.endswith((".sh", ".bash")):
        return True
    if path.endswith((".yaml", ".yml", ".json")) or not os.path.isfile(path):
        return False
    return bool(re.search(rb"(?m)^\s*#{5}\s*main\b", read_bytes(path)))


class ShellFile:
    """`text`, compiled as if it were saved at `file`."""

    def __init__(
        self, text: str, file: str, overrides: Sequence[str] = (), site: str | None = None, templates: str | None = None
    ) -> None:
        from expcompile.shell_sweep.sweep import ShellSweep

        self._sweep = ShellSweep(text, file, overrides, site, templates)
        self.script, self.script_files = self._sweep.script, self._sweep.script_files

    def start(self, resume: bool | str, force: bool, attached: bool, forget: Sequence[str]) -> Run:
        from expcompile.api.run import Run

        return Run(self._sweep.start(resume, force, attached, forget))
