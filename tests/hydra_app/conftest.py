import pytest
from hydra_app.in_process import APP


@pytest.fixture
def tree(project):
    """app.py, which `in_process` can start, and its config files."""
    project.write("app.py", APP.format(set_up=""))
    project.write("conf/config.yaml", "defaults: [{model: small}, _self_, {debug: null}]\nlr: 0.1\nseed: 0")
    project.write("conf/model/small.yaml", "_target_: net.Small\ndepth: 1\nwidth: 1")
    project.write("conf/model/big.yaml", "_target_: net.Big\ndepth: 9\nwidth: 9")
    project.write("conf/debug/quick.yaml", "# @package _global_\nlr: 0.7\nseed: 7")
    project.write("conf/experiment/quick.yaml", "# @package _global_\nlr: 0.7\nseed: 7")
    return project
