"""A copy is no more open than its source. A shell's variables are open to their owner alone."""

import os
from collections.abc import Iterable, Sequence

from expcompile.plan.fingerprint import job_variables
from expcompile.plan.plan import Plan
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.secrets import holds_secret, is_plain, is_private, is_surely_secret, names_secret
from expcompile.yaml.nodes import Scalar, walk

OWNER_ONLY = 0o077


def closed_bits(sources: Iterable[str], place: str) -> int:
    """The permission bits to withhold from a file in the folder `place` that holds the text of these files."""
    place = os.path.realpath(place)
    existing = place
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    group = facts.st_gid if (facts := os.stat(existing)).st_mode & 0o2000 else os.getegid()
    closed = 0
    for path in map(os.path.realpath, filter(os.path.exists, sources)):
        needed = 0o4  # to read it, and then to pass through each folder that does not guard `place` as well
        while not f"{place}/".startswith(f"{path.rstrip('/')}/"):
            facts = os.stat(path)
            closed |= 0 if facts.st_mode & needed else 0o007
            closed |= 0 if facts.st_mode & (needed << 3 if facts.st_gid == group else needed) else 0o070
            path, needed = os.path.dirname(path), 0o1
    return closed


def private_values(plan: Plan) -> list[str]:
    """What a run records from the shell, as a value or as a hash that a guess can be tried against."""
    return _private_values(plan.configs, plan.loops.recorded if plan.loops else ())


def _private_values(experiments: Sequence[ResolvedConfig], read_by_loops: Iterable[str]) -> list[str]:
    first = experiments[0]
    document, settings = first.document, first.settings
    given = list(document.overrides)
    if document.file.startswith("<"):  # a shell or a program may have put anything into it
        nodes = (pair for tree in (document.meta, document.content) for pair in walk(tree))
        given += (f"{path[-1]}={node.text}" for path, node in nodes if isinstance(node, Scalar))
    names = {name for one in experiments for name in (*one.env_read, *job_variables(one))} | {*read_by_loops}
    typed, values = " ".join(given), {text.partition("=")[2] for text in given}
    exported = dict(os.environ) if given else {}
    for name, value in exported.items():
        if len(value) > 3 and value in typed and (len(value) > 7 or names_secret(name)):  # `train` may be chance
            names.update(name for text in given if value in text and not is_plain(text.partition("=")[2]))
    # Anyone can see these in the queue, or in the run's path.
    public = [settings.name, first.output_dir, *(value for key, value in settings.slurm.items() if key != "export")]
    found = {
        f"${name}"
        for name in names
        if is_private(name, value := os.environ.get(name, "")) and not any(value in str(text) for text in public)
    }
    found.update(f"${name}" for name, value in exported.items() if value in values and is_surely_secret(name))
    return [*sorted(found), *["a password or token that was typed"] * holds_secret(typed)]


def close(path: str, closed: int) -> None:
    if (mode := os.stat(path).st_mode) & closed:
        os.chmod(path, mode & 0o7777 & ~closed)


def closed_for_plan(plan: Plan, place: str) -> int:
    return closed_for(plan.configs, place, plan.loops.recorded if plan.loops else ())


def closed_for(experiments: Sequence[ResolvedConfig], place: str, read_by_loops: Iterable[str] = ()) -> int:
    """`closed_bits` for what is compiled from these."""
    experiments = list({id(one): one for one in experiments}.values())  # a single run's launch has the plan's own
    if _private_values(experiments, read_by_loops):
        return OWNER_ONLY
    sources: set[str] = set()
    for experiment in experiments:
        sources.update((experiment.document.path, *experiment.document.bases))
        sources.update(at.file for at in experiment.origins.values() if at.origin == "site")
        layers = experiment.profile.layers().values()
        sources.update(node.at.file for terms in layers if terms.content for _, node in walk(terms.content))
        groups = experiment.settings.launch.compose
        if groups and "compose" in experiment.document.meta.section("launch").entries:
            from expcompile.resolve.config_groups import groups_folder

            sources.update(map(str, groups_folder(experiment.document, groups).rglob("*.yaml")))
        sources.update(experiment.hydra.config_paths if experiment.hydra else ())
    return closed_bits(sources, place)
