import contextlib
import os
import shutil
import signal
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from browsing import CHROMIUM
from project import Project

# The browser can reach nothing but loopback, where the test's own server is.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--disable-gpu",  # or a GPU is emulated, at great cost
    "--disable-software-rasterizer",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]
PATIENCE_MS = int(os.environ.get("EXPCOMPILE_TEST_PATIENCE_MS", 90_000))  # only keeps a broken test from hanging


class Server:
    """`expcompile ui`, as a process, on a free port."""

    def __init__(self, project, *words):
        self.log = project.path / ".server.log"
        with self.log.open("w") as log:
            self.process = project.start("ui", *words, "--port", 0, stdout=subprocess.PIPE, stderr=log, text=True)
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
        yield SimpleNamespace(stack=stack, browser=None, server=None, project=None)


@pytest.fixture
def served(kept, need, tmp_path_factory, monkeypatch):
    """One server for a file's tests, and its project, which is the current folder and has no runs."""
    need("streamlit")
    if not kept.server:
        kept.project = Project(tmp_path_factory.mktemp("served"))
        kept.server = Server(kept.project)
        kept.stack.callback(kept.server.stop)
    monkeypatch.chdir(kept.project.path)
    yield kept
    for run in kept.project.runs():
        kept.project.quick("cancel", run, code=None)
    shutil.rmtree(kept.project.path / "outputs", ignore_errors=True)
    assert "Traceback" not in kept.server.log.read_text(), kept.server.log.read_text()


@pytest.fixture
def page(need, kept):
    """A tab of a laptop's size. A test fails if its page throws, or asks any other host for anything."""
    need("playwright", CHROMIUM or "chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    if not kept.browser:
        chromium = kept.stack.enter_context(sync_playwright()).chromium
        kept.browser = chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        kept.stack.callback(kept.browser.close)
    context = kept.browser.new_context(viewport={"width": 1366, "height": 768}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    asked, thrown = [], []
    context.on("request", lambda request: asked.append(request.url))
    context.on("weberror", lambda event: thrown.append(event.error))
    yield context.new_page()
    context.close()
    assert {urlsplit(url).hostname for url in asked if url.startswith("http")} <= {"127.0.0.1"}
    assert not thrown
