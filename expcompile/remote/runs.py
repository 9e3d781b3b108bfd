"""Runs that live on a host, as `Run` and `Status`."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from expcompile.api.run import Run, Status, TaskStatus, list_runs
from expcompile.errors import ExpcompileError, HostUnreachableError, UsageError, did_you_mean
from expcompile.phrases import path_to_paste, say
from expcompile.remote.forwarding import forwards_the_rest
from expcompile.remote.host import Host, Sending, hosts_named, known_hosts
from expcompile.remote.ssh import Session
from expcompile.remote.wire import Message
from expcompile.runs.states import ENDED, UNKNOWN


class _StepAsideError(Exception):
    """Ends a session that only waits, to be opened again."""


@forwards_the_rest
class RemoteRun(Run):
    """Its `folder` is a path on the host, and its `id` is `HOST:NAME`."""

    def __init__(self, host: Host, facts: dict[str, Any]) -> None:
        self._host, self._facts, self.host = host, facts, host.name
        self._copiers: list[_Copier] | None = None  # those that `wait` is serving

    def _call(self, *steps: Any, read: Sequence[str] = (), may_prompt: bool = True) -> Any:
        arguments = {"target": {"run": self.folder}, "steps": steps, "read": read}
        return self._host.ask("call", arguments, may_prompt=may_prompt)

    def _member(self, name: str, *given: Any) -> Any:
        value = self._facts[name] if name in self._facts else self._call([name, *given])
        return RemoteRun(self._host, value["a run"]) if isinstance(value, dict) and "a run" in value else value

    @property
    def id(self) -> str:
        return f"{self.host}:{self._facts['id']}"

    @property
    def reference(self) -> str:
        return path_to_paste(self.id)

    @property
    def path(self) -> Path:
        """Where `pull` puts it."""
        name = self._facts["id"]
        if name in ("", ".", "..") or "/" in name:
            raise UsageError(f"{self.host} gave a run the name {name!r}, which no folder has")
        return Path(self._host.root, "outputs", self._host.name, name)

    def status(self) -> Status:
        errors: list[ExpcompileError] = []
        for status in statuses_of([self], errors.append):
            return status
        raise errors[0]

    def tasks(self) -> list[TaskStatus]:
        return list(self.status().tasks)

    def wait(self, timeout: float | None = None, *, each_time: Callable[[], Any] = lambda: None) -> Status:
        """A link that drops is waited out."""
        deadline, pause = None if timeout is None else time.monotonic() + timeout, 0.0
        copiers = self._copiers = []

        def handle(message: Message, session: Session) -> None:
            nonlocal pause
            if pause:
                say(f"{self.host} is back")
            pause, count = 0, len(copiers)
            if message.kind == "log":
                copiers[message.value[0]].take(message)
            else:
                each_time()
                if len(copiers) > count or self._host.connection.is_wanted():
                    raise _StepAsideError

        try:
            each_time()
            while True:
                left = None if deadline is None else max(0, deadline - time.monotonic())
                try:
                    status = self._follow(copiers, handle, wait=True, timeout=left)
                    each_time()
                    return _remembered(self._host, [status], [self])[0]
                except _StepAsideError:
                    continue
                except HostUnreachableError as error:
                    if left == 0:
                        return _last_known(self, error)
                    if not pause:
                        say(f"still waiting; {error}")
                    time.sleep(min(pause := min(30, 2 * pause + 0.5), left or 30))
        finally:
            self._copiers = None

    def _follow(self, copiers: Sequence["_Copier"], handler: Any, wait: bool, timeout: float | None = None) -> Any:
        # The offsets are sent as they stand at each try.
        logs = [[copier.choice, copier.offsets] for copier in copiers]
        arguments = {"folder": self.folder, "copiers": logs, "wait": wait, "timeout": timeout}
        return self._host.ask("follow", arguments, may_prompt=False, handler=handler, tries_again=lambda: not wait)

    logs = Run.logs

    def log_copier(self, out: TextIO | None = None, err: TextIO | None = None, **choice: Any) -> Callable[[], bool]:
        return _Copier(self, out or sys.stdout, err or sys.stderr, choice)

    def retry(self, *overrides: str, attached: bool = False, notify: Callable[[str], None] = say) -> bool:
        from expcompile.runs.new_request import refuse_secrets

        refuse_secrets(overrides)  # the host cannot know this machine's
        host = Host(self._host.name)
        host.notify = lambda line: notify(line.removeprefix("expcompile: "))
        arguments = {"target": {"run": self.folder}, "steps": [["retry", list(overrides), {}]], "read": []}
        answer = host.ask_once("call", arguments, Sending())
        self._facts = answer.started[-1] if answer.started else self._facts
        return bool(answer.started)

    def diff(self, other: Run) -> str:
        if other.host != self.host:
            raise UsageError(f"{self.id} and {other.id} are on different machines, so they cannot be compared")
        return str(self._host.ask("diff", {"folder": self.folder, "other": other.folder}))

    def job(self) -> Any:
        from expcompile.remote.jobs import RemoteJob

        return RemoteJob(self, None, [])

    def point_jobs(self) -> list[Any]:
        from expcompile.remote.jobs import RemoteJob

        if self.kind != "sweep":
            return [self.job()]
        shared = [status := self.status(), time.monotonic()]
        if not status.rows:
            raise HostUnreachableError(status.remarks)
        return [RemoteJob(self, number, shared) for number in range(len(status.rows))]

    def pull(self, *, checkpoints: bool = False, notify: Callable[[str], None] = say) -> Path:
        from expcompile.remote.pull import pull

        return pull(self._host, self.folder, self.path, checkpoints, notify)


class _Copier:
    def __init__(self, run: RemoteRun, out: TextIO, err: TextIO, choice: dict[str, Any]) -> None:
        self.run, self.out, self.err, self.choice = run, out, err, choice
        self.offsets: dict[str, int] = {}
        self._last = ""

    def __call__(self) -> bool:
        if (served := self.run._copiers) is None:
            self.run._follow(
                [self], lambda message, _: self.take(message) if message.kind == "log" else None, wait=False
            )
        elif self not in served:
            served.append(self)
        return bool(self.offsets)

    def take(self, message: Message) -> None:
        _, path, offset, has_heading = message.value
        self.offsets[path] = offset
        target = (self.err if path.endswith(".err") else self.out).buffer
        if message.body:
            if has_heading and path != self._last:
                target.write(os.fsencode(f"==> {self.run.id}{path.removeprefix(self.run.folder)} <==\n"))
            self._last = path
            target.write(message.body)
            target.flush()


class RemoteStatus(Status):
    def __init__(self, run: RemoteRun, data: dict[str, Any]) -> None:
        self._data, self._remote, self.run = data, run, run
        self.overall, *self.rows = (
            TaskStatus(**{name: task[name] for name in TaskStatus._fields if name in task})
            for task in (data["json"], *data["json"]["units"])
        )
        self.tasks = self.rows or [self.overall]

    @property
    def remarks(self) -> str:
        return str(self._data["remarks"])

    @property
    def can_retry(self) -> bool:
        return bool(self._data["can_retry"])

    def notes(self, *, brief: bool = False) -> list[str]:
        return list(self._data["notes"][brief])

    def log_ends(self) -> list[str]:
        return list(self._remote._call(["status", [], {}], ["log_ends", [], {}], may_prompt=False))

    def next_steps(self) -> list[str]:
        if (steps := self._data["next_steps"]) is None:
            steps = self._remote._call(["status", [], {}], ["next_steps", [], {}], may_prompt=False)
        return [step.replace(self._data["reference"], self.run.reference) for step in steps]

    def as_json(self) -> dict[str, Any]:
        return {**self._data["json"], "run": self.run.id, "host": self.run.host, "seen": self._data["seen"]}


def _remembered(
    host: Host, found: list[dict[str, Any]], runs: Iterable[RemoteRun] = (), gone: Iterable[str] = ()
) -> list[Status]:
    by_folder, now = {run.folder: run for run in runs}, time.time()
    statuses: list[Status] = []
    for data in found:
        run = by_folder.get(data["run"]["folder"]) or RemoteRun(host, data["run"])
        run._facts, data["seen"] = data["run"], now
        statuses.append(RemoteStatus(run, data))
    host.memory.update(({**data, "json": {**data["json"], "units": []}} for data in found), gone)
    return statuses


def _last_known(run: RemoteRun, error: ExpcompileError, known: dict[str, Any] | None = None) -> Status:
    """A run that had ended keeps its state. Any other's is unknown."""
    known, facts = known or run._host.memory.runs().get(run.folder, {}), run._facts
    about = {"name": facts["name"], "kind": facts["kind"], "created": facts["created"], "where": facts["cluster"]}
    blank: dict[str, Any] = TaskStatus("submitted", run.folder, job=",".join(facts["job_ids"])).as_json() | {
        "counts": {},
        "units": [],
    }
    last, seen = known.get("json", about | blank), known.get("seen", facts["started"])
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(seen))
    detail = f"{run.host} is out of reach; last known: {last['state']} at {when}"
    now = {"state": last["state"] if last["state"] in ENDED else UNKNOWN, "detail": detail, "reason": str(error)}
    data = {
        "json": last | now,
        "remarks": detail,
        "can_retry": False,
        "notes": [[], []],
        "next_steps": [],
        "seen": seen,
    }
    return RemoteStatus(run, data)


def _on_each(hosts: Sequence[Host], ask: Callable[[Host], list[Status]]) -> list[Status]:
    if len(hosts) < 2:
        return [status for host in hosts for status in ask(host)]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(hosts)) as pool:
        return [status for found in pool.map(ask, hosts) for status in found]


def _ask(
    host: Host, runs: list[RemoteRun] | None, output_dir: str | None, on_error: Callable[[ExpcompileError], object]
) -> list[Status]:
    """One request, which never prompts: for these runs, or else for all."""
    known, unanswered = host.memory.runs(), host.memory.unanswered()
    folders = list(known) if runs is None else [run.folder for run in runs]
    tries = iter([True])
    try:
        arguments = {"folders": folders, "output_dir": output_dir, "all": runs is None}
        answer = host.ask("statuses", arguments, may_prompt=False, tries_again=lambda: next(tries, False))
    except ExpcompileError as error:  # the other hosts' runs are still worth showing
        on_error(error if isinstance(error, HostUnreachableError) else HostUnreachableError(str(error)))
        runs = runs or [RemoteRun(host, entry["run"]) for entry in known.values()]
        return [_last_known(run, error, known.get(run.folder)) for run in runs]
    for damage in answer["errors"]:
        on_error(type(damage)(f"{host.name}: {damage}"))
    is_whole = runs is None and not output_dir
    if is_whole and not answer["is_busy"]:
        host.memory.forget(unanswered)  # whatever they started is in this list
    return _remembered(host, answer["statuses"], runs or (), folders if is_whole else ())


def statuses_of(among: Sequence[Run], on_error: Callable[[ExpcompileError], object]) -> list[Status]:
    runs = [run for run in among if isinstance(run, RemoteRun)]
    hosts = list({run.host: run._host for run in runs}.values())
    return _on_each(hosts, lambda host: _ask(host, [run for run in runs if run.host == host.name], None, on_error))


def all_statuses(on: str | None, output_dir: str | None, on_error: Callable[[ExpcompileError], object]) -> list[Status]:
    """Of the project's runs on these hosts, or on all that have any."""
    hosts = hosts_named(on) if on else [h for h in known_hosts() if h.memory.runs() or h.memory.unanswered()]
    return _on_each(hosts, lambda host: _ask(host, None, output_dir, on_error))


def _matches(run: RemoteRun, text: str) -> bool:
    facts = run._facts
    if text in ("", facts["id"], facts["name"]) or text.partition("_")[0] in facts["all_job_ids"]:
        return True
    return text.rstrip("/") == run.folder or ("/" in text and os.path.abspath(text) == str(run.path))


def find(text: str, on: str | None = None, output_dir: str | None = None) -> RemoteRun | None:
    """The latest run with this name or job id. If a host is named, by `on` or as `HOST:RUN`, it must have one."""
    hosts = hosts_named(on) if on else known_hosts()
    prefix, colon, rest = text.partition(":")
    if named := [host for host in hosts if colon and host.name == prefix]:
        hosts, text = named, rest
    known = [RemoteRun(host, entry["run"]) for host in hosts for entry in host.memory.runs().values()]
    if (on or named) and not any(text == run._facts["id"] for run in known):
        for host in hosts:
            host.connection.log_in(may_prompt=True)
        found = _on_each(hosts, lambda host: _ask(host, None, output_dir, _unless_damage))
        known = [status.run for status in found if isinstance(status.run, RemoteRun)]
    matches = [run for run in known if _matches(run, text)]
    if text[:1].isdigit() and len({run.host for run in matches if run.name != text}) > 1:
        raise UsageError(f"job {text} is on several hosts; name one: {', '.join(run.id for run in matches)}")
    if not matches and (on or named):
        hint = did_you_mean(text, {name for run in known for name in (run._facts["id"], run.name)})
        raise UsageError(f"no run{text and f' `{text}`'} on {', '.join(host.name for host in hosts)}. {hint}".strip())
    return max(matches, key=lambda run: run.created, default=None)


def latest_of_file(file: str) -> RemoteRun | None:
    """If the latest run of this file of the project is on a host."""
    path, found = os.path.realpath(file), []
    for host in known_hosts():
        copy = f"/{host.memory.project}/{os.path.relpath(path, host.root)}"
        known = (entry["run"] for entry in host.memory.runs().values())
        found += [RemoteRun(host, facts) for facts in known if (facts.get("file") or "").endswith(copy)]
    there = max(found, key=lambda run: run.created, default=None)
    newer = [run for run in list_runs() if run.created > there.created] if there else []
    return None if any(run.source and os.path.realpath(run.source) == path for run in newer) else there


def _unless_damage(error: ExpcompileError) -> None:
    if isinstance(error, HostUnreachableError):
        raise error


def latest(text: str, find_here: Callable[[], Run]) -> Run:
    """Of the runs here and on the hosts."""
    if not (there := find(text)):
        return find_here()
    if text.startswith(f"{there.host}:") or "/" in text:
        return there
    with contextlib.suppress(UsageError):
        here = find_here()
        if text[:1].isdigit() and here.name != text:
            return here
        return max((here, there), key=lambda run: run.created)
    return there
