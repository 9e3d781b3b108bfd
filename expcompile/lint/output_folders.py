"""Output folders that cannot be written, or whose disk or quota is full."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

from expcompile.errors import Location, Problem
from expcompile.lint.given_values import given_values, known_variables, written_values
from expcompile.lint.input_paths import on_this_machine
from expcompile.lint.path_keys import is_folder, is_path, role_of
from expcompile.lint.skipping import kept
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.yaml.words import expanded

_TRIAL_BYTES = 64 << 10  # about what a run folder takes before the program writes anything
_LITTLE_MB = 100
_MOST_TRIALS = 10  # the points of a sweep write side by side

Fault = tuple[str, str]  # a code, and the cause


def output_folders(plan: Plan) -> Iterator[Problem]:
    """Only the run folder is written from here. Any other may be mounted on the job's nodes alone."""
    config, tried = plan.config, dict[str, Fault | None]()
    at = config.at("launch.output_dir", "launch.workdir")
    if fault := _fault(config.output_dir, True, tried):
        fix = "Make room, or set" if fault[0] == "disk-full" else "Set"
        yield _problem(fault, f"the output folder {config.output_dir}", at, f"{fix} `launch.output_dir` to another.")
    elif (free := _free_mb(_nearest(config.output_dir))) < _LITTLE_MB:
        message = f"the disk of {config.output_dir} has only {free:.0f} MB free"
        yield Problem("disk-full", message, at, "Make room, or set `launch.output_dir` to another disk.", "warning")
    said = {fault}
    for launch_plan in plan.launch_plans:
        for key, path, is_a_folder, locate in _outputs(plan, launch_plan):
            if (fault := _fault(path, is_a_folder, tried)) and fault not in said:
                said.add(fault)
                fix = "If only the job's nodes can, list it in `launch.preflight` as {path: ..., when: never}."
                problem = _problem(fault, f"{path} (`{key}`)", locate(), fix)
                yield from kept([problem._replace(severity="warning")], launch_plan.config)


def _problem(fault: Fault, what: str, at: Location, fix: str) -> Problem:
    code = "disk-full" if fault[0] == "disk-full" else "output-folder"
    return Problem(code, f"cannot write {what}: {fault[1]}", at, fix)


def _outputs(plan: Plan, launch_plan: LaunchPlan) -> Iterator[tuple[str, str, bool, Callable[[], Location]]]:
    given = given_values(plan, launch_plan, lambda key: role_of(key) == "output")
    found = [(g.key, g.text, is_folder(g.key), g.locate) for g in given if is_path(g.key, g.text)]
    known, listed = known_variables(launch_plan), launch_plan.config.settings.launch.preflight
    if (stage := launch_plan.stage) and (node := launch_plan.stage_node):
        found += [("creates", expanded(path, known), False, partial(node.where, "creates")) for path in stage.creates]
    elsewhere = [on_this_machine(launch_plan, expanded(c.path, known)) for c in listed if c.when != "always"]
    for key, text, is_a_folder, locate in found:
        path = on_this_machine(launch_plan, text)
        if path and not any(f"{path}/".startswith(f"{folder}/") for folder in elsewhere):
            yield key, path, is_a_folder, locate


def folders_written_to(launch_plan: LaunchPlan) -> Iterator[str]:
    """Those outside `workdir`, as far as they exist. A container must mount them, or it takes the output with it."""
    workdir, known = expanded(launch_plan.config.program.workdir), known_variables(launch_plan)
    for key, value, _ in written_values(launch_plan, lambda key: role_of(key) == "output"):
        text, in_the_job, _ = os.path.expanduser(expanded(value, known)).partition("${")
        if text and is_path(key, text) and os.path.isabs(path := os.path.normpath(os.path.join(workdir, text))):
            place = _nearest(os.path.dirname(path) if in_the_job and not text.endswith("/") else path)
            is_ones_own = place.count("/") > 1 and os.access(place, os.W_OK) and not place.startswith("/dev/")
            if is_ones_own and not f"{place}/".startswith(f"{workdir}/"):
                yield place


def _nearest(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _fault(path: str, is_a_folder: bool, tried: dict[str, Fault | None]) -> Fault | None:
    place = _nearest(path)
    if place == path and not is_a_folder and not os.path.isdir(path):
        return None  # a file that may be replaced, or a device
    if not os.path.isdir(place):
        return "output-folder", f"{place} is {'a file' if os.path.exists(place) else 'a broken link'}"
    if place not in tried and len(tried) < _MOST_TRIALS:
        tried[place] = _try_writing(place)
    return tried.get(place)


def _try_writing(folder: str) -> Fault | None:
    """Only a write shows a quota, and NFS tells of it when the file is closed. The file never has a lasting name."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_TRIAL_BYTES))
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return "disk-full" if is_full else "output-folder", f"{error.strerror} in {folder}"
    return None


def _free_mb(folder: str) -> float:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize / 2**20 if disk.f_blocks else _LITTLE_MB  # some file systems report no size
