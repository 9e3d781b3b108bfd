"""On the host: which runs each request has started. A request that comes twice is answered from here."""

import contextlib
import json
import os
from typing import Any

from expcompile.errors import UsageError
from expcompile.files import read_text


class Journal:
    """A line for each start, written before anything is queued, and one for the end of the request."""

    def __init__(self, folder: str) -> None:
        self.path = f"{folder}/started.jsonl"

    def entries(self) -> list[dict[str, Any]]:
        found = []
        for line in (read_text(self.path) or "").splitlines():
            with contextlib.suppress(ValueError):  # cut short by a full disk, so nothing was started
                found.append(json.loads(line))
        return found

    def claim(self, request: str) -> None:
        """Some file systems lock only within one machine, and a second try may reach another login node."""
        os.makedirs(claims := f"{os.path.dirname(self.path)}/claims", exist_ok=True)
        try:
            os.mkdir(f"{claims}/{request}")
        except FileExistsError:
            raise UsageError(
                "an earlier try of this command is starting it; `expcompile status` shows that run"
            ) from None

    def note(self, request: str, **facts: Any) -> None:
        line = json.dumps({"request": request, **facts})
        try:
            with open(self.path, "a") as file:
                print(f"\n{line}", end="", file=file, flush=True)
                os.fsync(file.fileno())
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}") from None

    def runs_of(self, request: str | None = None) -> list[str]:
        return [entry["run"] for entry in self.entries() if "run" in entry and request in (None, entry["request"])]

    def has_succeeded(self, request: str) -> bool:
        return {"request": request, "succeeded": True} in self.entries()

    def has_printed(self) -> bool:
        """Whether the user has been given a script, and so may start a job by hand."""
        return any("printed" in entry for entry in self.entries())
