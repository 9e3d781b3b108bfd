"""`python -m expcompile.search SHELL_PID`, with the search on its input. It prints a line at each end of the trial."""

import gc
import os
import signal
import sys
import warnings

from expcompile.errors import ExpcompileError
from expcompile.search import SIGNALS


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # they are waited for, so none interrupts a write
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the processors are the program's
    warnings.simplefilter("ignore")  # and so is the log
    gc.disable()  # while importing, which the trial waits for
    import optuna

    from expcompile.plan.sweep.space import SearchPlan
    from expcompile.runs.folder import RunFolder
    from expcompile.search.trial import RunningTrial

    gc.freeze()
    gc.enable()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        search, run = SearchPlan.from_text(sys.stdin.read()), RunFolder(os.environ["EXPCOMPILE_SWEEP_DIR"])
        trial = RunningTrial(search, run, os.environ["EXPCOMPILE_RUN_DIR"], int(sys.argv[1]))
        _tell(str(os.getpid()), *trial.start())
        _tell(trial.watch())
    except BrokenPipeError:
        pass  # the script has ended
    except (ExpcompileError, OSError) as error:
        _tell(" ".join(str(error).split()))


def _tell(*fields: str) -> None:
    os.write(1, ("\t".join(fields) + "\n").encode(errors="replace"))


if __name__ == "__main__":
    main()
