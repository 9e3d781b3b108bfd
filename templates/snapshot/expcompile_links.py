"""Part of a snapshot by expcompile: its links to the project's data behave like the files and folders themselves.

Without this, `os.walk` and `rglob` would skip a linked folder, `rmtree` would refuse it, and removing or renaming a
checkpoint beside `__file__` would change only the link.
"""

import os
import sys
from importlib.machinery import SourceFileLoader

COPY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
REAL_COPY = os.path.realpath(COPY)
is_link, _unlink = os.path.islink, os.unlink


def stand_in(module, name):
    """Replaces a function with one that is given the original first."""
    return lambda function: setattr(module, name, _StandIn(module, name, function))


class _StandIn:
    """Like a built-in function, it does not become a method in a class, and pickles by name."""

    def __init__(self, module, name, function):
        self.__wrapped__, self._function, self.__doc__ = getattr(module, name), function, getattr(module, name).__doc__
        self.__module__, self.__name__, self.__qualname__ = module.__name__, name, name
        for able in (os.supports_fd, os.supports_dir_fd):
            if self.__wrapped__ in able:
                able.add(self)

    def __call__(self, *args, **options):
        return self._function(self.__wrapped__, *args, **options)

    def __getattr__(self, name):
        return getattr(self.__wrapped__, name)

    def __reduce__(self):
        return self.__name__


def _in_project(path):
    """The project's counterpart of a path in the copy, or None."""
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(path, str) or "/.snapshots/" not in path:
        return None
    folder, name = os.path.split(path.rstrip("/"))
    real = os.path.join(os.path.realpath(folder), name)
    return real[len(REAL_COPY) :] if real.startswith(REAL_COPY + "/") else None


def _is_the_store(path):
    """A search of the project, or of its output, must not find the copies, nor the data behind their links."""
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    return isinstance(path, str) and os.path.basename(path.rstrip("/")) == ".snapshots"


def _target(path):
    """What one of the snapshot's own links stands for. The output folder, which holds the copy, stays a link."""
    real = _in_project(path)
    is_ours = real and is_link(REAL_COPY + real) and os.readlink(REAL_COPY + real) == real
    return real if is_ours and not REAL_COPY.startswith(os.path.realpath(real) + "/") else None


class _Entry:
    def __init__(self, entry, real):
        self.name, self.path, self.inode, self._real = entry.name, entry.path, entry.inode, real

    def __fspath__(self):
        return self.path

    def stat(self, *, follow_symlinks=True):
        return os.stat(self._real, follow_symlinks=follow_symlinks)

    def is_symlink(self):
        return is_link(self._real)

    def is_junction(self):
        return False

    def is_dir(self, *, follow_symlinks=True):
        return os.path.isdir(self._real) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks=True):
        return os.path.isfile(self._real) and (follow_symlinks or not self.is_symlink())


class _Listing:
    def __init__(self, entries):
        self._entries, self.close = entries, entries.close

    def __iter__(self):
        return self

    def __next__(self):
        entry = next(self._entries)
        real = entry.is_symlink() and entry.is_dir() and _target(entry.path)
        return _Entry(entry, real) if real else entry

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@stand_in(os, "scandir")
def _(scandir, path=None):
    if _is_the_store(path):
        return scandir(COPY + "/.expcompile/empty")
    return _Listing(scandir(path)) if _in_project(path) else scandir(path)


@stand_in(os, "listdir")
def _(listdir, path=None):
    return [] if _is_the_store(path) else listdir(path)


@stand_in(os.path, "islink")
def _(islink, path):
    return islink(path) and islink(_target(path) or path)


def _remove(remove, path, *args, **options):
    real = options.get("dir_fd") is None and _target(path)
    remove(real or path, *args, **options)
    if real and not os.path.lexists(real):
        _unlink(REAL_COPY + real)


def _rename(rename, src, dst, **options):
    real = not options and _target(src)
    if not real:
        return rename(src, dst, **options)
    place = _in_project(dst)
    if place and not os.path.isdir(os.path.dirname(place)):
        place = None  # into a new folder, which is still in the copy
    rename(real, place or dst)
    _unlink(REAL_COPY + real)
    if place:
        if os.path.lexists(dst):
            _unlink(dst)
        os.symlink(place, dst)
    return None


def _exec_module(self, module, original=SourceFileLoader.exec_module):
    original(self, module)
    if module.__name__ == "shutil":  # too slow to import in every process
        stand_in(module, "rmtree")(_remove)


for _name in ("remove", "unlink", "rmdir"):
    stand_in(os, _name)(_remove)
for _name in ("rename", "replace"):
    stand_in(os, _name)(_rename)
if "shutil" in sys.modules:
    stand_in(sys.modules["shutil"], "rmtree")(_remove)
else:
    SourceFileLoader.exec_module = _exec_module
