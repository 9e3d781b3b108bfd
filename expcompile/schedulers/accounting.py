"""What a scheduler measured of a job."""

from typing import NamedTuple

USAGE = ".usage"  # in the run folder: the samples, and what the scheduler measured


class Accounted(NamedTuple):
    """One start of one job. What the scheduler does not know is None. Memory is in MB."""

    job: str  # empty on this machine, where it is of a whole attempt
    start: float
    state: str = ""
    seconds: float | None = None
    waited: float | None = None
    time_limit: float | None = None
    nodes: int | None = None
    gpus: int | None = None
    cpus: float | None = None  # on each node, like the memory
    memory: float | None = None
    cpu_seconds: float | None = None
    peak_memory: float | None = None
