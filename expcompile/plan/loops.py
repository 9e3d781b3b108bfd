"""The part of a plan that only a shell file has."""

from typing import NamedTuple


class Loops(NamedTuple):
    """A shell file's blocks, laid out for the dispatcher."""

    setup: str
    loop: str
    main: str
    close: str  # up to the end of the outermost loop
    after: str  # the rest, which waits for the passes as it did when they ran in turn
    variables: list[str]  # their values name a pass
    fingerprint: str
    reads: list[str]  # the variables that a pass may get from the caller's shell
    recorded: list[str]  # those, and the variables whose values may name a pass
