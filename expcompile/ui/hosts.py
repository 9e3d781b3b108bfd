"""Runs on other machines. A host may be slow or out of reach, so the page shows what it has and never waits."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from expcompile import ExpcompileError, Status
from expcompile.api import remote
from expcompile.api.run import status_on_hosts

named: list[str] = []  # by `ui --on`
_FRESH_SECONDS, _LOG_BYTES = 10, 16 * 1024
_answers: dict[object, tuple[float, Any]] = {}


def names() -> list[str]:
    return list(dict.fromkeys([*named, *remote.host_names()]))


def _latest(key: object, ask: Callable[[], Any], before: Any) -> Any:
    """The last answer. If that is old, a new one is fetched for a later refresh, by one thread for all tabs."""
    until, answer = _answers.get(key, (0, before))

    def fetch() -> None:
        new = answer
        try:
            with contextlib.suppress(ExpcompileError, OSError):  # the table says that the host is out of reach
                new = ask()
        finally:
            _answers[key] = time.monotonic() + _FRESH_SECONDS, new

    if time.monotonic() > until:
        _answers[key] = float("inf"), answer
        (thread := threading.Thread(target=fetch, daemon=True)).start()
        thread.join(0 if until else 2)
    return _answers.get(key, (0, answer))[1]


def statuses() -> tuple[list[Status], list[ExpcompileError]]:
    def ask() -> tuple[list[Status], list[ExpcompileError]]:
        errors: list[ExpcompileError] = []
        return status_on_hosts(",".join(names()), on_error=errors.append), errors

    return _latest("statuses", ask, ([], [])) if names() else ([], [])


def logs_in(host: str, folder: str) -> dict[str, str]:
    return dict(_latest((host, folder), lambda: remote.log_tails(host, folder, _LOG_BYTES), {}))


def forget() -> None:
    """After a click that changes a run."""
    _answers.update({key: (0, answer) for key, (until, answer) in list(_answers.items()) if until != float("inf")})
