"""Generated apps, files and overrides: an app gets what plain Hydra gives it, or there is a refusal.

EXPCOMPILE_TEST_HYDRA_CASES is the number of cases, or a range of seeds such as 500-900.
"""

import json
import os
import random
import re
import shutil
from collections import Counter
from typing import NamedTuple

import pytest
from hydra_app.in_process import APP, AppFailed, compiled, plain
from omegaconf import OmegaConf

import expcompile
from expcompile.errors import ConfigError

pytestmark = pytest.mark.hydra

FIRST, _, LAST = os.environ.get("EXPCOMPILE_TEST_HYDRA_CASES", "8").rpartition("-")
SEEDS = [*range(int(FIRST or 0), int(LAST)), *([] if FIRST else [459])]  # 459 is a multirun of one job
# What Hydra accepts and expcompile may still refuse.
REFUSALS = {"overruled-group", "bad-sweep"}

# Each as it is written in YAML and in an override.
NUMBERS = ["1", "2", "-3", "0.5", "1e-3", "2.5e-07", "1e5", "1_000", "0.10"]
WORDS = ["adam", "a-b", "/data/x", "v1.2", "s3://b/k"]
OTHERS = [
    "true",
    "false",
    "null",
    "[1,2]",
    "[]",
    "[a,[b]]",
    "'1'",
    "'true'",
    "'a b'",
    "'x=1,y'",
    "'é#'",
    "''",
    "${seed}",
]
SCHEMA = """
from dataclasses import dataclass, field
from typing import Any
from hydra.core.config_store import ConfigStore

@dataclass
class Base:
    {name}

@dataclass
class Schema(Base):
    lr: float = 0.25
    seed: int = 0
{fields}
ConfigStore.instance().store(name="schema", node=Schema)
"""


class Case(NamedTuple):
    files: dict[str, str]
    choices: dict[str, str]  # the experiment file's defaults list
    values: dict[str, str]  # its values, by dotted key
    is_whole: bool  # it replaces the app's primary config
    arguments: list[str]
    overrides: list[str]
    multirun: bool


def nested(values):
    tree = {}
    for key, text in values.items():
        *parents, last = key.split(".")
        section = tree
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = OmegaConf.to_container(OmegaConf.create(f"v: {text}"))["v"]
    return tree


def config(defaults, values, is_global=False):
    body = {**({"defaults": defaults} if defaults else {}), **nested(values)}
    return "# @package _global_\n" * is_global + json.dumps(body, ensure_ascii=False) + "\n"


def generate(seed):
    pick = random.Random(seed)

    def maybe(chance=0.5):
        return pick.random() < chance

    def some(items, most):
        return pick.sample(items, pick.randint(0, min(most, len(items))))

    def value(key):
        if key in ("lr", "seed", "trial"):
            return pick.choice(NUMBERS if key == "lr" else ["1", "2", "7"])
        return pick.choice(WORDS[:2] if key == "name" else pick.choice([NUMBERS, WORDS, OTHERS]))

    def values(keys):
        return {key: value(key) for key in keys}

    # The app
    models = pick.choice([["model"], ["model"], ["model@net"], ["model@teacher", "model@student"]])
    packages = [name.rpartition("@")[2] for name in models]
    defaults = [{name: pick.choice("ab") if maybe(0.9) else "???"} for name in models]
    files = {}
    for option in "abc":
        inner = [{"norm": pick.choice("ab")}, "_self_"] if maybe(0.7) else []
        own = values(["depth", *some(["width"], 1)]) | ({"_target_": f"net.{option}"} if seed % 3 == 0 else {})
        files[f"conf/model/{option}.yaml"] = config(inner, own)
        for group in ("model/norm", "optim", "logger"):
            files[f"conf/{group}/{option}.yaml"] = config([], {"kind": option} | values(some(["rate"], 1)))
    if maybe():
        defaults.append({"optim": "a"})
    elif maybe(0.8):
        files["conf/base.yaml"] = config([{"optim": "a"}, "_self_"], values(["tag"]))
        defaults.append("base")
    defaults += [{group: None} for group in ("logger", "experiment") if maybe(0.4)]
    defaults.insert(pick.choice([0, len(defaults)]), "_self_")
    keys = ["lr", "seed", "tag", "data.path", "data.size", "optim.kind", *(f"{p}.depth" for p in packages)]
    hydra = {"hydra.sweeper.params.trial": "'1,2'"}
    for option in "abc":
        changed = [{f"override /{models[0]}": pick.choice("abc")}] if maybe(0.4) else []
        added = [{"/logger": "c"}] if {"logger": None} not in defaults and maybe(0.3) else []
        own = values(some(keys, 3)) | (hydra if maybe(0.25) else {})
        files[f"conf/experiment/{option}.yaml"] = config(added + changed, own, is_global=True)
    has_name, is_structured = maybe(0.4), maybe(0.2)
    own = values(["lr", "seed", "trial", "tag", "data.path", "data.size", *["name"] * (has_name and not is_structured)])
    own |= {"unread": "'???'"} if maybe(0.2) else {}
    own |= {"hydra.mode": "MULTIRUN", **(hydra if maybe() else {})} if maybe(0.1) else {}
    set_up = ""
    if is_structured:
        loose = [*packages, "optim", "logger", "tag", "data", "trial", "unread", "new"]
        fields = "".join(f"    {key}: Any = None\n" for key in loose)
        files["schema.py"] = SCHEMA.format(name="name: str = 'base'" if has_name else "pass", fields=fields)
        set_up = "import schema" if maybe() else files.pop("schema.py")
        defaults.insert(0, "schema")
    files |= {"conf/config.yaml": config(defaults, own), "app.py": APP.format(set_up=set_up)}

    # The experiment file, and the command line
    groups = [*models, *models, "model", "optim", "logger", "experiment", "experiment"]
    groups += ["model/norm"] if models == ["model"] else []
    choices = {group: pick.choice("abc") for group in some(groups, 2)} if maybe() else {}
    written = values(some([*keys, "new", *["name"] * has_name], 3))
    written |= {f"{packages[0]}._target_": "net.own"} if maybe(0.05) else {}
    if is_whole := maybe(0.15):
        files["conf/mine.yaml"], choices, written = config(defaults, own | written), {}, {}
    multirun, overrides = maybe(0.35), {}
    for group in some(groups, 2):
        is_listed = any(group in entry for entry in defaults if isinstance(entry, dict)) or group in choices
        prefix = "+" if group in ("logger", "experiment") and not is_listed else "~" if maybe(0.1) else ""
        options = pick.choice(["a,b", "c,a", "glob(*)"]) if multirun and maybe(0.4) else pick.choice("abc")
        overrides[group] = f"~{group}" if prefix == "~" else f"{prefix}{group}={options}"
    for key in some([*keys, "new", "data", *["name"] * has_name], 3):
        prefix = pick.choice(["+", "++"] if key == "new" else ["", "", "", "", "", "++", "~" * (key != "name")])
        text = pick.choice(["{size:5}", "null"]) if key == "data" else value(key)
        if multirun and key != "name" and sum("," in o or "(" in o for o in overrides.values()) < 2 and maybe(0.6):
            other = value(key)
            text = "range(1,3)" if maybe(0.2) else f"{text},{other}" if other != text else text
        overrides[key] = f"~{key}" if prefix == "~" else f"{prefix}{key}={text}"
    arguments = [f"{key}={value(key)}" for key in some(["lr", "seed"], 1)] if maybe(0.3) else []
    # Plain Hydra is given the file's choices last, and the order of the overrides is the order of a sweep's axes.
    overrides |= {group: overrides.pop(group) for group in choices if group in overrides}
    return Case(files, choices, written, is_whole, arguments, list(overrides.values()), multirun)


def key_of(override):
    return override.partition("=")[0].lstrip("+~")


def by_hydra(case):
    """The jobs, with the experiment file as overrides: `group=option`, or `+group=option` if Hydra asks for that."""
    flags = ["--multirun"] * case.multirun + ["--config-name", "mine"] * case.is_whole
    typed = {key_of(override): override for override in case.overrides}
    values = [f"++{key}={text}" for key, text in case.values.items() if f"++{key}=" not in typed.get(key, "")]
    chosen = {group: typed.pop(group, f"{group}={option}") for group, option in case.choices.items()}
    arguments = [text for text in case.arguments if typed.get(key_of(text), "~").startswith("~")]
    failure = None
    for added in ([], *([group] for group in chosen), list(chosen))[: 2 ** len(chosen)]:
        choices = ["+" * (group in added) + text for group, text in chosen.items()]
        try:
            jobs = plain(*flags, *values, *arguments, *typed.values(), *choices)
        except AppFailed as error:
            if "Did you mean to override" in str(error):
                raise
            failure = failure or error
            continue
        return jobs
    raise failure


def by_expcompile(case):
    launch = {"script": "app.py", "num_gpus": 0, "args": case.arguments}
    if case.is_whole:
        content = json.loads(case.files["conf/mine.yaml"]) | {"launch": {**launch, "config_mode": "whole"}}
    else:
        defaults = [{group: option} for group, option in case.choices.items()]
        content = {**({"defaults": defaults} if defaults else {}), "launch": launch, **nested(case.values)}
    return expcompile.load("x.yaml", case.overrides, text=json.dumps(content), multirun=case.multirun)


def compare(case):
    """Names the outcome, and fails on a silent difference."""
    try:
        expected = by_hydra(case)
    except AppFailed:
        expected = None
    try:
        experiment = by_expcompile(case)
        got = compiled(experiment)
    except ConfigError as error:
        assert expected is None or error.problems[0].code in REFUSALS, error
        return "refused, as by Hydra" if expected is None else f"refused: {error.problems[0].code}"
    except AppFailed as error:
        # Only the app knows its structured configs.
        assert experiment.plan.config.hydra.composed is None, error
        return "refused by the app, as by Hydra" if expected is None else "refused by the app"
    assert expected is not None, "Hydra refuses this"

    assert [canonical(job["config"]) for job in got] == [canonical(job["config"]) for job in expected]
    assert len({job["folder"] for job in got}) == len(got)
    typed = {key_of(override) for override in (*case.overrides, *case.arguments, "trial")}
    for ours, theirs in zip(got, expected, strict=True):
        assert [ours[key] for key in ("mode", "num", "id")] == [theirs[key] for key in ("mode", "num", "id")]
        assert ours["dirname"] == ",".join(sorted(ours["task"])) or "${" in str(ours["task"])
        assert set(map(key_of, ours["task"])) == set(map(key_of, theirs["task"])) & typed
        if not (case.choices or case.values or case.arguments):
            # Hydra's sweeper escapes what expcompile puts in quotes.
            assert re.sub(r"['\\]", "", ours["dirname"]) == re.sub(r"['\\]", "", theirs["dirname"])
    if experiment.plan.config.hydra.composed:
        shown = OmegaConf.to_container(OmegaConf.create(experiment.hydra_config(compose=True)))
        assert canonical(shown) == canonical(got[0]["config"])
    return "equal, as a sweep" if len(got) > 1 else "equal"


def canonical(tree):
    """Keeps 1, 1.0 and true apart."""
    return json.dumps(tree, sort_keys=True)


def test_an_app_gets_what_plain_hydra_gives_it(project, monkeypatch):
    outcomes, differences = Counter(), []
    for seed in SEEDS:
        case = generate(seed)
        for name, text in case.files.items():
            project.write(f"{seed}/{name}", text)
        monkeypatch.chdir(project.path / str(seed))
        try:
            outcomes[compare(case)] += 1
        except AssertionError as error:
            differences.append(f"seed {seed}: {case[1:]}\n{error}")
            print(differences[-1], flush=True)
            continue
        shutil.rmtree(project.path / str(seed))
        if outcomes.total() % 100 == 0 or seed == SEEDS[-1]:
            print(f"up to seed {seed}: {dict(outcomes)}, {len(differences)} differences", flush=True)
    assert not differences, "\n".join(differences)
    assert outcomes["equal"] + outcomes["equal, as a sweep"] > len(SEEDS) / 3
