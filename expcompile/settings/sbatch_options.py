"""The `slurm` section: sbatch's long options, with times and sizes in Slurm's own spelling."""

import math
import re

from expcompile.errors import Problem, did_you_mean
from expcompile.settings.field_types import Kind, ListOf, Number, Reader, Schema, Switch, Text, nullable
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, is_null

# An option's value, True for one that takes none, or None to remove one that would be generated.
Options = dict[str, "str | bool | None"]

_FLAGS = """contiguous hold ignore-pbs no-requeue overcommit oversubscribe quiet reboot requeue
    spread-job stepmgr use-min-nodes verbose consolidate-segments spread-segments"""
_OPTIONAL_VALUE = "exclusive get-user-env nice no-kill propagate oom-kill-step"
_COUNTS = """cores-per-socket cpus-per-gpu cpus-per-task mincpus ntasks ntasks-per-core ntasks-per-gpu
    ntasks-per-node ntasks-per-socket sockets-per-node threads-per-core"""
_SIZES = "mem mem-per-cpu mem-per-gpu tmp"
_TEXTS = """account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment constraint
    container container-id core-spec cpu-freq deadline delay-boot dependency distribution error exclude export
    export-file extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem-bind mem-update
    network nodefile nodelist nodes open-mode output partition power prefer priority profile qos reservation resources
    resv-ports runtime segment signal switches thread-spec tres-bind tres-per-task uid wait-all-nodes wckey"""
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = r"(\d+(?:\.\d+)?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
# Sites tell their users to export these, so they may fill a gap in the file.
FROM_THE_SHELL = {"account": "SBATCH_ACCOUNT", "qos": "SBATCH_QOS", "partition": "SBATCH_PARTITION"}


def setting_of(option: str) -> str:
    """The dotted name of the setting that gives one of sbatch's options."""
    return f"slurm.{option.replace('-', '_')}"


def seconds(time: str) -> float | None:
    """The length of a Slurm time, or None if it is not one."""
    if time.upper() in ("UNLIMITED", "INFINITE"):
        return math.inf
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,2}){0,2})", time)
    if not match:
        return None
    parts = [int(part) for part in match[2].split(":")]
    if any(part > 59 for part in parts[1:]):
        return None
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def clock(total: float) -> str:
    """Seconds as Slurm writes them."""
    days, rest = divmod(int(total), 86400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def megabytes(size: str) -> float:
    """A size that `Size` has read."""
    return int(size.rstrip("KMGT")) * {"K": 1 / 1024, "G": 1024, "T": 1024**2}.get(size[-1], 1)


class Time(Text):
    expects = "a time such as 12:00:00, 1-12:00:00, 90m or 2d"

    def convert(self, text: str, node: Node, name: str) -> str:
        text = text.strip()
        if seconds(text) is not None:
            return text
        if len(text) < 40 and re.fullmatch(f"({_UNIT})+", text.lower()):
            amounts = re.findall(_UNIT, text.lower())
            return clock(math.ceil(sum(float(amount) * _UNIT_SECONDS[unit[0]] for amount, unit in amounts)))
        raise self.wrong(node, name, "Slurm takes M, M:S, H:M:S, D-H, D-H:M or D-H:M:S; d, h, m and s work too.", text)


class Size(Text):
    expects = "a size such as 64G or 500M"

    def convert(self, text: str, node: Node, name: str) -> str:
        match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([KMGT])(?:I?B)?)?", text.strip().upper())
        if not match:
            raise self.wrong(node, name, "Write a number and one of K, M, G or T.", text)
        amount, unit = float(match[1]), match[2] or ""
        if amount.is_integer():
            return f"{int(amount)}{unit}"
        return f"{math.ceil(amount * megabytes('1' + unit))}M"  # sbatch takes no fractions


class _SwitchOrText(Text):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> str | bool:
        if isinstance(node, Scalar) and isinstance(node.value, bool):
            return node.value
        return str(super().read(reader, node, name, path))


class _Joined(ListOf):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> str:  # type: ignore[override]
        if isinstance(node, Map):
            raise self.item.wrong(node, name)
        if node.text is not None:
            return str(self.item.read(reader, node, name, path))
        return ",".join(super().read(reader, node, name, path))


class _YesNo(Switch):
    def convert(self, text: str, node: Node, name: str) -> str:  # type: ignore[override]
        return text if text in ("yes", "no") else "yes" if super().convert(text, node, name) else "no"

    def schema(self) -> Schema:
        return Kind.schema(self)


KINDS: dict[str, Kind] = {
    **dict.fromkeys(_TEXTS.split(), _Joined(Text())),
    **dict.fromkeys(_FLAGS.split(), Switch()),
    **dict.fromkeys(_OPTIONAL_VALUE.split(), _SwitchOrText()),
    **dict.fromkeys(_COUNTS.split(), Number(1)),
    **dict.fromkeys(_SIZES.split(), Size()),
    **dict.fromkeys(("time", "time-min"), Time()),
    "kill-on-invalid-dep": _YesNo(),
}


class SbatchOptions(Kind):
    """Read into a mapping keyed by sbatch's own spelling, with `extra` merged in."""

    expects = "a mapping of sbatch options"

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath, checked: bool = True) -> Options:
        if not isinstance(node, Map):
            raise self.wrong(node, name, "Write lines such as `partition: gpu` under it.")
        options: Options = {}
        for key, item in node.entries.items():
            option = str(key).removeprefix("--").replace("_", "-") if checked else str(key).removeprefix("--")
            if option == "extra" and checked:
                if not is_null(item):
                    options |= self.read(reader, item, f"{name}.extra", (*path, key), checked=False)
            elif option in KINDS if checked else re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", option):
                kind = KINDS.get(option) or _SwitchOrText()
                value = reader.read(kind, item, f"{name}.{option.replace('-', '_')}", (*path, key))
                options[option] = True if value is True else None if value in (None, False, "") else str(value)
            else:
                fix = did_you_mean(option, KINDS, "An option of a site's own plug-in goes under `slurm.extra`.")
                fix = fix.replace("-", "_") if fix.startswith("Did") else fix
                reader.problems.append(Problem("unknown-key", f"unknown key `{name}.{key}`", node.where(key), fix))
        return options

    def schema(self) -> Schema:
        properties = {
            spelling: {**nullable(kind.schema()), "description": f"sbatch --{option}"}
            for option, kind in sorted(KINDS.items())
            for spelling in (option.replace("-", "_"), option)
        }
        extra = {"type": ["object", "null"], "description": "Options of a site's own plug-ins, unchecked."}
        return {"type": "object", "properties": {**properties, "extra": extra}, "additionalProperties": False}
