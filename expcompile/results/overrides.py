"""The overrides that repeat a row."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from expcompile.errors import Location
from expcompile.hydra_app.overrides import hydra_value
from expcompile.results.entries import Entry
from expcompile.settings.meta_keys import META_KEYS, WRAPPER
from expcompile.yaml.nodes import BOOLEAN_WORDS, from_python


def overrides_of(entry: Entry, differing: dict[str, Any], over: Collection[str]) -> list[str]:
    """The run's own, the point's values, and what its file had otherwise than those of the other runs."""
    owners, label = entry.owners, entry.point.label if entry.point else ""
    if label.startswith("#"):  # the Hydra launcher's label is the job's overrides
        found = {_key(cell): cell for cell in re.split(r" (?=[^\s=]+=|~)", label)[1:]}
        return [override for key, override in found.items() if key not in over]
    found = {_key(override): override for override in owners.run.record.overrides}
    if owners.run.record.search:  # or the file would start the search again
        sweep = ".".join([*[WRAPPER] * bool(re.search(rf"(?m)^\W?{WRAPPER}\W?:", owners.config_text)), "launch.sweep"])
        found = {key: text for key, text in found.items() if not key.startswith(sweep)} | {sweep: f"{sweep}=null"}
    in_file = {key: value for key, value in differing.items() if key not in found and not key.startswith("$")}
    for key, value in (in_file | entry.params).items():
        added = re.search(rf"\+\+?(?={re.escape(key)}[\"']?\s*[:=])", owners.config_text)
        typed = re.search(rf"(?i)(?<!\S){re.escape(key)}=({'|'.join(BOOLEAN_WORDS)})(?!\S)", label)
        is_as_typed = isinstance(value, str) and key.partition(".")[0] in (*META_KEYS, WRAPPER)
        text = value if is_as_typed else hydra_value(from_python(value, Location("")))
        found[key] = f"{added[0] if added else ''}{key}={typed[1] if typed and isinstance(value, bool) else text}"
    return [override for key, override in found.items() if key not in over and key not in ("name", f"{WRAPPER}.name")]


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
