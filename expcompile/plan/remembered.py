"""The part of a plan that goes into its run's record as it is."""

from typing import TypedDict

from expcompile.attempts import Commit


class Remembered(TypedDict, total=False):
    """How a plan was made, which its run's record keeps for a later `--resume`."""

    overrides: list[str]
    multirun: bool
    sweeps: list[list[str]]  # the overrides of each sweep that the run has joined
    points_elsewhere: list[str]
    from_stage: str | None
    only_stage: str | None
    no_preflight: bool
    after_runs: list[str]
    git: "Commit | None"  # of the run whose code a rerun takes
    closed: int
    pass_fingerprint: str  # of a shell sweep's loops
    format_1_fingerprints: dict[str, str]
