"""Every error that a user can meet, with its exit code."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple


class Location(NamedTuple):
    """Where a value came from. Line 0 means no line, as for an override."""

    file: str
    line: int = 0
    column: int = 0
    source: str = ""  # the text of that line
    width: int = 1
    origin: Literal["file", "site", "override", "default"] = "file"

    def __str__(self) -> str:
        return ":".join([self.file, *(str(n) for n in (self.line, self.column) if n)])


class Problem(NamedTuple):
    """One finding about an input, with a stable code and a fix."""

    code: str
    message: str
    at: Location | None = None
    fix: str = ""
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        at = self.at
        lines = [f"{at or 'expcompile'}: {self.severity}: {self.message}"]
        if at and at.line and at.source.strip():
            start = max(0, at.column - 80)
            shown = at.source[start : start + 160].replace("\t", " ")
            lines.append(f"{at.line:5} | {shown}")
            if at.column:
                indent = at.column - 1 - start
                lines.append(f"      | {' ' * indent}{'^' * max(1, min(at.width, len(shown) - indent))}")
        if self.fix:
            lines.append(self.fix)
        return "\n".join(lines)

    def named(self) -> str:
        """With its code, by which the check can be turned off."""
        first, newline, rest = self.message.partition("\n")
        return str(self._replace(message=f"{first} [{self.code}]{newline}{rest}"))

    def as_json(self) -> dict[str, Any]:
        at = self.at or Location("")
        place = {"file": at.file or None, "line": at.line or None, "column": at.column or None}
        return {
            "code": self.code,
            "severity": self.severity,
            **place,
            "message": self.message,
            "fix": self.fix,
        }


def warning(code: str, message: str, at: Location | None = None, fix: str = "") -> Problem:
    return Problem(code, message, at, fix, "warning")


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A sentence that names the nearest choices, or `otherwise` when none is near."""
    import difflib
    import itertools

    by_lower_case = {choice.lower(): choice for choice in itertools.islice(choices, 5000)}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=3, cutoff=0.7)
    if not near:
        return otherwise
    scores = [difflib.SequenceMatcher(None, word.lower(), match).ratio() for match in near]
    best = [match for match, score in zip(near, scores, strict=True) if score > scores[0] - 0.05]
    return f"Did you mean {' or '.join(f'`{by_lower_case[match]}`' for match in best)}?"


class ExpcompileError(Exception):
    """The base of every error of ours."""

    exit_code = 2


class UsageError(ExpcompileError):
    """A call that cannot be carried out as it was made."""


class ConfigError(ExpcompileError):
    """A bad input file. `problems` holds everything that was found."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class PreflightError(ConfigError):
    """Something that the job needs is missing."""

    exit_code = 3

    def __str__(self) -> str:
        return "\n".join(problem.named() for problem in self.problems)


class JobFailedError(ExpcompileError):
    """The job failed, timed out or was cancelled."""

    exit_code = 1


class NotStartedError(JobFailedError):
    """A job was still in the queue when the time to wait for it ran out."""

    def __init__(self, job: str, state: str) -> None:
        super().__init__(f"job {job} is still {state}.")
        self.job, self.state = job, state


class SlurmError(ExpcompileError):
    """Slurm refused a request."""

    exit_code = 4


class SlurmUnreachableError(SlurmError):
    """Slurm gave no answer, so a request may or may not have been carried out."""


class OverLimitError(ConfigError, SlurmError):
    """The cluster would refuse the request."""

    exit_code = SlurmError.exit_code


class HostUnreachableError(ExpcompileError):
    """ssh gave no link to a host, or lost it."""

    exit_code = SlurmError.exit_code


def bad_input(code: str, message: str, at: Location | None = None, fix: str = "") -> ConfigError:
    return ConfigError(Problem(code, message, at, fix))


def missing_extra(command: str, needs: str) -> UsageError:
    """Each command that needs more than the base has an extra of its own name."""
    fix = f'In a clone of expcompile, run: pip install ".[{command}]"'
    return UsageError(f"`expcompile {command}` needs {needs}, which is not installed.\n{fix}")
