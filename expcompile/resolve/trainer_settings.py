"""The settings that Lightning's Trainer or Fabric, or the Transformers Trainer, will be built with."""

import ast
import re

from expcompile.resolve.program_inputs import Received, Value
from expcompile.source.frameworks import CLASSES
from expcompile.yaml.words import shown

_VARIABLES = {"lightning": "PL_TRAINER_", "fabric": "LT_"}  # each reads these for the arguments that it is not given
_TRAINING_ARGUMENTS = (
    r"transformers\.[\w.]*TrainingArguments|trl\.[\w.]*(?<!Model)Config|sentence_transformers\..*Arguments"
)


def trainer_setting(received: Received, framework: str, name: str) -> list[Value]:
    """Each value that it may have: a program may build several trainers, or choose between values."""
    if framework == "transformers":
        return _of_transformers(received, name)
    if calls := received.calls("Trainer|Fabric", CLASSES[framework].replace("|LightningCLI", "")):
        unset = [variable(received, framework, name)]
        return [value for module, call in calls for value in received.argument(module, call, name) or unset]
    if is_lightning_cli(received):
        return _of_lightning_cli(received, name)
    targets = [
        key for key in received.keys(r".*\._target_") if (received[key].text or "").endswith(("Trainer", "Fabric"))
    ]
    if not targets or received.mentions(rf"\b{name} *=[^=]"):
        return [Value(None)]
    values = (received[key.removesuffix("_target_") + name] for key in targets)
    given = variable(received, framework, name)
    return [given if value.text == "" and given.text != "" else value for value in values]


def is_lightning_cli(received: Received) -> bool:
    return received.mentions(r"LightningCLI *[()]")


def cli_setting(received: Received, key: str) -> Value:
    """A config that comes before LightningCLI's subcommand has a section for it."""
    return received[f"fit.{key}" if received.keys("fit") and not received.keys(re.escape(key)) else key]


def variable(received: Received, framework: str, name: str) -> Value:
    config, key = received.config, _VARIABLES[framework] + name.upper()
    if any(key in code for code in config.settings.env.setup):
        return Value(None)
    text = shown(config.settings.env.vars.get(key) or ())
    return Value(text, f"env.vars.{key}", config.origins.get(f"env.vars.{key}"))


def _of_lightning_cli(received: Received, name: str) -> list[Value]:
    given = cli_setting(received, f"trainer.{name}")
    if given.text != "" or not received.mentions(rf"['\".]{name}['\"]|\b{name} *=|default_config_files|default_env"):
        return [given]
    defaults = [
        value._replace(key=given.key)
        for module, call in received.calls("trainer_defaults", ".*")
        for keyword in call.keywords
        if keyword.arg == "trainer_defaults" and isinstance(keyword.value, ast.Dict)
        for key, item in zip(keyword.value.keys, keyword.value.values, strict=True)
        if isinstance(key, ast.Constant) and key.value == name
        for value in received.values(module, item)
    ]
    return defaults or [Value(None)]


def _of_transformers(received: Received, name: str) -> list[Value]:
    if received.mentions(rf"\.{name} *\+?=[^=]"):
        return [Value(None)]
    if calls := received.calls("TrainingArguments|Config", _TRAINING_ARGUMENTS):
        position = 0 if name == "output_dir" else None
        return [value for m, call in calls for value in received.argument(m, call, name, position) or [Value("")]]
    if received.mentions(r"(HfArgumentParser|TrlParser) *[()]") and not received.config.hydra:
        value = received[name]
        has_default = received.mentions(rf"(?m)^\s+{name} *:.*=")  # in a dataclass of the program's own
        return [Value(None) if value.text == "" and has_default else value]
    return [received[key] for key in received.keys(rf"(.*\.)?(\w*args|\w*arguments|train\w*)\.{name}")] or [Value(None)]
