"""Generated content, interpolations and overrides mean to expcompile what they mean to Hydra and OmegaConf.

EXPCOMPILE_TEST_CASES sets how many cases are tried.
"""

import os
import random
import re
import shlex
import warnings
from collections import Counter

import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import expcompile
from expcompile.yaml.words import expanded

CASES = int(os.environ.get("EXPCOMPILE_TEST_CASES", 120))
VARIABLES = {"SET": "from-env", "NUMBER": "1e-3", "ITEMS": "[1, a]"}
SCALARS = ["1", "-2", "1e-3", "0.10", "1_000", "0x1F", "1:30", "true", "off", "null", "x", "'3.10'", '"a b"', "données"]
SCALARS += ["'it''s'", r"'a\'", r"'\${x}'", "'a,b}'", "''"]
NAMES = ["3.10", "run", "a b", "it's", "010", "true", "a,b", "x\\", "[1]"]
META = ["name", "launch.num_gpus", "launch.num_nodes", "slurm.account"]
ARGUMENTS = ["1", "1e-3", "3.10", "TRUE", "null", "a b", "'a,b'", '"x"', r"a\,b", "/p/q", "''"]
OVERRIDE_VALUES = ["2", "1e-4", "TRUE", "null", "y", "'1'", "???", "[]", "[1,b]", "{}", "{p:5}", "{p:???}", "{new:1}"]
OVERRIDE_VALUES += ["{q:[2]}", "{q:{r:2}}", "{q:3}", "{p:{z:1}}", "${a}", "o_${b}"]
TARGETS = ["a", "b", "c", "m", "none", "d", "d.p", "d.q", "d.q.r", "d.new", "l", "l.0", "l.5", "l.x", "new", "new.x"]
TARGETS += ["a.x", "alias", "alias.p", "alias.new", "none.x", "d@p"]


def reference(pick, keys, depth=0):
    key = pick.choice([*keys, *META])
    if depth > 2 or (form := pick.randrange(12)) < 4:
        return f"${{{key}}}"
    inner = reference(pick, keys, depth + 1)
    default = pick.choice([*ARGUMENTS, inner, inner, inner, f"p{inner}", f"'p {inner}'", f"0{inner}"])
    return [
        f"${{oc.env:SET,{default}}}",
        f"${{oc.env:UNSET,{default}}}",
        f"${{oc.env:UNSET, {default} }}",
        f"${{oc.select:{key},{default}}}",
        f"${{oc.select:absent,{default}}}",
        f"${{oc.decode:${{oc.env:{pick.choice(['NUMBER', 'UNSET'])},{default}}}}}",
        pick.choice(["${oc.env:SET}", "${d.${key}}", "${l[1]}", "${alias.p}", "${oc.select:launch.absent}"]),
        f"${{ {key} }}",
    ][form - 4]


def template(pick, keys):
    pieces = [reference(pick, keys)]
    for _ in range(pick.choice([0, 0, 1, 2])):
        pieces += [pick.choice(["_", "/", " ", "\\\\", "\\${x}", "$"]), reference(pick, keys)]
    return "".join(pieces)


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def generated(seed):
    pick = random.Random(seed)
    scalar = lambda: pick.choice(SCALARS)  # noqa: E731
    lines = [f"a: {scalar()}", f"b: {scalar()}", f"d:\n  p: {scalar()}\n  q: {{r: 1}}\n  s: ${{.p}}", "key: p"]
    lines += [f"l:\n- 1\n- {scalar()}", "m: ???", "none: null", "alias: ${d}"]
    keys = ["a", "b", "d.p", "d.s"]
    for key in "ce":
        lines.append(f"{key}: {quoted(template(pick, keys))}")
        keys.append(key)
    out = f"/out/{template(pick, keys)}"
    lines += [f"out: {quoted(out)}", "checkpoint_location: ${out}"]
    overrides = []
    for _ in range(pick.choice([0, 1, 1, 2])):
        prefix, key = pick.choice(["", "", "+", "++", "~"]), pick.choice(TARGETS)
        is_bare = prefix == "~" and pick.random() < 0.7
        overrides.append(f"~{key}" if is_bare else f"{prefix}{key}={pick.choice(OVERRIDE_VALUES)}")
    meta = {"name": pick.choice(NAMES), "slurm": {"account": "010"}, "launch": {"num_gpus": 4, "num_nodes": 1}}
    return "\n".join(lines) + "\n", meta, overrides, out


def by_hydra(content, meta, overrides):
    """The config after the overrides, or None if Hydra refuses one."""
    config = OmegaConf.create({**meta, **OmegaConf.to_container(OmegaConf.create(content))})
    OmegaConf.set_struct(config, True)
    try:
        ConfigLoaderImpl._apply_overrides_to_config(OverridesParser.create().parse_overrides(overrides), config)
    except Exception:
        return None
    return config


def value(config, key):
    """With its type, as the program would see it."""
    try:
        found = config[key]
        return repr(OmegaConf.to_container(found, resolve=True) if OmegaConf.is_config(found) else found)
    except Exception:
        return "no value"


def compare(seed):
    content, meta, overrides, out = generated(seed)
    launch = "launch: {script: train.py, num_gpus: 4, procs_per_node: 1, config_style: file"
    text = f"name: {quoted(meta['name'])}\nslurm: {{account: 010}}\n{content}{launch}"
    theirs = by_hydra(content, meta, overrides)
    try:
        ours = expcompile.load("x.yaml", overrides, text=text + "}")
    except expcompile.ConfigError as error:
        if theirs is not None and re.search(
            r"is .*\$\{.*(name|launch|slurm).*, so this does not delete it", str(error)
        ):
            return "refused: `~key=value` cannot see meta values"
        # What Hydra takes is otherwise refused only if a value then has no meaning.
        assert theirs is None or "no value" in [value(theirs, key) for key in theirs if key != "m"], error
        return "refused"
    if theirs is None:
        # Hydra 1.3 crashes on deleting an item of a list, and on comparing with a value that it cannot resolve.
        assert any(override.startswith("~l.") for override in overrides) or is_broken(content, meta, overrides)
        return "more than Hydra"
    config = OmegaConf.create(ours.hydra_config())
    try:
        resolved = OmegaConf.create(ours.hydra_config(resolve=True))
    except expcompile.ConfigError:
        assert "no value" in [value(theirs, key) for key in theirs if key != "m"]
        resolved = config
    assert list(config) == [key for key in theirs if key not in meta]
    for key in config:
        if (wanted := value(theirs, key)) != "no value":
            assert (key, value(config, key)) == (key, wanted)
            # A mapping within a text is left as it was written.
            assert value(resolved, key) == wanted or OmegaConf.is_interpolation(resolved, key)
    if value(theirs, "out") == "no value":
        return "same config"
    try:
        words = f"args: ['${{out}}', {quoted(out)}], preflight: ['${{out}}']"
        ours = expcompile.load("x.yaml", overrides, text=f"{text}, {words}}}")
    except expcompile.ConfigError as error:
        assert "list or mapping" in str(error) or "in quotes, or the plain number" in str(error)
        return "same config"
    assert shlex.split(ours.command(write=False))[-2:] == [theirs.out] * 2
    paths = {os.path.normpath(expanded(needed.path)) for needed in ours.plan.config.paths}
    assert paths == {os.path.normpath(theirs.out)} or "???" in theirs.out
    return "same everywhere"


def is_broken(content, meta, overrides):
    configs = (by_hydra(content, meta, overrides[:count]) for count in range(len(overrides)))
    return any(value(config, key) == "no value" for config in configs if config for key in config if key != "m")


def test_generated_files_and_overrides_give_the_values_that_hydra_gives(project, monkeypatch):
    for name, text in VARIABLES.items():
        monkeypatch.setenv(name, text)
    outcomes = Counter()
    for seed in range(CASES):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                outcomes[compare(seed)] += 1
            except AssertionError as error:
                pytest.fail(f"seed {seed}: {error}\n" + "\n".join(map(str, generated(seed))))
    print(dict(outcomes))
    assert outcomes["same everywhere"] > CASES / 3 and outcomes["refused"] > CASES / 20
