"""Part of a snapshot by expcompile: what a rehearsal writes stays in its copy.

The copy reaches the project's data, checkpoints and results through links. Before Python writes through one, the link
is led to a file or folder of the copy's own. Otherwise the real job could resume from a rehearsal's checkpoint.
"""

import contextlib
import functools
import os
import shutil
import sys
from importlib.machinery import SourceFileLoader

from expcompile_links import REAL_COPY, is_link, stand_in

_MOST_ENTRIES = 10000  # a folder with more is a data set, and stays shared
_SAVERS = {"torch.serialization": ("save", "f"), "safetensors.torch": ("save_file", "filename")}  # they bypass `open`
_too_large = set()


def _bare(function):
    """Without the snapshot's stand-ins, which act on what a link stands for."""
    return _bare(function.__wrapped__) if hasattr(function, "__wrapped__") else function


_replace, _unlink, _scandir = _bare(os.replace), _bare(os.unlink), _bare(os.scandir)


def _is_inside(path):
    return (os.path.realpath(path) + "/").startswith(REAL_COPY + "/")


def _entries(folder):
    with _scandir(folder) as listing:
        for entry in listing:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(entry.path)


def _own_folder(link):
    """Each file in it is a link again. Ranks may do this side by side, and the link is never missing."""
    real, entries = os.path.realpath(link), []
    own = os.path.join(os.path.realpath(os.path.dirname(link)), "." + os.path.basename(link) + ".rehearsed")
    if real in _too_large or (REAL_COPY + "/").startswith(real + "/"):
        return
    for entry in _entries(real):
        entries.append(entry)
        if len(entries) > _MOST_ENTRIES:
            _too_large.add(real)
            return
    os.makedirs(own, os.stat(real).st_mode | 0o700, exist_ok=True)
    for entry in entries:
        place = own + entry.path[len(real) :]
        if entry.is_dir(follow_symlinks=False):
            os.makedirs(place, entry.stat().st_mode | 0o700, exist_ok=True)
        elif not os.path.lexists(place):
            with contextlib.suppress(FileExistsError):
                os.symlink(entry.path, place)
    draft = own + os.urandom(4).hex()
    os.symlink(own, draft)
    _replace(draft, link)


def _own(path, is_folder=False):
    """Makes the folders on the way to `path` the copy's own. Gives the path if it is itself a link out of the copy."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    place = "/"
    names = os.path.join(os.getcwd(), os.fsdecode(path)).rstrip("/").split("/")
    for number, name in enumerate(names, 1):
        place = os.path.join(place, name)
        if is_link(place) and _is_inside(os.path.dirname(place)) and not _is_inside(place):
            if number == len(names) and not is_folder:
                return place
            if os.path.isdir(place):
                _own_folder(place)
    return None


def _before_writing(path, keeps_content=False):
    link = _own(path)
    if link and os.path.isfile(link):
        draft = link + "." + os.urandom(4).hex()
        os.close(os.open(draft, os.O_CREAT, os.stat(link).st_mode & 0o777 | 0o600))  # no more open than its source
        if keeps_content:
            shutil.copyfile(link, draft)
        _replace(draft, link)


def _watch(event, arguments):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not arguments[2] & os.O_EXCL:
        _before_writing(arguments[0], not arguments[2] & os.O_TRUNC)
    elif event == "open" and arguments[2] & os.O_EXCL:
        _own(arguments[0])
    elif event == "sqlite3.connect":
        _before_writing(arguments[0], True)
    elif event == "os.mkdir":  # also of one that exists, which a library in another language is about to write to
        _own(arguments[0], True)


def _remove(remove, path, *args, **options):
    if options.get("dir_fd") is None and (_own(path) or (is_link(path) and _is_inside(path))):
        return _unlink(os.fsdecode(path).rstrip("/"))
    return remove(path, *args, **options)


def _rename(rename, src, dst, **options):
    is_ours = not options and [_own(src), _own(dst)][0]
    return _replace(src, dst) if is_ours else rename(src, dst, **options)


def _exec_module(self, module, original=SourceFileLoader.exec_module):
    original(self, module)
    name, keyword = _SAVERS.get(self.name, ("", ""))
    save = name and getattr(module, name, None)

    def saving(*args, **options):
        _before_writing(args[1] if args[1:] else options.get(keyword))
        return save(*args, **options)

    if save:
        setattr(module, name, functools.wraps(save)(saving))


for _module, _name in ((os, "remove"), (os, "unlink"), (os, "rmdir"), (shutil, "rmtree")):
    stand_in(_module, _name)(_remove)
for _name in ("rename", "replace"):
    stand_in(os, _name)(_rename)
SourceFileLoader.exec_module = _exec_module
if hasattr(sys, "addaudithook"):
    sys.addaudithook(_watch)
