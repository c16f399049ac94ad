"""The cluster's page, and what every page does."""

import os
import re
import signal

from playwright.sync_api import Page, expect
from rig import Cluster, Record, start_cluster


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


def test_damaged_records_and_moves_are_listed(page: Page) -> None:
    with start_cluster("log.scrub.interval.ms=1000", "replica.transfer.bytes.per.second=1") as cluster:
        cluster.run("topic", "create", "harmed", "-r", "1")
        cluster.write("harmed", [Record(b"a bit of this will flip")])
        assert flip(cluster, b"a bit of this will flip") == 1
        page.goto(f"{cluster.nodes[0].http}/#/cluster")
        damage = page.get_by_role("region", name="Damaged records").locator("tbody td")
        expect(damage).to_have_text(["harmed / 0", re.compile(r"Node \d"), "0", "0"])
        expect(page.locator(".heading .badge")).to_have_text("Degraded")

        cluster.run("topic", "create", "moved", "-p", "12", "-r", "1")
        cluster.write("moved", [Record(bytes(600_000), partition=it % 12) for it in range(24)])
        cluster.run("topic", "alter", "moved", "-r", "3", "--no-wait")
        moves = page.get_by_role("region", name="Moves in progress")
        expect(moves.locator("footer")).to_contain_text("1–10 of 12")
        moves.get_by_role("button", name="Next").click()
        page.reload()
        expect(moves.locator("tbody tr")).to_have_text(
            [re.compile(rf"moved / {it}\d\d{{3}}Copying") for it in (10, 11)]
        )


def flip(cluster: Cluster, value: bytes) -> int:
    """Changes a bit wherever the nodes have stored a record's value, and says in how many places."""
    places = [(it, it.read_bytes().find(value)) for it in cluster.data.glob("*/store/log/*")]
    for path, at in (found := [place for place in places if place[1] >= 0]):
        with path.open("r+b") as file:
            file.seek(at)
            file.write(bytes([value[0] ^ 1]))
    return len(found)
