"""A shell file that is cut into blocks, compiled into a sweep for one machine."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from expcompile.errors import Location, UsageError, bad_input
from expcompile.plan.plan import JobScript, Plan
from expcompile.resolve.config import resolve
from expcompile.script.helpers import blocks_function_names
from expcompile.script.record import equivalent_file, plan_record
from expcompile.script.scripts import blocks_script, dispatcher_file
from expcompile.settings import experiment_file
from expcompile.shell_sweep.blocks import parse_blocks
from expcompile.shell_sweep.loops import plan_loops
from expcompile.snapshot.permissions import closed_bits
from expcompile.yaml.references import escape

if TYPE_CHECKING:
    from expcompile.runs.folder import RunFolder
    from expcompile.runs.resume_plan import Resume

_DEFINITION = re.compile(r"(?m)^[ \t]*(?:function\s+(\w+)|(\w+)\s*\(\))")
_SETTABLE = re.compile(r"name|launch\.(local(\..+)?|num_gpus|device|workdir|output_dir|snapshot|sweep\.max_parallel)")


def block_script_files(text: str, file: str, overrides: Sequence[str] = ()) -> dict[str, str]:
    """`script.sh` and `gpu_utility.sh` for `text`, as if it were saved at `file`."""
    return ShellSweep(text, file, overrides).script_files()


class ShellSweep:
    """The passes are found as the loops run, so the script lists them in the run folder itself."""

    def __init__(
        self,
        text: str,
        file: str,
        overrides: Sequence[str] = (),
        site: str | None = None,
        templates: str | None = None,
        cwd: Path | None = None,
    ) -> None:
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        blocks = parse_blocks(text, file)
        _check_syntax(text, file)
        self.loops = plan_loops(blocks, lambda code: not _syntax_error(code))
        self.text, self.file, self.site, self.templates = text, file, site, templates
        _check_names(text, file)
        for override in overrides:
            if not _SETTABLE.fullmatch(key := override.partition("=")[0].lstrip("+~")):
                fix = "It takes `name`, and `local.*`, `num_gpus`, `device`, `workdir`, `output_dir`, `snapshot` and "
                fix += "`sweep.max_parallel` under `launch`."
                at = experiment_file.override_location(override)
                raise bad_input("bad-override", f"a shell file has no setting `{key}`", at, fix)
        meta = {"name": escape(Path(file).stem), "launch": {"command": ["bash", escape(os.path.abspath(file))]}}
        found = experiment_file.from_mapping(meta)._replace(site=site, cwd=cwd or Path.cwd(), folder=cwd or Path.cwd())
        experiment = resolve(found.with_overrides(overrides))
        self.plan = Plan("sweep", experiment, [], [], None, remembered={"pass_fingerprint": self.loops.fingerprint})
        record = plan_record(self.plan, [JobScript("submit.sh", [], {}, 0)])
        closed = closed_bits([file], experiment.output_dir) or record.closed
        self.record = record._replace(source=os.path.abspath(file), closed=closed)

    def script(self, dispatcher_beside: bool = False, copy: str | None = None) -> str:
        """With `copy`, the passes run the code of that snapshot."""
        return blocks_script(self.plan, self.loops, self.record, self.templates, dispatcher_beside, copy)

    def script_files(self) -> dict[str, str]:
        return {"script.sh": self.script(dispatcher_beside=True), **dispatcher_file(self.templates)}

    def start(
        self, resume: bool | str = False, force: bool = False, attached: bool = False, forget: Sequence[str] = ()
    ) -> RunFolder:
        """Starts it on this machine. `resume` names an earlier run, whose finished passes are skipped."""
        from expcompile.runs.resume_plan import Resume, earlier_run, in_its_folder, layered, own_overrides

        if not resume:
            return self._start(None, force, attached)
        found = self.plan.config.document._replace(file=self.file)
        run = earlier_run(resume, found, lambda: self.plan)
        overrides, cwd = layered(own_overrides(run, forget), found.overrides), in_its_folder(run, found).cwd
        again = ShellSweep(self.text, self.file, overrides, self.site, self.templates, cwd)
        return again._start(Resume(run), force, attached)

    def _start(self, resume: Resume | None, force: bool, attached: bool) -> RunFolder:
        from expcompile.runs import submission
        from expcompile.runs.folder import TABLE
        from expcompile.schedulers import StartOptions, scheduler_named
        from expcompile.snapshot import store
        from expcompile.snapshot.shell_code import in_snapshot

        settings = equivalent_file(self.plan, with_content=False)
        plan = store.for_run(self.plan)._replace(force=force)
        script = in_snapshot(self.script(copy=plan.snapshot.copy), ()) if plan.snapshot else self.script()
        files: dict[str, str | bytes] = {"submit.sh": script, "config.yaml": settings, TABLE: ""}
        compiled = submission.CompiledRun(plan, files, self.record)
        return submission.start(compiled, scheduler_named("local"), StartOptions(_say, attached=attached), resume)


def _say(message: str) -> None:
    print(f"expcompile: {message}", file=sys.stderr)


def _syntax_error(code: str) -> str:
    command = ["bash", "-n", *(["-O", "extglob"] if re.search(r"[?*+@!]\(", code) else [])]
    try:
        done = subprocess.run(command, input=os.fsencode(code), capture_output=True, env={**os.environ, "LC_ALL": "C"})
    except FileNotFoundError:
        raise UsageError("bash is not on the PATH") from None
    # An unended here-document is only a warning to bash, but it would swallow the rest of the script.
    return os.fsdecode(done.stderr) if done.returncode or b"here-document" in done.stderr else ""


def _check_syntax(text: str, file: str) -> None:
    """The markers are comments, so bash's line numbers are the file's."""
    if error := _syntax_error(text + "\n"):
        lines = text.removesuffix("\n").split("\n")
        found = re.search(r"line (\d+): (?:warning: )?(.*)", error)
        number = min(int(found[1]), len(lines)) if found else 1
        message = f"bash cannot read this file: {found[2] if found else error.strip()}"
        at = Location(file, number, 0, lines[number - 1])
        raise bad_input("bad-blocks", message, at, "Each loop needs its `done`, and each quote its end.")


def _check_names(text: str, file: str) -> None:
    """The blocks share a shell with our functions. A `fail` of the user's does no harm."""
    taken = blocks_function_names() - {"fail"}
    for number, line in enumerate(text.split("\n"), 1):
        if (found := _DEFINITION.match(line)) and (name := found[1] or found[2]) in taken:
            at = Location(file, number, line.index(name) + 1, line, len(name))
            raise bad_input(
                "bad-blocks", f"the compiled script has a function `{name}` of its own", at, "Rename yours."
            )
