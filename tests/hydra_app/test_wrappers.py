"""Apps that reach `hydra.main` by way of other code."""

import pytest
from hydra_app.in_process import load, received

pytestmark = pytest.mark.usefixtures("tree")

MAIN = "\ndef main(config):\n    note(config)\nmain()"
# As in NeMo, which starts Hydra by its inner function.
RUNNER = """
import functools
from hydra._internal.utils import _run_hydra, get_args_parser

def hydra_runner(config_path=".", config_name=None):
    def decorator(task):
        @functools.wraps(task)
        def wrapper():
            parser = get_args_parser()
            _run_hydra(
                args=parser.parse_args(), args_parser=parser, task_function=task,
                config_path=config_path, config_name=config_name,
            )
        return wrapper
    return decorator
"""


@pytest.mark.parametrize(
    ("library", "decorator"),
    [
        (RUNNER, '@hydra_runner(config_path="conf", config_name="config")'),
        (
            "import hydra\ndef entry(**given): return hydra.main('conf', version_base=None, **given)",
            "@entry(config_name='config')",
        ),
        ("import hydra\nNAME = 'config'\ndef entry(task): return hydra.main('conf', NAME, None)(task)", "@entry"),
        (
            "import functools, hydra\nentry = functools.partial(hydra.main, 'conf', version_base=None)",
            "@entry(config_name='config')",
        ),
    ],
    ids=["runner", "keywords", "bare", "partial"],
)
def test_a_wrapper_in_another_module_is_followed(tree, library, decorator):
    name = decorator[1:].partition("(")[0]
    tree.write("toolkit/__init__.py", f"from .starting import {name}")
    tree.write("toolkit/starting.py", library)
    tree.write("app.py", f"from toolkit import {name}\n{decorator}{MAIN}")
    config = received("seed: 4", "model=big")
    assert (config["seed"], config["model"]["depth"]) == (4, 9)


@pytest.mark.each_python
def test_a_script_that_only_calls_an_app(tree):
    tree.write("pkg/cli.py", "import hydra\n@hydra.main('conf', 'own', None)\ndef main(config): pass")
    tree.write("pkg/conf/own.yaml", "size: 1")
    tree.write("app.py", "from pkg.cli import main\nmain()")
    assert load("", "size=2").hydra_config(compose=True) == "size: 2\n"


@pytest.mark.each_python
def test_a_wrapper_that_is_installed_only_where_the_job_runs(tree):
    tree.write(
        "app.py", f"from absent import hydra_runner\n@hydra_runner(config_path='conf', config_name='config'){MAIN}"
    )
    assert "depth: 9" in load("seed: 4", "model=big").hydra_config(compose=True)


def test_a_program_that_only_uses_hydras_library_is_no_app(tree):
    tree.write(
        "helping.py", "import hydra\ndef timed(task): return hydra.utils.call(task)\n@hydra.main()\ndef other(): pass"
    )
    tree.write("app.py", f"from helping import timed\n@timed{MAIN}")
    assert " -c " in load("seed: 4").command(write=False)
