"""Slurm's generic resources, of which GPUs are one."""

import re
from typing import NamedTuple

GPU_NAMES = ("gpu", "dcu")


class Resource(NamedTuple):
    """A generic resource on one node, such as `gpu:a100:4`."""

    name: str
    model: str
    amount: int

    def __str__(self) -> str:
        return f"{self.name}:{self.model}" if self.model else self.name

    def found_in(self, others: "tuple[Resource, ...]") -> int:
        return sum(o.amount for o in others if o.name == self.name and self.model.lower() in ("", o.model.lower()))


def resources(gres: str) -> tuple[Resource, ...]:
    """Reads `--gres`, and what sinfo prints: `gpu:a100:4(S:0-1),nvme:no_consume:2T`."""
    found = []
    for item in filter(None, re.sub(r"\(.*?\)|gres[/:]|:no_consume|^none$", "", gres).split(",")):
        name, *rest = item.split(":")
        count = re.fullmatch(r"([0-9]{1,18})([KMGTP]?)", rest[-1].upper()) if rest else None
        amount = int(count[1]) * 1024 ** " KMGTP".index(count[2] or " ") if count else 1
        found.append(Resource(name, ":".join(rest[:-1] if count else rest), amount))
    return tuple(found)


def asked_by(option: str, value: str) -> tuple[Resource, ...]:
    """What `--gres`, or one of the `--gpus` options, names."""
    return resources(value if option == "gres" else ",".join(f"gpu:{item}" for item in value.split(",")))
