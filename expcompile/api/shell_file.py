"""Shell files that are cut into blocks. `run` and `script` take one in place of an experiment file."""

import os
import re
from collections.abc import Sequence

from expcompile.api.experiment import Experiment
from expcompile.yaml.files import read_bytes


def is_shell_file(path: str) -> bool:
    if path.endswith((".sh", ".bash")):
        return True
    if path.endswith((".yaml", ".yml", ".json")) or not os.path.isfile(path):
        return False
    return bool(re.search(rb"(?m)^\s*#{5}\s*main\b", read_bytes(path)))


def load_blocks(
    text: str,
    file: str,
    overrides: Sequence[str] = (),
    site: str | None = None,
    templates: str | None = None,
    force: bool = False,
    resume: bool | str = False,
    forget: Sequence[str] = (),
) -> Experiment:
    """`text`, compiled as if it were saved at `file`. The other arguments are those of `load`."""
    from expcompile.script.helpers import blocks_function_names
    from expcompile.shell_sweep.planner import plan_shell_file, shell_document, with_fingerprint_of

    document, taken = shell_document(file, site), blocks_function_names()
    plan, resumes = plan_shell_file(text, document, overrides, taken), None
    if resume:
        from expcompile.runs.resume_plan import Resume, earlier_run, in_its_folder, layered, own_overrides

        resumes = Resume(run := earlier_run(resume, plan.config.document, lambda: plan))
        folder, overrides = in_its_folder(run, document).cwd, layered(own_overrides(run, forget), overrides)
        plan = plan_shell_file(text, document._replace(cwd=folder, folder=folder), overrides, taken)
        plan = with_fingerprint_of(run, plan)
    experiment = Experiment(plan._replace(force=force), templates)
    experiment.resumes = resumes
    return experiment
