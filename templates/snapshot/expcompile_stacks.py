"""Lets expcompile ask this Python for its stack, even while it waits in C. It may be older than expcompile's own."""

import _signal
import faulthandler
import os

_PREFIX = "/dev/shm/expcompile-stack-"


def _listen(inherited=None):
    """The stack goes to a deleted file, which is read through /proc. URG harms no process that has no handler."""
    try:
        if inherited and os.readlink("/proc/self/fd/" + str(inherited[0])).startswith(_PREFIX):
            os.close(inherited[0])
        path = _PREFIX + os.urandom(8).hex()
        _file[:] = [os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)]
        os.unlink(path)
        # Reading another thread's stack while it runs can crash Python, so that is kept for a job that is being ended.
        faulthandler.register(_signal.SIGURG, _file[0], all_threads=False)
        faulthandler.register(_signal.SIGRTMIN + 7, _file[0], all_threads=True)
    except (OSError, RuntimeError):
        pass


_file = []
_listen()
os.register_at_fork(after_in_child=lambda: _listen(_file))
