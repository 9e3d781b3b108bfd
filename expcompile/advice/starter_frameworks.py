"""What a starter adds for Lightning and the Transformers Trainer, so that it stays right when its size changes."""

import os
from dataclasses import dataclass, field

from expcompile.lint.trainers import CHECKPOINTS, Training
from expcompile.resolve.config import ResolvedConfig, framework_of
from expcompile.source.parsers import Parser


@dataclass
class Ties:
    framework: str = ""
    content: dict[str, str] = field(default_factory=dict)  # by dotted key
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    on_cpu: bool = False
    devices: int = 1  # where the source fixes them


def framework_ties(config: ResolvedConfig) -> Ties:
    ties = Ties(framework_of(config))
    if not ties.framework:
        return ties
    training = Training(config, ties.framework)
    received = training.received
    if ties.framework == "transformers":
        wanted = {"output_dir": CHECKPOINTS}
        if Parser(received.modules).library == "transformers" and received.mentions(r"\.do_train\b"):
            ties.content["do_train"] = "true"
    else:
        ties.on_cpu = training.surely("accelerator", "cpu") is not None
        wanted = {"devices": "${launch.procs_per_node}", "num_nodes": "${launch.num_nodes}"}
        wanted |= {"default_root_dir": CHECKPOINTS} if ties.framework == "lightning" else {}
    for name, reference in wanted.items():
        value = training.setting(name)[0]
        if value.text is None or (reference == CHECKPOINTS and "${" in value.text and "${now:" not in value.text):
            continue  # the program works it out
        if value.key.startswith("env.vars."):
            ties.variables[value.key.removeprefix("env.vars.")] = reference
        elif value.key:
            ties.content[value.key] = reference
        elif value.at and reference != CHECKPOINTS:
            ties.devices = int(value.text) or 1 if name == "devices" and value.text.isdecimal() else ties.devices
            if value.text not in ("auto", "-1"):
                place = f"{os.path.relpath(value.at.file, config.document.cwd)}:{value.at.line}"
                ties.notes.append(f"{place} fixes `{name}={value.text}`, so `launch` must agree with it.")
    return ties
