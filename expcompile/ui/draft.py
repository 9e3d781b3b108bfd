"""What one browser tab is working on. The server holds it, so a reload loses nothing."""

import copy
import os
import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import expcompile
from expcompile import ExpcompileError, Experiment, Problem, Run, UsageError
from expcompile.advice.check import check
from expcompile.advice.form import as_override, find, read_meta_keys
from expcompile.advice.relocation import moved
from expcompile.advice.yaml_edits import value_node, with_setting
from expcompile.api.shell_file import load_blocks
from expcompile.ui import project_files

BLOCK_FILE = "blocks.sh"
_FRESH_SECONDS = 15  # a profile or a program may change on disk while the text does not


class WouldOverwrite(UsageError):
    """Saving would replace something that the page has not seen."""


@dataclass
class Buffer:
    """An editor's text. The browser takes the server's text only when `revision` changes."""

    text: str = ""
    revision: int = 0

    def replace(self, text: str) -> None:
        self.text, self.revision = text, self.revision + 1


class CheckedText(NamedTuple):
    experiment: Experiment | None
    problems: list[Problem]


class Confirmation:
    """One offer to start an experiment. However often it is confirmed, it starts at most one run."""

    def __init__(self, experiment: Experiment, cluster: str) -> None:
        self.experiment, self.cluster = experiment, cluster
        self.rehearse: bool | None = None
        self.run: Run | None = None
        self.error = ""
        self.notes: list[str] = []
        self._is_used = False
        self._lock = threading.Lock()

    def confirm(self) -> None:
        """Nothing here calls Streamlit, so a reload cannot stop it half way."""
        with self._lock:
            if self._is_used:
                return
            self._is_used = True
            self.experiment.notify = self.notes.append
            try:
                self.run = self.experiment.start(self.cluster, rehearse=self.rehearse)
            except (ExpcompileError, OSError) as error:
                self.error = str(error)
            except Exception as error:  # the page must not be left silent about a click
                self.error = f"internal error: {error!r}\nLook under Runs before you try again."

    def is_over(self) -> bool:
        """Whether it was confirmed. Waits for a start that is under way."""
        with self._lock:
            return self._is_used


@dataclass
class BlockDraft:
    """A block script has no place for settings, so the form's values become overrides."""

    script: Buffer = field(default_factory=Buffer)
    settings: dict[str, str] = field(default_factory=dict)
    is_readable = True

    def written(self, path: Sequence[str]) -> Any:
        value = self.settings.get(".".join(path))
        return None if value is None else value_node(value)

    def in_force(self, path: Sequence[str]) -> str:
        return expcompile.load({"launch": {"command": "bash"}}).setting(".".join(path))

    def change(self, path: Sequence[str], value: str | None) -> None:
        self.settings.pop(".".join(path), None)
        if value is not None:
            value_node(value)
            self.settings[".".join(path)] = value

    def files(self) -> dict[str, str]:
        overrides = [as_override(key, value_node(value)) for key, value in self.settings.items()]
        return load_blocks(self.script.text, BLOCK_FILE, overrides).script_files(write=False)


@dataclass
class Draft:
    name: str = ""  # from the project; empty until something is opened
    yaml: Buffer = field(default_factory=Buffer)
    on_disk: tuple[str, str] | None = None  # the name and the text, when last opened or saved
    import_problems: list[Problem] = field(default_factory=list)
    blocks: BlockDraft = field(default_factory=BlockDraft)
    shares_blocks: bool = False
    launch: Confirmation | None = None
    started: str = ""  # the id of the last run that it started
    watched: str = ""  # a run's folder
    _compiled: tuple[tuple[str, str], float, CheckedText] | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4), init=False)

    def copy(self) -> "Draft":
        """A launch that is under way stays one launch."""
        return replace(self, yaml=copy.copy(self.yaml), blocks=copy.deepcopy(self.blocks))

    @property
    def is_saved(self) -> bool:
        return self.on_disk == (self.name, self.yaml.text)

    def open(self, name: str) -> None:
        self.begin(project_files.relative(name), project_files.read(name))
        self.on_disk = self.name, self.yaml.text

    def begin(self, name: str, text: str, import_problems: Sequence[Problem] = ()) -> None:
        self.name, self.on_disk, self.import_problems = project_files.relative(name), None, list(import_problems)
        self.yaml.replace(text)
        self.shares_blocks = False

    def save(self, name: str, overwrite: bool = False) -> None:
        name = project_files.relative(name)
        if os.path.exists(name) and not overwrite and self.on_disk != (name, project_files.read(name)):
            was_opened = self.on_disk and self.on_disk[0] == name
            raise WouldOverwrite(f"{name} {'has changed on disk' if was_opened else 'already exists'}")
        text = moved(self.yaml.text, self.name, name)
        project_files.write(name, text, self.name)
        if text != self.yaml.text:
            self.yaml.replace(text)
        self.name, self.on_disk = name, (name, self.yaml.text)

    @property
    def is_readable(self) -> bool:
        return read_meta_keys(self.name, self.yaml.text) is not None

    def written(self, path: Sequence[str]) -> Any:
        """A meta key, as the text itself gives it."""
        return (found := read_meta_keys(self.name, self.yaml.text)) and find(found.meta, path)

    def in_force(self, path: Sequence[str]) -> str:
        experiment = self.compiled().experiment
        return experiment.setting(".".join(path)) if experiment else ""

    def change(self, path: Sequence[str], value: str | None) -> None:
        """Sets a meta key to a YAML value, or removes it."""
        if not (found := read_meta_keys(self.name, self.yaml.text)):
            raise UsageError("correct the YAML first")
        self.yaml.replace(with_setting(self.yaml.text, [*found.meta_path, *path], value))

    def compiled(self, fresh: bool = False) -> CheckedText:
        source = self.name, self.yaml.text
        if fresh or not self._compiled or self._compiled[0] != source or time.monotonic() > self._compiled[1]:
            experiment, problems = None, []
            try:
                problems = check(self.name, text=source[1])
                experiment = expcompile.load(self.name, text=source[1])
            except ExpcompileError as error:
                problems = problems or [Problem("cannot-check", str(error))]
            except Exception as error:  # the editor must stay, or the text that caused it could not be corrected
                problems = [Problem("cannot-check", f"internal error: {error!r}", fix="Please report it.")]
            self._compiled = source, time.monotonic() + _FRESH_SECONDS, CheckedText(experiment, problems)
        return self._compiled[2]
