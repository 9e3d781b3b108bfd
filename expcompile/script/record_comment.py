"""The comment at the end of a printed script. It holds the run's record and the experiment's settings, as JSON."""

import json
import re
from typing import Any

from expcompile.record import RunRecord, as_json

PREFIX = "# record: "
_PIECE = re.compile(r".{0,149}\S|.{1,150}")  # an editor would strip a space at the end of a line
_CONFIG = r"(?ms)^ *print_config\(\) \{\n +cat <<'(\w+)'\n(.*?)^\1\n"


def record_comment(record: RunRecord, settings: str, config_follows: bool = False) -> str:
    """With `config_follows`, the settings lack the content, which the script holds already."""
    scripts = [script._replace(options={}) for script in record.scripts]  # its `#SBATCH` lines are these
    data = as_json(record._replace(scripts=scripts), brief=True)
    text = json.dumps({**data, "meta" if config_follows else "yaml": settings}, separators=(",", ":"))
    return "\n".join(PREFIX + piece for piece in _PIECE.findall(text))


def read_record_comment(script: str) -> tuple[dict[str, Any], str]:
    """The record, and an experiment file that compiles to the script. Raises ValueError if either is damaged."""
    comments = re.findall(rf"(?m)^\n((?:{PREFIX}.*\n?)+)", script)
    try:
        record = json.loads("".join(line.removeprefix(PREFIX) for line in comments[-1].split("\n")))
        record["scripts"][0]["options"] = _options(script)
        settings = record.pop("yaml") if "yaml" in record else record.pop("meta") + re.findall(_CONFIG, script)[0][1]
        return record, settings
    except (LookupError, TypeError, AttributeError):
        raise ValueError("the script has no whole record") from None


def _options(script: str) -> dict[str, str | bool]:
    import shlex

    header = re.match(r"(#.*\n|\s)*", script)
    words = re.findall(r'(?m)^#SBATCH --([\w-]+(?:="(?:\\.|[^"\\])*"|=[^\s"\'\\]+)?)', header[0] if header else "")
    pairs = (shlex.split(word)[0].partition("=") for word in words)
    return {option: value if equals else True for option, equals, value in pairs if option != "array"}
