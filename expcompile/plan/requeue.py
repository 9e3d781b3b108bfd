"""Which signal asks a rank to checkpoint."""

from expcompile.content.experiment import Experiment


def requeue_signals(experiment: Experiment) -> list[str]:
    """A rank gets the first of these that it has a handler for."""
    requeue = experiment.settings.launch.requeue
    if requeue is None:
        return []
    if requeue.signal:
        return [requeue.signal.upper()]
    from expcompile.content.frameworks import framework_of

    # Lightning always handles TERM, and saves nothing on it.
    return ["USR1", "USR2"] if framework_of(experiment) == "lightning" else ["USR1", "USR2", "TERM"]
