"""The values that would let a rehearsal touch the real job's output or a tracker, and what takes their place."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, Seq, find, is_null, walk
from expcompile.yaml.references import escape

_OUTPUT = re.compile(
    r"(\w+_)?(out|outputs?|save|logs?|logging|results?|tensorboard)_?(dir|directory|folder|root|path|file)"
    r"|(run|work|exp|experiment|checkpoints?|ckpt)_?(dir|folder)|default_root_dir|dirpath|hydra_(run|sweep)_dir"
)
_PERHAPS_OUTPUT = ("o", "out", "output", "save", "save_to", "dest")  # also what people call a format or a layer
_OF_THE_RUN = re.compile(r"EXPCOMPILE_(RUN|UNIT|SWEEP)_DIR|\$\{hydra:(runtime\.(output_dir|cwd)|run\.dir|sweep\.)")


class Value(NamedTuple):
    """One that a program gets, by the name of its key or flag."""

    path: KeyPath
    name: str
    head: str  # the `--flag=` before it, in a list of words
    text: str


def tracker_variables(folder: str) -> dict[str, str]:
    return {
        "WANDB_MODE": "disabled",
        "COMET_START_ONLINE": "0",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "MLFLOW_TRACKING_URI": f"file:{folder}/mlruns",
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }


def values_in(tree: Node, path: KeyPath = ()) -> Iterator[Value]:
    for inner, node in walk(tree):
        if not isinstance(node, Scalar) or is_null(node):
            continue
        holder, keys, head = find(tree, inner[:-1]), [str(key) for key in (*path, *inner)], ""
        if isinstance(holder, Seq):
            before = (holder.items[inner[-1] - 1].text or "") if inner[-1] else ""
            head = "".join(re.findall(r"^[-+]*[\w.-]+=", node.text))
            is_flags = before.startswith("-") and "=" not in before and not node.text.startswith("-")
            keys = [head[:-1] or (before if is_flags else "")]
        elif isinstance(holder, Map) and keys[-1] == "value" and "when" in holder.entries:
            keys.pop()
        yield Value((*path, *inner), _name(".".join(keys)), head, node.text.removeprefix(head))


def _name(key: str) -> str:
    key = re.sub(r"hydra\.(run|sweep)\.dir$", r"hydra_\1_dir", key)
    return key.rpartition(".")[2].lstrip("+-").replace("-", "_").lower()


def without_trackers(values: Collection[Value], folder: str) -> Iterator[tuple[KeyPath, Any]]:
    """What a program passes to a tracker itself wins over the tracker's variables."""
    flags_with_value = {(*value.path[:-1], value.path[-1] - 1) for value in values if _follows_flag(value)}
    for value in values:
        new: Any = None
        if value.name in ("mode", "wandb_mode") and value.text == "online":
            new = "disabled"
        elif value.name in ("push_to_hub", "online") and value.text.lower() == "true":
            new = "false" if isinstance(value.path[-1], int) else False
        elif value.name in ("tracking_uri", "mlflow_tracking_uri"):
            new = escape(f"file:{folder}/mlruns")
        elif value.text in ("--push_to_hub", "--push-to-hub") and value.path not in flags_with_value:
            yield value.path, None
        if new is not None:
            yield value.path, value.head + new if value.head else new


def _follows_flag(value: Value) -> bool:
    return isinstance(value.path[-1], int) and bool(value.name) and not value.head


def moved_outputs(
    values: Collection[Value], folder: str, workdir: str, created: Iterable[str] | None = None
) -> Iterator[tuple[Value, str]]:
    """Each path that the program writes to, and its place in `folder`.

    For a pipeline, `created` has the paths that its stages are told to make. What later stages read there moves too.
    """

    def real(text: str) -> str:
        return os.path.join(workdir, os.path.expanduser(text))

    outputs = [value for value in values if _is_output(value, real(value.text))]
    if any(not _is_file_name(value) for value in outputs):  # a bare file name is then most likely joined to a folder
        outputs = [value for value in outputs if not _is_file_name(value)]
    roots = sorted({os.path.normpath(text) for text in (*(value.text for value in outputs), *(created or ()))}, key=len)
    names: dict[str, str] = {}
    for value in values if created is not None else outputs:
        text = os.path.normpath(value.text)
        root = next((root for root in roots if f"{text}/".startswith(f"{root}/")), None)
        if root and (value in outputs or not os.path.exists(real(text))):
            if root not in names:
                name = re.sub(r"[^\w.-]+", "_", root)[-100:].strip("_.") or "here"
                names[root] = f"{len(names)}_{name}" if name in names.values() else name
            yield value, f"{escape(folder)}/{names[root]}{text.removeprefix(root)}{'/' * value.text.endswith('/')}"


def _is_output(value: Value, path: str) -> bool:
    text = value.text
    if not text or text.lower() in ("true", "false", "none", "null") or text.startswith("/dev/"):
        return False
    if _OF_THE_RUN.search(text) and not re.search(r"runtime\.cwd\}/\w", text):
        return False
    if any(_OUTPUT.fullmatch(_name(key)) for key in re.findall(r"^\$\{([\w.]+)\}", text)):
        return False  # it follows the key that it refers to
    if value.name in _PERHAPS_OUTPUT:
        return bool(re.search(r"/|\.[a-z]\w{0,10}$", text)) or os.path.isdir(path)
    return bool(_OUTPUT.fullmatch(value.name))


def _is_file_name(value: Value) -> bool:
    return value.name.endswith("file") and "/" not in value.text


def folders_to_make(moved: Iterable[tuple[Value, str]], workdir: str) -> Iterator[str]:
    """A program may count on a folder that is there for the real job."""
    for value, new in moved:
        old = os.path.join(workdir, os.path.expanduser(value.text))
        for there, here in ((old, new), (os.path.dirname(old), os.path.dirname(new))):
            if os.path.isdir(there) and "${" not in here:
                yield here
