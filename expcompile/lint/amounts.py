"""Times and sizes that Slurm reads in a smaller unit than people expect, said in words."""

import re
from collections.abc import Iterator

from expcompile.errors import Problem, warning
from expcompile.phrases import counted
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.settings.sbatch_options import megabytes, setting_of

_TOO_LITTLE_MB, _LITTLE_MB = 32, 1000


def small_amounts(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config = launch_plan.config
    for option, value in config.settings.slurm.items():
        key, text = setting_of(option), str(value)
        at = config.at(key, f"slurm.extra.{option.replace('-', '_')}", "slurm")
        if at.origin == "site":
            continue
        if option in ("time", "time-min") and (time := re.fullmatch(r"(\d+):(\d+)|([1-9]\d?)", text)):
            large, small = int(time[1] or time[3]), int(time[2] or 0)
            words = " and ".join(counted(n, unit) for n, unit in ((large, "minute"), (small, "second")) if n)
            spelt = [f"{large}{a}" * bool(large) + f"{small}{b}" * bool(small) for a, b in ("ms", "hm")]
            if words:
                fix = f"Write `{spelt[0]}` if you mean that, or else `{spelt[1]}`."
                yield warning("no-unit", f"`{key}: {text}` is {words} to Slurm", at, fix)
        elif option in ("mem", "mem-per-cpu", "mem-per-gpu", "tmp") and value and (size := megabytes(text)):
            cpus = int(launch_plan.directives.get("cpus-per-task", 1)) if option == "mem-per-cpu" else 1
            if text.isdecimal() and size < _LITTLE_MB:
                message = f"`{key}: {text}` is {counted(int(text), 'megabyte')} to Slurm"
                if option != "tmp" and size * cpus < _TOO_LITTLE_MB:
                    yield Problem("bad-value", f"{message}, too little to start in", at, f"Did you mean `{text}G`?")
                else:
                    yield warning("no-unit", message, at, f"Write `{text}M` if you mean that, or else `{text}G`.")
