"""The bundled demos, to be copied into a project."""

import re
from pathlib import Path

from expcompile import load
from expcompile.bundled import DEMOS
from expcompile.errors import UsageError, did_you_mean
from expcompile.yaml.words import shown


def demos() -> dict[str, str]:
    """Each demo's name, with its description."""
    described = {
        path.stem: re.search(r"(?m)^description: *(.*)", path.read_text(encoding="utf-8"))
        for path in sorted(DEMOS.glob("*.yaml"))
    }
    return {name: match[1] if match else "" for name, match in described.items()}


def demo_files(name: str) -> dict[str, bytes]:
    """A demo with the programs and data that it names, by their paths from its folder."""
    name = name.removesuffix(".yaml")
    if name not in demos():
        hint = did_you_mean(name, demos(), f"There are {', '.join(demos())}.")
        raise UsageError(f"there is no demo `{name}`. {hint}")
    file = DEMOS / f"{name}.yaml"
    configs = [one.config for one in load(file).plan.launch_plans]
    needed = [file, *(Path(shown(config.program.script)) for config in configs if config.program.script)]
    needed += [Path(shown(item.path)) for config in configs for item in config.paths]
    for path in needed:  # which grows as it is read
        code = path.read_text(encoding="utf-8") if path.suffix == ".py" else ""
        beside = (path.with_name(f"{module}.py") for module in re.findall(r"(?m)^\s*(?:import|from) (\w+)", code))
        needed += [other for other in dict.fromkeys(beside) if other.is_file() and other not in needed]
    files = (each for path in needed if path.is_relative_to(DEMOS) for each in (path, *path.rglob("*")))
    return {str(path.relative_to(DEMOS)): path.read_bytes() for path in files if path.is_file()}
