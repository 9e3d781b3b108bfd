"""GPUs that are asked for and that the config will not use, and the reverse."""

import re
from collections.abc import Iterator

from expcompile.errors import Problem, warning
from expcompile.lint.given_values import Given, given_values
from expcompile.phrases import counted
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan

# Deeper down, `device` is where one part lives, such as DeepSpeed's offloaded optimizer.
_KEY = re.compile(
    r"(fit\.)?((pl_)?trainer\.|train(ing)?(_args)?\.|fabric\.|args\.|system\.)?"
    r"(?P<name>accelerator|device|(use_)?cpu|no_cuda|(use_)?cuda|use_gpu)"
)


def gpu_use(plan: Plan, launch_plan: LaunchPlan, on_slurm: bool) -> Iterator[Problem]:
    config, count = launch_plan.config, launch_plan.gpus
    choices = [(given, _device(given)) for given in given_values(plan, launch_plan, _name)]
    on_gpu = [given for given, device in choices if device == "gpu"]
    on_cpu = [given for given, device in choices if device == "cpu" and all(g.key == given.key for g in on_gpu)]
    # `launch.num_gpus` is 1 by default, which costs nothing on one's own machine.
    is_said = any(problem.message.startswith("`trainer.accelerator`") for problem in launch_plan.warnings)
    if count and on_cpu and (on_slurm or "launch.num_gpus" in config.origins) and not is_said:
        message = f"`{on_cpu[0].key}` is {on_cpu[0].text}, but the job asks for {counted(count, 'GPU')}"
        yield warning("idle-resources", message, on_cpu[0].locate(), "Change it, or set `launch.num_gpus` to 0.")
    has_gpus = count or any(option.startswith(("gres", "gpus")) for option in launch_plan.directives)
    if on_gpu and not has_gpus and all(device != "cpu" or given in on_cpu for given, device in choices):
        message = f"`{on_gpu[0].key}` is {on_gpu[0].text}, but the job asks for no GPU"
        yield warning("no-gpus", message, on_gpu[0].locate(), "Set `launch.num_gpus`, or choose the CPU there.")


def _name(key: str) -> str:
    match = _KEY.fullmatch(key.replace("-", "_"))
    return match["name"] if match else ""


def _device(given: Given) -> str:
    name, text = _name(given.key), given.text.lower()
    if name in ("accelerator", "device"):
        return "gpu" if re.fullmatch(r"gpu|cuda(:\d+)?", text) else text
    # A program that is told `use_cuda` mostly goes on without one.
    return "cpu" if text == ("true" if name in ("cpu", "use_cpu", "no_cuda") else "false") else ""
