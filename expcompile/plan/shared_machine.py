"""How one machine is shared: the settings that the dispatcher reads."""

from expcompile.plan.plan import Plan
from expcompile.settings.meta_keys import Launch


def shares_machine(plan: Plan) -> bool:
    """Whether a run on this machine waits for free GPUs: a sweep always, any other if it has `launch.local`."""
    given = (key for key in plan.config.origins if key.startswith("launch.local."))
    return plan.is_swept or any(key != "launch.local.serial" for key in given)


def dispatcher_settings(launch: Launch) -> dict[str, str]:
    """By name, without their `local_` prefix."""
    limit = launch.sweep.max_parallel if launch.sweep else None
    values = {**vars(launch.local), "device": launch.device, "max_parallel": limit}
    return {name: _text(value) for name, value in values.items()}


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:f}".rstrip("0").rstrip(".")  # bash reads no exponent
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
