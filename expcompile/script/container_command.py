"""A command with its container's runtime before it, for a person to paste on this machine."""

from expcompile.plan.launch.containers import ContainerPlan, below
from expcompile.plan.launch.environment import Environment, inlined
from expcompile.plan.launch.late_variables import deferred
from expcompile.script.jinja import ask_bash
from expcompile.yaml.words import Var, Word, expanded, shown, word, words


def in_container(container: ContainerPlan, environment: Environment, command: list[Word]) -> list[Word]:
    command = _with_inner_environment(environment, command)
    listed = [mount.spelled for mount in container.mounts]
    if container.family == "pyxis":
        return command  # srun, which is no part of a task's command, enters the container
    if container.family == "shifter":
        volumes = [word("--volume=", *mount) for mount in listed]
        return [word("shifter"), word("--image=", *container.image), *volumes, *container.options, *command]
    code = r'mounts=(); mount_paths "$@"; printf "%s\0" "${mounts[@]}"'
    found = ask_bash(["container.sh"], code, *map(expanded, container.automatic()))
    folders = [word(folder) for folder in found[::3] if folder]
    reads_config = any(below(item, container.output_dir) is not None for item in command)
    output = word(expanded(container.output_dir))  # which may not be there yet
    folders += [output] if reads_config and all(below(output, each) is None for each in folders) else []
    binds = [item for path in (*folders, *listed) for item in (word("--bind"), path)]
    head = [*words(container.runtime, "exec"), *container.options, *binds]
    return [*head, word("--pwd"), container.workdir, container.image, *command]


def _with_inner_environment(environment: Environment, command: list[Word]) -> list[Word]:
    values: dict[str, Word] = {}
    for item in environment.inner_set_up:
        if item.kind == "venv":
            values["PATH"] = word(*item.value, "/bin:", Var("PATH"))
        else:
            by = "--prefix" if "/" in shown(item.value) else "--name"
            command = [*words("conda", "run", "--no-capture-output", by), item.value, *command]
    for name, value in environment.inner_exports:
        values[name] = inlined(value, values)
    assignments = [word(name, "=", *value) for name, value in values.items()]
    return deferred([word("env"), *assignments, *command], values) if values else command
