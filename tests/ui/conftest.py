import contextlib
import os
import shutil
import signal
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from browsing import CHROMIUM
from project import LAB, ROOT, Project, new_cache

# The browser can reach nothing but loopback, where the test's own server is.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--disable-gpu",  # or a GPU is emulated, at great cost
    "--disable-software-rasterizer",
    "--in-process-gpu",
    "--num-raster-threads=1",
    # No page lives long enough to repay optimising its code or collecting its garbage.
    "--js-flags=--no-turbofan --no-maglev --no-flush-bytecode --min-semi-space-size=128 --initial-heap-size=1024",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]
STILL = """
const sheet = new CSSStyleSheet();
sheet.replaceSync("*, ::before, ::after { animation: none !important; caret-color: transparent !important }");
document.adoptedStyleSheets = [sheet];
"""
PATIENCE_MS = int(os.environ.get("EXPCOMPILE_TEST_PATIENCE_MS", 90_000))  # only keeps a broken test from hanging


class Server:
    """`expcompile ui`, as a process, on a free port."""

    def __init__(self, project, *words, env=None):
        self.log = project.path / ".server.log"
        with self.log.open("w") as log:
            options = {"stdout": subprocess.PIPE, "stderr": log, "text": True, "env": env}
            self.process = project.start("ui", *words, "--port", 0, **options)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.log.read_text()
        self.port, self.token = urlsplit(self.url).port, urlsplit(self.url).path.strip("/")
        self.root = f"http://127.0.0.1:{self.port}/"

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()


@pytest.fixture
def serve(project, need):
    need("streamlit")
    servers = []

    def serve(*words):
        servers.append(Server(project, *words))
        return servers[-1]

    yield serve
    for server in servers:
        if server.process.returncode is None:
            server.stop()
        assert "Traceback" not in server.log.read_text(), server.log.read_text()


@pytest.fixture(scope="module")
def kept():
    """What a file's tests share, since it is slow to start. The first to need it starts it, in its own environment."""
    with contextlib.ExitStack() as stack:
        yield SimpleNamespace(stack=stack, browser=None, server=None, project=None, asked=[], thrown=[])


@pytest.fixture
def served(kept, need, tmp_path_factory, monkeypatch):
    """One server for a file's tests, and its project, which is the current folder and has no runs.

    It has the lab, the dry start, the GPUs that gpus.txt lists, and settings of Streamlit's that it must not heed.
    """
    need("streamlit")
    if not kept.server:
        kept.project = project = Project(tmp_path_factory.mktemp("served"))
        project.write(".streamlit/config.toml", '[server]\naddress = "127.0.0.2"\n[browser]\ngatherUsageStats = true\n')
        env = os.environ | {"EXPCOMPILE_SKIP_CHECKS": "", "XDG_CACHE_HOME": new_cache(tmp_path_factory)}
        env |= {"PATH": f"{ROOT}/tests/stand_ins:{env['PATH']}", "STAND_IN_GPUS": str(project.write("gpus.txt", ""))}
        env |= {"SLURM_CONF": str(LAB / "slurm.conf")} if (LAB / "slurm.conf").exists() else {}
        kept.server = Server(project, env=env)
        kept.stack.callback(kept.server.stop)
    monkeypatch.chdir(kept.project.path)
    yield kept
    for run in kept.project.runs():
        kept.project.quick("cancel", run, code=None)
    shutil.rmtree(kept.project.path / "outputs", ignore_errors=True)
    assert "Traceback" not in kept.server.log.read_text(), kept.server.log.read_text()


@pytest.fixture
def page(need, kept, tmp_path_factory):
    """A tab of a laptop's size. A test fails if its page throws, or asks any other host for anything."""
    need("playwright", CHROMIUM or "chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    if not kept.browser:
        chromium = kept.stack.enter_context(sync_playwright()).chromium
        # Only a browser with a profile keeps Streamlit's scripts compiled, which halves the cost of loading a page.
        kept.browser = chromium.launch_persistent_context(
            tmp_path_factory.mktemp("profile"),
            executable_path=CHROMIUM,
            args=CHROMIUM_FLAGS,
            viewport={"width": 1366, "height": 768},
            reduced_motion="reduce",
        )
        kept.stack.callback(kept.browser.close)
        kept.browser.set_default_timeout(PATIENCE_MS)
        kept.browser.add_init_script(STILL)
        kept.browser.on("request", lambda request: kept.asked.append(request.url))
        kept.browser.on("weberror", lambda event: kept.thrown.append(event.error))
    kept.asked, kept.thrown = [], []
    first = kept.browser.pages[0]  # whose process has Streamlit's scripts in memory
    yield first
    first.goto("about:blank")
    for tab in kept.browser.pages[1:]:
        tab.close()
    assert {urlsplit(url).hostname for url in kept.asked if url.startswith("http")} <= {"127.0.0.1"}
    assert not kept.thrown
