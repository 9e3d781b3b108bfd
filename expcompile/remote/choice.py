"""`--on a,b`: the host on which the job would start first."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from expcompile.errors import ExpcompileError, HostUnreachableError
from expcompile.remote.host import Host, Sending


def soonest(
    hosts: Sequence[Host], target: dict[str, Any], sending: Sending, preflight: bool, notify: Callable[[str], None]
) -> Host:
    """Within the same minute, the first that was named."""
    failures: dict[Host, ExpcompileError] = {}
    for host in hosts:  # in turn, since each may ask for a code
        try:
            host.connection.log_in(may_prompt=True)
        except HostUnreachableError as error:
            failures[host] = error

    def minutes(host: Host) -> float:
        if host not in failures:
            try:
                arguments = {"target": target, "preflight": preflight}
                seconds = host.ask("seconds_to_start", arguments, sending=sending._replace(is_quiet=True))
                return math.inf if seconds is None else int(seconds // 60)
            except ExpcompileError as error:
                failures[host] = error
        return math.inf

    with ThreadPoolExecutor(len(hosts)) as pool:
        waits = dict(zip(hosts, pool.map(minutes, hosts), strict=True))
    for host, wait in waits.items():
        when = "at a time that Slurm cannot tell" if math.isinf(wait) else _after(int(wait))
        notify(f"expcompile: {host.name}: " + (f"no: {failures[host]}" if host in failures else f"would start {when}"))
    if len(failures) == len(hosts):
        refusal = ExpcompileError(f"none of {', '.join(host.name for host in hosts)} would take the job")
        refusal.exit_code = failures[hosts[0]].exit_code
        raise refusal
    chosen = min((host for host in hosts if host not in failures), key=waits.__getitem__)
    notify(f"expcompile: choosing {chosen.name}")
    return chosen


def _after(minutes: int) -> str:
    parts = {"d": minutes // 1440, "h": minutes // 60 % 24, "min": minutes % 60}
    return "in " + " ".join(f"{count} {unit}" for unit, count in parts.items() if count) if minutes else "now"


def with_unanswered(hosts: Sequence[Host], action: str, arguments: dict[str, Any]) -> Host | None:
    """A command that may have reached one host must not be repeated on another."""
    return next((host for host in hosts if host.memory.unanswered(host.key_of(action, arguments))), None)
