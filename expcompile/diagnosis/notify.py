"""`launch.notify`: the last task to end runs a command or posts to a webhook."""

import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException

from expcompile.diagnosis.endings import final_status
from expcompile.diagnosis.groups import failures_of
from expcompile.diagnosis.report import heading
from expcompile.phrases import counted, say
from expcompile.runs.folder import RunFolder
from expcompile.runs.rehearsal import is_rehearsal
from expcompile.runs.states import RunStatus
from expcompile.settings.secrets import hide_secrets, is_private

_PATIENCE = 15  # seconds; Slurm kills a job 30 s after its time limit


def notify_if_last(run: RunFolder, when: str, webhook_env: str, command: Sequence[str]) -> None:
    if not (status := final_status(run)):
        return
    state = status.overall.state
    # A rehearsal that passes is no news, and is stopped as a cancelled job is.
    if (when == "failure" or is_rehearsal(run)) and state in ("COMPLETED", "CANCELLED"):
        return
    try:  # two tasks may end together
        os.mkdir(f"{run.folder}/.notified.{len(run.record.attempts)}.{sum(task.restarts for task in status.tasks)}")
    except FileExistsError:
        return
    except OSError:
        pass  # a full disk is worth telling of, even twice
    facts = _facts(status)
    if webhook_env and (problem := _post(os.environ.get(webhook_env, "").strip(), facts)):
        say(f"warning: launch.notify could not post to ${webhook_env}: {problem}")
    if command and (problem := _run(command, facts, run.record.workdir)):
        say(f"warning: launch.notify's command {problem}")


def _facts(status: RunStatus) -> dict[str, str]:
    run, state = status.run, status.overall.state
    failures = failures_of(run, status.overall, status.tasks)
    counts = ", ".join(f"{count:,} {name.lower()}" for name, count in status.counts.items())
    lines = [f"{run.id} {state}" + (f": {counts}" if counts else "")]
    # This leaves the cluster, so it holds none of the values for which a run is closed to others.
    read = (*run.record.env_read, *run.record.variables)
    private = [name for name in read if is_private(name, os.environ.get(name))]
    for cause, tasks, *_ in failures[:3] if state != "CANCELLED" else ():
        who = f" ({counted(len(tasks), 'task')})" if tasks[1:] else f" ({tasks[0].label})" if tasks[0].label else ""
        said = f": {cause.summary}" if cause.summary not in cause.title else ""
        lines.append(heading(cause) + hide_secrets(who + said, private))
    first = failures[0].cause if failures else None
    return {
        "text": "\n".join(lines),
        "run": run.id,
        "folder": run.folder,
        "state": state,
        "kind": "" if not first else first.kind if first.sure else "unknown",
        "cause": hide_secrets(first.summary, private) if first else "",
    }


def _post(address: str, facts: dict[str, str]) -> str:
    """What went wrong, in words that cannot hold the address."""
    if not address.startswith(("https://", "http://")):
        return "it is no http or https address" if address else "the variable is not set in the job"
    # Slack, Mattermost and Teams show `text`, and Discord `content`. A log's words must not page a whole channel.
    text = facts["text"].replace("<!", "<\u200b!").replace("@", "@\u200b")
    body = json.dumps({**facts, "text": text, "content": text[:2000]}).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "expcompile"}
    for is_last in (False, True):
        try:
            with urllib.request.urlopen(
                urllib.request.Request(address, body, headers), timeout=_PATIENCE / 2
            ) as answer:
                return "" if answer.url == address else "the address has moved, and a message does not follow it"
        except urllib.error.HTTPError as error:
            if is_last or error.code not in (429, 502, 503):  # after any other answer, it may have been delivered
                return f"the server answered {error.code}"
            time.sleep(1)
        except (OSError, ValueError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            return f"{type(reason).__name__}. Compute nodes often need `https_proxy` to reach the internet."
    raise AssertionError


def _run(command: Sequence[str], facts: dict[str, str], workdir: str) -> str:
    variables = {
        f"EXPCOMPILE_{key.upper()}": facts[key].replace("\0", "") for key in ("state", "kind", "cause", "text")
    }
    try:
        done = subprocess.run(
            command,
            input=f"{facts['text']}\n".encode(errors="replace"),
            env={**os.environ, **variables, "EXPCOMPILE_RUN_DIR": facts["folder"]},
            cwd=workdir if os.path.isdir(workdir) else None,
            timeout=_PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return f"was stopped after {_PATIENCE} s"
    except OSError as error:
        return f"could not start: {error.strerror}"
    return f"ended with status {done.returncode}" if done.returncode else ""
