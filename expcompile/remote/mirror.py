"""The host's copy of the project. Commands run in it, so a queued job has its own snapshot of it as any job does."""

import contextlib
import itertools
import json
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

from expcompile.errors import UsageError
from expcompile.files import list_folder, read_text, write_atomic
from expcompile.phrases import say
from expcompile.remote.wire import Wire
from expcompile.snapshot.code_files import SENT, sent_to, suffix

# Folders of the copy, for what the client keeps outside the project
PACKAGES, SITES = ".expcompile-imports", ".expcompile-sites"


class Mirror:
    def __init__(self, folder: str, originals: list[str]) -> None:
        """`originals` are the project's path on the client, as it may be spelled there."""
        self.folder = folder
        spellings = "|".join(map(re.escape, sorted(originals, key=len, reverse=True)))
        self._original = re.compile(rf"""(?<![\w./}}~-])(?:{spellings})(?![^/\s,:;'"\])}}])""")

    def mapped(self, value: Any) -> Any:
        """With each path in the project turned into that of its copy."""
        if isinstance(value, dict):
            return {key: self.mapped(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.mapped, value))
        return self._original.sub(lambda _: self.folder, value) if isinstance(value, str) else value

    def offer(self, wire: Wire) -> None:
        """Says what is here."""
        self._record = sent_to(self.folder)
        self._files: dict[str, list[Any]] = self._record["files"]  # each one's mark, and its size and time here
        wire.send("held", {name: mark * (facts == self._facts(name)) for name, (mark, facts) in self._files.items()})

    def update(self, wire: Wire, seconds: float, refuse_change: Callable[[str, str, float | None], None]) -> None:
        """Takes the changes. A link that stays silent for `seconds` must not keep the lock."""
        record = self._record
        data: dict[str, float] = record.setdefault("data", {})  # what `--send` has named, and since when

        def before_change(name: str) -> None:
            since = min((data[place] for place in data if f"{name}/".startswith(f"{place}/")), default=None)
            if name in self._files or since is not None:
                signal.alarm(0)  # Slurm may be slow
                refuse_change(f"{self.folder}/{name}", name, since)

        def messages() -> Iterator[Any]:
            while True:
                signal.alarm(int(seconds))
                if (message := wire.receive()).kind == "interrupt":
                    raise KeyboardInterrupt
                yield message

        incoming, is_changed = messages(), False
        try:
            for kind, value, _ in incoming:
                if kind == "sent":
                    before = dict(record)
                    record.update(value, data={name: data.get(name, time.time()) for name in value["data"]})
                    if is_changed or record != before:
                        write_atomic(f"{self.folder}/{SENT}", json.dumps(record))
                    is_changed = False
                    break
                before_change(value if kind == "remove" else value[0])
                is_changed = True
                if kind == "remove":
                    self._remove(value)
                elif kind == "link":
                    self._link(*value)
                else:
                    blocks = itertools.takewhile(lambda message: message.kind == "block", incoming)
                    self._write(value[0], value[1], (message.body for message in blocks))
        except OSError as error:
            why = f"cannot copy the project to {self.folder}: {error.strerror}. Nothing was started."
            raise UsageError(
                f"{why}\nEXPCOMPILE_REMOTE_DIR, set in your profile there, names another folder."
            ) from None
        finally:
            signal.alarm(0)
            if is_changed:
                with contextlib.suppress(UsageError):  # on a full disk, what arrived is sent again
                    write_atomic(f"{self.folder}/{SENT}", json.dumps(record))

    def enter(self) -> None:
        """Lets this process, and what it starts, find the client's packages and site profiles."""
        os.environ["EXPCOMPILE_COPY"] = self.folder
        if imports := [os.path.normpath(f"{self.folder}/{name}") for name in sent_to(self.folder).get("imports", ())]:
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *imports]))
        if os.path.isdir(sites := f"{self.folder}/{SITES}"):
            shared = os.environ.get("EXPCOMPILE_SITE_PATH", "/etc/expcompile/sites")
            os.environ["EXPCOMPILE_SITE_PATH"] = os.pathsep.join([sites, shared])

    def refuse_two_profiles(self) -> None:
        from expcompile.sites.profiles import PROJECT_FOLDER, user_folder

        for name in list_folder(f"{self.folder}/{SITES}"):
            own = read_text(path := f"{user_folder()}/sites/{name}")
            is_shadowed = os.path.exists(f"{self.folder}/{PROJECT_FOLDER}/sites/{name}")
            if own not in (None, read_text(f"{self.folder}/{SITES}/{name}")) and not is_shadowed:
                raise UsageError(
                    f"your site profile {name} differs from {path} on the host. Nothing was started.\n"
                    f"Copy the right one into your project's {PROJECT_FOLDER}/sites/, or rename or delete the other."
                )

    def _facts(self, name: str) -> list[int] | None:
        try:
            facts = os.lstat(f"{self.folder}/{name}")
        except OSError:
            return None
        return [facts.st_size, facts.st_mtime_ns]

    def _is_foreign(self, name: str) -> bool:
        """A job or the user has written it here."""
        return self._facts(name) not in (None, self._files.get(name, ["", None])[1])

    def _set_aside(self, name: str) -> None:
        kept = f"{os.path.dirname(self.folder)}/replaced/{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}/{name}"
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        os.rename(f"{self.folder}/{name}", kept)
        say(f"{name} had been changed on the host; that version is now {kept}")

    def _remove(self, name: str) -> None:
        if not self._is_foreign(name):
            with contextlib.suppress(OSError):
                os.unlink(path := f"{self.folder}/{name}")
                os.removedirs(os.path.dirname(path))  # or Python would still import an emptied package
        del self._files[name]

    def _place_for(self, name: str) -> str:
        """A link that someone made here may lead to their data, which is not ours to write into."""
        folder = os.path.dirname(path := f"{self.folder}/{name}")
        if not f"{os.path.realpath(folder)}/".startswith(f"{os.path.realpath(self.folder)}/"):
            fix = f"Remove the link in {self.folder}, or the file from your project."
            raise UsageError(
                f"on the host, {name} lies behind a link that leaves the copy. Nothing was started.\n{fix}"
            )
        os.makedirs(folder, exist_ok=True)
        return path

    def _link(self, name: str, target: str) -> None:
        path = self._place_for(name)
        if os.path.islink(path):
            os.unlink(path)
        elif os.path.lexists(path):
            self._set_aside(name) if self._is_foreign(name) else os.unlink(path)
        os.symlink(self.mapped(target), path)
        self._files[name] = [f"link {target}", self._facts(name)]

    def _write(self, name: str, mark: str, blocks: Iterator[bytes]) -> None:
        import filecmp

        path, draft = self._place_for(name), f"{os.path.dirname(self.folder)}/.arriving"
        if suffix(name) in ("yaml", "yml"):
            blocks = iter([os.fsencode(self.mapped(os.fsdecode(b"".join(blocks))))])
        try:
            with open(draft, "wb") as file:
                os.chmod(draft, int(mark.partition(" ")[0], 8) & 0o755 | 0o600)
                file.writelines(blocks)
            if self._is_foreign(name) and not (os.path.isfile(path) and filecmp.cmp(path, draft, shallow=False)):
                self._set_aside(name)
            os.replace(draft, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
        self._files[name] = [mark, self._facts(name)]
