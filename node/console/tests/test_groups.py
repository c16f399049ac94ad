"""The pages of groups."""

import re

from playwright.sync_api import Locator, Page, expect
from rig import POISON, Cluster, Record

MARKUP = '<img src="x" onerror="document.title=1">'


def figure(page: Page, label: str) -> Locator:
    return page.locator(".figure").filter(has=page.get_by_text(label, exact=True)).locator(".value")


def test_stalled_group_is_found_and_its_lag_drains_after_a_seek(page: Page, cluster: Cluster) -> None:
    cluster.create("orders", 1, [*[Record(b"good")] * 7, Record(POISON), *[Record(b"good")] * 1192])
    cluster.create("quiet", 1, [Record(b"good")])
    with cluster.member("billing", "orders"), cluster.member("audit", "quiet"):
        page.goto("/#/groups?stall=1")
        expect(page.get_by_role("row").filter(has_text="audit")).to_contain_text("Keeping up")
        worst = page.locator("tbody tr").first
        expect(worst).to_contain_text(re.compile("billing.*Stalled on partition 0 of orders.*at offset 7 "))

        page.keyboard.press("j")
        page.keyboard.press("Enter")
        cause = 'client "worker" at 127.0.0.1\\) has been at offset 7 for .*, with 1,193 records unread'
        expect(page.locator(".findings")).to_contain_text(re.compile(cause))
        expect(page.get_by_role("region", name="Members")).to_contain_text(re.compile("Stalled.*orders0"))
        expect(figure(page, "Lag")).to_have_text("1,193")
        expect(page.get_by_role("img", name="Lag in records: now 1.19K,")).to_be_visible()

        page.get_by_role("link", name="View record").click()
        expect(page.locator(".record pre")).to_have_text("poison")
        page.go_back()

        page.get_by_role("button", name="Skip record…").click()
        expect(page.get_by_role("dialog")).to_contain_text("The group skips 1 record")
        assert '"committed_offset":7' in cluster.run("group", "describe", "billing", "-o", "json")
        page.get_by_role("button", name="Move 1 partition").click()

        expect(figure(page, "Lag")).to_have_text("0")
        expect(page.locator(".heading .badge")).to_have_text("Keeping up")
        expect(page.get_by_role("img", name="Lag in records: now 0,")).to_be_visible()
        expect(page.get_by_role("region", name="Rebalances")).to_contain_text("The group's offsets were moved")


def test_member_is_evicted_after_a_confirmation_and_names_stay_text(page: Page, cluster: Cluster) -> None:
    group = f"{MARKUP}/?#%"
    cluster.create("named", 1)
    with cluster.member(group, "named", client_id=MARKUP):
        page.goto("/")
        page.get_by_role("searchbox").fill("ONERROR")
        page.get_by_role("link", name=group).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(group)
        expect(page.get_by_role("region", name="Members")).to_contain_text(re.compile(f"{MARKUP}127.0.0.1named0"))

        page.get_by_role("button", name="Evict…").click()
        expect(page.get_by_role("dialog")).to_contain_text(f'client "{MARKUP}"')
        page.keyboard.press("Escape")
        assert "was evicted" not in cluster.run("group", "history", group)
        page.get_by_role("button", name="Evict…").click()
        page.get_by_role("button", name="Evict", exact=True).click()
        expect(page.get_by_role("region", name="Rebalances")).to_contain_text("was evicted")
        expect(page.locator("main img, dialog img")).to_have_count(0)
