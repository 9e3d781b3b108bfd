"""Part of a snapshot by expcompile: a script that Python starts is the submitted one."""

import os

from expcompile_links import COPY, stand_in

_HERE = COPY + "/.expcompile"
_ENDINGS = (".sh", ".bash", ".zsh", ".R", ".r", ".jl", ".pl")
_scripts, _names = [], set()


def watch_commands(contents):
    _scripts.extend(path for path in contents if path.endswith(_ENDINGS))
    _names.update(map(os.path.basename, _scripts))
    os.environ.setdefault("EXPCOMPILE_CODE", COPY)  # a container may have dropped it

    @stand_in(os, "system")
    def _(system, command):
        return system(_as_submitted([command], True, None)[0] if isinstance(command, str) else command)


def watch_subprocess(module):
    original = module.Popen.__init__

    def __init__(self, args, *rest, **options):
        is_list = isinstance(args, (list, tuple))
        words, env = list(args) if is_list else [args], options.get("env")
        new = words if rest[1:] else _as_submitted(words, options.get("shell"), options.get("cwd"))
        env = os.environ if env is None else env
        path = os.fsdecode(env.get("PYTHONPATH", ""))
        if (path or new != words) and _HERE not in path and not rest[1:]:  # the program has replaced PYTHONPATH
            options["env"] = {**env, "EXPCOMPILE_CODE": COPY, "PYTHONPATH": (_HERE + ":" + path).rstrip(":")}
        original(self, args if new == words else new, *rest, **options)

    __init__.__wrapped__ = original
    module.Popen.__init__ = __init__


def _as_submitted(given, is_shell, folder):
    """Unedited scripts run in place, since their caller may look at once for what they write beside themselves."""
    words = [os.fsdecode(word) if isinstance(word, (str, bytes, os.PathLike)) else "" for word in given]
    text = " ".join(words)
    if not any(name in text for name in _names) or not any(map(_is_edited, _scripts)):
        return given
    from expcompile_shell import in_snapshot, script_among

    index, is_code = (0, True) if is_shell else script_among(words)
    if index is None:
        return given
    new = in_snapshot(words[index], _names) if is_code else _copy_of(words[index], folder)
    return [*given[:index], new, *given[index + 1 :]]


def _is_edited(path):
    return not os.path.exists(path) or os.path.getctime(path) >= os.path.getmtime(_HERE + "/began")


def _copy_of(name, folder):
    path = os.path.realpath(os.path.join(os.fsdecode(folder or ""), name))
    copy = COPY + path
    if path not in _scripts or os.path.realpath(copy) == path:  # a job has written it since
        return name
    if os.access(path, os.X_OK) and not os.access(copy, os.X_OK):  # the job has run chmod
        os.chmod(copy, os.stat(copy).st_mode | 0o100)
    return copy
