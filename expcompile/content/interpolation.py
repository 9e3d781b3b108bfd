"""Following `${...}` as far as compiling needs. Resolver calls are handed to OmegaConf, or left alone."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from expcompile.config.nodes import KeyPath, Map, Node, Scalar, child, dotted, from_python, to_python, undotted, walk
from expcompile.config.settings import VARIABLE_NAME
from expcompile.config.words import Var, Word, word
from expcompile.errors import ConfigError, Location, bad_input, did_you_mean

MAX_DEPTH = 64
MAX_STEPS = 100_000
MAX_LENGTH = 1024 * 1024

ENV_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")
# An interpolation with no other inside it, and the backslashes before it.
INNERMOST = re.compile(r"(\\*)\$\{\s*([^\s${}:'\"\\]+|(?:worker|point):\w+)\s*\}")
_START = re.compile(r"(\\*)\$\{")
_RESOLVER = re.compile(r"\s*([\w.-]+)\s*:")
_ENV_CALL = re.compile(rf"\s*oc\.env\s*:\s*({VARIABLE_NAME})\s*(?:,\s*(.*?)\s*)?", re.DOTALL)


class Hole(NamedTuple):
    body: str  # what stands between `${` and `}`


class NeedsValue(Exception):
    """A sweep's value decides what is compiled, so it cannot wait for the job."""

    def __init__(self, variable: str) -> None:
        self.variable = variable


def escape(text: str) -> str:
    """Text that OmegaConf will read as it is."""
    return _START.sub(lambda match: match[1] * 2 + "\\${", text)


def split(node: Scalar) -> list[str | Hole]:
    text, position = node.text, 0
    pieces: list[str | Hole] = []
    while match := _START.search(text, position):
        pieces.append(text[position : match.start()] + "\\" * (len(match[1]) // 2))
        if len(match[1]) % 2:
            pieces.append("${")
            position = match.end()
        else:
            position = _closing_brace(node, match.end())
            pieces.append(Hole(text[match.end() : position - 1]))
    return [piece for piece in (*pieces, text[position:]) if piece != ""]


def _closing_brace(node: Scalar, start: int) -> int:
    closers = ["}"]
    for match in re.compile(r"\\.|\$\{|[{}'\"]", re.DOTALL).finditer(node.text, start):
        token = match[0]
        if token == closers[-1]:
            closers.pop()
        elif token == "${" or (closers[-1] == "}" and token in "{'\""):
            closers.append("}" if token.endswith("{") else token)
        if not closers:
            return match.end()
    raise bad_input("bad-interpolation", "`${` is never closed", node.at, "Close it, or write `\\${` for the text.")


def key_path(body: str, origin: KeyPath) -> KeyPath:
    """The key that `${body}` names when it is written at `origin`."""
    dots = len(body) - len(body.lstrip("."))
    return (*(origin[:-dots] if dots else ()), *undotted(body))


def refuse_shell_default(body: str, at: Location) -> None:
    if shell := re.fullmatch(r"([A-Z_][A-Z0-9_]*):-(.*)", body):
        fix = f"Write ${{oc.env:{shell[1]},{shell[2] or repr('')}}}."
        raise bad_input("bad-interpolation", f"`${{{body}}}` is the shell's way to give a default", at, fix)


class Interpolator:
    """`provided` holds the holes that the script fills, such as `worker:id`.

    With `defer_env`, `oc.env` is left to the job, as it is for paths that are found in the content.
    """

    def __init__(self, root: Map, provided: Mapping[str, Word] | None = None, defer_env: bool = False) -> None:
        self.root = root
        self.provided = provided or {}
        self.defer_env = defer_env
        self.env_read: dict[str, str | None] = {}
        self._trail: list[KeyPath] = []
        self._steps = 0

    def follow(self, node: Node, path: KeyPath) -> tuple[Node, KeyPath]:
        if not isinstance(node, Scalar) or not isinstance(node.value, str) or not node.text.startswith("${"):
            return node, path
        pieces = split(node)
        if len(pieces) == 1 and isinstance(pieces[0], Hole):
            with self._visiting(node, path):
                if target := self._target(pieces[0], node, path):
                    return self.follow(*target)
        return node, path

    def word(self, node: Node, path: KeyPath) -> Word:
        if not isinstance(node, Scalar):
            message = f"`{dotted(path)}` is a list or mapping, but is used as text"
            raise bad_input("wrong-type", message, node.at, "Refer to one value inside it.")
        if "\0" in node.text:
            raise bad_input("bad-value", f"`{dotted(path)}` holds a NUL character", node.at, "Remove it.")
        if not isinstance(node.value, str) or "${" not in node.text:
            return word(node.text)
        with self._visiting(node, path):
            result = word(*(part for piece in split(node) for part in self._parts(piece, node, path)))
        if sum(len(part) for part in result) > MAX_LENGTH:
            raise bad_input("too-large", "this value expands to over 1 MiB", node.at, "Shorten it.")
        return result

    def text(self, node: Node, path: KeyPath) -> str:
        return "".join(part if isinstance(part, str) else self._read(part, node) for part in self.word(node, path))

    def lookup(self, keys: KeyPath) -> tuple[Node, KeyPath] | None:
        node: Node = self.root
        path: KeyPath = ()
        for key in keys:
            node, path = self.follow(node, path)
            if (found := child(node, key)) is None:
                return None
            node, path = found, (*path, key)
        return node, path

    def is_variable(self, body: str) -> bool:
        return bool(ENV_NAME.fullmatch(body)) and body not in self.root.entries

    @contextmanager
    def _visiting(self, node: Scalar, path: KeyPath) -> Iterator[None]:
        self._steps = self._steps + 1 if self._trail else 0
        if path in self._trail[:-1] or self._trail[-2:] == [path, path]:
            circle = " -> ".join(dict.fromkeys(map(dotted, self._trail[self._trail.index(path) :])))
            message = f"circular interpolation: {circle} -> {dotted(path)}"
            raise bad_input("circular-interpolation", message, node.at, "Give one of them a value of its own.")
        if len(self._trail) > MAX_DEPTH or self._steps > MAX_STEPS:
            message = f"interpolation goes over {MAX_DEPTH} levels or {MAX_STEPS:,} steps"
            raise bad_input("too-large", message, node.at, "Refer to the value more directly.")
        self._trail.append(path)
        try:
            yield
        finally:
            self._trail.pop()

    def _target(self, hole: Hole, node: Scalar, path: KeyPath) -> tuple[Node, KeyPath] | None:
        """The node that a hole stands for, or None if that is not known before the job."""
        body = hole.body.strip()
        if call := _RESOLVER.match(body):
            if call[1] == "oc.decode" or (call[1] == "oc.env" and not self.defer_env):
                return self._ask_omegaconf(body, node, path), path
            return None
        if self.is_variable(body):
            return None
        if "${" in body:
            body = self.text(Scalar(body, body, node.at), (*path[:-1], f"{dotted(path[-1:])}(key)"))
        keys = key_path(body, path)
        if not keys or (found := self.lookup(keys)) is None:
            raise self._dangling(body, node)
        return found

    def _dangling(self, body: str, node: Scalar) -> ConfigError:
        otherwise = "Only an upper-case name is an environment variable; write ${oc.env:name} for any other."
        fix = did_you_mean(body, (dotted(path) for path, _ in walk(self.root)), otherwise)
        return bad_input("dangling-interpolation", f"`${{{body}}}` names no key", node.at, fix)

    def _parts(self, piece: str | Hole, node: Scalar, path: KeyPath) -> Word:
        if isinstance(piece, str):
            return (piece,)
        body = piece.body.strip()
        if target := self._target(piece, node, path):
            return self.word(*target)
        if self.is_variable(body):
            return (Var(body),)
        if body in self.provided:
            return self.provided[body]
        if body.startswith("worker:"):
            fix = "A stage with `workers` has ${worker:id}, ${worker:count} and ${worker:gpu}."
            raise bad_input("bad-interpolation", f"`${{{body}}}` has no value here", node.at, fix)
        refuse_shell_default(body, node.at)
        if (env := _ENV_CALL.fullmatch(body)) and env[2] != "null":
            if env[2] is None:
                return (Var(env[1]),)
            default = env[2][1:-1] if env[2][:1] in ("'", '"') else env[2]
            return (Var(env[1], self.word(Scalar(default, default, node.at), (*path, "(default)"))),)
        return (f"${{{piece.body}}}",)

    def _read(self, part: Any, node: Node) -> str:
        if any(part in value for value in self.provided.values()):
            if part.name.startswith("point_"):
                raise NeedsValue(part.name)
            message = "this value is needed when compiling, before there is a worker"
            raise bad_input("bad-interpolation", message, node.at, "Use ${worker:...} in `args` or `env.vars`.")
        if part.name not in os.environ and part.default is not None:
            return "".join(p if isinstance(p, str) else self._read(p, node) for p in part.default)
        if part.name not in os.environ:
            fix = f"Export it, or give a default: ${{oc.env:{part.name},DEFAULT}}."
            raise bad_input("unset-variable", f"`{part.name}` is not set, and is needed when compiling", node.at, fix)
        self.env_read[part.name] = os.environ[part.name]
        return os.environ[part.name]

    def _ask_omegaconf(self, body: str, node: Scalar, path: KeyPath) -> Node:
        from omegaconf import OmegaConf
        from omegaconf.errors import OmegaConfBaseException

        inner: dict[str, Any] = {}

        def hoist(match: re.Match[str]) -> str:
            if len(match[1]) % 2:
                return match[0]
            text = f"${{{match[2]}}}"
            found, at = self.follow(Scalar(text, text, node.at), (*path[:-1], f"{dotted(path[-1:])}(argument)"))
            is_text = isinstance(found, Scalar) and isinstance(found.value, str)
            inner[f"v{len(inner)}"] = escape(self.text(found, at)) if is_text else to_python(found)
            return f"{match[1]}${{v{len(inner) - 1}}}"

        call = "${" + INNERMOST.sub(hoist, body) + "}"
        for name, comma in re.findall(rf"oc\.env\s*:\s*({VARIABLE_NAME})\s*([,}}])", call):
            self.env_read[name] = os.environ.get(name)
            if comma == "}" and call.count("oc.env") == 1:
                self._read(Var(name), node)
        try:
            resolved: Any = OmegaConf.to_container(OmegaConf.create({**inner, "result": call}), resolve=True)
        except OmegaConfBaseException as error:
            message = f"cannot resolve `${{{body}}}`: {str(error).splitlines()[0]}"
            raise bad_input("bad-interpolation", message, node.at, "Quote a default that holds commas.") from None
        value = resolved["result"]
        return from_python(escape(value) if isinstance(value, str) else value, node.at)
