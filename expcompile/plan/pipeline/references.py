"""`${stage:NAME}`, `${output:NAME.KEY}` and `${gathered:NAME}`: how a stage names the folders of those before it."""

import re
from collections.abc import Callable, Iterable

from expcompile.errors import bad_input, did_you_mean
from expcompile.plan.pipeline.stages import Stage, stage_document
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.experiment_file import Assignment, Document
from expcompile.settings.meta_keys import StageOnly
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, child, from_python, map_of, strings, with_value
from expcompile.yaml.references import bodies, escape, key_path, substituted

_REFERENCE = re.compile(r"\s*(stage|output|gathered)\s*:\s*([\w.-]+)\s*")
_OF_THE_RUN = ("stages", "sweep", "rehearsal", "results", "output_dir", "local")


def in_run_folder(name: str) -> str:
    return f"${{EXPCOMPILE_RUN_DIR}}/stages/{name}"


def has_references(whole: ResolvedConfig) -> bool:
    return any(_REFERENCE.fullmatch(body) for _, node in strings(whole.root) for body in bodies(node.text))


def settings_of(whole: ResolvedConfig, stage: Stage) -> list[tuple[KeyPath, Scalar]]:
    """The texts among a stage's own and inherited settings, each with the place from which it refers."""
    document = stage_document(whole, stage)
    meta = document.meta.without("name", "description")
    meta = with_value(meta, ["launch"], meta.section("launch").without(*_OF_THE_RUN))
    own = strings(stage.node.only(*StageOnly.fields), (*document.meta_path, "launch", "stages", stage.position))
    return [*strings(meta, document.meta_path), *own]


def referred_to(root: Map, texts: Iterable[tuple[KeyPath, Scalar]]) -> tuple[set[KeyPath], list[Scalar]]:
    """The keys that these texts may read, however indirectly, and all the texts on the way.

    It errs towards too many. The empty path stands for a key that is itself made of values, and so may be any.
    """
    found: set[KeyPath] = set()
    left = list(texts)
    for origin, node in left:  # which grows
        for body in (body for body in bodies(node.text) if not _REFERENCE.fullmatch(body)):
            keys = {key_path(name, origin) for name in re.findall(r"[\w.\[\]-]+", body)}
            is_made = re.match(r"(oc\.(select|dict\.\w+)\s*:\s*)?\$\{", body)
            for path in (keys | ({()} if is_made else set())) - found:
                found.add(path)
                left += _texts_at(root, path) if path else ()
    return found, [node for _, node in left]


def _texts_at(root: Map, path: KeyPath) -> list[tuple[KeyPath, Scalar]]:
    node: Node | None = root
    for depth, key in enumerate(path):
        if isinstance(node, Scalar):  # it may refer to the mapping that holds the rest
            return strings(node, path[:depth])
        node = node and child(node, key)
    return strings(node, path) if node else []


def with_folders(
    whole: ResolvedConfig, stages: list[Stage], stage: Stage, folder_of: Callable[[str], str | None]
) -> tuple[Document, tuple[str, ...]]:
    """The file as this stage reads it, and the stages that it gathers. `folder_of` gives None if there are several."""
    known = {one.keys.name: one.keys for one in stages}
    own = stage.keys.name
    gathered: dict[str, None] = {}

    def path_for(kind: str, text: str) -> tuple[str | None, str, str]:
        """Or else what is wrong, and the fix."""
        name, _, key = text.rpartition(".") if kind == "output" and "." in text else (text, "", "")
        if name not in known:
            return None, f"there is no stage `{name}`", did_you_mean(name, known, f"There are {', '.join(known)}.")
        if name not in stage.upstream and (name != own or kind == "gathered"):
            return None, f"the stage `{own}` does not wait for `{name}`", f"Put `{name}` before it, and in its `after`."
        if kind == "gathered":
            if not stage.gathers:
                return None, f"the stage `{own}` gathers nothing", f"Add `gather: true`, or write ${{stage:{name}}}."
            gathered[name] = None
            return f"${{EXPCOMPILE_UNIT_DIR}}/gathered/{name}", "", ""
        if kind == "output" and key not in (outputs := known[name].outputs):
            fix = f"Write ${{output:{name}.KEY}}, and give `{name}` `outputs: {{KEY: PATH}}`."
            return None, f"the stage `{name}` has no output `{key}`", did_you_mean(key, outputs, fix)
        if (folder := folder_of(name)) is None:
            fix = f"In a stage with `gather`, ${{gathered:{name}}} is a folder with a link to each."
            return None, f"`{name}` runs for several of the points that `{own}` comes after", fix
        return folder + (f"/{escape(outputs[key])}" if kind == "output" else ""), "", ""

    for node in referred_to(whole.root, settings_of(whole, stage))[1]:
        for found in filter(None, map(_REFERENCE.fullmatch, bodies(node.text))):
            path, message, fix = path_for(found[1], found[2])
            if path is None:
                raise bad_input("bad-stage", message, node.at, fix)

    def filled(text: str) -> str | None:
        """All stages get the same content, so there a folder that this one cannot have is null."""
        references = [found for found in map(_REFERENCE.fullmatch, bodies(text)) if found]
        paths = {found[0]: path_for(found[1], found[2])[0] for found in references}
        ours = {found[0] for found in references if {found[2], found[2].rpartition(".")[0]} & known.keys()}
        return None if None in map(paths.get, ours) else substituted(text, lambda body: paths.get(body.strip()))

    def in_tree(tree: Map) -> Map:
        for path, node in strings(tree):
            if (text := filled(node.text)) != node.text:
                tree = with_value(tree, path, from_python(text, node.at))
        return tree

    def in_override(override: str | Assignment) -> str | Assignment:
        if isinstance(override, Assignment):
            return override._replace(value=in_tree(map_of({"": override.value}, override.value.at)).entries[""])
        text = filled(override)
        return override if text == override else text or f"{override.partition('=')[0]}=null"

    document = whole.document
    meta, stage_list = document.meta, document.meta.section("launch").entries["stages"]
    place = ("launch", "stages", stage.position)
    # The other stages' references stay, since they are not this one's to read.
    meta = with_value(in_tree(with_value(meta, place[:2], None)), place[:2], stage_list)
    if not isinstance(stage_list, Scalar):
        meta = with_value(meta, place, in_tree(stage.node))
    overrides = tuple(map(in_override, document.content_overrides))
    return document._replace(meta=meta, content=in_tree(document.content), content_overrides=overrides), (*gathered,)
