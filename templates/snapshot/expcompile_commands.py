"""Part of a snapshot by expcompile, for a Python that could not load the preloaded library.

Other programs then read the project itself. So before Python hands one a file of the project, task.sh checks that
nothing has changed.
"""

import os
import sys

from expcompile_links import COPY

_EVENTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "ctypes.dlopen"}
_CHECK = 'fail() { echo "expcompile: $2" >&2; exit "$1"; }; source "$1/.expcompile/task.sh"; require_unchanged "$@"'


def guard_commands(files):
    names = {"make"} | {os.path.basename(path) for path in files if not path.endswith(".py")}

    def audit(event, arguments):
        if event in _EVENTS and "require_unchanged" not in str(arguments[:2]):
            _check(str(arguments[:2]), arguments[3] if event == "subprocess.Popen" else None, names)

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(audit)


def _check(command, env, names):
    import fnmatch
    import re
    import subprocess

    words = re.findall(r"[\w.*+-]+", command)
    lacks_hook = {"-I", "-E", "PYTHONPATH"}.intersection(words) or (env and COPY not in str(env.get("PYTHONPATH")))
    scope = "all" if lacks_hook and "python" in command else "other"
    is_needed = scope == "all" or any(fnmatch.filter(names, word) if "*" in word else word in names for word in words)
    if is_needed and subprocess.call(["bash", "-c", _CHECK, "bash", COPY, scope]):
        sys.exit(3)
