"""Reading the settings together with the program's command line, whose spelling depends on the program."""

from expcompile.errors import Problem
from expcompile.resolve.layers import Layers
from expcompile.resolve.program import FoundProgram
from expcompile.settings.arguments import Arguments
from expcompile.settings.field_types import Reader
from expcompile.settings.interpolation import Interpolator
from expcompile.settings.meta_keys import Settings
from expcompile.settings.sections import Record
from expcompile.yaml.nodes import Map, Seq, is_null, with_value
from expcompile.yaml.words import Word, shown


def read_settings(
    reader: Reader, layers: Layers, program: FoundProgram, content: Map, warnings: list[Problem], unsure: list[str]
) -> tuple[Settings, list[Word]]:
    """The settings, and the content as flags if the program takes it so. `unsure` gets each false that is left out."""
    path, args = layers.document.meta_path, layers.meta.section("launch").entries.get("args")
    settings: Settings = reader.read(Record(Settings), with_value(layers.meta, ("launch", "args"), None), "", path)
    launch, arguments = settings.launch, Arguments()
    starts_a_program = is_null(launch.stages) or layers.document.is_stage
    may_have_flags = program.style == "flags" or not (args is None or isinstance(args, Seq))
    if may_have_flags and starts_a_program and program.style != "hydra":
        from expcompile.resolve.flags import ProgramArguments

        arguments = ProgramArguments(program, launch, layers.document.answers.get(program.key, {}), warnings, unsure)
    if args is not None:
        given = reader.read(arguments, args, "launch.args", (*path, "launch", "args"))
        settings = settings.replace(launch=launch.replace(args=given or ()))
    flags = arguments.flags(reader, content, "", (), "") if program.style == "flags" else []
    if starts_a_program and isinstance(reader.interpolator, Interpolator):
        reader.problems += _unresolved(reader.interpolator, settings, flags, program.style == "hydra")
    return settings, flags


def _unresolved(interpolator: Interpolator, settings: Settings, flags: list[Word], is_hydra: bool) -> list[Problem]:
    """Hydra resolves the calls in its overrides. Nothing resolves them in other arguments, or in a variable."""
    if not interpolator.unresolved:
        return []
    launch = settings.launch
    passed = [*flags, *launch.prefix, *launch.wrapper, *launch.launcher_args, *filter(None, settings.env.vars.values())]
    text = "\0".join(map(shown, passed if is_hydra else [*passed, *launch.command, *launch.args]))
    fix = (
        "Write the value itself. For a folder that is this run's own, write ${EXPCOMPILE_RUN_DIR}.\n"
        "If the program resolves it by itself, put a backslash before the `$`."
    )
    return [
        Problem("bad-interpolation", f"`{call}` would be passed as that very text: nothing resolves it here", at, fix)
        for call, at in interpolator.unresolved.values()
        if call in text
    ]
