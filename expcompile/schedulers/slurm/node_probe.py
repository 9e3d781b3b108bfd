"""Looking at a compute node with one tiny job, and comparing it with this machine."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from expcompile.bundled import TEMPLATES
from expcompile.errors import SlurmError
from expcompile.schedulers import Notify
from expcompile.schedulers.slurm.srun import srun_request
from expcompile.sites.node_facts import is_mounted

# As `stat --file-system` names them. Any other kind is taken to be a server's, and so the same everywhere.
_LOCAL = ("ext2/ext3", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "overlayfs", "overlay", "squashfs")
_SOFTWARE = ("/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64")  # each machine has its own, with the same files

Said = dict[str, list[list[str]]]  # by name, the values of each line


class Probed(NamedTuple):
    node: str
    partition: str
    facts: dict[str, Any]  # as a profile's `nodes`
    notes: list[str]


def probe(directives: Mapping[str, str | bool], address: str, folders: Iterable[str], notify: Notify) -> Probed:
    """`folders` are looked for besides the mounts and the top-level folders."""
    tops = (entry.path for entry in os.scandir("/") if entry.is_dir(follow_symlinks=False))
    here = _ask([], None, address, sorted({*tops, *folders}))
    srun, environment = srun_request(directives, notify)
    there = _ask([*srun, "--ntasks=1", "--chdir=/"], environment, address, list(_folders(here)))
    own = _folders(here) | _folders(_ask([], None, "", list(_folders(there).keys() - _folders(here).keys())))

    facts: dict[str, Any] = {}
    notes = []
    if there["internet"] == [["0"]] or (there["internet"], here["internet"]) == ([["1"]], [["0"]]):
        facts["internet"] = there["internet"] == [["0"]]
    elif there["internet"] == [["1"]]:
        notes.append(f"this machine does not reach {address} either, so `internet` is left out; try another --address")
    else:
        notes.append("the node has neither curl nor wget, so `internet` is left out")
    if mounts := seen_folders(own, _folders(there), here["kernel"] == there["kernel"]):
        facts["mounts"] = mounts
    facts["architecture"] = there["architecture"][0][0]
    for model, memory, driver in there.get("gpu", ())[:1]:
        facts |= {"gpu_model": model, **({"gpu_memory": f"{memory}M"} if memory.isdecimal() else {}), "driver": driver}
    facts["interfaces"] = [name for (name,) in there.get("interface", ())]
    return Probed(there["host"][0][0], there["partition"][0][0], facts, notes)


def _ask(start: Sequence[str], environment: Mapping[str, str] | None, address: str, folders: Sequence[str]) -> Said:
    """srun's own messages, such as that the job waits, go to the user."""
    script = (TEMPLATES / "probe.sh").read_text(encoding="utf-8")
    command = [*start, "bash", "-c", script, "probe", address, *folders]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    said: Said = {}
    for line in os.fsdecode(done.stdout).split("\n"):
        if line.startswith("fact\t"):
            said.setdefault(line.split("\t")[1], []).append(line.split("\t")[2:])
    if "done" not in said:
        fix = "Give what the site needs as overrides, such as slurm.account=NAME."
        raise SlurmError(f"the probe did not run: {command[0]} ended with status {done.returncode}. {fix}")
    return said


def _folders(said: Said) -> dict[str, Sequence[str]]:
    return {row[0]: row[1:] for row in said.get("folder", ()) if len(row) == 3}


def seen_folders(
    here: Mapping[str, Sequence[str]], there: Mapping[str, Sequence[str]], is_one_kernel: bool
) -> dict[str, bool]:
    """Which of this machine's folders the node sees, where the folder above does not say so already.

    Each has its kind of file system, which is empty if it is missing, and its device and inode.
    """
    seen: dict[str, bool] = {}
    for folder in sorted(here.keys() & there.keys()):
        (kind, identity), (its_kind, its_identity) = here[folder], there[folder]
        is_software = kind in _LOCAL and its_kind and f"{folder}/".startswith(tuple(f"{top}/" for top in _SOFTWARE))
        is_same = is_one_kernel and identity == its_identity
        is_seen = bool(is_same or is_software or (its_kind and its_kind not in _LOCAL))
        if kind and is_seen != is_mounted(seen, folder):
            seen[folder] = is_seen
    return seen
