"""All that knows of run folders of format 1: their record, their fingerprints and their saved scripts.

A fingerprint was a hash of Python's `repr` of a command. It is worked out again from today's values. If it is in the
folder, that work had exactly these values. The names and spellings here are part of the format, so they never change.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from expcompile.files import read_text
from expcompile.record import RECORD_FORMAT
from expcompile.runs.folder import TABLE, RunFolder, read_status
from expcompile.settings.secrets import is_secret
from expcompile.yaml import words
from expcompile.yaml.nodes import to_python
from expcompile.yaml.words import Word, expanded, filled, literal, variables, word
from expcompile.yaml.writer import to_template

if TYPE_CHECKING:
    from expcompile.plan.launch.launch_plan import LaunchPlan
    from expcompile.plan.plan import Plan
    from expcompile.plan.tasks import Task

_BLOCKS = (
    r"(?ms)^pass_fingerprint=(\w+)$.*?^##### setup\n(.*?)\n##### loop\n(.*?)\ndispatch_pass user_pass"
    r".*?^##### main\n(.*?)\n\ndone\n}\n\n# ---- "
)

Var = namedtuple("Var", "name default dashed")
Program = namedtuple("Program", "target arguments is_python")
_UNIT_DIR = words.Var("EXPCOMPILE_UNIT_DIR")
_OF_THE_JOB = re.compile(r"(SLURMD?|EXPCOMPILE|MASTER)_.*|TMPDIR|HOSTNAME")
_CLAIM = """\
claim_run=$1 claim_attempt=$3 claimed=''
claim_task() { # FOLDER: the first job to come for it does the work. A claim covers the tasks within it.
    local PATH=$first_path mine=$1/claim/${batch_job:-$HOSTNAME:$$}
    [[ -f $claim_run/record.json ]] || fail 2 "the run folder $claim_run has been moved or deleted"
    [[ -d $1 ]] || mkdir -p "$1" || fail 1 "cannot make $1"
    [[ -z $claimed ]] || return 0
    grep -qsx state=COMPLETED "$1/status.txt" && exit 0
    [[ ! -e $claim_run/attempts/$claim_attempt && ! -e $claim_run/cancelled ]] || exit 1
    mkdir "$1/claim" 2>/dev/null && [[ ! -e $1/status.txt ]] || [[ ! -d $1/claim || -e $mine ]] || exit 1
    : >>"$mine" || fail 1 "cannot write $1/claim"
    exec {claimed}<"$1/claim"
}

"""


def migrated(old: dict[str, Any], folder: str) -> dict[str, Any]:
    """A record as today's JSON. It is saved that way at the run's next retry or resume."""
    attempts, rows = [], (read_text(f"{folder}/{TABLE}") or "") if old["kind"] == "pipeline" else ""
    for attempt in old["attempts"]:
        jobs = [job | {"script": job["part"]} for job in attempt["jobs"]]
        attempt |= {"jobs": jobs, "by_hand": "starting" not in attempt, "pid": None if jobs else attempt.get("pid")}
        attempts.append(attempt | {"compiled_as": attempt.get("compiled_as") and _compiled(attempt["compiled_as"])})
    if any(attempt["compiled_as"] for attempt in attempts):
        attempts[-1]["task_count"] = 1  # a resume may have left out points whose folders are still there
    started = [f"stages/{path.name}" for path in sorted(Path(folder).glob("stages/*"))] if rows else []
    order = list(dict.fromkeys([*re.findall(r"(?m)^stages/[^/\t]+", rows), *started]))
    # Only the first stage's number shows that `--from` was given, unless `when` may have left the others out.
    first = re.match(r"stages/([^/\t]+)\S*\tstage_(?!1_)", rows)
    is_chosen = first and "when" not in (read_text(f"{folder}/config.yaml") or "")
    return _compiled(old) | {
        "attempts": attempts,
        "stages": {stage: order[:index] for index, stage in enumerate(order)},
        "from_stage": first[1] if first and is_chosen else None,
    }


def _compiled(old: dict[str, Any]) -> dict[str, Any]:
    parts = old["parts"]
    return old | {
        "format": RECORD_FORMAT,
        "scripts": [p | {"file": p["script"], "launch_ids": p["steps"], "calls_srun": p["srun"]} for p in parts],
        "fingerprint": parts[0]["fingerprint"],
        "pass_fingerprint": "" if parts[0]["steps"] else "unknown",
        "format_1_scripts": True,
        "format_1_configs": old.get("composed"),
    }


def with_claim(script: str) -> str:
    """A saved script does not claim its work, so two jobs for one task would both run it."""
    return re.sub(
        r"(?m)^begin_unit\(\) \{.*\n", lambda line: f'{_CLAIM}{line[0]}    claim_task "$1"\n', script, count=1
    )


def with_stored_fingerprints(plan: Plan, run: RunFolder) -> Plan:
    """Work that was started with today's values keeps the fingerprint that its status has."""
    record, stored = run.record, {task.folder: task.fingerprint for task in run.tasks()}
    known = record.format_1_fingerprints
    if record.format_1_scripts:
        old = {name: getattr(record, name) for name in ("workdir", "env_read", "created")}
        old |= {"composed": record.format_1_configs, "file": read_text(f"{run.folder}/config.yaml")}
        known = stored_fingerprints(plan.launch_plans, old, plan.config.program.workdir, plan.tasks)

    def kept(folder: str, fingerprint: str) -> str:
        was = stored.get(folder) or read_status(f"{run.folder}/{folder}").fingerprint
        return was if fingerprint in known.get(was, "").split() else fingerprint

    folders = {task.launch_id: task.folder for task in plan.tasks}
    steps = [step._replace(fingerprint=kept(folders.get(step.id, ""), step.fingerprint)) for step in plan.launch_plans]
    tasks = [task._replace(fingerprint=kept(task.folder, task.fingerprint)) for task in plan.tasks]
    return plan._replace(launch_plans=steps, tasks=tasks, remembered=plan.remembered | {"format_1_fingerprints": known})


def stored_blocks(run: RunFolder) -> tuple[str, ...]:
    """A shell sweep's fingerprint, which left out what its loops assign, and its setup, loop and main blocks."""
    found = re.search(_BLOCKS, read_text(f"{run.folder}/submit.sh") or "")
    return found.groups() if found else ()


def stored_fingerprints(
    steps: list[LaunchPlan], record: Mapping[str, Any], workdir: Word, tasks: Iterable[Task] = ()
) -> dict[str, str]:
    """Today's fingerprints for each one that these steps would have in that run, whose project may have moved."""
    from expcompile.runs.format_1_spelling import respelt

    secrets = {name: value for name, value in record.get("env_read", {}).items() if value and is_secret(name)}
    swept = {id: task.params for id, task in {t.launch_id: t for t in tasks if not t.stage}.items()}
    today = {part.id: part for step in steps for part in (*step.upstream, step)}
    then = {id: respelt(part, swept.get(id, ()), record) for id, part in today.items()}
    moves = dict.fromkeys([("", ""), _differing_heads(expanded(workdir), record.get("workdir", ""))])
    found: dict[str, dict[str, None]] = {}
    for move, (spelt, known) in product(moves, [(today, secrets), (then, {})]):
        own = {id: _hash(_command(part, known), move) for id, part in spelt.items()}
        for step in steps:
            fingerprint = composed = ""
            parts = [spelt[part.id] for part in (*step.upstream, step)]
            for part in parts:
                config = part.config.hydra and part.config.hydra.composed
                app = _hash((to_python(config),), move) if config else ""
                if part.stage:
                    read = _variables(part, known, today[part.id])
                    fingerprint = _hash((fingerprint, own[part.id], part.stage.workers, read), move)
                    composed = _hash((composed, app), move) if app else composed
                else:
                    fingerprint, composed = own[part.id], app
            # That digest left out the overrides in `launch.args`. The config that the app saved is compared later.
            apps = filter(None, (part.config.hydra for part in parts))
            is_comparable = composed and all(len(app.overrides) == len(app.changes) for app in apps)
            if not is_comparable or record.get("composed", {}).get(fingerprint, composed) == composed:
                found.setdefault(fingerprint, {})[step.fingerprint] = None
    return {fingerprint: " ".join(now) for fingerprint, now in found.items()}


def _differing_heads(now: str, then: str) -> tuple[str, str]:
    while now != then and os.path.basename(now) == os.path.basename(then) != "":
        now, then = os.path.dirname(now), os.path.dirname(then)
    return ("", "") if now == then else (f"{now.rstrip('/')}/", f"{then.rstrip('/')}/")


def _hash(values: tuple[object, ...], move: tuple[str, str]) -> str:
    text = ascii(values).replace(*(ascii(folder)[1:-1] for folder in move))  # type: ignore[arg-type]
    return hashlib.blake2s(text.encode(), digest_size=6).hexdigest()


def _variables(step: LaunchPlan, secrets: Mapping[str, str], today: LaunchPlan) -> dict[str, str | None]:
    now, then = ({*variables([*one.config.flags, *one.config.settings.launch.args])} for one in (today, step))
    names = {*variables(step.launch.command)} - (now - then) | then | {*step.config.variables}
    names -= secrets.keys()
    return {name: os.environ.get(name) for name in sorted(names) if not _OF_THE_JOB.fullmatch(name)}


def _command(step: LaunchPlan, secrets: Mapping[str, str]) -> tuple[object, ...]:
    def stored(value: Word | None) -> tuple[object, ...] | None:
        if value is None:
            return None
        parts = filled(value, secrets)
        return tuple(Var(p.name, stored(p.default), p.dashed) if isinstance(p, words.Var) else p for p in parts)

    experiment = step.config
    launch, found, hydra = experiment.settings.launch, experiment.program, experiment.hydra
    target = [found.script] if found.script else words.words("-m", launch.module) if launch.module else launch.command
    arguments, config = list(experiment.flags), None
    if found.style in ("file", "hydra"):
        holes = {name: word(*'"' * s.is_text, s.variable, *'"' * s.is_text) for name, s in step.sweep_variables.items()}
        config = word(
            "# @package _global_\n" * bool(hydra and not hydra.whole),
            *to_template(experiment.with_references or experiment.content, holes),
        )
        flag, path = launch.config_flag, word(_UNIT_DIR, "/hydra_config.yaml")
        arguments = [word(flag, *path)] if flag.endswith("=") or not flag else [word(flag), path]
    arguments = [*(_hydra_arguments(step) if hydra else arguments), *launch.args]
    return (
        Program(list(map(stored, target)), list(map(stored, arguments)), not launch.command),
        stored(config),
        step.layout.processes,
        {name: stored(value) for name, value in experiment.settings.env.vars.items()},
        tuple(map(stored, launch.launcher_args)),
        stored(step.container.image if step.container else None),
    )


def _hydra_arguments(step: LaunchPlan) -> Iterator[Word]:
    launch, hydra = step.config.settings.launch, step.config.hydra
    assert hydra
    if launch.config_dir and hydra.app.config_dir:
        yield from words.words("--config-path", Path(hydra.app.config_dir))
    if launch.config_name and not hydra.whole:
        yield from words.words("--config-name", hydra.app.config_name)
    yield from (word("--config-dir"), word(_UNIT_DIR, "/conf"))
    yield from words.words("--config-name", "expcompile_run") if hydra.whole else words.words("+expcompile=run")
    # The experiment's name reached the app through the content alone.
    in_content = () if step.config.document.wrapped else step.config.content.only("name", "description").entries
    changes = [change for change in hydra.changes if change.key not in in_content]
    given = {change.key for change in changes} | {(literal(a) or "").partition("=")[0] for a in launch.args}
    if "hydra.run.dir" not in given:
        yield word("hydra.run.dir='${oc.env:EXPCOMPILE_UNIT_DIR}/hydra'")
    if "hydra.output_subdir" not in given and step.layout.processes > 1:
        yield word("hydra.output_subdir='.hydra/rank${oc.env:RANK,0}'")
    for change in changes:
        slot = step.sweep_variables.get(change.value.text or "") if change.value else None
        quote = "'" if slot and slot.is_text else ""
        yield word(f"{change.prefix}{change.key}={quote}", slot.variable, quote) if slot else word(change.text)
