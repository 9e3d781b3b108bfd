"""What a run's file, its overrides and a point's values say, read without compiling anything."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from expcompile.errors import ConfigError, Location
from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder
from expcompile.settings.experiment_file import override_value
from expcompile.settings.interpolation import Interpolator
from expcompile.settings.meta_keys import META_KEYS, WRAPPER
from expcompile.settings.secrets import is_secret_key, is_written_secret
from expcompile.yaml.files import read_text
from expcompile.yaml.nodes import (
    KeyPath,
    Map,
    Node,
    Scalar,
    dotted,
    find,
    from_python,
    strings,
    to_python,
    undotted,
    walk,
    with_value,
)
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.words import Var, expanded, word

_AT = Location("")
_OUTPUT_KEY = re.compile(
    r"(?i)(^|[._-])((out|outputs?|save|log|logs|logging|default_root|run|work|results?|exp|tensorboard|tb|wandb)"
    r"[._-]?(dir|path|folder|file)|sweep\.dir|metrics[_-]?(dir|path|file)|tracking[_-]uri|out|output)$"
)
# Among the meta keys, only these change what a task computes.
_COMPUTING = re.compile(r"launch\.(script|module|command|args|stages|num_gpus|num_nodes|procs_per_node)|env\.vars")


class Settings:
    def __init__(self, run: RunFolder) -> None:
        self._run = run

    @cached_property
    def _root(self) -> Map:
        root = Map({}, _AT, {})
        with contextlib.suppress(ConfigError):  # a shell file's run has no such file
            root = parse_mapping(read_text(f"{self._run.folder}/config.yaml"), _AT, [])
        for override in self._run.record.overrides:
            key, _, text = override.partition("=")
            is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
            value = from_python(text[1:-1], _AT) if is_quoted else override_value(text, _AT)
            root = with_value(root, undotted(key.lstrip("+~")), None if key.startswith("~") else value)
        return root

    @property
    def _meta(self) -> KeyPath:
        return (WRAPPER,) if WRAPPER in self._root.entries else ()

    def listed(self, key: str) -> list[str]:
        """The texts under a key of `launch.results`, as they were written."""
        node = find(self._root, (*self._meta, "launch", "results"))
        node = find(node, [key]) if isinstance(node, Map) else node if key == "files" else None
        return [item.text for _, item in strings(node)] if node else []

    @cached_property
    def output_paths(self) -> list[tuple[KeyPath, Scalar]]:
        """The values of keys and flags such as `output_dir`."""
        found = []
        for path, node in strings(self._root):
            key, _, rest = node.text.partition("=") if isinstance(path[-1], int) else (dotted(path), "", node.text)
            if not rest and isinstance(path[-1], int) and path[-1]:  # the word after a flag
                flag = getattr(find(self._root, (*path[:-1], path[-1] - 1)), "text", None) or ""
                key, rest = flag * flag.startswith("-"), node.text
            is_ours = path[len(self._meta) :][:2] in (
                ("launch", "output_dir"),
                ("slurm", "output"),
                ("launch", "sweep"),
            )
            if rest and _OUTPUT_KEY.search(key) and not is_ours:
                found.append((path, Scalar(rest, rest, _AT)))
        return found

    def filled(self, values: list[tuple[KeyPath, Scalar]], task: Task, job: str) -> Iterator[str]:
        """Each value as that task got it. One that only the job could fill in still has its `${...}`."""
        run, root = self._run, self._root
        for key, value in task._replace(parent="").params.items() if values else ():
            root = with_value(root, undotted(key), from_python(value, _AT))
        interpolator = Interpolator(root, {"worker:id": word(Var("EXPCOMPILE_WORKER_ID"))}, defer_env=True)
        known = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "EXPCOMPILE"))}
        known |= {name: value for name, value in run.record.env_read.items() if value is not None}
        known["EXPCOMPILE_UNIT_DIR"], known["EXPCOMPILE_SWEEP_DIR"] = run.folder_of(task), run.folder
        known["EXPCOMPILE_RUN_DIR"] = f"{run.folder}/points/{task.point_id}" if run.is_point(task) else run.folder
        known |= {"EXPCOMPILE_WORKER_ID": task.values[-1]} if task.parent else {}
        names = ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID") if "_" in job else ("SLURM_JOB_ID",)
        known |= dict(zip(names, job.split("_"), strict=False)) if job else {}

        def text(path: KeyPath, node: Node) -> str:
            with contextlib.suppress(ConfigError):
                return expanded(interpolator.word(node, path), known)
            return node.text or ""

        variables = find(root, (*self._meta, "env", "vars"))
        for path, node in strings(variables, (*self._meta, "env", "vars")) if variables else ():
            known[str(path[-1])] = text(path, node)
        for path, node in values:
            swept = find(root, path) if dotted(path) in task.params else None
            yield os.path.expanduser(text(path, swept or node))

    def named_files(self, more: tuple[str, ...]) -> list[tuple[KeyPath, Scalar]]:
        at = (*self._meta, "launch", "results", "files")
        return [((*at, index), Scalar(text, text, _AT)) for index, text in enumerate((*self.listed("files"), *more))]

    @cached_property
    def values(self) -> dict[str, Any]:
        """All that decides what the run computes, by dotted key. A variable from the shell is `$NAME`."""
        found: dict[str, Any] = {}
        for path, node in walk(self._root):
            if isinstance(node, Map):
                continue
            key, inner = dotted(path), path[len(self._meta) :]
            is_meta = path[0] in (self._meta or META_KEYS)
            in_list = any(dotted(path[:depth]) in found for depth in range(len(path)))
            if not in_list and (not is_meta or _COMPUTING.match(dotted(inner))):
                found[key] = to_python(node)
        record = self._run.record
        found |= {f"${name}": digest and f"hash {digest}" for name, digest in record.variables.items()}
        found |= {f"${name}": value for name, value in record.env_read.items()}
        return {key: value for key, value in found.items() if not _holds_secret(key, value)}


def _holds_secret(key: str, value: Any) -> bool:
    return is_secret_key(key) or any(is_written_secret(key, text) for text in str(value).split("'"))
