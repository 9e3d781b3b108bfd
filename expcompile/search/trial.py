"""One trial, from its job's side: it is proposed, watched and scored. templates/lib/trial.sh.j2 is the other half."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterator

from optuna.storages.journal import JournalFileSymlinkLock

from expcompile.errors import UsageError, did_you_mean
from expcompile.files import write_atomic
from expcompile.plan.launch.hydra_command import JOB_FOLDER, JOB_NUM
from expcompile.plan.sweep.space import SearchPlan
from expcompile.results.curves import Curve, Curves
from expcompile.results.metrics import task_curves
from expcompile.runs.folder import RunFolder, file_mode, read_status
from expcompile.runs.trials import JOURNAL, TrialRecord, append, read_journal
from expcompile.schedulers.local.procfs import start_ticks
from expcompile.search import SIGNALS, study

FOR_OPTUNA = "optuna.log"
_CURVE_STEPS = 100
_WITHOUT_METRIC = 3  # trials that show the metric's name to be wrong, if none has it


class RunningTrial:
    def __init__(self, search: SearchPlan, run: RunFolder, path: str, shell: int) -> None:
        self.search, self.run, self.shell, self.shell_start = search, run, shell, start_ticks(shell)
        self.folder, self.mode = os.path.relpath(path, run.folder), file_mode(JOURNAL, run.record)
        self.records: dict[str, TrialRecord] = {}

    @contextlib.contextmanager
    def _journal(self) -> Iterator[None]:
        """Locks it and brings it up to date. Optuna's lock is a link, which is broken if its holder falls silent."""
        os.chdir(self.run.folder)  # Optuna would wait for ever on a link that a move of the folder had left dangling
        os.close(os.open(JOURNAL, os.O_WRONLY | os.O_CREAT, self.mode))
        (lock := JournalFileSymlinkLock(JOURNAL)).acquire()
        try:
            self.records = read_journal(self.run.folder)
            for record in list(self.records.values()):
                self._note(self._caught_up(record))
            yield
            text = study.as_optuna_journal(self.search, self.records.values(), self.run.record.name)
            write_atomic(f"{self.run.folder}/{FOR_OPTUNA}", text, self.mode)
        finally:
            with contextlib.suppress(RuntimeError):
                lock.release()

    def _note(self, record: TrialRecord) -> None:
        if record is not self.records.get(record.folder):
            append(self.run.folder, record, self.mode)
            self.records[record.folder] = record

    def _caught_up(self, record: TrialRecord) -> TrialRecord:
        """A trial may have ended without a word, or have been scored before a resume changed the metric."""
        if record.state in ("RUNNING", "CANCELLED"):  # its program may have outlived the script, and finished
            state = read_status(f"{self.run.folder}/{record.folder}").state
            if state == "COMPLETED" or (record.state == "RUNNING" and state in ("FAILED", "CANCELLED", "TIMEOUT")):
                record = record._replace(state="FAILED" if state == "TIMEOUT" else state)
        lacks_curve = self.search.pruning and record.value is not None and record.curve is None
        if record.state in ("COMPLETED", "PRUNED") and (record.objective != self.search.objective or lacks_curve):
            return self._scored(record, self._curve(record))
        return record

    def _curves(self, record: TrialRecord) -> Curves:
        task = next(task for task in self.run.tasks() if task.folder == record.folder)
        return task_curves(self.run, task, is_finished=record.state == "COMPLETED")

    def _curve(self, record: TrialRecord) -> Curve | None:
        return self._curves(record).get(self.search.metric)

    def _scored(self, record: TrialRecord, curve: Curve | None) -> TrialRecord:
        search = self.search
        record = record._replace(objective=search.objective, value=None, curve=None)
        if curve is None:
            return record
        reading = curve.best(search.goal) if search.at == "best" else curve.last
        pairs = list(zip(curve.steps, curve.values, strict=True))
        kept = pairs[:: -(len(pairs) // _CURVE_STEPS + 1)][::-1] if search.pruning else None
        return record._replace(value=reading.value, curve=kept)

    def start(self) -> list[str]:
        """The function that launches it, and its values. A trial that is started again keeps those that it had."""
        search = self.search
        with self._journal():
            self._require_metric()
            earlier = self.records.get(self.folder)
            params = earlier.params if earlier else study.propose(search, self.records.values(), self.folder)
            launch, number = search.launch_for(params), int(name := os.path.basename(self.folder))
            assert launch
            label = " ".join([f"trial {number}", *(one.label for one in search.options_of(params).values() if one)])
            self._note(TrialRecord(self.folder, params, label, launch.fingerprint))
        own = {JOB_NUM.name: str(number - 1), JOB_FOLDER.name: name}
        return [launch.id, *(own.get(variable, text) for variable, text in launch.variables.items())]

    def _require_metric(self) -> None:
        """Without it the rest would be drawn blind, for as many GPU-hours."""
        silent = [record for record in self.records.values() if record.state == "COMPLETED"]
        if len(silent) >= _WITHOUT_METRIC and all(record.value is None for record in self.records.values()):
            raise UsageError(f"not run, since no trial has written `{self.search.metric}`. {self._hint(silent[0])}")

    def _hint(self, record: TrialRecord) -> str:
        names = list(self._curves(record))
        return did_you_mean(self.search.metric, names, f"Metrics found: {', '.join(names[:8]) or 'none'}.")

    def watch(self) -> str:
        """Waits for its end, or brings that about. Gives a remark for its status."""
        pruning, looked, own = self.search.pruning, time.monotonic(), self.records[self.folder]
        while start_ticks(self.shell) == self.shell_start:
            received = signal.sigtimedwait(SIGNALS, min(1, max(0.1, pruning.every)) if pruning else 1)
            if received and received.si_signo == signal.SIGUSR2 and received.si_pid == self.shell:
                own = own._replace(state="COMPLETED")
                return self._end(own, self._curve(own))
            # Slurm's TERM comes here before the script has recorded it, and a program may outlast it to save.
            if received and read_status(f"{self.run.folder}/{self.folder}").state != "RUNNING":
                break
            if pruning and time.monotonic() - looked >= pruning.every:
                curve, looked = self._curve(own), time.monotonic()
                if curve and study.is_losing(self.search, read_journal(self.run.folder).values(), curve):
                    return self._prune(own, curve)
        with self._journal():
            if self.records[self.folder].state == "RUNNING":
                self._note(own._replace(state="CANCELLED"))  # until a requeue starts it again
        return ""

    def _end(self, record: TrialRecord, curve: Curve | None) -> str:
        record = self._scored(record, curve)
        with self._journal():
            self._note(record)
        if record.value is None:
            return f"wrote no `{self.search.metric}`. {self._hint(record)}"
        return f"{self.search.metric}={record.value:.6g}"

    def _prune(self, record: TrialRecord, curve: Curve) -> str:
        remark = f"pruned at step {curve.steps[-1]:.0f}, with {self._end(record._replace(state='PRUNED'), curve)}"
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.shell, signal.SIGUSR2)
        return remark
