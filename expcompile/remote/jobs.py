"""A run on a host, or one point of it, with the methods of a submitit job. Its `paths` would not lead anywhere here."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from expcompile.errors import JobFailedError
from expcompile.runs.control import poll_interval
from expcompile.runs.states import TaskStatus

if TYPE_CHECKING:
    from expcompile.remote.runs import RemoteRun

_FRESH_SECONDS = 2


class RemoteJob:
    def __init__(self, run: "RemoteRun", point: int | None, shared: list[Any]) -> None:
        """The jobs of one run share its last status, and the time of that."""
        self._run, self._point, self._shared = run, point, shared

    def _state(self, fresh: bool = False) -> TaskStatus:
        is_of_this_attempt = self._shared and self._shared[0]._data["run"] == self._run._facts
        if fresh or not is_of_this_attempt or time.monotonic() > self._shared[1] + _FRESH_SECONDS:
            self._shared[:] = self._run.status(), time.monotonic()
        status = self._shared[0]
        state: TaskStatus = status.overall if self._point is None or not status.rows else status.rows[self._point]
        return state

    def _ask(self, method: str) -> Any:
        job = [["job", [], {}]] if self._point is None else [["point_jobs", [], {}], ["pop", [self._point], {}]]
        return self._run._call(*job, [method, [], {}])

    @property
    def job_id(self) -> str:
        return self._state().job.rpartition(",")[2] or str(self._run.pid)

    @property
    def run_dir(self) -> Path:
        """Where `Run.pull` puts its folder."""
        return self._run.path / self._state().folder.removeprefix(self._run.folder).lstrip("/")

    @property
    def state(self) -> str:
        return self._state().state

    def done(self, force_check: bool = False) -> bool:
        return self._state(force_check).has_ended

    def wait(self) -> None:
        started = time.monotonic()
        while not self.done():
            self._run.wait(
                None if self._point is None else max(_FRESH_SECONDS, poll_interval(time.monotonic() - started))
            )
            self._shared.clear()

    def exception(self) -> JobFailedError | None:
        self.wait()
        return None if self.state == "COMPLETED" else JobFailedError(str(self._ask("exception")))

    def result(self) -> int:
        if error := self.exception():
            raise error
        return 0

    def results(self) -> list[int]:
        return [self.result()]

    def cancel(self) -> None:
        self._ask("cancel")
        self._shared.clear()

    def stdout(self) -> Any:
        return self._ask("stdout")

    def stderr(self) -> Any:
        return self._ask("stderr")
