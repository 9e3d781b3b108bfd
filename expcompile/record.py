"""A run's record.json. It is written by `RunFolder` alone. No script writes it."""
# ruff: noqa: RUF012 (a record is replaced, never changed)

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from expcompile.attempts import Attempt, CodeVersion, Commit

RECORD_FORMAT = 2  # covers record.json, units.tsv and status.txt
Digests = dict[str, str | None]  # of variables' values, by name; None for one that is not set


class SavedScript(NamedTuple):
    """A `JobScript`, as it lies in the run folder."""

    file: str = "submit.sh"
    launch_ids: list[str] = []
    mode: str = "whole"
    pack: int = 1
    max_parallel: int | None = None
    calls_srun: bool = False
    options: dict[str, str | bool] = {}  # sbatch's


class RunRecord(NamedTuple):
    format: int
    name: str
    kind: str  # only a word to show: single, sweep or pipeline
    scripts: list[SavedScript]
    created: float = 0
    # What it was compiled from
    source: str | None = None
    overrides: list[str] = []
    site: str | None = None
    site_file: str | None = None
    templates: str | None = None
    workdir: str = "/"
    config_paths: list[str] = []  # that a Hydra app reads in place
    env_read: dict[str, str | None] = {}  # the variables that compiling read
    variables: Digests = {}  # those that its jobs read
    earlier_variables: dict[str, Digests] = {}  # by the folder of each task that got other values
    closed: int = 0  # the permission bits that its files go without
    max_array_size: int = 1001
    clusters_variable: str = ""  # SLURM_CLUSTERS, for a retry from another shell
    gpus: int | None = None  # on each node, of a single run that `submit` or `run` started
    after_runs: list[str] = []  # the folders that `--after` named, which `clean` keeps
    # Its tasks
    fingerprint: str = ""  # if the run is its own only task; otherwise units.tsv lists the tasks
    stages: dict[str, list[str]] = {}  # each stage's folder, with those of the stages that come before it
    pass_fingerprint: str = ""  # if a shell file's loops list the tasks as they run
    search: dict[str, str] = {}  # the `metric`, `goal` and `at`, if the tasks are a search's trials
    # What a resume asks for again
    multirun: bool | None = None
    sweeps: list[list[str]] = []  # each set of swept overrides
    points_elsewhere: list[str] = []
    from_stage: str | None = None
    only_stage: str | None = None
    no_preflight: bool = False
    answers: dict[str, dict[str, Any]] = {}  # what each program told a dry start that its source did not show
    # Its code
    code: str | None = None
    git: "Commit | None" = None
    snapshot: str | None = None
    snapshot_of: dict[str, list[str]] = {}
    snapshot_follows: bool = False  # a retry copies the code anew
    code_versions: "list[CodeVersion]" = []
    # See runs/format_1.py
    format_1_scripts: bool = False
    format_1_configs: dict[str, str] = {}
    format_1_fingerprints: dict[str, str] = {}
    attempts: "list[Attempt]" = []

    def variables_of(self, folder: str) -> Digests:
        """As the task in this folder got them."""
        return self.earlier_variables.get(folder) or self.variables

    def other_variables(self, now: Digests, folders: Iterable[str]) -> dict[str, Digests]:
        """`earlier_variables` for these tasks, which are left as they are when others start with `now`."""
        return {folder: then for folder in folders if (then := self.variables_of(folder)) and then != now}


def as_json(value: Any, brief: bool = False) -> Any:
    """`brief` leaves out the fields that have their defaults."""
    if isinstance(value, list):
        return [as_json(item, brief) for item in value]
    if not hasattr(value, "_fields"):
        return value
    defaults = value._field_defaults if brief else {}
    fields = value._asdict().items()
    return {name: as_json(item, brief) for name, item in fields if name not in defaults or item != defaults[name]}
