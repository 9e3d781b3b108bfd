import os
import time
from pathlib import Path

from expcompile.healing import faulty_nodes
from expcompile.healing.starts import Start
from expcompile.runs.lookup import state_folder


def test_only_the_user_can_read_a_fault(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    mask = os.umask(0o022)
    try:
        faulty_nodes.note(Start("", "7", 0, "a", time.time(), cause="a line of a private log", node="a"))
    finally:
        os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in Path(state_folder(), "faults").iterdir()] == [0o600]
