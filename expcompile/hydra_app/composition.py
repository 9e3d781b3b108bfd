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

from expcompile.errors import ConfigError, Location, bad_input, did_you_mean
from expcompile.files import write_atomic
from expcompile.hydra_app.check_command import CHECK_APP
from expcompile.hydra_app.detection import GLOBAL_PACKAGE, GROUP, PRIMARY, HydraApp, package_folder, primary_config
from expcompile.hydra_app.overrides import Change, first_missing, hydra_quoted, unknown_key
from expcompile.settings.secrets import hide_secrets
from expcompile.yaml.nodes import Map, Node, Scalar, child, find, map_of, mapped, strings, walk
from expcompile.yaml.writer import to_yaml


class CannotCompose(Exception):
    """Only the app can compose this config; the text says why."""


class Composed(NamedTuple):
    tree: Map
    choices: dict[str, str | None]
    hydra: dict[str, Any]  # Hydra's own settings


_KNOWN: ContextVar[dict[tuple[object, ...], Composed | Exception]] = ContextVar("compositions")


def _group_folders(app: HydraApp, group: str) -> list[Path]:
    roots = [app.config_dir] if app.config_dir else []
    if not any(os.path.isdir(root / group) for root in roots):
        entries = find(primary_config(app), ("hydra", "searchpath"))
        roots += filter(None, (_search_folder(app, node.value) for _, node in (strings(entries) if entries else ())))
    return [root / group for root in roots if os.path.isdir(root / group)]


def group_options(app: HydraApp, group: str) -> list[str]:
    name = group.partition("@")[0]
    stored = (path.rpartition("/") for path in (app.store.paths if app.store else ()))
    files = (path.stem for folder in _group_folders(app, name) for path in folder.glob("*.yaml"))
    return sorted({*files, *(option for folder, _, option in stored if folder == name)})


def is_group(app: HydraApp, key: str) -> bool:
    if "/" in key or "@" in key:
        return True
    is_stored = app.store and any(path.startswith(f"{key}/") for path in app.store.paths)
    return bool(is_stored or ("." not in key and _group_folders(app, key)))


def is_choice(app: HydraApp, change: Change) -> bool:
    """To Hydra, a mapping is a value even under a group's name."""
    return is_group(app, change.key) and not isinstance(change.value, Map)


def compose(
    app: HydraApp, content: Map | None, whole: bool, changes: Sequence[Change] = (), partly: bool = False
) -> Composed:
    """`content` is the primary config if `whole`, and otherwise is laid over the app's.

    `partly` leaves out structured configs, and groups that are yet to be chosen.
    """
    known = _KNOWN.get({})
    request = (app, content and to_yaml(content), whole, partly, *(change.text for change in changes))
    if request not in known:
        try:
            known[request] = _ask_hydra(app, content, whole, changes, partly)
        except (ConfigError, CannotCompose) as error:
            known[request] = error
    if isinstance(answer := known[request], Exception):
        raise answer
    with_lines = _with_lines(answer.tree, content)
    assert isinstance(with_lines, Map)
    return answer._replace(tree=with_lines)


@contextlib.contextmanager
def composing_once() -> Iterator[None]:
    """A plan's stages and points mostly ask for the same composition. Between plans, the files may change."""
    token = _KNOWN.set(_KNOWN.get({}))
    try:
        yield
    finally:
        _KNOWN.reset(token)


def _ask_hydra(app: HydraApp, content: Map | None, whole: bool, changes: Sequence[Change], partly: bool) -> Composed:
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    with tempfile.TemporaryDirectory(prefix="expcompile-") as scratch:
        name, overrides = PRIMARY if whole else app.config_name, [change.text for change in changes]
        overrides[:0] = _search_path(app, content if whole and content else primary_config(app), changes)
        if content is not None:
            write_atomic(
                Path(scratch, f"{PRIMARY}.yaml" if whole else f"{GROUP}/run.yaml"), GLOBAL_PACKAGE + to_yaml(content)
            )
            overrides += [] if whole else [f"+{GROUP}=run"]
        while True:
            try:
                config = _load(app, scratch, name, overrides, partly)
                break
            except MissingConfigException as error:
                missing = error.missing_cfg_file or ""
                stub = Path(scratch, f"{missing}.yaml")
                # A plug-in of the app's environment configures only Hydra itself.
                may_lack = r"[\w-]+(/[\w-]+)*" if partly and not app.inspectable else r"hydra(/[\w-]+)+"
                if not re.fullmatch(may_lack, missing) or stub.exists():
                    raise _missing_config(app, missing, content, changes) from None
                write_atomic(stub, "{}")
            except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
                raise _refusal(error, app, content, whole, changes, partly) from None
            except KeyError as error:
                raise CannotCompose(f"`hydra.job.env_copy` names {error}, which is not set here") from None
    data: Any = OmegaConf.to_container(config, resolve=False, enum_to_str=True)
    hydra = data.pop("hydra")
    with contextlib.suppress(OmegaConfBaseException, ValueError):
        hydra["sweeper"]["params"] = OmegaConf.to_container(config.hydra.sweeper.params, resolve=True)
    choices = hydra["runtime"]["choices"]
    used = {name, *(f"{group.partition('@')[0]}/{option}" for group, option in choices.items())}
    used |= {f"{change.key}/{change.value.text}" for change in changes if change.value}
    if app.store and not partly and (stored := used & app.store.paths):
        raise CannotCompose(f"`{min(filter(None, stored))}` is a structured config")
    return Composed(map_of(data, Location(str(app.config_dir or app.source))), choices, hydra)


def _with_lines(composed: Node, written: Node | None) -> Node:
    """Where a value is the file's own, its node is too, so that messages can give the line."""
    if written is None or isinstance(composed, Scalar):
        return written if isinstance(written, Scalar) and repr(written.value) == repr(composed[0]) else composed
    return mapped(composed, lambda key, item: _with_lines(item, child(written, key)))._replace(at=written.at)


def _search_path(app: HydraApp, primary: Map, changes: Sequence[Change]) -> list[str]:
    """Hydra would import a `pkg://` entry, and compiling must run none of the user's code."""
    given = [change.value for change in changes if change.key == "hydra.searchpath"]
    entries = given[-1] if given else find(primary, ("hydra", "searchpath"))
    if entries is None:
        return []
    folders = []
    for entry in (node.value for _, node in strings(entries)):
        if not (folder := _search_folder(app, entry)):
            raise CannotCompose(f"`{entry}` of `hydra.searchpath` was not found")
        folders.append(hydra_quoted(f"file://{folder}"))
    return [f"hydra.searchpath=[{','.join(folders)}]"]


def _search_folder(app: HydraApp, entry: str) -> Path | None:
    if not entry.startswith("pkg://"):
        from omegaconf import OmegaConf
        from omegaconf.errors import OmegaConfBaseException

        with contextlib.suppress(OmegaConfBaseException):
            return Path(OmegaConf.create([entry])[0].removeprefix("file://"))
    return package_folder(entry, (app.source or Path()).parent)


def _load(app: HydraApp, scratch: str, name: str | None, overrides: list[str], partly: bool) -> Any:
    # `hydra.initialize` would raise inside a running app, and replace its resolvers.
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra._internal.utils import create_config_search_path
    from hydra.core.config_search_path import SearchPathQuery
    from hydra.types import RunMode

    from expcompile.hydra_app.repository import Repository

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        search_path = create_config_search_path(str(app.config_dir or scratch))
        search_path.prepend("expcompile", f"file://{scratch}", SearchPathQuery(provider="schema"))
        mode = RunMode.MULTIRUN if partly else RunMode.RUN
        loader = ConfigLoaderImpl(search_path)
        loader.repository = Repository(search_path)
        return loader.load_configuration(name, overrides, mode, from_shell=False)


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


def _refusal(
    error: Exception, app: HydraApp, content: Map | None, whole: bool, changes: Sequence[Change], partly: bool
) -> Exception:
    """Hydra's refusal, laid at the override that causes it."""
    reason = " ".join(hide_secrets(str(error)).split("\n\n")[0].split())
    if not app.inspectable:
        return CannotCompose(reason)
    values = [c for c in changes if not is_choice(app, c)]
    if values:
        try:
            before = compose(app, content, whole, [c for c in changes if c is not values[-1]], partly).tree
        except (ConfigError, CannotCompose) as earlier:
            return earlier
        if values[-1].prefix in ("", "~") and (missing := first_missing(before, values[-1])):
            return unknown_key(values[-1], missing, before, _groups(app))
    culprit = next((c for c in reversed(changes) if c in values[-1:] or c.key in reason), None)
    at = culprit.at if culprit else content.at if content else None
    fix = f"{CHECK_APP} asks the program itself."
    return bad_input("compose-failed", f"Hydra cannot compose the config: {reason}", at, fix)
