"""One document, read in full: typed settings, the content that the program gets, and what it needs."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from expcompile.errors import ConfigError, Location, Problem, bad_input
from expcompile.lint.skipping import kept
from expcompile.resolve.command_line import read_settings
from expcompile.resolve.layers import file_layers, stack
from expcompile.resolve.program import FoundProgram, find_program, modules_of
from expcompile.resolve.required_paths import NeededPath, needed_paths, placeholders
from expcompile.resolve.standalone_content import Filler
from expcompile.settings.check_names import skipped_by_the_shell
from expcompile.settings.experiment_file import Document, override_location
from expcompile.settings.field_types import Reader, Text
from expcompile.settings.interpolation import Interpolator
from expcompile.settings.meta_keys import META_KEYS, WRAPPER, Settings
from expcompile.settings.secrets import (
    SecretOverride,
    is_secret_key,
    is_surely_secret,
    is_unique,
    is_written_secret,
    left_to_hydra,
)
from expcompile.sites.profiles import SiteProfile
from expcompile.yaml.nodes import Map, dotted, strings
from expcompile.yaml.references import texts_with_references
from expcompile.yaml.words import Word, expanded, variables

if TYPE_CHECKING:
    from expcompile.resolve.hydra_content import HydraContent


class ResolvedConfig(NamedTuple):
    document: Document
    profile: SiteProfile
    settings: Settings
    meta: Map  # every layer, as nodes
    origins: dict[str, Location]  # by dotted name, for each setting that some layer gives
    values: dict[str, Any]  # likewise, as they were read
    program: FoundProgram
    output_dir: str
    content: Map  # as the program gets it
    hydra: "HydraContent | None"
    root: Map  # what an interpolation can name, before anything is filled in
    flags: tuple[Word, ...]  # the content, in the `flags` style
    paths: list[NeededPath]
    variables: dict[str, Location]  # that the content reads in the job
    variable_places: dict[str, Location]  # where the settings and the flags name each one
    placeholders: list[Problem]
    env_read: dict[str, str | None]
    joined: set[str]  # a sweep's variables that are part of a longer text
    warnings: list[Problem]
    old_form: bool  # written with `train_args` or `entrypoint`
    with_references: Map | None  # if the program reads plain YAML: `content`, before they were filled in
    unsure: tuple[str, ...] = ()  # the flags and keys that only the program itself can settle; see dry_start/answers.py

    @property
    def is_plain_yaml(self) -> bool:
        return self.with_references is not None

    def at(self, *names: str) -> Location:
        """Where the first of these settings was given."""
        return next((self.origins[name] for name in names if name in self.origins), Location(self.document.file))


def resolve(document: Document, provided: Mapping[str, Word] | None = None) -> ResolvedConfig:
    """`provided` holds the values that the script will fill, such as `worker:id`."""
    try:
        config = _resolve(document, provided or {})
    except ConfigError as error:
        from expcompile.hydra_app.check_command import with_whole_command

        problems = sorted(error.problems, key=lambda problem: problem.at.line if problem.at else 0)
        problems = [with_whole_command(problem, document) for problem in problems]
        raise type(error)(*(_with_wrapper_hint(problem, document) for problem in problems)) from None
    return config._replace(warnings=kept(config.warnings, config), placeholders=kept(config.placeholders, config))


def framework_of(config: ResolvedConfig) -> str:
    """`lightning`, `fabric`, `transformers`, or nothing. It reads files, so ask only where the answer matters."""
    from expcompile.source.frameworks import recognise

    composed = config.hydra.composed if config.hydra else None
    return recognise(modules_of(config.program, config.settings.launch.command), composed)


def _resolve(given: Document, provided: Mapping[str, Word]) -> ResolvedConfig:
    warnings = list(given.warnings)
    document = given
    if old_form := given.has_train_args_form:
        from expcompile.settings import train_args

        own = file_layers(given, provided)
        if own.problems:
            raise ConfigError(*own.problems)
        meta = train_args.translate(given, own.content, own.peek(Text(), "name"), own.early_reader().interpolator)
        document = given._replace(meta=meta, content=own.content, content_overrides=())
    layers, profile = stack(document, provided)
    program = find_program(layers, warnings)
    _refuse_written_secrets(document, program)

    answer, unsure = document.answers.get(program.key, {}), list[str]()
    hydra, content, seen = None, layers.content, layers.content
    if program.style == "hydra":
        from expcompile.resolve.hydra_content import completed, hand_over
        from expcompile.resolve.hydra_mistakes import likely_hydra_mistakes

        hydra = hand_over(layers, program)
        content, seen = hydra.content, hydra.composed or hydra.content

    root = layers.root(seen)
    interpolator = Interpolator(root, provided)
    reader = Reader(interpolator)
    reader.problems += [] if hydra else layers.problems
    settings, flags = read_settings(reader, layers, program, content, warnings, unsure)
    reader.raise_problems()
    _refuse_public_secrets(settings, root, document)
    if more := skipped_by_the_shell():
        settings = settings.replace(launch=settings.launch.replace(skip_checks=(*settings.launch.skip_checks, *more)))
    if old_form:
        from expcompile.resolve.flags import ProgramArguments

        falses = [*ProgramArguments(program, settings.launch, answer, warnings, unsure).falses(content, interpolator)]
        settings = settings.replace(launch=settings.launch.replace(args=(*settings.launch.args, *falses)))
        settings = train_args.with_processes(settings, content)

    prefix = dotted((*document.meta_path, ""))
    stripped = [WRAPPER] if document.wrapped else [key for key in META_KEYS if key not in seen.entries]
    filler = Filler(interpolator, stripped, {prefix + name: value for name, value in reader.values.items()})
    if hydra:
        at = layers.meta.section("launch").entries.get("args", layers.meta).at
        args = tuple(left_to_hydra(argument, interpolator.secrets, at) for argument in settings.launch.args)
        for name in sorted({*variables(settings.launch.args)} - {*variables(args)}):
            filler.variables.setdefault(name, interpolator.places.get(name, layers.meta.at))
        hydra = completed(hydra, layers, args, filler)
        modules = modules_of(program, settings.launch.command)
        warnings += likely_hydra_mistakes(hydra, root, modules, settings.launch.skip_checks)
    with_references, filled = hydra.content if hydra else filler.tree(content), None
    if program.style == "file" and texts_with_references(content):
        from expcompile.resolve.plain_readers import filled_for

        filled = filled_for(modules_of(program, settings.launch.command), content, filler)
    content = filled or with_references

    in_job = Interpolator(root, provided, defer_env=True)
    listed = [(c, reader.origins.get(f"launch.preflight.{i}")) for i, c in enumerate(settings.launch.preflight)]
    paths = needed_paths(seen, in_job, listed, program.workdir, warnings)
    return ResolvedConfig(
        document=given,
        profile=profile,
        settings=settings,
        meta=layers.meta,
        origins=reader.origins,
        values=reader.values,
        program=program,
        output_dir=_output_dir(settings, program.workdir, reader.origins),
        content=content,
        hydra=hydra,
        root=root,
        flags=tuple(flags),
        paths=paths,
        variables=filler.variables if program.style in ("file", "hydra") else {},
        placeholders=placeholders(given.meta, hydra.unfilled if hydra else seen),
        variable_places=interpolator.places,
        env_read=interpolator.env_read,
        joined=interpolator.joined | in_job.joined,
        warnings=warnings,
        old_form=old_form,
        with_references=filled and with_references,
        unsure=hydra.unsure if hydra else tuple(unsure),
    )


def _refuse_written_secrets(document: Document, program: FoundProgram) -> None:
    """A config file can only name a secret, and a program that reads it without OmegaConf would get that name."""
    for override in document.overrides if program.style == "file" else ():
        if isinstance(override, SecretOverride) and not document.meta_key(override.partition("=")[0]):
            if any("omegaconf" in module.text for module in modules_of(program, ())):
                return
            message = "this override holds a secret, which would be written into the program's config file"
            fix = (
                "Let the program read the environment variable, or pass it in `launch.args`.\n"
                f"If the program reads its config with OmegaConf, write '{override}'."
            )
            raise bad_input("secret", message, override_location(override), fix)


def _refuse_public_secrets(settings: Settings, root: Map, document: Document) -> None:
    """Another variable or key, or the shell, may have brought a secret's value there."""
    texts = {"name": settings.name, "launch.output_dir": settings.launch.output_dir}
    texts |= {f"slurm.{key}": str(value) for key, value in settings.slurm.items()}
    public = "\n".join(texts.values())
    secrets = {n: v for n, v in os.environ.items() if v in public and is_unique(v) and is_surely_secret(n)}
    for path, node in strings(root):
        if node.text in public and is_secret_key(key := str(path[-1])) and is_written_secret(key, node.text):
            secrets[dotted(path)] = node.text
    for name, secret in secrets.items():
        for key in (key for key, text in texts.items() if secret in text):
            message = f"`{key}` holds the value of `{name}`, which looks like a secret, and anyone could see it there"
            fix = f"Leave it out. If it is no secret, rename `{name}`."
            raise bad_input("secret", message, Location(document.file), fix)  # its own line may show the value


def _output_dir(settings: Settings, workdir: Word, origins: dict[str, Location]) -> str:
    if not settings.name.strip():
        raise bad_input("bad-value", "`name` is empty", origins.get("name"), "Give a name, or remove the key.")
    given = os.path.expanduser(settings.launch.output_dir)
    folder = expanded(workdir)
    if not os.path.isabs(given) and "${" in folder and (unset := re.search(r"\$\{(\w+)\}", folder)):
        message = f"`{unset[1]}` is not set, and the output folder is relative to `workdir`"
        raise bad_input("unset-variable", message, origins.get("launch.workdir"), "Export it, or set `output_dir`.")
    return os.path.abspath(os.path.join(folder, given))


def _with_wrapper_hint(problem: Problem, document: Document) -> Problem:
    """A key that resembles none of ours, or a section that is no mapping, is probably the app's own."""
    section = re.match(r"unknown key `(env|slurm)\.[^.]*`|`(env|slurm)` must", problem.message)
    if not section or document.wrapped or problem.fix.startswith("Did you mean"):
        return problem
    hint = f"If `{section[1] or section[2]}` is the program's own, put the meta keys under a top-level `{WRAPPER}:`."
    return problem._replace(fix=f"{problem.fix}\n{hint}")
