"""The file's values and defaults list, beside the groups that the app and the overrides choose."""

import pytest
from hydra_app.in_process import APP, load, plain, received, refusal

import expcompile

pytestmark = pytest.mark.usefixtures("tree")


@pytest.mark.parametrize("choice", ["debug=quick", "+experiment=quick"])
def test_the_files_values_win_however_a_group_is_chosen(choice):
    config = received("lr: 0.5", choice)
    assert (config["lr"], config["seed"]) == (0.5, 7)
    [problem] = load("lr: 0.5", choice).warnings
    assert (problem.code, problem.at.line) == ("overruled-group", 2)


@pytest.mark.parametrize(
    ("text", "override"),
    [
        ("model: {_target_: net.Small}", "model=small,big"),
        ("model: {_target_: net.Mine}", "model=small"),
        ("model: null", "model=big"),
        ("lr: 0.5\nseed: 1", "+experiment=quick"),
    ],
)
def test_a_choice_that_cannot_take_effect_is_refused(text, override):
    problem = refusal(text, override, multirun="," in override)
    assert (problem.code, problem.severity, problem.at.line) == ("overruled-group", "error", 2)


def test_points_that_the_file_makes_equal_are_refused(tree):
    tree.write("conf/model/deep.yaml", "depth: 20\nwidth: 9\n_target_: net.Big")
    assert "both points get the same config" in refusal("model: {depth: 3}", "model=big,deep", multirun=True).message


def test_a_later_point_gets_its_warnings():
    [problem] = load("model: {depth: 3}", "model=small,big", multirun=True).warnings
    assert "`model.depth` wins over `model=big`" in problem.message


def test_a_group_written_as_a_value_is_refused():
    assert refusal("model: big").code == "group-as-key"


@pytest.mark.hydra
def test_a_defaults_entry_needs_the_package_as_an_override_does(tree):
    tree.write("conf/config.yaml", "defaults: [{model@teacher: small}, {model@student: small}]")
    problem = refusal("defaults:\n  - model: big")
    assert (problem.at.line, "`model@student` and `model@teacher`" in problem.message) == (3, True)
    assert refusal("defaults: [{model@techer: big}]").code == "unknown-group"
    config = received("defaults: [{model@teacher: big}, {model@average: big}]")
    assert {key: model["depth"] for key, model in config.items()} == {"teacher": 9, "student": 1, "average": 9}


def test_a_defaults_entry_replaces_a_choice_in_a_nested_list(tree):
    tree.write("conf/config.yaml", "defaults: [base]")
    tree.write("conf/base.yaml", "defaults: [{model: small}]")
    assert received("defaults: [{model: big}]") == plain("model=big")[0]["config"]


def test_or_one_that_a_later_entry_brings(tree):
    tree.write("conf/config.yaml", "lr: 1")
    tree.write("conf/experiment/e.yaml", "# @package _global_\ndefaults: [{/model: small}]")
    assert received("defaults: [{model: big}, {experiment: e}]") == plain("+experiment=e", "model=big")[0]["config"]


@pytest.mark.hydra
def test_a_group_on_the_search_path_can_be_swept(tree):
    tree.write("conf/config.yaml", f"defaults: [{{optim: a}}]\nhydra: {{searchpath: ['file://{tree.path}/more']}}")
    tree.write("more/optim/a.yaml", "rate: 1")
    tree.write("more/optim/b.yaml", "rate: 2")
    assert list(load("", "optim=glob(*)", multirun=True).points().values()) == ["optim=a", "optim=b"]


def test_a_group_that_is_stored_in_another_module_is_left_to_the_app(tree):
    tree.write("app.py", APP.format(set_up="import stored"))
    store = "ConfigStore.instance().store(group='model', name='huge', node={'depth': 99})"
    tree.write("stored.py", f"from hydra.core.config_store import ConfigStore\n{store}")
    assert received("defaults: [{model: huge}]")["model"] == {"depth": 99}


@pytest.mark.hydra
def test_a_primary_config_that_only_overrides_is_not_lost(tree):
    tree.write("conf/config.yaml", "defaults: [{override hydra/job_logging: disabled}]\nlr: 1\nseed: 0")
    assert received("seed: 2") == {"lr": 1, "seed": 2}
    assert "`_self_`" in refusal("seed: 2", "+model=big").fix


def test_content_that_is_written_outside_any_folder_has_no_group():
    with pytest.raises(expcompile.UsageError, match="Hydra cannot load"):
        load("lr: 2").command("/c.yaml", write=False)
