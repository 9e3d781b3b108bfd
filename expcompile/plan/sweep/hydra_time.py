"""The time that the points of a Hydra app's sweep share."""

import itertools
import re
from datetime import datetime

from expcompile.hydra_app.composition import is_choice
from expcompile.hydra_app.overrides import hydra_quoted
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.program import config_text
from expcompile.yaml.nodes import find, from_python, merged, strings, with_value
from expcompile.yaml.references import bodies, substituted
from expcompile.yaml.words import Part

_NOW = re.compile(r"now:([^${}'\"\\]+)")


def at_time(launch_plan: LaunchPlan, now: datetime) -> LaunchPlan:
    """Hydra's jobs share each `${now:...}` that `hydra.sweep.dir` uses, since the sweeper has resolved it for them."""
    hydra = launch_plan.config.hydra
    assert hydra
    calls = map(_NOW.fullmatch, bodies(hydra.settings.get("sweep", {}).get("dir", "")))
    times = {f"${{{call[0]}}}": now.strftime(call[1]) for call in calls if call}

    def fixed(text: str) -> str:
        return substituted(text, lambda body: times.get(f"${{{body}}}"))

    def fixed_part(part: Part) -> Part:
        if not isinstance(part, str):
            return part
        key, _, value = part.partition("=")
        return f"{key}={hydra_quoted(times[value])}" if value in times else fixed(part)  # digits stay text

    content, composed = hydra.content, merged(hydra.content, hydra.composed or hydra.content)
    typed = [change.path for change in hydra.overrides if not is_choice(hydra.app, change)]
    for path, node in strings(composed):
        if fixed(node.text) != node.text:
            composed = with_value(composed, path, from_python(fixed(node.text), node.at))
            key = tuple(itertools.takewhile(lambda part: type(part) is not int, path))  # a list is replaced whole
            if find(content, key) or not any(key[: len(other)] == other for other in typed):
                content = with_value(content, key, find(composed, key))
    launch, text = launch_plan.launch, launch_plan.config_text
    if content is not hydra.content:
        text = config_text(launch_plan.config._replace(content=content), launch_plan.sweep_variables)
    command, logged = ([tuple(map(fixed_part, item)) for item in items] for items in (launch.command, launch.logged))
    return launch_plan._replace(launch=launch._replace(command=command, logged=logged), config_text=text)
