"""What differs between two runs."""

import difflib

from expcompile.diagnosis.logs import tail
from expcompile.runs.folder import RunFolder
from expcompile.settings.secrets import is_surely_secret

_CONFIG_BYTES = 2 * 1024 * 1024


def unified_diff(old: RunFolder, new: RunFolder) -> str:
    sides = [_config_lines(run) for run in (old, new)]
    return "\n".join(difflib.unified_diff(sides[0], sides[1], old.id, new.id, lineterm=""))


def _config_lines(run: RunFolder) -> list[str]:
    """The file as it was given, then all else that the record knows to decide what ran."""
    record = run.record
    added = [f"override: {override}" for override in record.overrides]
    added += [f"site: {record.site}", f"workdir: {record.workdir}"]
    for name, value in sorted(record.env_read.items()):
        shown = " is not set" if value is None else " is hidden" if is_surely_secret(name, value) else f"={value}"
        added.append(f"variable: {name}{shown}")
    added += [f"variable: {name} has the digest {digest}" for name, digest in sorted(record.variables.items())]
    if git := record.git:
        added.append(f"commit: {git.commit}" + " with changes" * git.dirty)
    added += dict.fromkeys(f"digest of the code: {one.digest}" for one in record.code_versions if one.digest)
    added += [f"digest of the app's config: {digest}" for digest in sorted({*record.format_1_configs.values()})[:5]]
    return [*tail(f"{run.folder}/config.yaml", _CONFIG_BYTES).splitlines(), *(f"# {line}" for line in added)]
