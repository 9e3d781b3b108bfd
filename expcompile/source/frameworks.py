"""Which training framework a program uses: Lightning's Trainer or Fabric, or the Transformers Trainer."""

import ast
import re
from collections.abc import Iterable

from expcompile.source.modules import Module
from expcompile.yaml.nodes import Map, strings

CLASSES = {
    "lightning": r"(pytorch_)?lightning\.([\w.]+\.)?(Trainer|LightningCLI)",
    "fabric": r"lightning(_fabric)?\.([\w.]+\.)?Fabric",
    "transformers": r"(transformers|trl|sentence_transformers)\.[\w.]*Trainer",
}


def framework_named(full_name: str) -> str:
    return next((name for name, pattern in CLASSES.items() if re.fullmatch(pattern, full_name)), "")


def recognise(modules: Iterable[Module], config: Map | None = None) -> str:
    """A class counts where it is called, inherited from, or named as a Hydra `_target_`.

    A mere import counts only in the file that is started: a shared module may serve other programs too.
    """
    for index, module in enumerate(modules):
        if any(name in module.text for name in ("Trainer", "LightningCLI", "Fabric")):
            bases = [base for node in module.nodes if isinstance(node, ast.ClassDef) for base in node.bases]
            used = map(module.full_name, (*(call.func for call in module.calls), *bases))
            for name in (*used, *(() if index else module.imported.values())):
                if found := framework_named(name.removesuffix(".from_argparse_args")):
                    return found
    targets = (node.text for path, node in strings(config) if path[-1] == "_target_") if config else ()
    return next(filter(None, map(framework_named, targets)), "")
