"""Reading many files in a few processes. A pool of `multiprocessing` would pickle, and take longer to import."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

_MOST = 4  # a login node is shared


def side_by_side(function: Callable[[str], Any], items: Sequence[str]) -> list[Any]:
    """As `map`, for a function whose answers JSON can hold. It is not safe to fork beside other threads."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") and threading.active_count() == 1 else 1
    count, children = min(_MOST, cores, len(items)), []
    with contextlib.suppress(OSError):  # at a limit on processes
        for number in range(1, count):
            reading, writing = os.pipe()
            if not (child := os.fork()):
                try:
                    os.close(reading)
                    with open(writing, "w") as pipe:
                        json.dump({item: function(item) for item in items[number::count]}, pipe)
                finally:
                    os._exit(0)
            os.close(writing)
            children.append((child, reading))
    answers = {item: function(item) for item in items[::count]}
    for child, reading in children:
        with open(reading) as pipe, contextlib.suppress(ValueError):  # it died; its share is read here
            answers |= json.load(pipe)
        os.waitpid(child, 0)
    return [answers[item] if item in answers else function(item) for item in items]
