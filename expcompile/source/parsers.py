"""Which library reads a program's command line, and the options that its source declares."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from expcompile.source.modules import Module

# In this order, since the first two are built on argparse, and typer on click.
_LIBRARIES = {
    "transformers": r"(HfArgumentParser|TrlParser) *[()]",
    "jsonargparse": r"LightningCLI *[()]|(import|from) jsonargparse\b",
    "tyro": r"tyro\.(cli|extras)\b|from tyro import",
    "typer": r"typer\.(run|Typer)\(|from typer import",
    "fire": r"fire\.Fire\(|from fire import",
    "click": r"click\.(command|group|option)\b|from click import",
    "absl": r"flags\.DEFINE_",
    "argparse": r"ArgumentParser *[()]|\.add_argument\(",
}
COMPUTED = object()  # stands for a value that is no literal
Words = tuple[str, ...]


class Option(NamedTuple):
    names: Words  # with their dashes, unless it is positional
    default: Any = None
    required: bool = False
    on: Words | None = None  # the words that make it true; None if none are known to
    off: Words | None = None
    is_switch: bool = False  # so `no`, `off` and 0 mean false
    several: str = ""  # how it takes a list or mapping, if not as its library's others do
    takes_truth: bool = False  # tyro's `--flag True`
    owner: str = ""  # the dataclass or function that declares it

    @property
    def flag(self) -> str:
        return max(self.names, key=len)


class Parser:
    """`named` is `launch.parser`. No file is read before a flag needs it."""

    def __init__(self, modules: Iterable[Module], named: str | None = None) -> None:
        self._unread, self._named = iter(modules), named
        self._read: list[Module] = []

    def _modules(self) -> Iterator[Module]:
        yield from self._read
        for module in self._unread:
            self._read.append(module)
            yield module

    @cached_property
    def library(self) -> str:
        """Empty if there is no sign of one."""
        return self._named or next(filter(None, map(_library, self._modules())), "")

    def may_leave_flags(self) -> bool:
        """Whether the program may take flags that its parser does not declare."""
        return any(re.search("parse_known|ignore_unknown_options", module.text) for module in self._modules())

    def options(self) -> list[Option]:
        """Those that surely are the program's own: a dataclass counts only if it is handed to the parser."""
        modules = list(self._modules()) if self.library else []
        owners = {"", *(name for module in modules if _library(module) for name in _handed(module))}
        first = [module for module in modules if _library(module)][:1]  # a later one may be another program's
        found = (o for module in modules for o in _options(module, self.library) if o.owner or module in first)
        return [option for option in found if option.owner in owners]

    def option(self, flag: str) -> Option | None:
        """tyro's flag for a field of a nested dataclass ends with the field's name."""
        name = bare_flag(flag.rpartition(".")[2] if self.library == "tyro" else flag)
        if self.library in ("", "plain", "values"):
            return None
        mention = re.compile(re.escape(name).replace("_", "[-_]"))
        found = (o for m in self._modules() if mention.search(m.text) for o in _options(m, self.library))
        return next((o for o in found if name in (bare_flag(n) for n in o.names if n.startswith("-"))), None)


def bare_flag(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


@lru_cache(maxsize=400)
def _library(module: Module) -> str:
    for library, pattern in _LIBRARIES.items():
        for match in re.finditer(pattern, module.text):
            if "#" not in module.text[module.text.rfind("\n", 0, match.start()) + 1 : match.start()]:
                return library
    return ""


@lru_cache(maxsize=400)
def _options(module: Module, library: str) -> list[Option]:
    options = list(_argparse_options(module, library)) if ".add_argument(" in module.text else []
    if library == "click":
        options += [option for call in _calls(module, "option|argument") if (option := _click_option(call))]
    elif library == "absl":
        options += [_absl_option(call) for call in _calls(module, r"DEFINE_\w+") if _texts(call)]
    elif library != "argparse":
        options += [_typed_option(library, *parameter) for parameter in _parameters(module, library)]
    return options


def _calls(module: Module, pattern: str) -> list[ast.Call]:
    return [call for call in module.calls if re.fullmatch(pattern, module.full_name(call.func).rpartition(".")[2])]


def _literal(node: ast.AST | None) -> Any:
    if node is None or (isinstance(node, ast.List | ast.Tuple) and not node.elts):
        return None
    return node.value if isinstance(node, ast.Constant) else COMPUTED


def _keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _source(call: ast.Call, name: str) -> str:
    node = _keyword(call, name)
    return "" if node is None else str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)


def _texts(call: ast.Call) -> Words:
    return tuple(value for value in map(_literal, call.args) if isinstance(value, str))


def _argparse_options(module: Module, library: str) -> Iterator[Option]:
    calls = [call for call in _calls(module, "add_argument") if _texts(call)]
    set_later = {k.arg: _literal(k.value) for call in _calls(module, "set_defaults") for k in call.keywords}
    setters = {(_dest(call), _source(call, "action")): max(_texts(call), key=len) for call in calls}
    by_dest = []
    for call in calls:
        names, action, dest = _texts(call), _source(call, "action"), _dest(call)
        flag, default = max(names, key=len), set_later.get(dest, _literal(_keyword(call, "default")))
        is_word = not flag.startswith("-") and _source(call, "nargs") not in ("?", "*")
        option = Option(names, default, is_word or _source(call, "required") == "True")
        if action in ("store_true", "store_false"):
            default = action == "store_false" if default is None and not _keyword(call, "default") else default
            yes, no = (setters.get((dest, kind)) for kind in ("store_true", "store_false"))
            on = (yes,) if yes else () if default is True else None
            off = (no,) if no else () if default in (False, None) else None
            option = option._replace(default=default, on=on, off=off, is_switch=True)
            by_dest.append(option._replace(names=(f"--{dest}",), owner="dest"))
            # `--no-cache` is true when it is given, though it stores false.
            if action == "store_false" and (bare_flag(flag) != dest or re.match(r"--no[-_]", flag)):
                option = option._replace(default=default is False, on=off, off=on)
            yield option
        elif action.endswith("BooleanOptionalAction"):
            yield option._replace(on=(flag,), off=(f"--no-{flag[2:]}",), is_switch=True)
        elif action in ("store_const", "append_const", "count"):
            stores = _literal(_keyword(call, "const"))
            yield option._replace(on=(flag,), off=None if stores is True and default else ())
        elif action not in ("", "store", "append", "extend"):
            yield option._replace(on=(flag,), off=() if default is False else None)
        elif library != "jsonargparse":
            yield _taking_a_value(option, call, module, default)
        else:
            yield option._replace(on=(flag, "true"), off=(flag, "false"))
    if library == "argparse":
        yield from by_dest


def _dest(call: ast.Call) -> str:
    names = _texts(call)
    return _source(call, "dest") or bare_flag(next((name for name in names if name.startswith("--")), names[0]))


def _taking_a_value(option: Option, call: ast.Call, module: Module, default: Any) -> Option:
    kind = _source(call, "type")
    functions = (node for node in module.nodes if isinstance(node, ast.FunctionDef) and node.name == kind)
    code = " ".join([kind, _source(call, "choices"), repr(default), *map(ast.unparse, functions)])
    is_switch = isinstance(default, bool) or "bool" in kind.lower()
    if kind == "bool" or (kind in ("", "str") and isinstance(default, bool)):
        yes, no = "True", ""  # any other text is true
    elif kind in ("int", "float"):
        yes, no = "1", "0"
    elif kind.endswith("eval") or ("'True'" in code and "'true'" not in code):
        yes, no = "True", "False"
    else:
        yes, no = "true", "false"
    is_text = kind in ("", "str") and not _keyword(call, "choices")
    return option._replace(
        on=(option.flag,) if _source(call, "const") == "True" else (option.flag, yes),
        off=() if not option.required and (default is False or (default is None and is_text)) else (option.flag, no),
        is_switch=is_switch,
        several=("groups" if _keyword(call, "nargs") else "repeated") if _source(call, "action") == "append"
        else "json" if kind.endswith(("json.loads", "safe_load"))
        else "python" if kind.endswith("eval") and not _keyword(call, "nargs")
        else "",
    )  # fmt: skip


def _declared_switch(texts: Iterable[str], default: Any) -> Option:
    """As click and typer declare one: `--fast/--slow`, or `--fast` alone."""
    pairs = [[name.strip() for name in text.split("/")] for text in texts if text.startswith("-")]
    option = Option(tuple(pair[0] for pair in pairs), default, is_switch=True)
    negation = max((pair[1] for pair in pairs if pair[1:]), key=len, default="")
    if negation or default in (False, None):
        return option._replace(on=(option.flag,), off=(negation,) if negation else ())
    return option._replace(on=() if default is True else None)  # what the flag then does differs between releases


def _click_option(call: ast.Call) -> Option | None:
    texts, default = _texts(call), _literal(_keyword(call, "default"))
    flags = tuple(text for text in texts if text.startswith("-"))
    if not flags:
        return Option(texts[:1], required=default is None and not _keyword(call, "nargs")) if texts else None
    if _source(call, "is_flag") == "True" or any("/" in flag for flag in flags):
        return _declared_switch(flags, default)
    option = Option(flags, default, _source(call, "required") == "True")
    if _keyword(call, "flag_value") or _keyword(call, "count"):
        return option._replace(on=(option.flag,), off=None if default else ())
    several = "repeated" if _keyword(call, "multiple") else ""
    return option._replace(on=(option.flag, "true"), off=(option.flag, "false"), several=several)


def _absl_option(call: ast.Call) -> Option:
    kind, flag = ast.unparse(call.func).rpartition("DEFINE_")[2], f"--{_texts(call)[0]}"
    default = _literal(call.args[1]) if call.args[1:] else None
    several = "repeated" if kind.startswith("multi") else ""
    return Option((flag,), default, False, (f"{flag}=true",), (f"{flag}=false",), kind.startswith("bool"), several)


def _handed(module: Module) -> set[str]:
    """The functions and classes from which a parser is made."""
    calls = _calls(module, "run|Fire|cli|CLI|auto_cli|HfArgumentParser|TrlParser")
    return {node.id for call in calls for node in ast.walk(call) if isinstance(node, ast.Name)}


def _parameters(module: Module, library: str) -> Iterator[tuple[Any, ...]]:
    """The owner, name, annotation and default of each dataclass field, and of the parameters of each command."""
    handed = _handed(module)
    for node in module.nodes:
        if isinstance(node, ast.ClassDef) and library not in ("typer", "fire"):
            fields = (item for item in node.body if isinstance(item, ast.AnnAssign))
            if any("dataclass" in ast.unparse(decorator) for decorator in node.decorator_list):
                yield from ((node.name, ast.unparse(field.target), field.annotation, field.value) for field in fields)
        elif isinstance(node, ast.FunctionDef) and library != "transformers":
            is_command = any(re.search(r"\.(command|callback)\b", ast.unparse(d)) for d in node.decorator_list)
            if node.name in handed or is_command or library == "fire":
                listed = node.args
                defaults = [None] * (len(listed.args) - len(listed.defaults)) + [*listed.defaults, *listed.kw_defaults]
                pairs = zip((*listed.args, *listed.kwonlyargs), defaults, strict=False)
                yield from ((node.name, given.arg, given.annotation, default) for given, default in pairs)


def _typed_option(library: str, owner: str, name: str, annotation: ast.expr | None, value: ast.expr | None) -> Option:
    """Only what sets a switch apart; `on` and `off` stay None where the library's own rule holds."""
    kind = ast.unparse(annotation) if annotation else ""
    calls = [node for part in (annotation, value) if part for node in ast.walk(part) if isinstance(node, ast.Call)]
    default = _literal(value)
    if isinstance(value, ast.Call):  # `field(default=...)`, or `typer.Option(DEFAULT, NAMES...)`
        default = _literal(_keyword(value, "default") or next(iter(value.args), None))
    is_switch = isinstance(default, bool) or bool(re.match(r"([\w.]+\[)*(None \| )?bool\b", kind))
    is_switch = is_switch and not re.search(r"(?i)\b(list|tuple|str|int)\b", kind.partition(",")[0])
    flag = f"--{name.replace('_', '-') if library in ('typer', 'tyro') else name}"
    is_bare_field = isinstance(value, ast.Call) and not value.args and not re.search(r"default\w*=", ast.unparse(value))
    required = kind in ("str", "int", "float", "Path") and (value is None or is_bare_field or default is ...)
    is_word = library == "typer" and (value is None or "Argument(" in ast.unparse(value))
    option = Option((name if required and is_word else flag,), default, required, is_switch=is_switch, owner=owner)
    named = tuple(text for call in calls for text in _texts(call) if text.startswith("-"))
    if library == "typer" and named:
        return _declared_switch(named, default)._replace(owner=owner) if is_switch else option._replace(names=named)
    if library == "tyro" and (value is None or re.search(r"None|Optional|FlagConversionOff", kind)):
        return option._replace(takes_truth=True)
    return option
