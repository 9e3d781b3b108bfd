"""Sorting a Hydra app's `launch.args` into Hydra's flags, overrides, and the app's own words."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from expcompile.yaml.words import Var, Word, filled, shown

_WITH_VALUE = {"-cn": "--config-name", "-cp": "--config-path", "-cd": "--config-dir"}
_OVERRIDE = re.compile(r"~[\w./@\[\]-]+(=|$)|\+{0,2}\w[\w./@\[\]-]*=")


class HydraArguments(NamedTuple):
    flags: dict[str, Word]  # Hydra's, by their long names; a switch has an empty value
    before: list[Word]  # overrides that those of the command line replace
    after: list[Word]
    own: list[Word]

    def around(self, overrides: Iterable[Word]) -> list[Word]:
        """argparse takes overrides only in one run, so the flags come first."""
        flags = (item for flag, value in self.flags.items() for item in ((flag,), value) if item)
        return [*flags, *self.before, *overrides, *self.after, *self.own]


def key_of(override: Word) -> str:
    return shown(override).partition("=")[0].lstrip("+~")


def sort_arguments(arguments: Iterable[Word], last_keys: Collection[str] | None) -> HydraArguments:
    """Overrides of `last_keys`, or all if that is None, come after those of the command line."""
    result, remaining = HydraArguments({}, [], [], []), iter(arguments)
    for argument in remaining:
        flag, equals, _ = shown(argument).partition("=")
        if (name := _WITH_VALUE.get(flag, flag)) in _WITH_VALUE.values():
            value = (str(argument[0]).partition("=")[2], *argument[1:]) if equals else next(remaining, ())
            result.flags[name] = value
        elif flag in ("-m", "--multirun"):
            result.flags["--multirun"] = ()
        elif _OVERRIDE.match(shown(argument)):
            (result.after if last_keys is None or key_of(argument) in last_keys else result.before).append(argument)
        else:  # what follows a flag of the app's own may be its value
            result.own.extend([argument, *remaining])
    return result


def as_override(argument: Word) -> str:
    """With what the job fills in as interpolations."""
    known = {part.name: f"${{oc.env:{part.name}}}" for part in argument if isinstance(part, Var)}
    known |= {name: f"${{point:{name.removeprefix('point_')}}}" for name in known if name.startswith("point_")}
    return "".join(map(str, filled(argument, known)))
