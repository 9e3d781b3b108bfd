"""Following `${...}` as OmegaConf does, except that what only the job knows, or may know, stays a variable."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from expcompile.errors import ConfigError, Location, Problem, bad_input, did_you_mean
from expcompile.settings.field_types import Endless, References
from expcompile.settings.meta_keys import META_KEYS, VARIABLE_NAME, WRAPPER
from expcompile.settings.secrets import is_secret, is_surely_secret, names_secret
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, child, dotted, find, from_python, is_null, walk
from expcompile.yaml.reader import MAX_DEPTH, MAX_TEXT
from expcompile.yaml.references import CALL, Reference, arguments, circle, element, escape, key_path, split
from expcompile.yaml.words import Part, Var, Word, word

MAX_LENGTH = 1024 * 1024
MAX_SEARCHES = 20  # for a near match; each goes through the config

ENV_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")
_SET_IN_JOB = (
    r"SLURM_(JOB_?ID|ARRAY_\w+|PROCID|LOCALID|NODEID|NNODES|NTASKS|JOB_NUM_NODES|RESTART_COUNT)|SLURMD_NODENAME"
    r"|EXPCOMPILE_(RUN_DIR|UNIT_DIR|WORKER_\w+)|(LOCAL_)?(RANK|WORLD_SIZE)"
)
# The job uses these before it exports `env.vars`.
_BEFORE_EXPORTS = frozenset(("workdir", "script", "python", "conda_env", "venv", "container", "log_dir"))
_ARGUMENT = "(argument)"  # ends the path of a value that is written inside a resolver's call
_RESOLVERS = {"oc.env": 2, "oc.select": 2, "oc.decode": 1, "oc.create": 1, "oc.dict.keys": 1, "oc.dict.values": 1}


class Found(NamedTuple):
    node: Node
    path: KeyPath


class NeedsValue(Exception):
    """A sweep's value decides what is compiled, so it cannot wait for the job."""

    def __init__(self, variable: str) -> None:
        self.variable = variable


def refuse_shell_default(body: str, at: Location) -> None:
    if shell := re.fullmatch(r"([A-Z_][A-Z0-9_]*):-(.*)", body):
        fix = f"Write ${{oc.env:{shell[1]},{shell[2] or repr('')}}}."
        raise bad_input("bad-interpolation", f"`${{{body}}}` is the shell's way to give a default", at, fix)


def misread_number(node: Scalar, key: str) -> ConfigError:
    """To YAML, `010` is octal and `12:30` is in base 60."""
    message = f"YAML reads `{key}: {node.text}` as the number {node.value}"
    return bad_input("bad-value", message, node.at, f'Write "{node.text}" in quotes, or the plain number.')


def is_template(node: Node) -> bool:
    return isinstance(node, Scalar) and isinstance(node.value, str) and "${" in node.text


def _length(value: Word) -> int:
    return sum(len(part[0]) + 3 + _length(part.default or ()) if isinstance(part, Var) else len(part) for part in value)


class Interpolator(References):
    """`provided` holds the values that the script fills in, such as `worker:id`.

    With `defer_env`, every `oc.env` is left to the job, as it is for paths that are found in the content.
    """

    def __init__(
        self, root: Map, provided: Mapping[str, Word] | None = None, defer_env: bool = False, has_meta: bool = True
    ) -> None:
        self.root = root
        self.provided = provided or {}
        self.defer_env = defer_env
        self.env_read: dict[str, str | None] = {}
        self.places: dict[str, Location] = {}  # where each variable that is left to the job is named
        self.secrets: set[str] = set()  # the variables that are left to the job because they are secret
        self.joined: set[str] = set()  # the variables of a sweep that are part of a longer text
        self.unresolved: dict[KeyPath, tuple[str, Location]] = {}  # calls of the program's own resolvers
        self._meta_path = (WRAPPER,) if WRAPPER in root.entries else ()
        self._meta_keys = (self._meta_path or META_KEYS) if has_meta else ()
        self._trail: list[tuple[str, KeyPath, str]] = []
        self._use = False, False, ""
        self._targets: dict[object, Found | Word] = {}
        self._words: dict[object, tuple[Word, tuple[str, Location] | None]] = {}
        self._calls: list[tuple[str, Location]] = []
        self._characters = self._searches = 0

    def follow(self, node: Node, path: KeyPath) -> Found:
        if not is_template(node) or not isinstance(node, Scalar) or not node.text.startswith("${"):
            return Found(node, path)
        first, *others = split(node)
        if others or isinstance(first, str):
            return Found(node, path)
        with self._visiting("follow", node, path):
            target = self._target(first, node, path)
        return target if isinstance(target, Found) else Found(node, path)

    def word(self, node: Node, path: KeyPath) -> Word:
        if not isinstance(node, Scalar):
            message = f"`{dotted(path)}` is a list or mapping, but is used as text"
            raise bad_input("wrong-type", message, node.at, "Refer to one value inside it.")
        if "\0" in node.text:
            raise bad_input("bad-value", f"`{dotted(path)}` holds a NUL character", node.at, "Remove it.")
        result = word(node.text)
        if is_template(node):
            with self._visiting("word", node, path):
                if (key := (path, node.text, self._use)) not in self._words:
                    calls = len(self._calls)
                    self._words[key] = self._expand(node, path), self._calls[-1] if self._calls[calls:] else None
                result, call = self._words[key]
                if call:
                    self._calls.append(call)
                    self.unresolved.setdefault(self._trail[0][1], call)
        self.count(_length(result), node.at)
        return result

    def text(self, node: Node, path: KeyPath) -> str:
        calls = len(self._calls)
        value = self.word(node, path)
        for call, at in self._calls[calls:]:
            message = f"only the program can resolve `{call}`, and this value is needed when compiling"
            raise bad_input("bad-interpolation", message, at, "Write the value itself, or `\\${` for the text.")
        return self._read(value, node)

    def count(self, characters: int, at: Location) -> None:
        """Many references to one long value are as large as the copies that they stand for."""
        self._characters += characters
        if self._characters > 4 * MAX_TEXT:
            message = f"the interpolations expand to over {4 * MAX_TEXT >> 20} MiB"
            raise Endless(Problem("too-large", message, at, "Keep bulk data in a file that the config names."))

    def lookup(self, keys: KeyPath) -> Found | None:
        node: Node = self.root
        path: KeyPath = ()
        for key in keys:
            node, path = self.follow(node, path)
            if (found := child(node, key)) is None:
                return None
            node, path = found, (*path, key)
        return Found(node, path)

    def is_variable(self, body: str) -> bool:
        return bool(ENV_NAME.fullmatch(body)) and body not in self.root.entries

    @contextmanager
    def _visiting(self, purpose: str, node: Scalar, path: KeyPath) -> Iterator[None]:
        if (visit := (purpose, path, node.text)) in self._trail:
            paths = [at for _, at, _ in self._trail[self._trail.index(visit) :] if at[-1:] != (_ARGUMENT,)]
            raise circle(paths or [path], node.at)
        if len(self._trail) > MAX_DEPTH:
            message = f"interpolation goes over {MAX_DEPTH} levels"
            raise bad_input("too-large", message, node.at, "Refer to the value more directly.")
        before = self._use
        self._use = self._used_as(node, path)
        self._trail.append(visit)
        try:
            yield
        finally:
            self._trail.pop()
            self._use = before

    def _used_as(self, node: Scalar, path: KeyPath) -> tuple[bool, bool, str]:
        """Whether the value goes where a secret would, whether it sees `env.vars`, and which variable it sets."""
        last = path[-1] if path else ""
        flag = find(self.root, (*path[:-1], last - 1)) if isinstance(last, int) and last else None
        suspect = names_secret(f"{last} {node.text.partition('${')[0][-40:]} {((flag and flag.text) or '')[-40:]}")
        if self._trail:
            return suspect or self._use[0], *self._use[1:]
        variable = str(last) if path[-3:-1] == ("env", "vars") else ""
        return suspect or bool(variable), _BEFORE_EXPORTS.isdisjoint(path), variable

    def _expand(self, node: Scalar, path: KeyPath) -> Word:
        pieces, length = split(node), 0
        parts: list[Part] = []
        for piece in pieces:
            if isinstance(piece, str):
                more: Word = (piece,)
            elif isinstance(target := self._target(piece, node, path), Found):
                more = self._joined(*target) if pieces[1:] else self.word(*target)
            elif (more := target) == (f"${{{piece.body}}}",):
                if (body := piece.body.strip()).startswith("worker:"):
                    fix = "A stage with `workers` has ${worker:id}, ${worker:count} and ${worker:gpu}."
                    raise bad_input("bad-interpolation", f"`${{{body}}}` has no value here", node.at, fix)
                refuse_shell_default(body, node.at)
                self._calls.append((f"${{{body}}}", node.at))
            parts += more
            if (length := length + _length(more)) > MAX_LENGTH:
                raise bad_input("too-large", "this value expands to over 1 MiB", node.at, "Shorten it.")
        return word(*parts)

    def _joined(self, node: Node, path: KeyPath) -> Word:
        """A value within a longer text. A meta value is as it was typed, and any other as OmegaConf spells it."""
        if not isinstance(node, Scalar) or (path[0] in self._meta_keys and _ARGUMENT not in path):
            return self.word(node, path)
        if node.text.startswith("${point:"):
            self.joined.add(node.text)
        if type(node.value) is int and (":" in node.text or (node.text[0] == "0" and node.text[1:].isdecimal())):
            raise misread_number(node, dotted(path))
        return self.word(node, path) if isinstance(node.value, str) else word(str(node.value))

    def _target(self, reference: Reference, node: Scalar, path: KeyPath) -> Found | Word:
        """The node that a reference stands for in the end, or the word for what is not known before the job."""
        if (key := (path, reference, self._use)) not in self._targets:
            target = self._resolve(reference, node, path)
            if not isinstance(target, Found) and isinstance(target[0], Var) and not self._use[2]:
                self.places.setdefault(target[0].name, node.at)
            self._targets[key] = self.follow(*target) if isinstance(target, Found) else target
        return self._targets[key]

    def _resolve(self, reference: Reference, node: Scalar, path: KeyPath) -> Found | Word:
        body = reference.body.strip()
        if body in self.provided:
            return self.provided[body]
        if self.is_variable(body):
            return (Var(body),)
        if call := CALL.match(body):
            if call[1] not in _RESOLVERS:
                return (f"${{{reference.body}}}",)
            given = [from_python(value, node.at) for value in arguments(reference.body.partition(":")[2], node.at)]
            if not 0 < len(given) <= _RESOLVERS[call[1]]:
                message = f"`{call[1]}` cannot take {len(given)} arguments"
                raise bad_input("bad-interpolation", message, node.at, "Quote a default that holds commas.")
            return self._call(call[1], given, node, path)
        if "${" in body:
            body = self.text(Scalar(body, body, node.at), (*path[:-1], _ARGUMENT))
        keys = key_path(body, path)
        if keys and (found := self.lookup(keys)):
            return found
        self._searches += 1
        known = islice(walk(self.root), None if self._searches <= MAX_SEARCHES else 0)
        otherwise = "Only an upper-case name is an environment variable; write ${oc.env:name} for any other."
        fix = did_you_mean(body, (dotted(path) for path, _ in known), otherwise)
        raise bad_input("dangling-interpolation", f"`${{{body}}}` names no key", node.at, fix)

    def _call(self, resolver: str, given: list[Node], node: Scalar, path: KeyPath) -> Found | Word:
        inner = (*path[:-1], _ARGUMENT)
        first, default = self.follow(given[0], inner), Found(given[1], inner) if given[1:] else None
        if resolver == "oc.env":
            return self._variable(self.text(*first), default, node, inner)
        if resolver == "oc.create":
            if isinstance(first[0], Scalar):
                raise bad_input("bad-interpolation", "`oc.create` is given text", node.at, "Give it [...] or {...}.")
            return first
        if resolver == "oc.decode":
            if is_null(first[0]):
                return first
            value = self.word(*first)
            if any(isinstance(part, Var) and self._is_for_job(part.name) for part in value):
                return value
            return Found(from_python(element(self._read(value, node), node.at), node.at), inner)
        key = self.text(*first)
        found = self.lookup(keys := key_path(key, path))
        if resolver == "oc.select":
            return found if found and found[0].text != "???" else default or Found(from_python(None, node.at), inner)
        if not found or not isinstance(mapping := self.follow(*found)[0], Map):
            raise bad_input("bad-interpolation", f"`{key}` is not a mapping", node.at, f"`{resolver}` needs one.")
        items = [f"${{{dotted((*keys, k))}}}" if resolver.endswith("values") else k for k in mapping.entries]
        return Found(from_python(items, node.at), inner)

    def _is_for_job(self, name: str) -> bool:
        suspect, sees_exports, sets = self._use
        is_exported = name != sets and not is_null(find(self.root, (*self._meta_path, "env", "vars", name)))
        if is_secret(name, suspect):
            self.secrets.add(name)
            return True
        return sees_exports and (is_exported or bool(re.fullmatch(_SET_IN_JOB, name)))

    def _variable(self, name: str, default: Found | None, node: Scalar, path: KeyPath) -> Found | Word:
        if not re.fullmatch(VARIABLE_NAME, name):
            raise bad_input("bad-interpolation", f"`{name}` is not a variable's name", node.at, "Write ${oc.env:NAME}.")
        for_job = self.defer_env or self._is_for_job(name)
        if not for_job and (name in os.environ or not default):
            return Found(from_python(escape(self._read((Var(name),), node)), node.at), path)
        # A value that only looks like a secret may be a setting, which must not fall back on its default unnoticed.
        must_be_set = name in os.environ and is_secret(name, self._use[0]) and not is_surely_secret(name)
        if not default or (must_be_set and not self.defer_env):
            return (Var(name),)
        default = self.follow(*default)
        if is_null(default[0]) and name in os.environ:
            return (Var(name),)
        if for_job and not is_null(default[0]):
            return (Var(name, self._joined(*default)),)
        self.env_read[name] = None
        value = self._joined(*default)
        if is_null(default[0]) or is_template(default[0]):
            return default
        return Found(from_python(escape(self._read(value, node)), node.at), path)

    def _read(self, value: Word, node: Node) -> str:
        return "".join(self._read_variable(part, node) if isinstance(part, Var) else str(part) for part in value)

    def _read_variable(self, part: Var, node: Node) -> str:
        if any(part in value for value in self.provided.values()):
            if part.name.startswith("point_"):
                raise NeedsValue(part.name)
            message = "this value is needed when compiling, before there is a worker"
            raise bad_input("bad-interpolation", message, node.at, "Use ${worker:...} in `args` or `env.vars`.")
        if is_surely_secret(part.name):
            message = f"`{part.name}` looks like a secret, and this value would be written into the script"
            fix = "Use it in `env.vars`, `launch.args` or the content. If it is no secret, rename the variable."
            raise bad_input("secret", message, node.at, fix)
        if part.name not in os.environ and part.default is None:
            fix = f"Export it, or give a default: ${{oc.env:{part.name},DEFAULT}}."
            raise bad_input("unset-variable", f"`{part.name}` is not set, and is needed when compiling", node.at, fix)
        self.env_read[part.name] = os.environ.get(part.name)
        return os.environ[part.name] if part.name in os.environ else self._read(part.default or (), node)
