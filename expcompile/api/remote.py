"""Commands and runs on other machines, for the command line and the web page."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from expcompile.api.run import Run
from expcompile.files import write_atomic
from expcompile.remote.host import Host, Sending, hosts_named, known_hosts, to_stderr
from expcompile.remote.runs import RemoteRun, find, latest_of_file
from expcompile.remote.wire import Message

__all__ = ["choose_host", "find", "host_names", "latest_of_file", "log_in", "log_tails", "run_command"]


def host_names(on: str | None = None) -> list[str]:
    """Those in `on`, or those that the project has used."""
    return [host.name for host in (hosts_named(on) if on is not None else known_hosts())]


def log_in(host: str) -> None:
    """Asks for a password or a code if there is no shared login yet. Polling never does."""
    Host(host).connection.log_in(may_prompt=True)


def log_tails(host: str, folder: str, size: int) -> dict[str, str]:
    """The end of each log in one of a run's folders, by its name there. It never prompts."""
    return dict(Host(host).ask("log_tails", {"folder": folder, "size": size}, may_prompt=False))


def _arguments(words: Sequence[str], given: str, outputs: Sequence[str] = ()) -> dict[str, Any]:
    from expcompile.settings.secrets import by_reference

    # The host does not know which values this shell took from a secret, and would write them into the run.
    hidden = [by_reference(word) if "=" in word and word[0] != "-" else word for word in words]
    return {"words": hidden, "given": given, "outputs": list(outputs)}


def choose_host(on: str, words: Sequence[str], given: str, send: Sequence[str], preflight: bool, **load: Any) -> str:
    """Where the command with these `words` would start first. `load` has the arguments that compile its experiment."""
    from expcompile.remote.choice import soonest, with_unanswered

    hosts = hosts_named(on)
    load["overrides"] = _arguments(load["overrides"], "")["words"]
    earlier = with_unanswered(hosts, "command", _arguments(words, given))
    return (earlier or soonest(hosts, {"load": load}, Sending(words, send), preflight, to_stderr)).name


def run_command(
    on: str, words: Sequence[str], given: str, send: Sequence[str] | None, starts: bool, outputs: Sequence[str] = ()
) -> tuple[int | None, Run | None]:
    """Runs `expcompile WORDS` there, with `given` as its input. Unless `send` is None, the project goes first.

    What it writes to those of `outputs` that are in the project is written here too.
    Gives the exit code and the run that it started. The code is None if the link took the command's output with it.
    """
    host, printed = Host(on), list[bytes]()
    outputs = [path for path in outputs if f"{os.path.realpath(path)}/".startswith(f"{host.root}/")]
    arguments = _arguments(words, given, outputs)
    sending = None if send is None else Sending([*words[1:], *given.split()], send)

    def take(message: Message, _: object) -> None:
        if message.kind == "out":
            printed.append(message.body)
            if not starts:
                _print(message.body)
        elif message.kind == "output":
            number, name, mode = message.value
            write_atomic(Path(outputs[number], os.path.basename(name)), message.body, mode & 0o777)

    if not starts:
        return host.ask("command", arguments, sending=sending, handler=take, tries_again=lambda: not printed), None
    answer = host.ask_once("command", arguments, sending or Sending(), take)
    if not answer.again:
        _print(b"".join(printed))
    return answer.value, RemoteRun(host, answer.started[-1]) if answer.started else None


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
