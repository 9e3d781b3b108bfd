"""A Hydra app's command line: its flags, the overrides, and the settings of Hydra's that place its output."""

import re
from collections.abc import Iterator
from pathlib import Path

from expcompile.errors import UsageError, bad_input
from expcompile.hydra_app.detection import GROUP, PRIMARY
from expcompile.hydra_app.overrides import Change, hydra_quoted, parse_override
from expcompile.plan.launch.program import SweepVariables
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.hydra_content import HydraContent
from expcompile.yaml.nodes import find, undotted
from expcompile.yaml.words import Var, Word, word, words

# The last two sweep variables of a point. They say where it stands, and nothing about what it computes.
JOB_NUM, JOB_FOLDER = Var("point_hydra_num"), Var("point_hydra_folder")
_UNIT_DIR, _SWEEP_DIR = "${oc.env:EXPCOMPILE_UNIT_DIR}", "${oc.env:EXPCOMPILE_SWEEP_DIR}"

# Hydra must find RUN, or it would sweep again; the app must find MULTIRUN, as under Hydra's own launcher.
# Hydra sets `output_dir` between the two, which spoils the first key. Hydra 1.4 also reads this with no config at all.
ONE_JOB = (
    "++hydra.job.env_set={HYDRA_START:RUN,HYDRA_MODE:MULTIRUN}",
    'hydra.mode=\'${oc.select:hydra.job.env_set.HYDRA_START${oc.select:hydra.runtime.output_dir,""},'
    "${oc.select:hydra.job.env_set.HYDRA_MODE,RUN}}'",
)


def hydra_arguments(
    config: ResolvedConfig, sweep_variables: SweepVariables, processes: int, config_path: Path | None
) -> list[Word]:
    """With `launch.args`."""
    assert config.hydra
    hydra, launch = config.hydra, config.settings.launch
    flags = {"--config-path": word(str(hydra.app.config_dir))} if launch.config_dir else {}
    if launch.config_name:
        flags["--config-name"] = word(hydra.app.config_name or "")
    folder, group, name = _content_place(hydra, config_path)
    flags |= {**hydra.arguments.flags, "--config-dir": folder, **({"--config-name": word(name)} if hydra.whole else {})}
    is_point = any(swept.variable == JOB_NUM for swept in sweep_variables.values())
    last = [
        *hydra.arguments.after,
        # After any `+group=option`, since Hydra merges in that order and the file's values win.
        *(() if hydra.whole else words(f"+{group}={name}")),
        *_settings(config, hydra, processes, config_path, is_point),
    ]
    if not hydra.whole and group != GROUP:
        excluded = hydra.settings.get("job", {}).get("config", {}).get("override_dirname", {}).get("exclude_keys", [])
        listed = ",".join(map(hydra_quoted, [*excluded, group]))
        last.append(word(f"hydra.job.config.override_dirname.exclude_keys=[{listed}]"))
    overrides = (_override(change, sweep_variables, is_point or hydra.is_multirun) for change in hydra.changes)
    return hydra.arguments._replace(flags=flags, after=last).around(overrides)


def _content_place(hydra: HydraContent, path: Path | None) -> tuple[Word, str, str]:
    """The folder to search, and the content's group and name within it."""
    if path is None:
        return word(Var("EXPCOMPILE_UNIT_DIR"), "/conf"), GROUP, PRIMARY if hydra.whole else "run"
    group, name = path.parent.name, path.stem
    is_in_a_group = group and re.fullmatch(r"[\w-]+", group.replace(GROUP, "") + name, re.ASCII)
    if path.suffix != ".yaml" or not (hydra.whole or is_in_a_group):
        raise UsageError(
            f"Hydra cannot load {path}: it needs a .yaml file, named, like its folder, "
            "with letters, digits, `_` and `-`. Leave the path out to have one written."
        )
    return word(str(path.parents[not hydra.whole])), group, name


def _override(change: Change, sweep_variables: SweepVariables, is_multirun: bool) -> Word:
    """A multirun's are spelt as Hydra's sweeper spells them, since `override_dirname` is made of them."""
    if swept := change.value and sweep_variables.get(change.value.text or ""):
        quote = "'" if swept.is_text and not swept.is_word else ""
        return word(f"{change.prefix}{change.key}={quote}", swept.variable, quote)
    if is_multirun and "\\" not in change.text:
        parsed = parse_override(change.text)
        return word(f"{parsed.get_key_element()}={parsed.get_value_element_as_str()}")
    return word(change.text)


def given_setting(hydra: HydraContent, key: str) -> str | None:
    """The user's own value. A copy of a primary config often names a folder by the clock, which ranks cannot share."""
    nodes = [find(hydra.content, undotted(key)), *(change.value for change in hydra.overrides if change.key == key)]
    text = (nodes[-1].text or "") if nodes[-1] else None
    return None if hydra.whole and len(nodes) == 1 and "${now:" in (text or "") else text


def _settings(
    config: ResolvedConfig, hydra: HydraContent, processes: int, config_path: Path | None, is_point: bool
) -> Iterator[Word]:
    """One output folder for all ranks, where each would otherwise pick its own by the clock."""
    parent, name = (str(config_path.parent), f"{config_path.stem}_output") if config_path else (_UNIT_DIR, "hydra")
    wanted = {"hydra.run.dir": word(hydra_quoted(f"{parent}/{name}"))}
    has_params = bool(hydra.params) and not is_point
    if hydra.is_multirun and (hydra.sweeper != "basic" or has_params or "--multirun" in hydra.arguments.flags):
        if processes > 1:
            message = f"the app sweeps by itself, so each of its {processes} processes would run a sweep of its own"
            fix = "Use the Hydra launcher `expcompile`, which gives each of the sweeper's jobs these resources."
            raise bad_input("unsupported", message, config.at("launch.num_nodes", "launch.num_gpus"), fix)
        wanted = {"hydra.sweep.dir": wanted["hydra.run.dir"]}
    elif is_point or hydra.is_multirun:
        wanted = _job_settings(hydra, parent, name, is_point)
        yield from words(*ONE_JOB)
    elif hydra.unsure or (hydra.composed is None and not hydra.settings):  # its config may yet ask for a multirun
        wanted["hydra.sweep.dir"] = wanted["hydra.run.dir"]
    if processes > 1:
        wanted["hydra.output_subdir"] = word(hydra_quoted(".hydra/rank${oc.env:RANK,0}"))
    yield from (word(f"{key}=", *value) for key, value in wanted.items() if given_setting(hydra, key) is None)


def _job_settings(hydra: HydraContent, parent: str, name: str, is_point: bool) -> dict[str, Word]:
    """What Hydra's launcher gives each job of a multirun."""
    folder, subfolder = word(hydra_quoted(parent)), word(hydra_quoted(name))
    if is_point and parent == _UNIT_DIR:
        folder, subfolder = word(f"'{_SWEEP_DIR}/points'"), word("'", JOB_FOLDER, "/hydra'")
    number = JOB_NUM if is_point else "0"
    wanted = {"hydra.job.num": word(number), "hydra.job.id": word(number), "hydra.sweep.dir": folder}
    if given_setting(hydra, "hydra.sweep.dir") is None:
        wanted["hydra.sweep.subdir"] = subfolder
    return {**wanted, "hydra.run.dir": word("'${hydra.sweep.dir}/${hydra.sweep.subdir}'")}
