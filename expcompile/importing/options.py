"""A command's leading options, read as getopt reads them."""

from typing import NamedTuple

from expcompile.importing.report import Untranslatable
from expcompile.importing.values import Value, shown, value, without_prefix
from expcompile.yaml.words import split


class CommandOption(NamedTuple):
    name: str  # the long name, with `-` between its words
    value: Value | None
    words: list[Value]  # as it was written


class Grammar:
    def __init__(self, short: str, flags: str) -> None:
        self.short = dict(pair.split("=") for pair in short.split())
        self.flags = flags.split()  # which take no value, except after `=`; every other option takes one

    def read(self, words: list[Value]) -> tuple[list[CommandOption], list[Value]]:
        """The options, and the words from the first that is none."""
        options: list[CommandOption] = []
        rest = list(words)
        while rest and shown(rest[0]).startswith("-") and shown(rest[0]) != "-":
            word = rest.pop(0)
            text = shown(word)
            if text == "--":
                break
            if text.startswith("--"):
                head, *given = split(word, "=", 1)
                name = shown(head)[2:].replace("_", "-")
            else:
                name, joined = self.short.get(text[1], text[1]), without_prefix(word, text[:2])
                if name in self.flags and text[2:3].isalpha():  # as in -lu
                    rest.insert(0, value("-", *joined))
                    word, joined = (text[:2],), ()
                given = [joined] if joined else []
            if given or name in self.flags or not rest or shown(rest[0]).startswith("--"):
                options.append(CommandOption(name, given[0] if given else None, [word]))
            else:
                options.append(CommandOption(name, rest[0], [word, rest.pop(0)]))
        return options, rest

    def read_command(self, words: list[Value]) -> tuple[list[CommandOption], list[Value]]:
        """The same after a command's name, where a program must follow."""
        options, rest = self.read(words[1:])
        if not rest:
            raise Untranslatable(f"no program was found after the options of `{shown(words[0])}`")
        return options, rest


_SHARED = """A=account b=begin c=cpus-per-task C=constraint d=dependency D=chdir e=error F=nodefile G=gpus H=hold
    i=input J=job-name k=no-kill L=licenses M=clusters m=distribution n=ntasks N=nodes o=output O=overcommit
    p=partition q=qos Q=quiet s=oversubscribe S=core-spec t=time v=verbose w=nodelist x=exclude B=extra-node-info"""
_SHARED_FLAGS = """contiguous exclusive hold nice no-kill overcommit oversubscribe propagate quiet reboot spread-job
    test-only use-min-nodes verbose"""

SBATCH = Grammar(
    f"{_SHARED} a=array W=wait",
    f"{_SHARED_FLAGS} get-user-env ignore-pbs no-requeue oom-kill-step parsable requeue stepmgr wait",
)
SRUN = Grammar(
    f"{_SHARED} E=preserve-env K=kill-on-bad-exit l=label r=relative u=unbuffered W=wait X=disable-status",
    f"""{_SHARED_FLAGS} disable-status exact kill-on-bad-exit label multi-prog overlap preserve-env pty resv-ports
    unbuffered container-mount-home no-container-mount-home container-remap-root no-container-remap-root
    container-writable container-readonly container-entrypoint no-container-entrypoint""",
)
TORCHRUN = Grammar("m=module r=redirects t=tee", "module no-python run-path standalone use-env virtual-local-rank")
ACCELERATE = Grammar(
    "m=module q=quiet",
    """cpu debug downcast-bf16 dynamo-use-dynamic dynamo-use-fullgraph dynamo-use-regional-compilation
    enable-cpu-affinity ipex module multi-gpu no-python quiet same-network tpu use-deepspeed use-fsdp
    use-megatron-lm use-parallelism-config use-tp use-xpu""",
)
DEEPSPEED = Grammar(
    "H=hostfile i=include e=exclude",
    """bind-cores-to-rank elastic-training force-multi module no-local-rank no-python no-ssh no-ssh-check quiet
    save-pid""",
)
APPTAINER = Grammar(
    "B=bind c=contain C=containall e=cleanenv f=fakeroot H=home i=ipc o=overlay p=pid u=userns w=writable W=workdir",
    """cleanenv compat contain containall fakeroot ipc no-eval no-home no-init no-privs no-umask nv nvccli pid rocm
    sharens unsquash userns uts writable writable-tmpfs""",
)
SHIFTER = Grammar("i=image V=volume m=module e=env E=clearenv w=workdir", "clearenv entrypoint verbose")
