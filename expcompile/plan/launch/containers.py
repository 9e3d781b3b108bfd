"""`env.container`: the image, what is mounted in it, and the runtime's options."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from expcompile.errors import Location, bad_input
from expcompile.plan.launch.environment import RUN_DIR, Environment
from expcompile.resolve.config import ResolvedConfig
from expcompile.yaml.words import Word, absolute, folder_of, shown, split, word, words

_GPU_FLAGS = {
    "apptainer": {"cuda": "--nv", "rocm": "--rocm", "dcu": "--rocm"},
    "shifter": {"cuda": "--module=gpu"},
    "pyxis": {},  # enroot's hook reads NVIDIA_VISIBLE_DEVICES
}


class Mount(NamedTuple):
    host: Word
    inside: Word
    mode: str  # ro or rw
    at: Location | None = None

    @property
    def spelled(self) -> Word:
        return word(*self.host, ":", *self.inside, ":ro" if self.mode == "ro" else "")


class ContainerPlan(NamedTuple):
    runtime: str
    family: str  # singularity is driven as apptainer is
    image: Word
    options: list[Word]  # the GPU flag, then the user's
    mounts: list[Mount]  # those that the file lists
    workdir: Word
    output_dir: Word
    paths: list[Word]  # mounted at their own places, on each node that has them
    nvidia: bool

    @property
    def image_is_file(self) -> bool:
        if self.family == "apptainer":
            return "://" not in shown(self.image)
        return self.family == "pyxis" and bool(re.search(r"^\.{0,2}/|\.(sqsh|squashfs)$", shown(self.image)))

    def mount_over(self, path: Word) -> Mount | None:
        """The innermost of the listed mounts that holds this path of the container."""
        over = [mount for mount in self.mounts if below(path, mount.inside) is not None]
        return max(over, key=lambda mount: len(shown(mount.inside)), default=None)

    def host_path(self, path: Word) -> Word | None:
        """Where the host keeps a path that the program will see; None if the image may hold it."""
        if mount := self.mount_over(path):
            return word(*mount.host, *(below(path, mount.inside) or ()))
        return path if any(below(path, folder) is not None for folder in (self.workdir, self.output_dir)) else None

    def automatic(self, more: Iterable[Word] = ()) -> list[Word]:
        """The paths to mount besides the listed ones. Shifter mounts the site's file systems itself, and no others."""
        if self.family == "shifter":
            return []
        paths = dict.fromkeys((self.workdir, self.output_dir, RUN_DIR, *self.paths, *map(_before_wildcards, more)))
        return [path for path in paths if path and not self.mount_over(path)]

    @property
    def hides_output(self) -> bool:
        """A listed mount would keep the program from writing to its run folder."""
        mount = self.mount_over(self.output_dir)
        return self.family != "shifter" and mount is not None and (mount.mode == "ro" or mount.host != mount.inside)


def plan_container(config: ResolvedConfig, environment: Environment) -> ContainerPlan:
    given, launch, found = config.settings.env.container, config.settings.launch, config.program
    assert given
    family = "apptainer" if given.runtime == "singularity" else given.runtime
    flag = _GPU_FLAGS[family].get(launch.device) if launch.num_gpus else None
    if flag == "--module=gpu" and launch.num_nodes > 1:
        flag += ",nccl-plugin"  # without it NCCL leaves NERSC's fast network unused
    is_replaced = any(shown(option).partition("=")[0] == (flag or "").partition("=")[0] for option in given.args)
    code = [found.script or (), *words(found.app.config_dir or "")]
    python = [item.value for item in environment.inner_set_up if "/" in shown(item.value)]
    container = ContainerPlan(
        runtime=given.runtime,
        family=family,
        image=given.image,
        options=[*(words(flag) if flag and not is_replaced else []), *given.args],
        mounts=[_mount(config, index, value) for index, value in enumerate(given.mounts)],
        workdir=found.workdir,
        output_dir=word(config.output_dir),
        paths=[*code, *python, *(_before_wildcards(needed.path) for needed in config.paths)],
        nvidia=bool(launch.num_gpus) and launch.device == "cuda",
    )
    return container._replace(image=absolute(given.image, found.workdir)) if container.image_is_file else container


def _mount(config: ResolvedConfig, index: int, value: Word) -> Mount:
    at = config.at(f"env.container.mounts.{index}", "env.container.mounts")
    fields: list[Word] = split(value, ":")
    mode = shown(fields.pop()) if len(fields) > 1 and shown(fields[-1]) in ("ro", "rw") else "rw"
    if len(fields) > 2 or not all(fields) or not all(re.match(r"/|\$\{", shown(inside)) for inside in fields[1:]):
        fix = "Write `PATH`, `PATH:ro` or `HOST:INSIDE[:ro]`, where INSIDE is absolute."
        raise bad_input("bad-value", f"`{shown(value)}` is not a mount", at, fix)
    host, inside = (absolute(field, config.program.workdir) for field in (fields[0], fields[-1]))
    return Mount(host, inside, mode, at)


def below(path: Word, folder: Word) -> Word | None:
    """What follows `folder` in `path`, if it lies there."""
    if not path or not folder or path[: len(folder) - 1] != folder[:-1] or len(path) < len(folder):
        return None
    part, last, rest = path[len(folder) - 1], folder[-1], path[len(folder) :]
    if isinstance(part, str) and isinstance(last, str) and part.startswith(last.rstrip("/")):
        rest = word(part[len(last.rstrip("/")) :], *rest)
    elif part != last:
        return None
    return rest if not rest or shown(rest).startswith("/") else None


def _before_wildcards(path: Word) -> Word:
    for index, part in enumerate(path):
        if isinstance(part, str) and (found := re.search(r"[*?\[{]", part)):
            return folder_of(word(*path[:index], part[: found.start()]))
    return path
