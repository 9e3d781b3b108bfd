"""Which of a sweep's keys reach each stage. A stage runs once for each combination of their values."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from expcompile.errors import ConfigError, bad_input, did_you_mean
from expcompile.hydra_app.detection import HydraApp
from expcompile.plan.pipeline.references import referred_to, settings_of
from expcompile.plan.pipeline.stages import Stage, stage_document
from expcompile.plan.sweep.overrides import FILLED_META
from expcompile.plan.sweep.points import bare
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.layers import stack
from expcompile.resolve.program import find_program
from expcompile.settings.experiment_file import override_location
from expcompile.settings.meta_keys import PROGRAM_KEYS
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, find, strings, undotted
from expcompile.yaml.references import may_refer_to

_CHOOSE_THE_STYLE = ("script", "module", "config_style")


class Reach(NamedTuple):
    keys: frozenset[str]  # without their `+`
    unseen: frozenset[str]  # gathered keys that its program would get, and of which it must get no one point's value
    app: HydraApp | None


def reach_of(whole: ResolvedConfig, stages: list[Stage], swept: Mapping[str, Sequence[Node]]) -> dict[str, Reach]:
    """`whole` has the first point's values. `swept` has each key, with those of its values that refer to others."""
    found: dict[str, Reach] = {}
    for stage in stages:
        inherited = {key for key in swept if _inherits(whole, stage, key)}
        gets_content, app = _program(whole, stage)
        texts = settings_of(whole, stage)
        # Another point's program may be one that gets the content.
        choice = [(path, node) for path, node in texts if path[-2:] in [("launch", key) for key in _CHOOSE_THE_STYLE]]
        gets_content |= any(key.rpartition(".")[2] in _CHOOSE_THE_STYLE for key in inherited)
        gets_content |= bool(_read_by(whole, stages, choice, swept))
        content = {key for key in swept if gets_content and not whole.document.meta_key(key)}
        texts += (text for key in inherited for value in swept[key] for text in strings(value, undotted(key)))
        named = _read_by(whole, stages, texts, swept)
        texts += strings(whole.root.only(*whole.content.entries)) if gets_content else ()
        own = inherited | content | _read_by(whole, stages, texts, swept)
        if any("EXPCOMPILE_RUN_DIR" in node.text for node in referred_to(whole.root, texts)[1]):
            own = set(swept)  # each point has its own
        gathered = _gathered(stage, swept)
        for key in sorted(named & gathered):
            message = f"the stage `{stage.keys.name}` gathers over `{key}`, so it cannot use `{key}` itself"
            fix = "Take it out of the stage's settings, or set the one that it inherits to null there."
            raise bad_input("bad-stage", message, stage.node.where("gather"), fix)
        keys = own.union(*(found[name].keys for name in stage.parents)) - gathered
        found[stage.keys.name] = Reach(frozenset(keys), frozenset(gathered & content), app)
    return found


def refuse_unread(whole: ResolvedConfig, stages: list[Stage], swept: Collection[str] = ()) -> None:
    """The banner would show such an override's value, and no program get it. An added key may be a mere tag."""
    for override in whole.document.overrides:
        key = bare(override.partition("=")[0])
        meta = whole.document.meta_key(key)
        if key in swept or override.startswith("~") or (meta[:2] not in FILLED_META if meta else override[0] == "+"):
            continue
        if may_refer_to(meta[1] if meta else key, whole.root):
            continue
        if meta and not any(_inherits(whole, stage, key) for stage in stages):
            within = ".".join(meta).removeprefix("launch.")
            fix = f"Each stage has its own. Name the stage, as in `launch.stages.{stages[0].keys.name}.{within}`."
        elif meta or "launch.config_style" in whole.origins or any(_program(whole, stage)[0] for stage in stages):
            continue
        else:
            fix = f"A stage gets only its `args`, so write ${{{key}}} there. `launch.config_style: none` ignores it."
        raise bad_input("bad-override", f"`{key}` reaches no stage", override_location(override), fix)


def _gathered(stage: Stage, swept: Mapping[str, object]) -> set[str]:
    given = set(map(bare, stage.keys.gather)) if stage.gathers else set()
    if {key.lower() for key in given} == {"true"}:
        return set(swept)
    for key in sorted(given - swept.keys()):
        fix = did_you_mean(key, swept, f"Write `true`, or some of {', '.join(swept)}.")
        raise bad_input("bad-stage", f"`{key}` is not swept, so it cannot be gathered", stage.node.where("gather"), fix)
    return given


def _inherits(whole: ResolvedConfig, stage: Stage, key: str) -> bool:
    """Whether a swept meta key is this stage's, or the file's and not replaced by the stage."""
    if not (path := whole.document.meta_key(key)):
        return False
    if path[:2] == ["launch", "stages"]:
        return path[2] in (stage.keys.name, str(stage.position))
    own = path[1:] if path[0] == "launch" else path
    if own[0] in ("args", *PROGRAM_KEYS):
        return not stage.node.only(*(["args"] if own[0] == "args" else PROGRAM_KEYS)).entries
    return own[0] in ("preflight", "skip_checks") or isinstance(find(stage.node, own), Map | None)


def _program(whole: ResolvedConfig, stage: Stage) -> tuple[bool, HydraApp | None]:
    """Whether it gets the content, and its Hydra app."""
    try:
        program = find_program(stack(stage_document(whole, stage))[0], [])
    except ConfigError:  # reported when the stage is planned
        return True, None
    return program.style != "none", program.app if program.style == "hydra" else None


def _read_by(
    whole: ResolvedConfig, stages: list[Stage], texts: list[tuple[KeyPath, Scalar]], swept: Mapping[str, Sequence[Node]]
) -> set[str]:
    """The swept keys that these texts refer to, also by way of another swept value."""
    places = {key: _place(whole, stages, key) for key in swept}
    found: set[str] = set()
    while True:
        values = (text for key in found for value in swept[key] for text in strings(value, places[key]))
        paths = [tuple(map(str, path)) for path in referred_to(whole.root, [*texts, *values])[0]]
        read = {key for key, place in places.items() if any(place[: len(p)] == p[: len(place)] for p in paths)}
        if read == found:
            return found
        found = read


def _place(whole: ResolvedConfig, stages: list[Stage], key: str) -> KeyPath:
    """An override names a stage by its name, and a reference by its position."""
    path = whole.document.meta_key(key)
    if not path or path[:2] != ["launch", "stages"]:
        return undotted(key)
    index = next((str(stage.position) for stage in stages if stage.keys.name == path[2]), path[2])
    return (*whole.document.meta_path, *path[:2], index, *path[3:])
