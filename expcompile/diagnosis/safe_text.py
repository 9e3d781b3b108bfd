"""A log's words, for showing outside the run folder. The log itself stays as the program wrote it."""

import os
import re
from functools import lru_cache

from expcompile.diagnosis.logs import TAIL_BYTES, tail
from expcompile.files import read_text
from expcompile.runs.folder import RECORD, STARTED, RunFolder
from expcompile.settings.secrets import after_secret_keys, hide_secrets, is_private, is_secret

# The job's secrets need not be in this shell's environment. `loss_per_token=0.123456` is none.
_SECRET = (
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|eyJ)(?=[\w.-]{0,200}[A-Z0-9])[\w.-]{16,}"
    r"|(?<=://)[^/:@\s]*:[^@/\s]+(?=@)|(?<=://hooks\.)\S+|(?<=/webhooks/)\S+|(?<=Bearer )[\w.~+/=-]{12,}"
    r"|(?i:(?<=token|ecret|sword|i_key|i-key|ature)|(?<=[?&]sig|[?&]key))(['\"]?(?:=|: )['\"]?| = ['\"])"
    r"(?=[\w.~+/%=-]{0,200}\d)(?!-?\d+\.\d+(?:e[-+]\d+)?\b)[\w.~+/%=-]{8,}"
)
_LONGEST_SECRET = 4096


def run_of(folder: str) -> RunFolder | None:
    above = (os.path.abspath(folder + "/.." * depth) for depth in range(5))
    found = next((up for up in above if os.path.exists(f"{up}/{RECORD}") or os.path.exists(f"{up}/{STARTED}")), None)
    return RunFolder.at(found) if found else None


@lru_cache(maxsize=4)  # each failed point of a sweep asks
def _used_as_secrets(given: str) -> list[str]:
    return [name for _, value in after_secret_keys(given) for name in re.findall(r"\$\{(?:oc\.env:)?(\w+)", value)]


def without_secrets(text: str, run: RunFolder | None) -> str:
    named = []
    if run:
        given = " ".join([read_text(f"{run.folder}/config.yaml") or "", *run.record.overrides])
        named = [*filter(is_secret, run.record.variables), *_used_as_secrets(given)]
    text = hide_secrets(text, {name for name in named if is_private(name, os.environ.get(name))})
    return re.sub(_SECRET, lambda found: f"{found[1] or ''}***", text)


def safe_tail(path: str, size: int = TAIL_BYTES) -> str:
    """More is read than is shown, since half of a secret could not be recognised."""
    text = tail(path, size + _LONGEST_SECRET)
    extra = min(max(0, len(text.encode()) - size), _LONGEST_SECRET)
    return text and without_secrets(text, run_of(os.path.dirname(path)))[extra:]
