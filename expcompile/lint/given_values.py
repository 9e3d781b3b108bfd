"""The values that a program is given, in its config or its arguments, as they will be in the job."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from expcompile.errors import ConfigError, Location
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.pipeline.workers import WORKER
from expcompile.plan.plan import Plan
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.program import modules_of
from expcompile.settings.interpolation import Interpolator, NeedsValue
from expcompile.settings.secrets import is_surely_secret
from expcompile.source.parsers import Parser
from expcompile.yaml.files import read_text
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, dotted, find, from_python, undotted, walk
from expcompile.yaml.reader import parse
from expcompile.yaml.words import Var, Word, expanded, literal, shown, word

# The job has values of its own for these, whatever this shell holds.
_OF_THE_JOB = re.compile(r"(SLURMD?|EXPCOMPILE)_.*|TMPDIR|HOSTNAME|PWD|(LOCAL_)?RANK")
_CONFIG_FILE = re.compile(r".*\.(ya?ml|json)")

_Written = tuple[str, Word, Callable[[], Location]]


class Given(NamedTuple):
    key: str  # dotted, without dashes; empty for an argument that follows no flag
    text: str
    locate: Callable[[], Location]  # where it was written; this may read files, so ask only for a finding


def given_values(plan: Plan, launch_plan: LaunchPlan, is_wanted: Callable[[str], object] = bool) -> list[Given]:
    """Each distinct value of the wanted keys, over all points or workers. One that only the job knows is left out."""
    config, found = launch_plan.config, dict[tuple[str, str], Given]()
    for key, value, locate in written_values(launch_plan, is_wanted):
        known = known_variables(launch_plan) if literal(value) is None else {}
        for point in _points(plan, launch_plan, value):
            known.update(point)
            if "${" not in (text := expanded(value, known)) and (key, text) not in found:
                found[key, text] = Given(key, text, partial(_in_sweep, config, point, locate))
    return list(found.values())


def known_variables(launch_plan: LaunchPlan) -> dict[str, str]:
    """One that is not known yet stands for itself, so that its default is not taken for its value."""
    code = "\n".join(launch_plan.config.settings.env.setup)
    known = {name: f"${{{name}}}" for name in re.findall(r"(\w+)=", code)}
    for name, text in os.environ.items():
        known.setdefault(name, f"${{{name}}}" if _is_left_to_the_job(name) else text)
    for name, value in (*launch_plan.environment.exports, *launch_plan.environment.inner_exports):
        known[name] = expanded(value, known)
    return known


@cache
def _is_left_to_the_job(name: str) -> bool:
    return bool(_OF_THE_JOB.fullmatch(name)) or is_surely_secret(name)


def _points(plan: Plan, launch_plan: LaunchPlan, value: Word) -> Iterable[dict[str, str]]:
    if launch_plan.stage and launch_plan.stage.workers and WORKER["worker:id"][0] in value:
        return ({"EXPCOMPILE_WORKER_ID": str(id)} for id in range(launch_plan.stage.workers))
    used = {part.name for part in value if isinstance(part, Var)}
    return ({name: point[name] for name in used & point.keys()} for point in plan.point_values(launch_plan, [value]))


def written_values(launch_plan: LaunchPlan, is_wanted: Callable[[str], object]) -> Iterator[_Written]:
    config, launch, hydra = launch_plan.config, launch_plan.config.settings.launch, launch_plan.config.hydra
    own = list(_arguments([*launch.command[1:], *(hydra.arguments.own if hydra else launch.args)]))
    arguments = [*_arguments(launch.launcher_args), *_arguments(config.flags), *_with_names(config, own)]
    given = {key for key, _ in arguments}
    for key, value in arguments:
        locate = partial(_in_arguments, config, key, value)
        yield from [(key, value, locate)] if is_wanted(key) else ()
        if key in ("", "c", "config") and _CONFIG_FILE.fullmatch(name := expanded(value)):
            inner = _in_file(os.path.join(expanded(config.program.workdir), name))
            yield from (item for item in inner if is_wanted(item[0]) and item[0].removeprefix("fit.") not in given)
    if config.program.style in ("file", "hydra"):
        yield from _content(launch_plan, is_wanted)


def _arguments(words: Iterable[Word]) -> Iterator[tuple[str, Word]]:
    """Each value with its flag. A bare flag is true."""
    key = ""
    for item, following in itertools.pairwise([*words, word("--")]):
        first = item[0] if item and isinstance(item[0], str) else ""
        if named := re.match(r"-{0,2}([A-Za-z][\w.-]*)=", first):
            key = ""
            yield from _decoded(named[1], word(first[named.end() :], *item[1:]))
        elif re.fullmatch(r"--?[A-Za-z][\w.-]*", shown(item)):
            key = first.lstrip("-")
            yield from [(key, word("true"))] if shown(following).startswith("--") else ()
        else:
            yield from _decoded(key, item)


def _with_names(config: ResolvedConfig, arguments: list[tuple[str, Word]]) -> list[tuple[str, Word]]:
    """Those that come before any flag get the names that the program's parser has for them."""
    bare = [value for _, value in itertools.takewhile(lambda argument: not argument[0], arguments)]
    if config.settings.launch.command or not any(re.search(r"[/.]", shown(value)) for value in bare):
        return arguments
    parser = Parser(modules_of(config.program, ()), config.settings.launch.parser)
    names = [option.flag for option in parser.options() if not option.flag.startswith("-")]
    return [*zip(names, bare, strict=True), *arguments[len(bare) :]] if len(names) == len(bare) else arguments


def _decoded(key: str, value: Word) -> list[tuple[str, Word]]:
    """Some parsers take a list or mapping as JSON."""
    if (text := literal(value) or "").startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            nodes = _scalars(from_python(json.loads(text), Location("")), (key,))
            return [(dotted(path), word(node.text)) for path, node in nodes]
    return [(key, value)]


def _scalars(tree: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Scalar]]:
    return ((at, node) for at, node in walk(tree, path) if isinstance(node, Scalar) and node.value is not None)


def from_here(file: str) -> str:
    return file.removeprefix(os.path.join(os.getcwd(), ""))


def _in_file(file: str) -> Iterator[_Written]:
    with contextlib.suppress(ConfigError):  # the program may be able to read it
        tree = parse(read_text(file), Location(from_here(file)), []) if os.path.isfile(file) else None
        for path, node in _scalars(tree) if tree else ():
            yield dotted(path), word(node.text), partial(getattr, node, "at")


def _content(launch_plan: LaunchPlan, is_wanted: Callable[[str], object]) -> Iterator[_Written]:
    config, hydra = launch_plan.config, launch_plan.config.hydra
    nodes = dict(_scalars(((hydra and hydra.composed) or config.content).without("defaults", "hydra")))
    for change in hydra.overrides if hydra and hydra.composed is None else ():
        nodes = {path: node for path, node in nodes.items() if path[: len(change.path)] != change.path}
        nodes.update(_scalars(change.value, change.path) if change.value else ())
    provided = {text[2:-1]: word(swept.variable) for text, swept in launch_plan.sweep_variables.items()}
    interpolator = Interpolator(config.root, {**provided, **WORKER, "hydra:runtime.cwd": config.program.workdir}, True)
    for path, node in nodes.items():
        if is_wanted(key := dotted(path)):
            with contextlib.suppress(ConfigError, NeedsValue):
                target = interpolator.follow(node, path)
                for at, item in () if isinstance(target.node, Map) else _scalars(*target):  # which has its own keys
                    yield key, interpolator.word(item, at), partial(_in_content, config, path, node)


def _in_sweep(config: ResolvedConfig, point: dict[str, str], otherwise: Callable[[], Location]) -> Location:
    sweep = find(config.meta, ("launch", "sweep"))
    listed = (node.at for _, node in (_scalars(sweep) if sweep else ()) if node.text in point.values())
    return next(listed, None) or otherwise()


def _in_arguments(config: ResolvedConfig, key: str, value: Word) -> Location:
    launch = config.meta.section("launch").only("args", "command", "launcher_args")
    nodes = [(dotted(path), node) for tree in (launch, config.root.without("launch")) for path, node in _scalars(tree)]
    by_key = [node for name, node in nodes if re.search(rf"(^|args\.)-*{re.escape(key)}(\.\d+|\.value)?$", name)]
    by_text = (node for node in (*by_key, *(node for _, node in nodes)) if node.text.endswith(shown(value)))
    node = next(by_text, by_key[0] if by_key else None)
    return node.at if node else config.at("launch.args", "launch.command", "launch")


def _in_content(config: ResolvedConfig, path: KeyPath, node: Scalar) -> Location:
    """Hydra does not say which of an app's files a value came from, so they are searched for it."""
    hydra = config.hydra
    changes = [c for c in (hydra.overrides if hydra else ()) if dotted(path[: len(c.path)]) == dotted(c.path)]
    changes = [change for change in changes if hydra and change.key not in hydra.choices]
    if changes or node.at.line or not hydra or not hydra.app.config_dir:
        return changes[-1].at if changes else node.at
    names = [f"{group.partition('@')[0]}/{option}" for group, option in hydra.choices.items() if option]
    for name in (*names, hydra.app.config_name):
        for key, value, locate in _in_file(f"{hydra.app.config_dir}/{name}.yaml"):
            if shown(value) == node.text and dotted(path[-len(undotted(key)) :]) == key:
                return locate()
    return config.at("launch.config_dir", "launch.script", "launch.module", "launch")
