"""All tests share one cluster and one browser. Each has its own topics, groups and tab."""

from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Page, expect
from rig import PATIENCE_S, Cluster, start_browser, start_cluster

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    # With one replica of everything, no election can leave a call in doubt.
    with start_cluster("default.replication.factor=1", "offsets.topic.replication.factor=1") as started:
        yield started


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with start_browser() as started:
        yield started


@pytest.fixture
def page(browser: Browser, cluster: Cluster) -> Iterator[Page]:
    """A tab that fails its test if a script throws, breaks the security policy, or asks for anything from outside."""
    faults: list[str] = []

    def on_message(message: ConsoleMessage) -> None:
        if message.type == "error" and "net::ERR_" not in message.text:
            faults.append(message.text)

    with browser.new_context(base_url=cluster.nodes[0].http, timezone_id="Europe/Berlin") as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("console", on_message)
        tab.on("request", lambda it: None if it.url.startswith("http://127.0.0.1:") else faults.append(it.url))
        yield tab
    assert faults == []
