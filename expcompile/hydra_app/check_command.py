"""The command that asks a Hydra app for its config, as advice to paste."""

from expcompile.errors import Problem
from expcompile.phrases import path_to_paste
from expcompile.settings.experiment_file import Assignment, Document

CHECK_APP = "`expcompile check --app`"


def check_app_command(document: Document, is_sweep: bool = False) -> str:
    import shlex

    if document.file.startswith("<"):
        return "`check --app` on a saved file"
    is_sweep = is_sweep or any(isinstance(override, Assignment) for override in document.content_overrides)
    options = [*["-m"] * bool(is_sweep and document.overrides), *(["--site", document.site] if document.site else [])]
    words = ["expcompile check --app", path_to_paste(document.file), *map(shlex.quote, (*document.overrides, *options))]
    return f"`{' '.join(words)}`"


def with_whole_command(problem: Problem, document: Document) -> Problem:
    """Composing does not know the file."""
    return problem._replace(fix=problem.fix.replace(CHECK_APP, check_app_command(document)))
