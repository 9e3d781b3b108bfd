"""What a task's script runs as it ends: `RUN stop_after COUNT`, or `RUN notify WHEN VARIABLE [COMMAND...]`."""

import sys

from expcompile.errors import ExpcompileError
from expcompile.phrases import say
from expcompile.runs.folder import RunFolder


def main(folder: str, what: str, setting: str, *rest: str) -> None:
    try:
        if what == "stop_after":
            from expcompile.diagnosis.stop_after import stop_if_hopeless

            stop_if_hopeless(RunFolder(folder), int(setting))
        else:
            from expcompile.diagnosis.notify import notify_if_last

            notify_if_last(RunFolder(folder), setting, rest[0], rest[1:])
    except (ExpcompileError, OSError) as error:
        say(f"warning: {what}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
