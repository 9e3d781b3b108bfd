"""Run by templates/lib/retry.sh.j2, which reads what this prints."""

import signal
import sys

from expcompile.errors import ExpcompileError
from expcompile.healing.policy import Healer, Policy
from expcompile.phrases import say


def main() -> None:
    run, task, job, most, factor, on, step, *ending = sys.argv[1:]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which a requeue sends to all of the job
    healer = Healer(run, task, job, Policy(int(most), float(factor), on.split(",")))
    try:
        if step == "begin":
            print(healer.begin())
        elif healer.end(ending[0], int(ending[1]), ending[2], *map(int, filter(None, ending[3:]))):
            print("requeued")
    except ExpcompileError as error:
        say(f"no retry is possible: {error}")


if __name__ == "__main__":
    main()
