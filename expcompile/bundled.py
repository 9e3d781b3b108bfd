"""Where the templates and the demos are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

TEMPLATES = _ROOT / "templates"
DEMOS = _ROOT / "demo_configs"
RETURN_VALUE_PLUGIN = _PACKAGE.parent / "hydra_plugins/expcompile_return_value.py"
