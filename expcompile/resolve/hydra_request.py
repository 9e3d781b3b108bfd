"""Where a Hydra app's own config files name the meta keys: the job's request and the program must agree."""

import re
from collections.abc import Iterable, Iterator

from expcompile.errors import ConfigError, Problem
from expcompile.hydra_app.overrides import hydra_value
from expcompile.resolve.standalone_content import Filler
from expcompile.settings.meta_keys import META_KEYS, WRAPPER, Env, Launch
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, dotted, find, is_null, strings, to_python, undotted, walk
from expcompile.yaml.references import bodies

_SECTIONS = {"launch": Launch.fields, "env": Env.fields, "slurm": None, "nccl": None}
_KEY = re.compile(r"(?s)(oc\.select:\s*)?(\w[\w.]*)\s*(,.*)?")


def names_request(keys: Iterable[str]) -> bool:
    return not {*_SECTIONS, WRAPPER}.isdisjoint(keys)


def refuse_disagreements(composed: Map, request: Map, is_wrapped: bool) -> None:
    """Settings that the app's config holds, but that the job does not have."""
    if is_wrapped:
        composed, request = composed.section(WRAPPER), request.section(WRAPPER)
    at, problems = request.section("launch").at, []
    for section, known in _SECTIONS.items():
        for path, node in walk(composed.section(section), (section,)):
            is_setting = path[1:] and (known is None or path[1] in known) and not any(type(k) is int for k in path)
            if not is_setting or isinstance(node, Map) or is_null(node) or node.text == "???":
                continue
            asked = find(request, (section, str(path[1]).replace("-", "_"), *path[2:]))
            if asked is None or not (to_python(asked) == to_python(node) or (node.text or 0) == asked.text):
                has = "has none" if asked is None else f"has {hydra_value(asked)}"
                message = f"the app's own config sets `{dotted(path)}` to {hydra_value(node)}, but the job {has}"
                fix = (
                    "Only the experiment file, an override or a site sets the job's request, so move it there.\n"
                    f"If `{section}` is the program's own, put the meta keys under a top-level `{WRAPPER}:`."
                )
                problems.append(Problem("conflict", message, asked.at if asked and asked.at.line else at, fix))
    if problems:
        raise ConfigError(*problems)


def referenced(composed: Map, filler: Filler) -> Iterator[tuple[KeyPath, Node]]:
    """The meta values that the config refers to and does not hold."""
    filler = Filler(filler.interpolator, [*META_KEYS, WRAPPER], filler.typed)
    for _, node in strings(composed):
        for named in filter(None, map(_KEY.fullmatch, bodies(node.text))):
            is_optional, name, path = named[1], named[2], undotted(named[2])
            if path[0] not in filler.meta_keys or (is_optional and not path[1:]):
                continue
            if find(composed, path) is None and find(filler.interpolator.root, path) is not None:
                yield path, filler.node(Scalar(f"${{{name}}}", f"${{{name}}}", node.at), ())
