"""A script that the release saved knows no claim, and still runs once."""

from project import sh, until
from release.test_stored_runs import each, stored  # noqa: F401


@each([("single", "submitted", "failed"), ("sweep", "by_hand", "failed")])
def test_a_retry_that_slurm_accepts_twice(stored, monkeypatch):  # noqa: F811
    real = sh("which", "sbatch").stdout.strip()
    stored.write("../bin/sbatch", f'#!/bin/sh\n{real} "$@" >../second\nexec {real} "$@"\n', executable=True)
    monkeypatch.setenv("PATH", f"{stored.case}/bin", prepend=":")
    stored.quick("retry")
    until(lambda: not sh("squeue", "-h", "-j", (stored.case / "second").read_text().strip()).stdout)
    stored.quick("wait")
    assert len(stored.started()) == 1
