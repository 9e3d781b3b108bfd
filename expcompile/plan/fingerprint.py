"""What a launch computes, as canonical JSON: the program and its values, but not where it runs or with how much.

A fingerprint is a hash of this text. If the text changes for a file, `--resume` runs that file's work again.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from typing import Any

from expcompile.plan.launch.environment import is_set_in_job, names_in
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.secrets import is_secret, is_secret_key, is_surely_secret
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, find, strings
from expcompile.yaml.reader import plain_value
from expcompile.yaml.references import bodies
from expcompile.yaml.words import Var, Word, expanded, shown

# These differ between jobs or between shells, and do not change what is computed.
_INCIDENTAL = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR", "HOSTNAME", "PWD", "VIRTUAL_ENV")
# `0.10` is left as it is, since it may be a version.
_NUMBER = r"-?\d+(\.\d*[1-9]|\.0|(\.\d+)?[eE][-+]?\d\d?)"


def fingerprint_of(*values: object) -> str:
    """Of text, numbers, None and lists of them. Run folders store these, so no class of ours may reach one."""
    return hashlib.blake2s(ascii(values).encode(), digest_size=6).hexdigest()


def inputs(config: ResolvedConfig, processes: int) -> str:
    launch, env = config.settings.launch, config.settings.env
    parts = {
        "script": _path(config, "script", config.program.script),
        "workdir": _path(config, "workdir", None),
        "module": launch.module,
        "command": _words(launch.command),
        "args": _words(_arguments(config)),
        "launcher_args": _words(launch.launcher_args),
        "processes": processes,
        "vars": {name: _words([value]) for name, value in env.vars.items() if value is not None},
        "image": env.container and _words([env.container.image]),
        **_config(config),
    }
    # What is not used is left out, so that a part can be added without changing every fingerprint.
    text = json.dumps({name: part for name, part in parts.items() if part}, sort_keys=True, separators=(",", ":"))
    return portable(text, expanded(config.program.workdir))


def portable(text: str, workdir: str) -> str:
    """`text`, which is JSON, with its paths in the working folder made relative."""
    workdir = json.dumps(workdir)[1:-1]
    if workdir == "/" or workdir not in text:
        return text
    return re.sub(rf'(?<![\w./-]){re.escape(workdir)}(?=[/":])', ".", text)


def with_values(text: str, values: Iterable[tuple[str, str, bool, str]]) -> str:
    """A sweep's `inputs` at one point. Each value has its interpolation, its variable, and whether it is text."""
    for interpolation, variable, is_text, value in values:
        text = text.replace(f'"{interpolation}"', json.dumps(value if is_text else plain_value(value)))
        text = text.replace(f'"${{{variable}}}"', json.dumps(_words([(value,)])[0]))
        text = text.replace(f"${{{variable}}}", json.dumps(value)[1:-1])
    return text


def job_variables(config: ResolvedConfig) -> list[str]:
    """The variables that the job takes from the caller's shell and hands to the program as values."""
    launch, env, hydra = config.settings.launch, config.settings.env, config.hydra
    words = [config.program.workdir, config.program.script or (), *launch.command, *launch.launcher_args]
    words += [*config.flags, *launch.args, env.container.image if env.container else ()]
    texts = [change.text for change in hydra.changes] if hydra else []
    content = [(path, node) for path, node in strings(config.content) if "${" in node.text]
    if config.program.style in ("file", "hydra"):
        texts += [node.text for _, node in (strings(hydra.composed) if hydra and hydra.composed else content)]
    calls = (re.match(r"oc\.env\s*:\s*(\w+)", body) for text in texts if "oc.env" in text for body in bodies(text))
    names = {*names_in(words), *(call[1] for call in calls if call)} - env.vars.keys()
    if config.program.style == "file":  # a program that expands `${NAME}` itself
        kept = (body for _, node in content for body in bodies(node.text) if body in config.variables)
        names.update(name for name in kept if name not in env.vars)
    for name, value in env.vars.items():
        names.update(read for read in names_in([value or ()]) if read == name or read not in env.vars)
    if not names:
        return []
    given = [*map(shown, words), *(f"{key}={shown(value)}" for key, value in env.vars.items() if value)]
    return compared(names, " ".join([*given, *(f"{path[-1]}={node.text}" for path, node in content)]))


def compared(names: set[str], text: str) -> list[str]:
    """Of the variables that `text` reads. A guess can be tried against a hash, so a password gets none."""
    if names := {name for name in names if not _is_incidental(name) and not is_surely_secret(name)}:
        reads = re.findall(r"""([\w-]+)[= ]["']?\$\{?(?:oc\.env:)?(\w+)""", text)
        names -= {name for key, name in reads if is_secret_key(key) and is_secret(name, suspect=True)}
    return sorted(names)


def _is_incidental(name: str) -> bool:
    return name in _INCIDENTAL or name.startswith("CONDA_") or name.endswith("_VISIBLE_DEVICES") or is_set_in_job(name)


def _path(config: ResolvedConfig, key: str, found: Word | None) -> str | None:
    """A path that was written from the file's folder moves with the project."""
    written, workdir = getattr(config.settings.launch, key), shown(config.program.workdir)
    if written and shown(written).startswith(("/", "$")):
        return shown(found).removeprefix(f"{workdir}/") if found else None
    if found:
        return os.path.relpath(shown(found), workdir if workdir.startswith("/") else config.document.folder)
    return os.path.normpath(shown(written)) if written and config.document.is_stage else None


def _words(words: Iterable[Word]) -> list[str]:
    def text(word: Word) -> str:
        return "".join(
            f"${{{part.name}-{text(part.default)}}}" if isinstance(part, Var) and part.default else shown((part,))
            for part in word
        )

    return [repr(float(found)) if re.fullmatch(_NUMBER, found) else found for found in map(text, words)]


def _arguments(config: ResolvedConfig) -> list[Word]:
    """Without the overrides that a composed config shows, which count the same as those of the command line."""
    hydra, composed = config.hydra, []
    if hydra and hydra.composed is not None and hydra.app.inspectable and "--multirun" not in hydra.arguments.flags:
        given = (*hydra.arguments.before, *hydra.arguments.after)
        composed = [item for item in given if not re.search(r"^[+~]*hydra[./]|\$\{", shown(item))]
    return [*config.flags, *(item for item in config.settings.launch.args if item not in composed)]


def _config(config: ResolvedConfig) -> dict[str, Any]:
    """What the program gets, whether a value came from the file, an override or a Hydra app's own files."""
    hydra, content = config.hydra, config.content
    if hydra is None:
        return {"config": config.program.style == "file" and _plain(content)}
    is_whole = hydra.composed is not None and hydra.app.inspectable
    changes = {
        change.key: [change.prefix == "~", change.value and _plain(change.value)]
        for change in hydra.changes
        if re.match(r"hydra[./]", change.key) or not is_whole
        if change.prefix == "~" or not isinstance(find(content, change.path), Scalar) or change.key in hydra.groups
    }
    launch = config.settings.launch
    return {
        "config": hydra.composed and _plain(hydra.composed.without("description")),
        "content": _plain(content.only("hydra") if is_whole else content.without("description")),
        "overrides": changes,
        "primary": not is_whole and [part for part in (launch.config_dir, launch.config_name) if part],
        "store": hydra.app.store and hydra.app.store.source,
        "files": hydra.composed is None and _config_files(config),
    }


def _config_files(config: ResolvedConfig) -> dict[str, str]:
    """For an app that only composes inside itself: each of its files that something else in its config names."""
    hydra, folder = config.hydra, config.program.app.config_dir
    assert hydra
    own = os.path.abspath(config.document.file)
    files = {path for path in folder.rglob("*.yaml") if str(path) != own and path.is_file()} if folder else set()
    texts = [hydra.app.config_name or "", *(change.text for change in hydra.overrides)]
    texts += [
        *(node.text for _, node in strings(hydra.content.only("defaults"))),
        *getattr(hydra.app.store, "source", ()),
    ]
    found = {}
    for text in texts:  # which grows
        names = {*re.findall(r"[\w.-]+", text.replace(".yaml", ""))}
        for path in [path for path in files if path.stem in names]:
            files.remove(path)
            lines = path.read_text(errors="replace").splitlines()
            texts.append("\n".join(line.rstrip() for line in lines if not re.match(r"\s*(#(?! *@package)|$)", line)))
            found[os.path.relpath(path, folder)] = texts[-1]
    return found


def _plain_key(key: Any) -> Any:
    return key.hex() if isinstance(key, bytes) else key


def _plain(node: Node, is_top: bool = True) -> Any:
    if isinstance(node, Seq):
        return [_plain(item, False) for item in node.items]
    if not isinstance(node, Map):
        return node.value if not isinstance(node.value, bytes) else {"bytes": node.value.hex()}
    entries = {json.dumps(_plain_key(key)): _plain(item, False) for key, item in node.entries.items()}
    # Programs go through a mapping of mappings, such as transforms or callbacks, in its order.
    is_ordered = not is_top and len(entries) > 1 and all(isinstance(item, Map) for item in node.entries.values())
    return {"ordered": list(entries.items())} if is_ordered else entries
