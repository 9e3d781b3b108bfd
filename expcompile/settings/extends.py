"""`launch.extends`: files merged beneath another, and the one file that a run keeps of them."""

import os
import re
from pathlib import Path

from expcompile.errors import ConfigError, Location, Problem, bad_input, did_you_mean
from expcompile.files import list_folder
from expcompile.phrases import one_line
from expcompile.settings import train_args
from expcompile.settings.experiment_file import Document, merge_layers, split
from expcompile.settings.meta_keys import META_KEYS, WRAPPER
from expcompile.yaml.files import decode, read_bytes
from expcompile.yaml.nodes import (
    Map,
    Node,
    Scalar,
    Seq,
    dotted,
    find,
    from_python,
    is_null,
    merged,
    strings,
    walk,
    with_value,
)
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.references import escape
from expcompile.yaml.writer import inline, to_yaml

MAX_FILES = 100
_KEY = ("launch", "extends")
_HEAD = "# Merged by expcompile. The file as it was written is at the end.\n"
_BASE, _WRITTEN = "# extends: ", "#| "
# The meta keys whose paths start at their file's folder, also as a sweep's values.
_FROM_THE_FILE = r"launch\.(sweep\..*launch\.)?((stages\.[^.]+\.)?(script|workdir)|site|compose)(\.\d+)?"


def extended(top: Document, root: Map) -> Document:
    """`top`, which was read as `root`, over the files that it names."""
    files = _lowest_first(top, root)
    meta, content = Map({}, top.meta.at, {}), Map({}, top.content.at, {})
    changed: dict[str, Location] = {}
    for document, tree in files:
        own = with_value(document.meta, _KEY, None)
        if document.wrapped != top.wrapped and own.entries:
            has, lacks = (top, document) if top.wrapped else (document, top)
            message = f"{has.file} has its meta keys under `{WRAPPER}:`, and {lacks.file} does not"
            raise bad_input("conflict", message, own.where(next(iter(own.entries))), "Write both in the same way.")
        if find(meta, ("launch", "sweep")):
            changed |= _changes(content, document)
        written = (tree.section(WRAPPER) if document.wrapped else tree).only(*META_KEYS)
        removed = (key for key, node in written.entries.items() if is_null(node))
        meta, content = merge_layers([meta.without(*removed), own]), _merged_content(content, document.content)
    warnings = tuple(problem for document, _ in files for problem in document.warnings)
    whole = top._replace(meta=meta, content=content, warnings=warnings, bases=tuple(d.file for d, _ in files[:-1]))
    return whole._replace(over_a_sweep=changed, data=top.data and _as_one_file(whole, decode(top.data, top.file)))


def _changes(under: Map, document: Document) -> dict[str, Location]:
    """A key that is new to the content is no change, since a sweep needs its keys to exist."""
    changes = {dotted((*document.meta_path, *path)): node.at for path, node in walk(document.meta) if path}
    for path, node in walk(document.content):
        if path and (old := find(under, path)) and not isinstance(node, Map) and inline(old) != inline(node):
            changes[dotted(path)] = node.at
    return changes


def _merged_content(under: Map, over: Map) -> Map:
    """A `defaults` list is a choice for each group, so it merges as a mapping does."""
    old, new, content = under.entries.get("defaults"), over.entries.get("defaults"), merged(under, over)
    if not (isinstance(old, Seq) and isinstance(new, Seq) and new.items):
        return content
    chosen = set(map(_group, new.items))
    end = [*map(_group, old.items), "_self_"].index("_self_")  # which goes on winning over the groups
    before, after = ([one for one in part if _group(one) not in chosen] for part in (old.items[:end], old.items[end:]))
    return with_value(content, ["defaults"], Seq([*before, *new.items, *after], new.at))


def _group(entry: Node) -> str:
    if isinstance(entry, Map) and len(entry.entries) == 1:
        return re.sub(r"^((override|optional) +)*/?", "group ", str(next(iter(entry.entries))))
    return entry.text or inline(entry)


def _lowest_first(top: Document, root: Map) -> list[tuple[Document, Map]]:
    """A file that two others extend counts once, so that the second does not undo what the first changed."""
    done: dict[str, tuple[Document, Map]] = {}

    def visit(document: Document, tree: Map, chain: dict[str, str]) -> None:
        own = os.path.realpath(document.file)
        chain = {**chain, own: document.file}
        for node in _named(document):
            path = _locate(node, document)
            if (real := os.path.realpath(path)) in chain:
                message = f"these files extend each other: {' -> '.join([*chain.values(), path])}"
                raise bad_input("bad-value", message, node.at, "Move what they share into a file of its own.")
            if len(done) + len(chain) >= MAX_FILES and real not in done:
                raise bad_input("too-large", f"an experiment has at most {MAX_FILES} files", node.at, "Join some.")
            if real not in done:
                visit(*_read(path, node.at), chain)
        done[own] = (document, tree)

    visit(top, root, {})
    return list(done.values())


def _named(document: Document) -> list[Scalar]:
    node = find(document.meta, _KEY)
    names = []
    for item in [] if node is None or is_null(node) else node.items if isinstance(node, Seq) else [node]:
        if not isinstance(item, Scalar) or is_null(item) or not item.text.strip() or "\0" in item.text:
            message = "`launch.extends` must be a file, or a list of files"
            raise bad_input("wrong-type", message, item.at, "Write `extends: base.yaml`.")
        if "${" in item.text:
            message = "`launch.extends` is read before any `${...}` has a value"
            raise bad_input("bad-value", message, item.at, "Write the path out, from this file's folder or from `~`.")
        names.append(item)
    return names


def _locate(node: Scalar, document: Document) -> str:
    """Spelt as the first file was, so that messages name it from the same place."""
    is_relative = not os.path.isabs(document.file)
    path = os.path.normpath(document.folder / os.path.expanduser(node.text))
    path = os.path.relpath(path) if is_relative and not node.text.startswith(("/", "~")) else path
    if not os.path.isfile(path):
        folder, name = os.path.split(path)
        fix = did_you_mean(name, list_folder(folder or "."), "The path starts at the folder of the file that names it.")
        raise bad_input("unreadable-file", f"`launch.extends` names {path}, which is not a file", node.at, fix)
    return path


def _read(path: str, named_at: Location) -> tuple[Document, Map]:
    try:
        data = read_bytes(path)
    except ConfigError as error:
        raise ConfigError(*(p._replace(message=f"{path}: {p.message}", at=named_at) for p in error.problems)) from None
    warnings: list[Problem] = []
    tree = parse_mapping(decode(data, path), Location(path), warnings)
    return split(tree, path, data, warnings), tree


def from_one_folder(meta: Map, document: Document) -> Map:
    """With the bases' paths as the first file would write them."""
    for path, node in strings(meta):
        is_name = "site" in dotted(path).split(".")[-2:] and not re.search(r"/|\.ya?ml$", node.text)
        if re.fullmatch(_FROM_THE_FILE, dotted(path)) and not is_name:
            meta = with_value(meta, path, _from_folder(document.folder, document.folder_of(node.at), node))
    return meta


def _as_one_file(document: Document, written: str) -> bytes:
    """It means the same as all of them, in the first file's folder."""
    meta, content = from_one_folder(document.meta, document), document.content
    if (script := find(content, ("entrypoint", "script"))) and document.has_train_args_form:
        content = with_value(
            content,
            ("entrypoint", "script"),
            train_args.find_script(content.section("entrypoint"), document.folder_of(script.at)),
        )
    root = merged(Map({WRAPPER: meta}, meta.at, {}) if document.wrapped else meta, content)
    head = "".join(f"{_BASE}{one_line(os.path.abspath(base))}\n" for base in document.bases)
    lines = re.split("[\n\x85\u2028\u2029]", written.removesuffix("\n"))  # each of these ends a comment
    return os.fsencode(_HEAD + head + to_yaml(root) + "".join(f"{_WRITTEN}{line}\n" for line in lines))


def _from_folder(new: Path, old: Path, node: Scalar) -> Scalar | Seq | Map:
    if new == old or node.text.startswith(("/", "~", "${")):
        return node
    return from_python(f"{escape(os.path.relpath(old, new))}/{node.text}", node.at)


def as_written(kept: bytes) -> bytes:
    """The file that a run's config.yaml was made from."""
    if not kept.startswith(_HEAD.encode()):
        return kept
    mark = _WRITTEN.encode()
    return b"".join(line.removeprefix(mark) + b"\n" for line in kept.split(b"\n") if line.startswith(mark))


def bases_of(kept: str) -> list[str]:
    """The files that were merged into a run's config.yaml."""
    return re.findall(f"(?m)^{_BASE}(.*)", kept) if kept.startswith(_HEAD) else []
