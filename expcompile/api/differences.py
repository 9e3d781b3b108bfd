"""What differs between two runs, or experiment files: config, meta keys, code and packages."""

import difflib
import os
from collections.abc import Iterator
from typing import NamedTuple

from expcompile.api.experiment import load
from expcompile.api.rerun import plan_of
from expcompile.diagnosis.safe_text import without_secrets
from expcompile.files import read_text
from expcompile.plan.plan import Plan
from expcompile.runs import packages
from expcompile.runs.folder import RunFolder
from expcompile.runs.lookup import find_run
from expcompile.settings.extends import from_one_folder
from expcompile.settings.secrets import hide_secrets, is_surely_secret
from expcompile.snapshot import store
from expcompile.snapshot.kept import copy_of, kept_snapshot
from expcompile.yaml.nodes import Map, Node, dotted
from expcompile.yaml.writer import inline


class Differences(NamedTuple):
    """Each is a list of lines."""

    config: list[str]
    meta: list[str]
    code: list[str]  # a unified diff
    packages: list[str]
    not_compared: list[str]


class _Side(NamedTuple):
    name: str
    plan: Plan
    run: RunFolder | None

    def config(self) -> dict[str, str]:
        config = self.plan.config
        composed = (config.hydra and config.hydra.composed) or config.content
        values = {key: value for key, value in _leaves(composed) if "${point" not in value}
        swept: dict[str, dict[str, None]] = {}
        for task in self.plan.tasks if self.plan.is_swept else ():
            for key, _, value in (cell.partition("=") for cell in task.label.split(" ") if "=" in cell):
                swept.setdefault(key.lstrip("+"), {})[value] = None
        values |= {key: ",".join(own) for key, own in swept.items()}
        read = self.run.record.env_read if self.run else config.env_read
        return values | {f"${name}": value for name, value in read.items() if value is not None}

    def meta(self) -> dict[str, str]:
        config = self.plan.config
        return {**dict(_leaves(from_one_folder(config.meta, config.document))), "site": config.profile.name}

    def code(self) -> dict[str, str] | None:
        """The text of each file, by its path from the working folder."""
        if self.run:
            copy = copy_of(self.run.record, self.run.folder)
            snapshot = kept_snapshot(self.run.record._replace(snapshot=copy)) if copy else None
        else:
            snapshot = store.for_run(self.plan).snapshot
        if not snapshot:
            return None
        start, texts = snapshot.sources.workdirs[0] if snapshot.sources.workdirs else "/", {}
        for path in snapshot.tree.files:
            text = read_text(snapshot.copy + path if self.run else path) or ""
            texts[os.path.relpath(path, os.path.realpath(start))] = text
        return texts


def differences(old: str, new: str, output_dir: str | None = None) -> Differences:
    """Each names a run, or an experiment file, which stands for what it would run now."""
    a, b = _side(old, output_dir), _side(new, output_dir)
    code = (a.code(), b.code())
    unknown = [f"code: {side.name} has no copy of it" for side, own in zip((a, b), code, strict=True) if own is None]
    versions = [
        packages.packages_then(side.run) if side.run else packages.packages_now(other.run) if other.run else {}
        for side, other in ((a, b), (b, a))
    ]
    unknown += [
        f"packages: those of {side.name} are not known" for side, own in zip((a, b), versions, strict=True) if not own
    ]
    return Differences(
        _changes(a.config(), b.config()),
        _changes(a.meta(), b.meta()),
        [] if code[0] is None or code[1] is None else list(_patch(code[0], code[1])),
        packages.changes(*versions) if all(versions) else [],
        unknown,
    )


def _side(name: str, output_dir: str | None) -> _Side:
    if os.path.isfile(name):
        return _Side(name, load(name).plan, None)
    run = find_run(name, output_dir)
    return _Side(run.id, plan_of(run), run)


def _leaves(node: Node, path: tuple[object, ...] = ()) -> Iterator[tuple[str, str]]:
    if isinstance(node, Map) and (node.entries or not path):
        for key, item in node.entries.items():
            yield from _leaves(item, (*path, key))
    else:
        yield dotted(path), inline(node)


def _changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    def shown(key: str, values: dict[str, str]) -> str:
        if key not in values:
            return "(none)"
        return "(hidden)" if is_surely_secret(key.rpartition(".")[2], values[key]) else hide_secrets(values[key])

    keys = (key for key in {**old, **new} if old.get(key) != new.get(key))
    return [f"{key}: {shown(key, old)} -> {shown(key, new)}" for key in keys]


def _patch(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for name in sorted(name for name in {*old, *new} if old.get(name) != new.get(name)):
        if name not in old or name not in new:
            yield f"{'added' if name in new else 'removed'}: {name}"
        elif name.endswith(".env"):
            yield f"changed: {name}"
        else:
            before, after = old[name].split("\n"), new[name].split("\n")
            lines = difflib.unified_diff(before, after, fromfile=f"a/{name}", tofile=f"b/{name}", lineterm="")
            yield from (without_secrets(line, None) for line in lines)
