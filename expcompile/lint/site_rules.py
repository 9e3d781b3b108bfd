"""Holding a request to what the site profile requires, forbids and limits."""

import math
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from expcompile.errors import Location, Problem
from expcompile.plan.launch.directives import Directives
from expcompile.plan.request import KEYS, Excess, Limits, ResourceRequest, amount, excesses, read_request
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.sbatch_options import FROM_THE_SHELL, megabytes, seconds, setting_of
from expcompile.sites.profile_format import Rule, Terms


def site_problems(config: ResolvedConfig, directives: Directives, gpus: int) -> Iterator[Problem]:
    profile, request = config.profile, read_request(directives, gpus)
    reported: set[tuple[str, ...]] = set()
    for path, terms in profile.layers().items():
        owner = f"the {path[0][:-1]} `{path[1]}` of `{profile.name}`" if path else f"the site `{profile.name}`"
        why = f"\nThe rule holds because of `{'` and `'.join(terms.when)}`." if isinstance(terms, Rule) else ""
        for option, message, fix in _option_faults(terms, directives):
            at = place_of(config, setting_of(option), f"slurm.extra.{option}")
            yield Problem("site-rule", f"{owner} {message}", at, fix + why)
        for excess in _excesses(terms, request):
            # Too many GPUs bring too many CPUs along, unless the file chose those itself.
            is_knock_on = excess.keys == KEYS["cpus"] and "slurm.cpus_per_task" not in config.origins
            if excess.keys not in reported and not (is_knock_on and KEYS["gpus"] in reported):
                reported.add(excess.keys)
                names = [n for n, own in profile.site.partitions.items() if not any(_excesses(own or Terms(), request))]
                places = ", ".join(names) or "no partition of the profile"
                fits = f"It would fit in {places}." if path[:1] == ("partitions",) else ""
                fix = " ".join(filter(None, (fits, terms.advice))) or "Change the request."
                message = f"the job asks for {excess.asked}, but {owner} {excess.limit}"
                yield Problem("site-limit", message, place_of(config, *excess.keys), fix + why)


def place_of(config: ResolvedConfig, *keys: str) -> Location:
    """Where the first of these settings was given, or else the file's `slurm` section, where one would be."""
    given = (config.origins[key] for key in keys if key in config.origins)
    return next(given, None) or config.document.meta.key_at.get("slurm") or config.at()


def _option_faults(terms: Terms, directives: Directives) -> Iterator[tuple[str, str, str]]:
    for option in terms.required:
        variable = FROM_THE_SHELL.get(option, "")
        if option not in directives and not os.environ.get(variable):
            fix = f"Set `{setting_of(option)}`{f', or export {variable}' if variable else ''}."
            yield option, f"requires `--{option}`", fix
    for option in terms.forbidden:
        if option in directives:
            yield option, f"refuses `--{option}`", f"Remove `{setting_of(option)}`, or set it to null."
    for name, patterns in terms.allowed.items():
        option = name.replace("_", "-")
        if patterns and option in directives and not any(fnmatchcase(str(directives[option]), p) for p in patterns):
            fix = f"`{setting_of(option)}` must match {' or '.join(f'`{pattern}`' for pattern in patterns)}."
            yield option, f"does not take `--{option}={directives[option]}`", fix


def _excesses(terms: Terms, request: ResourceRequest) -> Iterator[Excess]:
    counts = (math.inf if most is None else most for most in (terms.max_nodes, terms.max_gpus, terms.max_cpus))
    time, memory = seconds(terms.max_time or "0") or math.inf, megabytes(terms.max_mem or "0") or math.inf
    yield from excesses(request, Limits(time, *counts)._replace(memory=memory))
    if 0 < request.time < (least := seconds(terms.min_time or "0") or 0):
        yield Excess(KEYS["time"], amount("time", request.time), f"takes no less than {amount('time', least)}")
