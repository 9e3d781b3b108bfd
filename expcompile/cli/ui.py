"""`expcompile ui`"""

import argparse
from importlib.util import find_spec

from expcompile.errors import missing_extra


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="an experiment file under the current folder")
    parser.add_argument("--port", type=int, help="the port on 127.0.0.1; by default 8501, or any free one")


def run(args: argparse.Namespace) -> int:
    if missing := next((name for name in ("streamlit", "psutil") if not find_spec(name)), None):
        raise missing_extra("ui", missing)
    from expcompile.api.remote import host_names
    from expcompile.ui import hosts
    from expcompile.ui.server import serve

    hosts.named = host_names(args.on) if "on" in args else []
    serve(args.file, args.port)
    return 0
