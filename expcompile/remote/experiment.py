"""`load(..., on=HOST)`. Each call sends the project as it is then, and compiles it on the host."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from expcompile.api.experiment import Experiment, StrPath
from expcompile.api.run import Run
from expcompile.errors import UsageError
from expcompile.remote.choice import soonest, with_unanswered
from expcompile.remote.forwarding import forwards_the_rest
from expcompile.remote.host import Host, Sending, hosts_named, to_stderr
from expcompile.remote.runs import RemoteRun, find
from expcompile.settings.secrets import by_reference

_READ_AT_ONCE = ("name", "kind", "warnings", "placeholders", "notes")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


@forwards_the_rest
class RemoteExperiment(Experiment):
    """`target` says how the host loads it. Of several hosts, `start` chooses; all else asks the first."""

    def __init__(self, on: str, target: dict[str, Any], send: Sequence[StrPath] = ()) -> None:
        self.notify, self._target, self._steps = to_stderr, target, list[Any]()
        self._hosts = hosts_named(on)
        if "load" in target:  # the host cannot know which values are this machine's secrets
            target["load"]["overrides"] = list(map(by_reference, target["load"]["overrides"] or ()))
        named = [word for text in _texts(target) for word in (text, *text.split())]
        self._sending = Sending(named, [os.fspath(path) for path in send], is_quiet=True)
        if (resume := target.get("load", {}).get("resume")) and resume is not True:
            self._hosts, target["load"]["resume"] = self._run_named(resume)
        self.last_run: Run | None = None
        self._known: dict[str, Any] = {}
        if len(self._hosts) == 1:
            self._known = self._ask([], _READ_AT_ONCE)

    def _run_named(self, name: StrPath) -> tuple[list[Host], str]:
        run = find(name.id if isinstance(name, Run) else os.fspath(name), ",".join(host.name for host in self._hosts))
        assert run
        return [run._host], run.folder

    def _arguments(self, steps: list[Any], read: Sequence[str] = ()) -> dict[str, Any]:
        return {"target": self._target, "steps": [*self._steps, *steps], "read": read}

    def _ask(self, steps: list[Any], read: Sequence[str] = ()) -> Any:
        self._hosts[0].notify = self.notify
        return self._hosts[0].ask("call", self._arguments(steps, read), sending=self._sending)

    def _member(self, name: str, *given: Any) -> Any:
        return self._known[name] if name in self._known else self._ask([[name, *given]])

    def without_checks(self) -> Experiment:
        import copy

        unchecked = copy.copy(self)
        unchecked._steps = [["without_checks", [], {}]]
        return unchecked

    def start(self, cluster: str | None = None, **options: Any) -> Run:
        hosts, after = self._hosts, options.get("after", ())
        options["after"] = []
        for name in [after] if isinstance(after, str | os.PathLike) else after:
            hosts, folder = self._run_named(name)
            options["after"].append(folder)
        if options.get("resume") not in (None, False, True):
            hosts, options["resume"] = self._run_named(options["resume"])
        arguments = self._arguments([["start", [cluster], {**options, "attached": False}]])
        host = hosts[0] if len(hosts) == 1 else with_unanswered(hosts, "call", arguments)
        if not host:
            if cluster == "local" or options.get("resume") or self._target.get("load", {}).get("resume"):
                raise UsageError("only a new job for Slurm can choose among hosts; name one")
            preflight = options.get("preflight", True) and not self._steps
            host = soonest(hosts, self._target, self._sending, preflight, self.notify)
        host.notify = self.notify
        answer = host.ask_once("call", arguments, self._sending._replace(is_quiet=False))
        facts = answer.value["a run"] if answer.value else answer.started[-1]
        host.memory.update([{"run": facts}])
        self.last_run = RemoteRun(host, facts)
        return self.last_run

    submit, submit_sweep = Experiment.submit, Experiment.submit_sweep

    def executor(self, cluster: str | None = None, folder: StrPath | None = None) -> Any:
        raise UsageError("an executor pickles functions into a folder that the job reads, so it cannot use `on`")
