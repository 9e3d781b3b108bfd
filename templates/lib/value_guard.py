"""Stops a program that is about to get another value than the experiment file's. Its source did not show enough."""

import os
import sys
from importlib.machinery import PathFinder

_UNSURE = os.environ.get("EXPCOMPILE_UNSURE", "").split()


def _bare(flag):
    return flag.partition("=")[0].lstrip("-").replace("-", "_")


def _check(name, value, fix):
    """A flag that is on the command line after all is somebody's choice."""
    name = _bare(name)
    is_given = {name, "no_" + name, "no" + name} & {_bare(word) for word in sys.argv if word.startswith("-")}
    if value is True and not is_given and any(flag[0] == "-" and _bare(flag) == name for flag in _UNSURE):
        sys.exit(f"expcompile: `{name}` is false in the experiment file, but the program would not get false. {fix}")


def _fix(parser="", off=()):
    if off:
        return f"Write `{off[0].lstrip('-')}: true` in its place."
    return f"Set `launch.parser: {parser}`." if parser else "Its parser has no way to turn it off."


def _argparse(result, parser, *_, **__):
    bases = {base.__module__.partition(".")[0] for base in type(parser).__mro__}
    library = min(bases & {"transformers", "jsonargparse"}, default="")
    for action in (action for action in parser._actions if action.option_strings):
        value = getattr(result[0], action.dest, None)
        offs = [a.option_strings[-1] for a in parser._actions if a.dest == action.dest and a.const is False]
        offs += action.option_strings[-1:] * (type(action).__name__ == "BooleanOptionalAction")
        if value is None and (offs or "bool" in getattr(action.type, "__name__", "")):
            value = True  # None leaves it to the program
        names = [action.dest, *action.option_strings]
        if action.const is False:  # `--no-cache` is false when it is left out, though it then stores true
            names = [] if action.dest.startswith("no_") else [action.dest]
        for name in names:
            _check(name, value, _fix(library) if library else _fix("values" * (action.nargs != 0), offs))


def _click(_, command, context, *__):
    for option in command.params:
        fix = _fix("values" * (not getattr(option, "is_flag", False)), option.secondary_opts)
        for name in (name for name in option.opts if _bare(name) == option.name or option.secondary_opts):
            _check(name, context.params.get(option.name), fix)


def _absl(_, flags, *__, **___):
    for name in flags:
        _check(name, flags[name].value, _fix("absl"))


def _fire(spec, *_):
    for name, default in (*zip(spec.args[::-1], spec.defaults[::-1]), *spec.kwonlydefaults.items()):  # noqa: B905
        _check(name, default, _fix("fire"))


def _tyro(_, argument, *__, **___):
    _check(f"{argument.extern_prefix}.{argument.field.extern_name}".lstrip("."), argument.field.default, _fix("tyro"))


def _hydra(config, *_, **options):
    if not options.get("with_log_configuration"):  # the compose API, which the program may use as it likes
        return
    for key in ("name", "description"):
        if key in _UNSURE and key in config.keys():  # noqa: SIM118 (`in` leaves out a `???`)
            sys.exit(f"expcompile: the file's `{key}` does not reach the app. Add the override {key}=VALUE.")
    given = {override.partition("=")[0].lstrip("+~") for override in config.hydra.overrides.task}
    is_basic = config.hydra.sweeper.get("_target_", "").endswith(".BasicSweeper")
    for key in (config.hydra.sweeper.params or ()) if is_basic and "hydra.sweeper.params" in _UNSURE else ():
        if key.lstrip("+~") not in given:
            sys.exit(f"expcompile: `hydra.sweeper.params` are not swept. Add the override {key}=VALUES, with -m.")


# By module: the function that is watched, and what looks at its result and its arguments.
_WATCHED = {
    "argparse": ("ArgumentParser._parse_known_args", _argparse),
    "click.core": ("Command.parse_args", _click),
    "typer._click.core": ("Command.parse_args", _click),
    "absl.flags._flagvalues": ("FlagValues.__call__", _absl),
    "fire.inspectutils": ("GetFullArgSpec", _fire),
    "tyro._arguments": ("ArgumentDefinition.__init__", _tyro),
    "hydra._internal.hydra": ("Hydra.compose_config", _hydra),
}


def _watch(module):
    path, look = _WATCHED[module.__name__]
    owner, _, name = path.rpartition(".")
    holder = getattr(module, owner, module)
    real = getattr(holder, name, None)

    def watched(*arguments, **options):
        result = real(*arguments, **options)
        try:  # noqa: SIM105
            look(result, *arguments, **options)
        except Exception:  # another release of the library
            pass
        return result

    if real:
        watched.__wrapped__ = real  # jsonargparse reads the signature
        setattr(holder, name, watched)


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in _WATCHED else None
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: execute(module) or _watch(module)
        return spec


sys.meta_path.insert(0, _Finder)
for _name in _WATCHED.keys() & sys.modules.keys():
    _watch(sys.modules[_name])
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_rest = [entry for entry in sys.path if not (entry.endswith("/.expcompile") and "_expcompile_snapshot" in sys.modules)]
_hidden = PathFinder.find_spec("sitecustomize", _rest)
if _hidden and _hidden.loader:
    from importlib.util import module_from_spec

    sys.modules["_expcompile_guard"], sys.modules[__name__] = sys.modules[__name__], module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
