"""What a task's job does when it starts and when it fails. Each retry is a requeue, so the job keeps its id."""

import contextlib
import math
import os
import re
import time
from typing import NamedTuple

from expcompile.errors import SlurmError
from expcompile.healing import faulty_nodes
from expcompile.healing.own_job import Change, OwnJob, down_among, hostnames, went_down_among
from expcompile.healing.starts import Start, set_aside, starts_of
from expcompile.phrases import say
from expcompile.runs.folder import CANCELLED, read_status

_AT_A_NODE = ("hardware", "stall")


class Policy(NamedTuple):
    max: int
    factor: float
    on: list[str]


def _only_node(start: Start) -> str:
    return "" if re.search(r"[,\[]", start.nodes) else start.nodes


def _not_retried(start: Start, why: str) -> Start:
    return start._replace(action=f"not retried: {why}", retried=False)


class Healer:
    def __init__(self, run: str, task: str, job: str, policy: Policy) -> None:
        self.run, self.task, self.job, self.policy = run, task, OwnJob(job), policy
        self.starts = [start for start in starts_of(task) if start.job == job]

    def begin(self) -> str:
        """Why the program must not start now, if it must not: `requeued`, or what ends the job."""
        if self.starts:
            is_news = not self.starts[-1].cause  # true once for each failure, so this cannot loop
            last = self.starts[-1] = self._with_slurms_reason(self.starts[-1])
            last.save()
            if last.refused:
                return f"{last.cause}, and Slurm refused to give more: {last.refused}"
            if sum(start.retried for start in self.starts) > self.policy.max:
                return f"{last.cause}; it has had its {self.policy.max} retries"
            if is_news and last.node and "hardware" in self.policy.on and self._leave(last.node):
                return "requeued"
            set_aside(self.task, last)
            say(f"starting again after: {last.cause}. The ranks' logs of that start are in {last.folder}")
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        folder = f"{self.task}/starts/{self.job.id}.{restarts}"
        Start(folder, self.job.id, restarts, os.environ["SLURM_JOB_NODELIST"], time.time()).save()
        return ""

    def _leave(self, node: str) -> bool:
        """A node that failed may be back in time for Slurm to give it to this job again."""
        is_requeued = False
        with contextlib.suppress(SlurmError):
            if node in hostnames(os.environ["SLURM_JOB_NODELIST"]) and (change := self.job.away_from([node])).field:
                say(f"Slurm has started the job on {node} again, which failed; it goes back to the queue")
                if is_requeued := self.job.requeue():
                    self.job.update(change)
        return is_requeued

    def _with_slurms_reason(self, start: Start) -> Start:
        """Slurm requeues a job whose node has failed, and the job may get no chance to say so."""
        if start.cause:  # if it was not retried, Slurm's answer was lost, or a person has requeued it
            return start._replace(retried=start.retried or start.action.startswith("not retried: Slurm"))
        node, ending = "", self.job.accounted_ending(start.restarts)
        with contextlib.suppress(SlurmError):
            node = down_among(start.nodes)
        if ending == "PREEMPTED" or not (node or ending == "NODE_FAIL"):
            return start._replace(cause="preempted" if ending == "PREEMPTED" else "requeued", action="started again")
        node = node or _only_node(start) or went_down_among(start.nodes, start.start)
        start = start._replace(cause=f"{node or 'a node'} failed", group="hardware", node=node)
        faulty_nodes.note(start)
        return start._replace(action="Slurm requeued it", retried=True)

    def end(self, state: str, status: int, said: str, max_restarts: float = math.inf) -> bool:
        """Whether the job is back in the queue."""
        if not self.starts or any(os.path.exists(f"{folder}/{CANCELLED}") for folder in (self.run, self.task)):
            return False
        start = self.starts[-1]._replace(end=time.time())
        if state != "REQUEUED" and self.job.has_timed_out:
            start = start._replace(cause="time limit", group="time")
        elif state == "FAILED" and self.job.fields["JobState"] == "RUNNING":
            start = self._diagnosed(start, status, said)
        else:  # it was cancelled, or Slurm or `launch.requeue` has already requeued it
            start.save()
            return False
        faulty_nodes.note(start)
        change = self._change_for(start)
        if isinstance(change, Change) and start.restarts >= max_restarts:  # the next start would do no work
            change = f"it has restarted `launch.requeue.max_restarts` ({max_restarts}) times"
        start = self._requeued(start, change) if isinstance(change, Change) else _not_retried(start, change)
        start.save()
        say(start.action)
        return start.retried

    def _diagnosed(self, start: Start, status: int, said: str) -> Start:
        from expcompile.diagnosis.tasks import diagnose

        cause = diagnose(self.task, read_status(self.task)._replace(exit=status, cause=said))
        if not cause.sure and (node := down_among(start.nodes)):  # the others noticed before Slurm did
            return start._replace(cause=f"{node} failed", group="hardware", node=node)
        node = cause.node or _only_node(start)
        group = cause.group if cause.sure else "unknown"
        return start._replace(cause=cause.summary, group=group, node=node if group in _AT_A_NODE else "")

    def _change_for(self, start: Start) -> Change | str:
        """Or why there is no retry."""
        earlier, policy = self.starts[:-1], self.policy
        if start.group not in policy.on:
            unfit = {"program": "the mistake is the program's", "unknown": "the cause is not certain"}
            curable = f"`launch.retry.on` lacks {start.group}"
            is_curable = start.group in (*_AT_A_NODE, "host_memory", "time")
            return curable if is_curable else unfit.get(start.group, "it would fail the same way")
        if sum(one.retried for one in earlier) >= policy.max:
            return f"it has had its {policy.max} retries"
        if start.group in _AT_A_NODE:
            place = faulty_nodes.place_of(start)
            if place and any(faulty_nodes.place_of(one) == place and one.node != start.node for one in earlier):
                return f"it stalled at {place} on another node too, so the mistake is the program's"
            with contextlib.suppress(SlurmError):
                return self.job.away_from({one.node for one in (*earlier, start) if one.node})
            return Change("", "on any node, since Slurm does not list them")
        change = (self.job.more_time if start.group == "time" else self.job.more_memory)(policy.factor)
        return change if change.field else change.text

    def _requeued(self, start: Start, change: Change) -> Start:
        count = sum(one.retried for one in self.starts[:-1]) + 1
        start = start._replace(action=f"retry {count} of {self.policy.max} {change.text}".strip(), retried=True)
        start.save()  # first, since Slurm kills a job soon after it is requeued. A retry must never go uncounted.
        try:
            if not self.job.requeue():
                return _not_retried(start, "the job was cancelled")
        except SlurmError as error:
            return _not_retried(start, f"Slurm did not requeue it: {error}")
        try:
            self.job.update(change)
        except SlurmError as error:
            refused = "" if start.group in _AT_A_NODE else str(error)
            return start._replace(action=f"{start.action}, which Slurm refused: {error}", refused=refused)
        return start
