"""Files in the `train_args` / `entrypoint` form, translated to the native one."""

import os
from pathlib import Path

from expcompile.errors import ConfigError, bad_input
from expcompile.settings.arguments import Arguments
from expcompile.settings.experiment_file import Document
from expcompile.settings.field_types import References
from expcompile.settings.meta_keys import PROGRAM_KEYS, Settings
from expcompile.settings.sections import unknown_key
from expcompile.yaml.nodes import (
    KeyPath,
    Map,
    Node,
    Scalar,
    Seq,
    bracketed,
    from_python,
    is_null,
    map_of,
    merged,
    with_value,
)
from expcompile.yaml.words import word

_PATH_ARGS = ("train_file", "valid_file", "test_file", "statistics_file", "foundation_model", "pt_train_file")
_ENTRYPOINT_KEYS = ("script", "args", "data_files")


def translate(document: Document, content: Map, name: str, references: References) -> Map:
    """The meta keys that mean what `content` says."""
    for key in ("train_args", "entrypoint", "extra_env"):
        if not is_null(node := content.entries.get(key)) and not isinstance(node, Map):
            raise bad_input("wrong-type", f"`{key}` must be a mapping", content.where(key), "Write `key: value` lines.")
    train, entrypoint = content.section("train_args"), content.section("entrypoint")
    for key in entrypoint.without(*_ENTRYPOINT_KEYS).entries:
        raise ConfigError(unknown_key(entrypoint, key, "entrypoint", _ENTRYPOINT_KEYS))

    own = document.meta.section("launch")
    launch: dict[str, object] = {"config_style": "none"}
    if entrypoint.entries:
        script = find_script(entrypoint, document.folder_of(entrypoint.entries.get("script", entrypoint).at))
        own = own.without(*PROGRAM_KEYS)
        launch |= {"script": script, "args": _flags(entrypoint.section("args"), ("entrypoint", "args"), references)}
        paths = [*_items(entrypoint.entries.get("data_files")), script]
    else:
        lead = [] if "name" in train.entries else ["--name=" + name.replace("${", "\\${")]
        launch["args"] = [*lead, *_flags(train, ("train_args",), references)]
        paths = [item for key in _PATH_ARGS for item in _items(train.entries.get(key)) if _is_path(key, item)]
    if not is_null(content.entries.get("preflight_files")):
        paths = _items(content.entries["preflight_files"])
    launch["preflight"] = [*paths, *_items(own.entries.get("preflight"))]
    if "args" in own.entries:
        fix = "Move them into `train_args` or `entrypoint.args`."
        raise bad_input("conflict", "`launch.args` cannot be mixed with this file's own form", own.where("args"), fix)

    extra_env = content.section("extra_env")
    kept = extra_env.without(*(key for key, node in extra_env.entries.items() if is_null(node) or node.text == ""))
    native = map_of({"launch": launch, "env": {"vars": kept}}, content.at)
    meta = merged(native, document.meta.without("launch"))
    return with_value(meta, ["launch"], merged(own, native.section("launch")))


def with_processes(settings: Settings, content: Map) -> Settings:
    """This form's own rules for the launcher, which need the counts."""
    launch = settings.launch
    if content.section("entrypoint").entries:
        return settings.replace(launch=launch.replace(launcher="python", procs_per_node=1))
    if launch.num_nodes > 1:
        launch, tasks = launch.replace(launcher="srun"), launch.procs_per_node or max(1, launch.num_gpus)
        if cpus := settings.slurm.get("cpus-per-task"):
            settings = settings.replace(slurm={**settings.slurm, "cpus-per-task": str(max(1, int(cpus) // tasks))})
    elif launch.launcher == "python":
        launch = launch.replace(procs_per_node=1)
    if launch.launcher != "python" and word("--distributed") not in launch.args:
        launch = launch.replace(args=(*launch.args, word("--distributed")))
    return settings.replace(launch=launch)


def _items(node: Node | None) -> list[Node]:
    return [] if node is None or is_null(node) else node.items if isinstance(node, Seq) else [node]


def _is_path(key: str, node: Node) -> bool:
    text = node.text or ""
    return bool(text) and (key != "foundation_model" or "/" in text or "${" in text or bool(Path(text).suffix))


def _flags(args: Map, path: KeyPath, references: References) -> list[Node]:
    flags: list[Node] = []
    for key, given in args.entries.items():
        node, _ = references.follow(given, (*path, key))
        if isinstance(node, Scalar) and (node.value is None or Arguments.is_switch(node)):
            flags += [from_python(f"--{key}", given.at)] if node.value else []
        else:  # these programs read a list or mapping with `ast.literal_eval`
            text = node.text if isinstance(node, Scalar) else bracketed(node, lambda item: repr(item.value), repr, " ")
            flags.append(from_python(f"--{key}={text}", given.at))
    return flags


def find_script(entrypoint: Map, folder: Path) -> Node:
    script = entrypoint.entries.get("script")
    if not isinstance(script, Scalar) or not script.value:
        raise bad_input("missing-key", "`entrypoint` needs `script`", entrypoint.at, "Name the Python file to run.")
    if script.text.startswith(("~", "${")):
        return script
    top = folder.parent.parent
    places = [place / script.text for place in (folder, folder.parent, top, top / "scripts")]
    return from_python(next((place for place in places if os.path.isfile(place)), places[0]), script.at)
