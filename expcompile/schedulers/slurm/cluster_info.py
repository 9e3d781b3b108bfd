"""What the live cluster says about itself. Each question is asked once, and only when its answer is needed."""

import math
import os
import pwd
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from expcompile.errors import SlurmError, SlurmUnreachableError
from expcompile.plan.gres import Resource, resources
from expcompile.plan.request import Limits
from expcompile.schedulers.slurm import commands
from expcompile.settings.sbatch_options import megabytes, seconds
from expcompile.settings.slurm_conf import array_size

_IN_SERVICE = re.compile(r"(idle|mixed|allocated|completing|planned)[~#%!+-]?")


class Nodes(NamedTuple):
    """Nodes that are alike."""

    number: int
    cpus: int
    memory: int
    resources: tuple[Resource, ...]
    features: frozenset[str]
    in_service: bool


class Partition(NamedTuple):
    name: str
    fields: dict[str, str]  # as scontrol prints them

    @property
    def limits(self) -> Limits:
        def most(field: str) -> float:
            return _number(self.fields.get(field, "")) or math.inf

        time, least = seconds(self.fields.get("MaxTime", "")) or math.inf, _number(self.fields.get("MinNodes", ""))
        return Limits(time, most("MaxNodes"), math.inf, most("MaxCPUsPerNode"), most("MaxMemPerNode"), least)

    @property
    def is_open(self) -> bool:
        """Whether it is one to suggest."""
        wanted = {"State": "UP", "Hidden": "NO", "ReqResv": "NO", "RootOnly": "NO", "AllowGroups": "ALL"}
        return all(self.fields.get(field, value) == value for field, value in wanted.items())

    def admits(self, what: str, *names: str) -> bool:
        """`what` is `Accounts` or `Qos`. Of several names, such as an account's parents too, one allowed is enough."""
        allowed, denied = (self.fields.get(f"{rule}{what}", "").lower().split(",") for rule in ("Allow", "Deny"))
        return names[0] not in denied and (allowed in ([""], ["all"]) or any(name in allowed for name in names))


class Quota(NamedTuple):
    """The limits of a QOS, or of one of the user's associations."""

    owner: str  # as a message names it
    totals: dict[str, float]  # for one job: `time`, `cpu`, `mem`, `node` and `gres/NAME`; and `jobs` in the queue
    flags: str = ""


class Association(NamedTuple):
    account: str
    partition: str
    is_default: bool
    qos: list[str]
    default_qos: str
    quota: Quota


class Cluster:
    """An answer is None where it could not be had; `skipped` says why."""

    def __init__(self, timeout: float = 5) -> None:
        """`timeout` is for one answer; all of them together get three times as long."""
        self.timeout = commands.time_limit(timeout)
        self.deadline = time.monotonic() + 3 * self.timeout
        self.silence = ""
        self.skipped: dict[str, list[str]] = {}  # the questions, by reason

    def ask(self, question: str, *command: str) -> str | None:
        try:
            return self.call(question, command)[0]
        except SlurmError as error:
            self.skip(question, str(error))
            return None

    def call(
        self, question: str, command: Sequence[str], environment: Mapping[str, str] | None = None, stdin: str = ""
    ) -> tuple[str | None, str]:
        """Its two outputs. Only a refusal is raised."""
        if not self.silence and time.monotonic() > self.deadline:
            self.silence = "Slurm is answering slowly"
        reason = self.silence or ("" if shutil.which(command[0]) else f"`{command[0]}` is not on the PATH")
        if not reason:
            try:
                done = commands.call(command, environment, self.timeout, stdin=stdin)
                return done.stdout, done.stderr
            except SlurmUnreachableError as error:
                reason = self.silence = str(error)
            except OSError as error:
                reason = f"`{command[0]}` cannot be started: {error.strerror}"
        self.skip(question, reason)
        return None, ""

    def skip(self, question: str, reason: str) -> None:
        questions = self.skipped.setdefault(reason.splitlines()[-1], [])
        if question not in questions:
            questions.append(question)

    def notes(self) -> list[str]:
        return [f"not checked: {', '.join(questions)} ({reason})" for reason, questions in self.skipped.items()]

    @cached_property
    def _config_text(self) -> str:
        return self.ask("the cluster's settings", "scontrol", "show", "config") or ""

    @cached_property
    def config(self) -> dict[str, str] | None:
        return dict(re.findall(r"(?m)^(\w+) *= *(.*?) *$", self._config_text)) or None

    def setting(self, name: str) -> str:
        value = (self.config or {}).get(name, "")
        return "" if value in ("(null)", "none") else value

    def enforces(self, what: str) -> bool:
        """`associations`, `qos` or `limits`."""
        return what in self.setting("AccountingStorageEnforce").split(",")

    @property
    def rewrites_jobs(self) -> bool:
        return bool(self.setting("JobSubmitPlugins") or self.setting("CliFilterPlugins"))

    @property
    def max_array_size(self) -> int | None:
        return array_size(self._config_text, 0) if self.setting("MaxArraySize") else None

    @cached_property
    def partitions(self) -> dict[str, Partition] | None:
        text = self.ask("the partitions", "scontrol", "--all", "--oneliner", "show", "partition")
        rows = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in (text or "").splitlines())
        return {r["PartitionName"]: Partition(r["PartitionName"], r) for r in rows if "PartitionName" in r} or None

    @property
    def default_partition(self) -> str | None:
        return next((p.name for p in (self.partitions or {}).values() if p.fields.get("Default") == "YES"), None)

    @cached_property
    def nodes(self) -> dict[str, list[Nodes]] | None:
        """By partition."""
        text = self.ask("the nodes", "sinfo", "--all", "--exact", "--noheader", "--format=%R|%D|%c|%m|%G|%f|%T")
        found: dict[str, list[Nodes]] = {}
        for partition, number, cpus, memory, gres, features, state in _rows(text, 7):
            tags, is_up = frozenset(features.split(",")) - {"(null)", ""}, bool(_IN_SERVICE.fullmatch(state))
            nodes = Nodes(_number(number), _number(cpus), _number(memory), resources(gres), tags, is_up)
            found.setdefault(partition, []).extend([nodes] if nodes.number else [])
        return found or None

    @cached_property
    def associations(self) -> list[Association] | None:
        """The user's own, on this cluster."""
        fields = "format=Cluster,DefaultAccount,Account,Partition,QOS,DefaultQOS,MaxWall,MaxTRES,MaxSubmit"
        text = self.ask("your accounts", "sacctmgr", "-nP", "show", "user", _user(), "withassoc", fields)
        return [
            Association(
                account,
                partition,
                account == default,
                [name for name in qos.split(",") if name],
                default_qos,
                Quota(f"the account `{account}`", _totals(wall, jobs, tres)),
            )
            for cluster, default, account, partition, qos, default_qos, wall, tres, jobs in _rows(text, 9)
            if cluster == self.setting("ClusterName")
        ] or None

    @cached_property
    def _parents(self) -> dict[str, str]:
        which = f"cluster={self.setting('ClusterName')}"
        text = self.ask("the tree of accounts", "sacctmgr", "-nP", "show", "assoc", which, "format=Account,ParentName")
        return {account: parent for account, parent in _rows(text, 2) if parent}

    def lineage(self, account: str) -> list[str] | None:
        """The account and those above it, if the whole line can be seen."""
        line = [account]
        while (parent := self._parents.get(line[-1])) and parent not in line:
            line.append(parent)
        return line if line[-1] == "root" else None

    @cached_property
    def qos(self) -> dict[str, Quota] | None:
        fields = "format=Name,Flags,MaxWall,MaxSubmitPU,MaxTRES,MaxTRESPU,GrpTRES"
        rows = _rows(self.ask("the QOS limits", "sacctmgr", "-nP", "show", "qos", fields), 7)
        return {name: Quota(f"the QOS `{name}`", _totals(*limits), flags) for name, flags, *limits in rows} or None


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _rows(text: str | None, width: int) -> list[list[str]]:
    return [row for line in (text or "").splitlines() if len(row := line.strip().split("|")) == width]


def _number(text: str) -> int:
    digits = re.match(r"[0-9]+", text)
    return int(digits[0]) if digits else 0


def _totals(wall: str, jobs: str, *tres: str) -> dict[str, float]:
    """The tightest of each, since one job alone cannot pass a user's or a group's limit either."""
    totals: dict[str, float] = {"jobs": int(jobs)} if jobs.isdecimal() else {}
    if time := seconds(wall):
        totals["time"] = time
    for name, number, unit in re.findall(r"([^,=]+)=([0-9]+(?:\.[0-9]+)?)([KMGT]?)(?=,|$)", ",".join(tres)):
        scale = megabytes(f"1{unit}") if name == "mem" else 1024 ** " KMGT".index(unit or " ")
        totals[name] = min(totals.get(name, math.inf), float(number) * scale)
    return totals
