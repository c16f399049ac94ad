"""The cluster's page, and what every page does."""

import os
import re
import signal

from playwright.sync_api import Page, expect
from rig import start_cluster


def test_dead_node_is_shown_by_the_others_and_by_its_own_page(page: Page) -> None:
    with start_cluster() as cluster:
        first, _, third = cluster.nodes
        page.goto(f"{third.http}/#/cluster")
        expect(page.locator(".figure .value").first).to_have_text("3 of 3")
        expect(page.get_by_role("region", name="Node 2")).to_contain_text(re.compile(r"Up.*Disk[\d.]+ \w+ free of"))
        os.kill(third.pid, signal.SIGKILL)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page.get_by_role("region", name="Node 2")).to_be_visible()

        page.goto(f"{first.http}/#/cluster")
        expect(page.get_by_role("region", name="Node 3").locator(".badge")).to_have_text("Down")
        expect(page.locator(".figure .value").first).to_have_text("2 of 3")


def test_hidden_tab_makes_no_calls_until_it_is_shown(page: Page) -> None:
    # With the page's clock in hand, an hour passes at once.
    page.clock.install()
    page.add_init_script("""
        Object.defineProperty(document, "hidden", { value: true, writable: true });
        const usual = fetch;
        globalThis.calls = 0;
        globalThis.fetch = (...given) => (calls++, usual(...given));
    """)
    page.goto("/#/cluster")
    expect(page.get_by_text("Nothing is moving")).to_be_visible()
    expect(page.get_by_text("Node 1 at")).to_be_visible()
    expect(page.get_by_role("region", name="Node 1")).to_be_visible()
    calls = page.evaluate("calls")
    page.clock.fast_forward("01:00:00")
    assert page.evaluate("calls") == calls
    with page.expect_request("**/DescribeCluster"):
        page.evaluate("document.hidden = false; document.dispatchEvent(new Event('visibilitychange'))")
