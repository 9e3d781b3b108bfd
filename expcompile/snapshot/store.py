"""Copying a run's code. This is the one module of snapshot/ that other packages import."""

import functools
import hashlib
import operator
import os
import shutil
import time
from collections.abc import Iterable

from expcompile.bundled import RETURN_VALUE_PLUGIN, TEMPLATES
from expcompile.errors import UsageError
from expcompile.files import make_ignored, read_text, write_atomic
from expcompile.plan.plan import Plan
from expcompile.snapshot import compiled, preload
from expcompile.snapshot.code_files import Snapshot, Sources, Survey, Tree, parents, sent_to
from expcompile.snapshot.editables import editables_used
from expcompile.snapshot.git import git_state, pin_commit
from expcompile.snapshot.paths import sources_of, unhooked_reads, with_snapshot

__all__ = [
    "Snapshot",
    "Sources",
    "copy_files",
    "for_functions",
    "for_run",
    "for_script",
    "git_state",
    "surveyed",
    "take",
    "unhooked_reads",
]

# Several people may share an output folder.
_WRITTEN = f".written-{os.getuid()}"  # the files that jobs have written, which are output and not config
_LATEST = f".latest-{os.getuid()}"  # names the copy that the next one shares files with


def for_run(plan: Plan) -> Plan:
    """The plan for `submit` and `run`. Each run has a copy of its own, since programs write beside their code.

    The batches of one Hydra sweep are runs that bring the first one's copy with them.
    """
    if plan.config.settings.launch.snapshot is False:
        return plan
    return with_snapshot(plan, plan.snapshot or _with_editables(plan, sources_of(plan)))


def for_script(plan: Plan, write: bool) -> Plan:
    """The plan for a printed script. The copy is named by its contents, so the same code gives the same script."""
    snapshot = _named_by_contents(plan, sources_of(plan))
    if write:
        take(snapshot)
    return with_snapshot(plan, snapshot)


def for_functions(plan: Plan, folders: Iterable[str]) -> str:
    """Takes the copy for an executor's functions, whose modules lie in `folders`, and gives its folder."""
    sources = sources_of(plan)
    take(snapshot := _named_by_contents(plan, sources._replace(folders=[*sources.folders, *folders])))
    return snapshot.copy


def _named_by_contents(plan: Plan, sources: Sources) -> Snapshot:
    snapshot = _with_editables(plan, sources)
    return snapshot._replace(copy=f"{os.path.dirname(snapshot.copy)}/{copy_files(snapshot.tree)}")


def _with_editables(plan: Plan, sources: Sources) -> Snapshot:
    """One of them may use another."""
    snapshot = surveyed(sources, _store(plan))
    more = [folder for folder in editables_used(plan, snapshot.tree) if folder not in sources.folders]
    return _with_editables(plan, sources._replace(folders=[*sources.folders, *more])) if more else snapshot


def _store(plan: Plan) -> str:
    folder = plan.config.output_dir
    if ":" in folder:  # which PYTHONPATH cannot hold
        folder = (os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")) + "/expcompile"
    return f"{folder}/.snapshots"


def surveyed(sources: Sources, store: str) -> Snapshot:
    lines = set((read_text(f"{store}/{_WRITTEN}") or "").split("\n"))
    written = (path for path in lines if f"<{path}" not in lines)  # a config that was read and written back stays one
    return Snapshot(f"{store}/{os.urandom(6).hex()}", sources, Survey(sources, written).tree)


def take(snapshot: Snapshot) -> str:
    """Gives the digest of the code. The copy appears whole or not at all."""
    if known := read_text(f"{snapshot.copy}/.expcompile/digest"):
        return known.strip()
    store, tree = os.path.dirname(snapshot.copy), snapshot.tree
    draft = f"{store}/.new-{os.urandom(6).hex()}"
    try:
        make_ignored(os.path.dirname(store))
        make_ignored(store)
        os.mkdir(draft)
        mode = functools.reduce(operator.and_, (os.stat(folder).st_mode for folder in tree.folders), 0o777)
        os.mkdir(own := f"{draft}/.expcompile", mode | 0o700)  # it lists what those folders hold
        _write(f"{own}/began", [])
        with preload.building(own):
            digest = _copy_tree(tree, draft, f"{store}/{read_text(f'{store}/{_LATEST}')}")
            kept = compiled.keep_compiled(compiled.compiled_files(tree), own)
        _write(f"{own}/programs", kept.programs)
        _write_helpers(own, snapshot, digest)
        with open(os.open(f"{store}/{_WRITTEN}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as written:
            written.write(b"\n")  # so that running jobs list again what they go on writing
        os.symlink(f"../../{_WRITTEN}", f"{own}/written")
        _write(f"{own}/offset", [str(os.path.getsize(f"{own}/written"))])
        preload.write_index(own, snapshot, kept)
        write_atomic(f"{store}/{_LATEST}", os.path.basename(snapshot.copy))
        os.rename(draft, snapshot.copy)
    except OSError as error:
        if not os.path.isdir(snapshot.copy):
            hint = "Nothing was started. `launch.snapshot=false` runs it in place."
            raise UsageError(f"cannot copy the code to {store}: {error.strerror}. {hint}") from None
        return os.path.basename(snapshot.copy)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return digest


def _copy_tree(tree: Tree, draft: str, earlier: str) -> str:
    for folder in sorted(tree.folders):
        os.mkdir(draft + folder, (source := os.stat(folder)).st_mode & 0o777 | 0o700)
        made = os.stat(draft + folder)
        if made.st_mode & 0o070 & ~_no_more_open(source, made.st_gid):
            os.chmod(draft + folder, made.st_mode & (0o7700 | _no_more_open(source, made.st_gid)))
    digest = copy_files(tree, draft, earlier)
    for path, real in tree.links.items():
        is_copied = real != path and (real in tree.files or real in tree.folders)
        os.symlink(os.path.relpath(real, os.path.dirname(path)) if is_copied else path, draft + path)
    for work_tree in tree.tracked.keys() & tree.folders.keys():
        pin_commit(tree, work_tree, draft)
    return digest


def _no_more_open(source: os.stat_result, group: int) -> int:
    """The mode for a copy that belongs to `group`, whose members may be strangers to the source."""
    mode = source.st_mode & 0o777
    return mode if source.st_gid == group else mode & (0o707 | (mode & 0o7) << 3)


def copy_files(tree: Tree, draft: str | None = None, earlier: str = "") -> str:
    """Gives their digest, which is all that it does without a `draft`."""
    digest, group = hashlib.sha256(), os.stat(draft).st_gid if draft else 0
    shared = {path for path in (read_text(f"{earlier}/.expcompile/contents") or "").split("\n") if path.endswith(".py")}
    for path in sorted(tree.files):
        try:
            source, data = _read(path)
        except (FileNotFoundError, PermissionError):  # the job could not read it either
            continue
        digest.update(b"%s\0%d %d\0" % (os.fsencode(path), source.st_mode, len(data)))
        digest.update(data)
        mode = _no_more_open(source, group)
        if draft and not (path in shared and _share(earlier + path, draft + path, data, mode)):
            with open(os.open(draft + path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(data)
                file.flush()
                os.utime(file.fileno(), ns=(time.time_ns(), source.st_mtime_ns))  # make compares these
    digest.update(compiled.stamps(compiled.compiled_files(tree)))
    digest.update(ascii(sorted(pair for pair in tree.links.items() if pair[0] != pair[1])).encode())
    return digest.hexdigest()[:12]


def _read(path: str) -> tuple[os.stat_result, bytes]:
    with open(path, "rb", buffering=0) as file:
        return os.fstat(file.fileno()), file.readall()


def _share(earlier: str, path: str, data: bytes, mode: int) -> bool:
    """A hard link to the same file in an earlier copy, since clusters limit the number of files."""
    try:
        facts, its_data = _read(earlier)
        is_as_closed = not (facts.st_mode & 0o777 & ~mode or (facts.st_mode ^ mode) & 0o700)
        if its_data != data or not is_as_closed or os.path.islink(earlier):
            return False
        os.link(earlier, path)
    except OSError:
        return False
    return True


def _write(path: str, lines: Iterable[str]) -> None:
    with open(path, "wb") as file:
        file.write(os.fsencode("".join(f"{line}\n" for line in lines if "\n" not in line)))


def _write_helpers(own: str, snapshot: Snapshot, digest: str) -> None:
    tree = snapshot.tree
    whole = [folder for folder, is_whole in tree.folders.items() if is_whole]
    _write(f"{own}/contents", sorted([*tree.folders, *tree.files]))
    _write(f"{own}/folders", whole)
    # A config that appears after submission is not let in.
    _write(f"{own}/open", (folder for folder in whole if folder not in tree.config_folders))
    _write(f"{own}/digest", [digest])
    if imports := [os.path.normpath(f"{root}/{n}") for root in tree.roots for n in sent_to(root).get("imports", ())]:
        _write(f"{own}/imports", imports)
    workdirs = [place for f in map(os.path.realpath, snapshot.sources.workdirs) for place in (f, *parents(f))]
    _write(f"{own}/git_root", [place for place in (*workdirs, *tree.roots) if place in tree.tracked][:1])
    for file in (TEMPLATES / "snapshot").glob("*.*"):
        shutil.copyfile(file, f"{own}/{file.name}")
    os.mkdir(f"{own}/empty")
    os.mkdir(f"{own}/marks")
    os.mkdir(f"{own}/hydra_plugins")  # Hydra looks in every such folder on the path
    shutil.copyfile(RETURN_VALUE_PLUGIN, f"{own}/hydra_plugins/{RETURN_VALUE_PLUGIN.name}")
    _write(f"{own}/taken", [])
