"""`launch.notify` would tell nobody."""

import os
from collections.abc import Iterator

from expcompile.errors import Problem
from expcompile.resolve.config import ResolvedConfig


def unheard(config: ResolvedConfig) -> Iterator[Problem]:
    notify, env = config.settings.launch.notify, config.settings.env
    if not notify:
        return
    if not (notify.command or notify.webhook_env):
        message = "`launch.notify` needs `command` or `webhook_env`"
        yield Problem("missing-key", message, config.at("launch.notify"), "Give one, or remove the key.")
    elif (name := notify.webhook_env) and not (os.environ.get(name) or name in env.vars or env.setup):
        message, fix = f"`{name}` is not set, so no message would be sent", "Export the address before you submit."
        yield Problem("unset-variable", message, config.at("launch.notify.webhook_env"), fix, "warning")
