"""Asking Hydra for the config that an app will get, without running the app."""

import contextlib
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.config.nodes import Map, Node, Scalar, Seq, child, find, map_of, strings, walk
from expcompile.content.hydra_app import GLOBAL_PACKAGE, GROUP, PRIMARY, HydraApp, import_places, primary_config
from expcompile.content.overrides import Change, first_missing, hydra_quoted, unknown_key
from expcompile.content.writing import to_yaml
from expcompile.errors import ConfigError, Location, bad_input, did_you_mean


class CannotCompose(Exception):
    """Only the app can compose this config; the text says why."""


class Composed(NamedTuple):
    tree: Map
    choices: dict[str, str | None]


_KNOWN: ContextVar[dict[tuple[object, ...], Composed]] = ContextVar("compositions")


def group_options(app: HydraApp, group: str) -> list[str]:
    folder = app.config_dir / group if app.config_dir else None
    return sorted(path.stem for path in folder.glob("*.yaml")) if folder else []


def is_group(app: HydraApp, key: str) -> bool:
    name = key.partition("@")[0]
    return "/" in name or bool(app.config_dir and "." not in name and os.path.isdir(app.config_dir / name))


def compose(app: HydraApp, content: Map | None, whole: bool, changes: Sequence[Change] = ()) -> Composed:
    """`content` is the primary config if `whole`, and otherwise is laid over the app's."""
    known = _KNOWN.get({})
    request = (app, content and to_yaml(content), whole, *(change.text for change in changes))
    if request not in known:
        known[request] = _ask_hydra(app, content, whole, changes)
    tree, choices = known[request]
    with_lines = _with_lines(tree, content)
    assert isinstance(with_lines, Map)
    return Composed(with_lines, choices)


@contextlib.contextmanager
def composing_once() -> Iterator[None]:
    """A plan's stages and points mostly ask for the same composition. Between plans, the files may change."""
    token = _KNOWN.set(_KNOWN.get({}))
    try:
        yield
    finally:
        _KNOWN.reset(token)


def _ask_hydra(app: HydraApp, content: Map | None, whole: bool, changes: Sequence[Change]) -> Composed:
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    with tempfile.TemporaryDirectory(prefix="expcompile-") as scratch:
        name, overrides = PRIMARY if whole else app.config_name, [change.text for change in changes]
        overrides += _search_path(app, content if whole and content else primary_config(app), changes)
        if content is not None:
            _write(
                Path(scratch, f"{PRIMARY}.yaml" if whole else f"{GROUP}/run.yaml"), GLOBAL_PACKAGE + to_yaml(content)
            )
            overrides = overrides if whole else [f"+{GROUP}=run", *overrides]
        while True:
            try:
                config = _load(app, scratch, name, overrides)
                break
            except MissingConfigException as error:
                missing = error.missing_cfg_file or ""
                stub = Path(scratch, f"{missing}.yaml")
                if not re.fullmatch(r"hydra(/[\w-]+)+", missing) or stub.exists():
                    raise _missing_config(app, missing, content, changes) from None
                _write(stub, "{}")  # a plug-in of the app's environment; it configures only Hydra itself
            except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
                raise _refusal(error, app, content, whole, changes) from None
    data: Any = OmegaConf.to_container(config, resolve=False)
    choices = data.pop("hydra")["runtime"]["choices"]
    return Composed(map_of(data, Location(str(app.config_dir or app.source))), choices)


def _with_lines(composed: Node, written: Node | None) -> Node:
    """Where a value is the file's own, its node is too, so that messages can give the line."""
    if written is None or isinstance(composed, Scalar):
        return written if isinstance(written, Scalar) and repr(written.value) == repr(composed[0]) else composed
    if isinstance(composed, Seq):
        return Seq([_with_lines(item, child(written, index)) for index, item in enumerate(composed.items)], written.at)
    return Map({key: _with_lines(item, child(written, key)) for key, item in composed.entries.items()}, written.at, {})


def _search_path(app: HydraApp, primary: Map, changes: Sequence[Change]) -> list[str]:
    """Hydra would import a `pkg://` entry, and compiling must run none of the user's code."""
    given = [change.value for change in changes if change.key == "hydra.searchpath"]
    entries = given[-1] if given else find(primary, ("hydra", "searchpath"))
    if entries is None:
        return []
    folders = []
    for entry in (node.value for _, node in strings(entries)):
        places = import_places(entry.removeprefix("pkg://").replace("/", "."), (app.source or Path()).parent)
        found = (f"file://{place}" for place in places if os.path.isdir(place))
        if not (folder := entry if entry.startswith("file://") else next(found, None)):
            raise CannotCompose(f"`{entry}` of `hydra.searchpath` was not found")
        folders.append(hydra_quoted(folder))
    return [f"hydra.searchpath=[{','.join(folders)}]"]


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _load(app: HydraApp, scratch: str, name: str | None, overrides: list[str]) -> Any:
    # `hydra.initialize` would raise inside a running app, and replace its resolvers.
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra._internal.utils import create_config_search_path
    from hydra.core.config_search_path import SearchPathQuery
    from hydra.types import RunMode

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        search_path = create_config_search_path(str(app.config_dir or scratch))
        search_path.prepend("expcompile", f"file://{scratch}", SearchPathQuery(provider="schema"))
        return ConfigLoaderImpl(search_path).load_configuration(name, overrides, RunMode.RUN, from_shell=False)


def _missing_config(app: HydraApp, missing: str, content: Map | None, changes: Sequence[Change]) -> Exception:
    group, _, option = missing.rpartition("/")
    places = [c.at for c in changes if c.key.partition("@")[0] == group and option in c.text]
    if content and "defaults" in content.entries:
        places += [node.at for _, node in walk(content.entries["defaults"]) if node.text in (option, missing)]
    if not app.inspectable or not places or not group:
        return CannotCompose(f"`{missing}` is not among the app's config files")
    if options := group_options(app, group):
        fix = did_you_mean(option, options, f"Its options are {', '.join(options)}.")
        return bad_input("unknown-group", f"the group `{group}` has no option `{option}`", places[0], fix)
    fix = did_you_mean(group, _groups(app), f"Its groups are {', '.join(_groups(app)) or 'none'}.")
    return bad_input("unknown-group", f"the app has no config group `{group}`", places[0], fix)


def _groups(app: HydraApp) -> list[str]:
    root = app.config_dir
    return sorted({str(path.parent.relative_to(root)) for path in root.glob("*/**/*.yaml")}) if root else []


def _refusal(error: Exception, app: HydraApp, content: Map | None, whole: bool, changes: Sequence[Change]) -> Exception:
    """Hydra's refusal, laid at the override that causes it."""
    reason = " ".join(str(error).split("\n\n")[0].split())
    if not app.inspectable:
        return CannotCompose(reason)
    values = [c for c in changes if not is_group(app, c.key)]
    if values:
        try:
            before = compose(app, content, whole, [c for c in changes if c is not values[-1]]).tree
        except (ConfigError, CannotCompose) as earlier:
            return earlier
        if values[-1].prefix in ("", "~") and (missing := first_missing(before, values[-1])):
            return unknown_key(values[-1], missing, before, _groups(app))
    culprit = next((c for c in reversed(changes) if c in values[-1:] or c.key in reason), None)
    at = culprit.at if culprit else content.at if content else None
    fix = "`expcompile check --app` asks the program itself."
    return bad_input("compose-failed", f"Hydra cannot compose the config: {reason}", at, fix)
