from __future__ import annotations

import json

import pytest
from browsing import CHROMIUM


class Rows:
    """Builds profiler rows, and files of them."""

    def __init__(self, folder):
        self.folder = folder

    @staticmethod
    def rank(number, *events, host="srv-d0-master-0", start=0):
        """An event is a sample, or {"routing": ...}. Events are 10 ms apart from `start` nanoseconds."""
        return [
            {
                "domain": "eplb_observe",
                "hostuid": host,
                "pid": 100 + number,
                "rank": number,
                "markId": mark,
                "start_time": start + mark * 10_000_000,
                **({"expert_routing": event["routing"]} if isinstance(event, dict) else {"expert_hot": event}),
            }
            for mark, event in enumerate(events)
        ]

    def paper(self, start=0, hosts=("srv-d0-master-0", "srv-d0-worker-1")):
        """Two ranks of two slots, two layers, three experts, and a rebalance that replicates a hot one."""
        first = self.rank(
            0,
            {"routing": [[0, 1, -1], [1, -1, 0]]},
            [[5, 1], [2, 2]],
            [[12, 3], [3, 5]],
            {"routing": [[0, 1, -1], [1, -1, 0]]},
            [[4, 1], [1, 4]],
            host=hosts[0],
            start=start,
        )
        second = self.rank(
            1,
            {"routing": [[-1, -1, 2], [-1, 3, -1]]},
            [[2, 0], [0, 4]],
            [[5, 0], [0, 12]],
            {"routing": [[3, -1, 2], [-1, 3, -1]]},
            [[2, 3], [0, 5]],
            host=hosts[1],
            start=start + 1_000_000,
        )
        return first + second

    def jsonl(self, rows, name="rows.jsonl"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    @staticmethod
    def plain(value):
        """Arrays as lists, so that == compares whole results."""
        if isinstance(value, dict):
            return {key: Rows.plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [Rows.plain(item) for item in value]
        return value.tolist() if hasattr(value, "tolist") else value


@pytest.fixture
def rows(tmp_path):
    return Rows(tmp_path)


@pytest.fixture(scope="module")  # a second Playwright cannot start while this one runs
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        try:
            browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        except playwright.Error as error:
            pytest.skip(f"no Chromium: {error.message.splitlines()[0]}")
        yield browser
        browser.close()


@pytest.fixture
def open_report(chromium):
    """Opens a file with the network off, and fails the test if the page errs or fetches anything."""
    context = chromium.new_context(offline=True)
    trouble = []

    def open_it(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("console", lambda message: message.type != "error" or trouble.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_it
    context.close()
    assert not trouble
