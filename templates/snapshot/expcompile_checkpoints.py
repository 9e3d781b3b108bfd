"""Part of a snapshot by expcompile: a task neither goes on from other work's checkpoint by accident, nor replaces it.

Nothing is written beside a checkpoint, where a program may take any file for one. For each that lies outside its
task's folder, `.snapshots/.owners-UID/` says which work wrote it, and the task's `.saved/RANK` lists it. That list
leaves with the task's old output when it starts clean. Paths in the project are given from the output folder.
"""

import atexit
import hashlib
import json
import os
import posix
import re
import shutil
import sys

import expcompile_task as task
import expcompile_values as values
from expcompile_links import REAL_COPY

WEIGHTS, PROGRESS = "weights", "progress"  # what a checkpoint holds: a model, or also how far its training had come
_CKPT, _BINARY = "(ckpt|checkpoint)", r"\.(pth?|pth\.tar|pkl|pickle|np[yz]|msgpack|bin|safetensors|keras|h5|joblib)"
_NAMES = (
    r"[^/]*\.(ckpt|distcp)",
    r"checkpoint-\d+/[^/]+",
    rf"{_CKPT}([-_]?\d+)?(\.json|\.txt)?",
    rf"[^/]*{_CKPT}[^/]*{_BINARY}",
    rf"(model[-_])?(best|last|latest)([-_](model|state|weights))?{_BINARY}",
    rf"[^/]*{_CKPT}[^/]*/(model|state|weights|params|step|epoch|iter|best|last|latest|\d)[^/]*{_BINARY}",
    rf"[^/]*{_CKPT}[^/]*/(state|step|last|latest)(\.json|\.txt)?",
    rf"(last|latest)_{_CKPT}[^/]*",  # which names the newest
)
_BY_NAME = re.compile(f"(?i)/({'|'.join(_NAMES)})$")
_FETCHING = re.compile(r"download|urlretrieve|^_?(fetch|extract_member|copyfile)$")
_COPYING = {("shutil", "copyfile"), ("tarfile", "add"), ("zipfile", "write")}
_NUMBERED_FOLDER = re.compile(r"(/(checkpoint[-_]|global_step)\d+)/[^/]+$")
_MOST = 10_000  # more models than this are a data set
_CODE = "shared-checkpoints"
_saved = {}  # by this process: each checkpoint, by its name
_copies = {}  # that it has made of checkpoints, each with its source
_unasked = {}  # the checkpoints of other work that this process has loaded, though no value asks for them
_doubtful = []  # those of them that it may be going on from, each with its owner
_trained = set()  # not empty once an optimizer has taken a step since
has_loaded_its_own = []
trainers = []  # those at work. They know their own folders, and so what is a warm start.


class Checkpoint:
    """A file, or a numbered folder."""

    def __init__(self, path):
        self.path = _NUMBERED_FOLDER.sub(r"\1", os.path.realpath(os.fsdecode(path)))
        self.name = _name(self.path)
        self.is_outside = not (self.path + "/").startswith(os.path.realpath(task.folder()) + "/")
        self._entry = f"{os.path.dirname(REAL_COPY)}/.owners-{os.getuid()}/{_digest(self.name, _disk(self.name))}"

    def writer(self):
        return json.loads((self.is_outside and task.read(self._entry)) or "{}")

    def other_owner(self):
        """The work that wrote it, unless that is this task or an earlier run of the very same."""
        owner = self.writer()
        if not owner or not (os.path.exists(self.path) or "*" in self.path):
            return None
        folder = os.path.join(_output(), owner["task"])
        if "*" not in self.path and os.path.getmtime(self.path) > _end_of(owner["task"]):
            return None  # something else has replaced it since
        if owner["run"] != _run():
            return None if owner["work"] == _work() else {**owner, "is": "another run"}
        if owner["task"] == _task():
            os.makedirs(folder + "/.saved", exist_ok=True)  # or NFS may hide what a rank on another node has listed
            return None if self.name in _saved or self.name in _listed(folder) else {**owner, "is": "old"}
        if self.name not in _listed(folder):
            return {**owner, "is": "old"}
        return {**owner, "is": "beside" if _stage(owner["task"]) == _stage(_task()) else "another stage"}

    def is_meant(self, owner):
        """Whether the values ask for it as its writer's did not, or say to train the same for longer."""
        if owner["asks"] != _digest(values.asking_for(self.name)):
            return True
        is_longer = any(length > owner["lengths"].get(key, 0) for key, length in values.lengths().items())
        is_same = owner["is"] == "another run" and owner["values"] == _digest(values.apart_from_lengths(_run()))
        return is_longer and owner["program"] == _program() and (is_same or owner["is"] == "another stage")

    def own(self, holds, over):
        """`over` is the task beside this one whose file it replaces."""
        asks, before = values.asking_for(self.name), self.writer()
        if before.get("task") == _task():
            holds, over = holds or before["holds"], over or before["over"]
        if self.name not in _saved:
            _list(self.name + "".join(f"\t{key}" for key, _ in asks))
        _saved[self.name] = self
        owner = {"run": _run(), "task": _task(), "work": _work(), "program": _program(), "asks": _digest(asks)}
        owner.update(lengths=values.lengths(), values=_digest(values.apart_from_lengths(_run())))
        owner.update(
            words=_digest(values.apart_from_numbers(_run())), by_trainer=bool(trainers), holds=holds, over=over
        )
        os.makedirs(os.path.dirname(self._entry), 0o700, exist_ok=True)
        draft = f"{self._entry}.{os.urandom(4).hex()}"
        task.write(draft, json.dumps(owner))
        posix.replace(draft, self._entry)

    def give_back(self, owner, is_replaced):
        """Into the folder of the task that wrote it, before this one writes over it. None if that fails."""
        parts = (part for part in self.name.split("/") if part != "..")
        kept = os.path.join(_output(), owner, "replaced", *parts)
        try:
            os.makedirs(os.path.dirname(kept), exist_ok=True)
            if is_replaced and os.stat(self.path).st_dev == os.stat(os.path.dirname(kept)).st_dev:
                os.rename.__wrapped__(self.path, kept)
            else:
                shutil.copy(self.path, kept)
        except OSError:
            return None
        return kept

    def forget_if_gone(self):
        if not os.path.lexists(self.path) and "*" not in self.path:
            del _saved[self.name]
            if f'"{_task()}"' in task.read(self._entry):
                os.unlink(self._entry)

    def refuse(self, verb, owner):
        whose = {
            "old": f"{owner['task']} wrote before it started clean",
            "another run": f"{owner['task']} wrote with other values",
            "mixed": f"both {owner['over']} and {owner['task']} have saved to",
        }.get(owner["is"], f"belongs to {owner['task']}")
        path = os.path.normpath(os.path.join(_output(), self.name))
        folder = "${EXPCOMPILE_UNIT_DIR}/checkpoints"
        advice = [f"Give each task a checkpoint folder of its own, such as `{folder}`."]
        if owner["is"] not in ("beside", "mixed"):
            advice.append("Or move that checkpoint away. To start from it on purpose, pass its path to the program.")
        task.stop(_CODE, f"this would {verb} {path}, which {whose}", *advice)


def _digest(*parts):
    return hashlib.blake2s(ascii(parts).encode(), digest_size=12).hexdigest()


def _run_folder():
    return os.path.realpath(os.environ.get("EXPCOMPILE_SWEEP_DIR") or os.environ["EXPCOMPILE_RUN_DIR"])


def _output():
    return os.path.dirname(_run_folder()).partition("/.rehearsals")[0]


def _run():
    return os.path.relpath(_run_folder(), _output())


def _task():
    return os.path.relpath(os.path.realpath(task.folder()), _output())


def _end_of(name):
    folder = os.path.join(_output(), name)
    return os.path.getmtime(folder + "/status.txt") if task.status(folder).get("end") else float("inf")


def _stage(name):
    return name.partition("/stages/")[2].partition("/")[0]


def _name(path):
    """It stays the same when the project is moved, and when a file beside the code leaves the snapshot."""
    if path.startswith(REAL_COPY + "/") and "EXPCOMPILE_REHEARSAL" not in os.environ:
        path = path[len(REAL_COPY) :]
    return os.path.relpath(path, _output()) if path.startswith(os.path.dirname(_output()) + "/") else path


def _disk(name):
    """One path on a node's own disk is another file on each node, and under a private /tmp in each job."""
    if not name.startswith("/"):
        return None
    top = os.stat("/" + name.split("/")[1])
    is_local = os.major(top.st_dev) or name.startswith(("/tmp/", "/dev/shm/"))
    folder = os.path.dirname(name)
    if not is_local or (os.path.isdir(folder) and os.stat(folder).st_dev == os.stat(_output()).st_dev):
        return None
    return os.uname().nodename, top.st_ino


def _program():
    return _name(os.path.realpath(sys.argv[0]).replace(REAL_COPY, "", 1))


def _work():
    variables = json.loads(task.read(_run_folder() + "/record.json") or "{}").get("variables") or {}
    fingerprint, worker = task.status(task.folder())["fingerprint"], os.environ.get("EXPCOMPILE_WORKER_ID")
    return _digest(fingerprint, variables, worker, values.in_named_configs())


def _list(line):
    task.write(f"{task.folder()}/.saved/{task.rank()}", line + "\n", "a")


def _listed(folder):
    names = os.listdir(folder + "/.saved") if os.path.isdir(folder + "/.saved") else ()
    return {line.partition("\t")[0] for name in names for line in task.read(f"{folder}/.saved/{name}").splitlines()}


def _series(name):
    return re.sub(r"(?i)((step|epoch|iter|ckpt|checkpoint)[-_=]?)\d+", r"\1", name)


def _is_input():
    """A model that the program downloads, unpacks or copies is an input."""
    frame = sys._getframe()
    while frame and not _FETCHING.search(frame.f_code.co_name):
        frame = frame.f_back
    return bool(frame)


def _is_only_copied(path):
    """A backup or an archive of a checkpoint loads nothing. Loading the copy is then loading the checkpoint."""
    frame = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _COPYING:
        frame = frame.f_back
    if frame and "dst" in frame.f_locals:
        _copies[os.path.realpath(frame.f_locals["dst"])] = path
    return bool(frame)


def _doubt(checkpoint, owner):
    """A warm start trains, and saves under another name. Whatever else loads this takes it for its own."""
    register = getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)
    if not (register and owner["holds"]):
        checkpoint.refuse("go on from", owner)
    elif not _doubtful:
        register(lambda *_: _trained.add(True))
        atexit.register(lambda: _trained or hasattr(sys, "last_value") or checkpoint.refuse("go on from", owner))
    _doubtful.append((checkpoint, owner))


def _refuse_if_mixed(checkpoint, owner):
    """Tasks may all save to one file that nothing reads. Each may read it back if they take turns."""
    writer = checkpoint.writer()
    if writer.get("over") and writer["run"] == _run():
        is_raced = writer["task"] == _task() and _end_of(writer["over"]) > os.path.getmtime(checkpoint.path)
        if is_raced or (owner and owner["is"] == "another stage"):
            checkpoint.refuse("read", {**writer, "is": "mixed"})


def loading(path, holds=None):
    """Stops a task that surely goes on by accident. If that is still open, gives the checkpoint and its owner."""
    checkpoint = Checkpoint(_copies.get(os.path.realpath(path), path))
    owner = checkpoint.other_owner()
    _refuse_if_mixed(checkpoint, owner)
    if not owner:
        if not checkpoint.is_outside or checkpoint.name in _saved or checkpoint.name in _listed(task.folder()):
            has_loaded_its_own[:] = [True]
        return None
    found = os.environ.get("EXPCOMPILE_CHECKPOINT")  # by `launch.resume`, which is to find only the task's own
    if found and (checkpoint.path + "/").startswith(os.path.realpath(found) + "/"):
        checkpoint.refuse("go on from", owner)
    is_meant, follows = checkpoint.is_meant(owner), f"from {owner['task']}"
    if checkpoint.name in _listed(task.folder()) or (owner["task"] == _task() and not is_meant):
        checkpoint.refuse("go on from", owner)  # it takes this for its own
    if (is_meant or owner["is"] == "another stage") and follows not in _listed(task.folder()):
        _list(follows)
    if is_meant:
        return None
    is_own_program, holds = owner["program"] == _program(), holds or owner["holds"] or PROGRESS
    is_alike = not owner["by_trainer"] and owner["words"] == _digest(values.apart_from_numbers(_run()))
    if is_own_program and holds == PROGRESS and (is_alike or owner["is"] in ("old", "beside")):
        _doubt(checkpoint, owner)
    may_update = not is_own_program or (holds == WEIGHTS and owner["is"] == "another stage")
    _unasked[checkpoint.path] = checkpoint, owner, may_update
    return (checkpoint, owner) if is_own_program else None


def going_on_from(path):
    """A trainer has found this in its own folder."""
    checkpoint, owner, _ = _unasked.get(Checkpoint(path).path, (None, None, None))
    if checkpoint:
        checkpoint.refuse("go on from", owner)


def saving(path, holds=None, is_replaced=True):
    """A path with `*` stands for all that a trainer will save there."""
    checkpoint = Checkpoint(path)
    if _is_input():
        return
    _copies.pop(os.path.realpath(path), None)
    if not checkpoint.is_outside or len(_saved) > _MOST:
        return
    for loaded, owner, may_update in list(_unasked.values()):
        if not may_update and _series(loaded.name) == _series(checkpoint.name):
            loaded.refuse("go on from", owner)
    for loaded, owner in _doubtful:
        if re.sub(r"\d+", "", loaded.name) == re.sub(r"\d+", "", checkpoint.name):
            loaded.refuse("go on from", owner)
    owner, over = checkpoint.other_owner(), None
    if owner and owner["is"] in ("beside", "another stage") and f"from {owner['task']}" not in _listed(task.folder()):
        if owner["is"] == "beside" and not trainers and os.path.isfile(checkpoint.path):
            over = owner["task"]
        else:
            checkpoint.refuse("write over", owner)
    if over:
        kept = checkpoint.give_back(over, is_replaced)
        if not kept and os.path.exists(checkpoint.path):
            checkpoint.refuse("write over", owner)
        if kept and checkpoint.name not in _saved:
            said = f"expcompile: {checkpoint.path} was another task's, whose file is now {kept}."
            print(said, "Save in ${EXPCOMPILE_UNIT_DIR} to keep them apart.", file=sys.stderr)
    for earlier in list(_saved.values())[-21:-1]:  # programs keep only their last few
        earlier.forget_if_gone()
    checkpoint.own(holds, over)
    if os.fspath(path).endswith((".json", ".txt")):  # or a later snapshot would keep it, as a config
        task.write(REAL_COPY + "/.expcompile/written", os.path.realpath(path) + "\n", "a")


def opening(file, mode):
    path = os.path.abspath(os.fsdecode(file))
    if _BY_NAME.search(path) and "a" not in mode:
        if mode.strip("rbtU"):
            saving(path, is_replaced="w" in mode)
        elif os.path.exists(path) and not _is_only_copied(path):
            loading(path)


def renaming(source, target):
    """Programs save under another name first."""
    source, target = (os.path.realpath(os.fsdecode(path)) for path in (source, target))
    _copies.pop(target, None)
    moved = [one for one in _saved.values() if (one.path + "/").startswith(source + "/")]
    for one in moved:
        saving(target + one.path[len(source) :], one.writer().get("holds"))
    if not moved and _BY_NAME.search(target):
        saving(target)
