"""`typing.NamedTuple`, for the classes that every command defines.

Python's own compiles a constructor for each class, which came to a twentieth of `expcompile sbatch`. This one shares a
constructor, and is slower in use. So a class whose objects are made by the thousand keeps Python's.
"""

from operator import itemgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:

    class NamedTuple(tuple):
        def __init_subclass__(cls):
            cls._fields = cls.__match_args__ = tuple(cls.__annotations__)
            cls._field_defaults = {name: value for name, value in vars(cls).items() if name in cls._fields}
            for index, name in enumerate(cls._fields):
                setattr(cls, name, property(itemgetter(index)))

        def __new__(cls, *values, **named):
            for name in cls._fields[len(values) :]:
                if name not in named and name not in cls._field_defaults:
                    raise TypeError(f"{cls.__name__} needs `{name}`")
                values += (named.pop(name) if name in named else cls._field_defaults[name],)
            if named or len(values) > len(cls._fields):
                raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}, each once")
            return tuple.__new__(cls, values)

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

        def _replace(self, **named):
            values = [*map(named.pop, self._fields, self)]
            return type(self)(*values, **named)
