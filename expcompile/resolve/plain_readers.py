"""Programs that read their config file as plain YAML, to which `${...}` is only text."""

import re
from collections.abc import Iterable

from expcompile.errors import bad_input
from expcompile.resolve.standalone_content import Filler
from expcompile.source.modules import Module
from expcompile.yaml.nodes import Map, dotted, strings
from expcompile.yaml.references import CALL, bodies

_LOADS_YAML = r"\b(yaml\.(\w+_)?|safe_)load\("
_RESOLVES = r"(?i:omegaconf|hydra)|\bTemplate\(|\\\$\\*\{|[\"']\$\{[\"']"  # with a library, or by looking for `${`


def filled_for(modules: Iterable[Module], content: Map, filler: Filler) -> Map | None:
    """None for any other program, which gets its references as they were written."""
    if not (source := _plain_source(modules)):
        return None
    filler = Filler(filler.interpolator, filler.meta_keys, filler.typed)
    filler.fills_all, filler.keeps_variables = True, "expandvars" in source
    _refuse_calls(content := filler.tree(content), source)
    return content


def _plain_source(modules: Iterable[Module]) -> str:
    """The program's text, if that shows it to be such a program."""
    texts = []
    for module in modules:
        if re.search(_RESOLVES, module.text):
            return ""
        texts.append(module.text)
    return source if re.search(_LOADS_YAML, source := "\n".join(texts)) else ""


def _refuse_calls(content: Map, source: str) -> None:
    """Those that are left in a key that the program names."""
    for path, node in strings(content):
        if not any(CALL.match(body) and not body.startswith("point:") for body in bodies(node.text)):
            continue
        if all(re.search(rf"[\"'.]{re.escape(key)}\b", source) for key in path if isinstance(key, str)):
            message = f"the program reads plain YAML, so for `{dotted(path)}` it would get the text {node.text}"
            fix = "Pass this value in `launch.args` or `env.vars`, or load the config with OmegaConf."
            raise bad_input("bad-interpolation", message, node.at, fix)
