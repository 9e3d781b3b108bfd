"""So that a new method of `Run` or `Experiment` works on a host without a line written for it."""

import functools
from typing import Any, TypeVar

T = TypeVar("T", bound=type)


def forwards_the_rest(kind: T) -> T:
    """Each public member of the base that the class leaves alone calls its `_member(name, [arguments, options])`."""
    for name, member in vars(kind.__mro__[1]).items():
        if not name.startswith("_") and name not in vars(kind):
            if isinstance(member, property):
                setattr(kind, name, property(functools.partial(_read, name), doc=member.__doc__))
            elif callable(member):
                setattr(kind, name, functools.partialmethod(_call, name))
    return kind


def _read(name: str, self: Any) -> Any:
    return self._member(name)


def _call(self: Any, name: str, /, *arguments: Any, **options: Any) -> Any:
    return self._member(name, arguments, options)
