"""Starting the server: on loopback, behind the token, with nothing sent anywhere."""

import contextlib
import functools
import getpass
import os
import secrets
import socket
import sys

from expcompile.errors import UsageError
from expcompile.ui import project_files

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8501
# These beat a user's own config.toml and STREAMLIT_* variables.
_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "logger.level": "warning",
    "runner.postScriptGC": False,
    "secrets.files": [],  # Streamlit would export them, and jobs would inherit them
    "server.address": LOOPBACK,
    "server.enableAgentApi": False,
    "server.enableStaticServing": False,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxUploadSize": 2,
    "theme.baseFontSize": 14,
    "theme.light.primaryColor": "#1f66c1",
    "theme.dark.primaryColor": "#4c8fe6",
}


def serve(file: str | None, port: int | None) -> None:
    """Until it is interrupted. Each new browser tab starts with `file`."""
    first = project_files.relative(file) if file else None
    if first:
        project_files.read(first)
    listener, token = _listen(port), secrets.token_hex(24)
    # `python -m` puts the project first on the path, where its modules would be imported in place of ours.
    sys.path[0] = os.path.dirname(__file__) if sys.path[0] in ("", os.getcwd()) else sys.path[0]

    import streamlit
    import uvicorn
    from streamlit.web.bootstrap import load_config_options

    from expcompile.ui import app
    from expcompile.ui.auth import TokenGate

    port = listener.getsockname()[1]
    load_config_options({**_OPTIONS, "server.baseUrlPath": token, "server.port": port})
    gate = TokenGate(streamlit.App(functools.partial(app.draw, first)), token)
    login = socket.gethostname()
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        login = f"{getpass.getuser()}@{login}"
    print(f"From your own machine, first:  ssh -N -L {port}:{LOOPBACK}:{port} {login}", file=sys.stderr)
    print("Ctrl-C stops the page; jobs go on. Keep this address to yourself:", file=sys.stderr)
    print(f"http://{LOOPBACK}:{port}/{token}/", flush=True)
    config = uvicorn.Config(gate, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=3)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((LOOPBACK, USUAL_PORT))
    if port and not 0 < port < 65536:
        raise UsageError(f"--port must be from 0 to 65535, not {port}")
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UsageError(f"cannot listen on port {port}: {reason}. Without --port, a free one is taken.") from None
