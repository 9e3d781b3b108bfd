"""Which signal asks a rank to checkpoint."""

from expcompile.resolve.config import ResolvedConfig


def requeue_signals(config: ResolvedConfig) -> list[str]:
    """A rank gets the first of these that it has a handler for."""
    requeue = config.settings.launch.requeue
    if requeue is None:
        return []
    if requeue.signal:
        return [requeue.signal.upper()]
    from expcompile.resolve.config import framework_of

    # Lightning always handles TERM, and saves nothing on it.
    return ["USR1", "USR2"] if framework_of(config) == "lightning" else ["USR1", "USR2", "TERM"]
