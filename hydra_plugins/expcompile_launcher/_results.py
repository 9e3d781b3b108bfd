"""Carries what the app's function returned from its job back to the sweeper."""

import os
import pickle
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback

from expcompile.files import write_atomic
from hydra_plugins.expcompile_return_value import rank

_FILE = "result.pkl"


class SaveResult(Callback):
    def on_job_end(self, config: Any, job_return: JobReturn, **kwargs: Any) -> None:
        if job_return.status != JobStatus.COMPLETED or rank():
            return
        import cloudpickle  # type: ignore[import-untyped]  # the value's class may live in `__main__`

        write_atomic(Path(os.environ["EXPCOMPILE_RUN_DIR"], _FILE), cloudpickle.dumps(job_return))


def saved_result(folder: Path) -> JobReturn | None:
    """None if the app ended without returning, as with `sys.exit(0)`."""
    path = folder / _FILE
    return pickle.loads(path.read_bytes()) if path.exists() else None
