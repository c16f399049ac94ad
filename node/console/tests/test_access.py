"""The console of a node with TLS, logins and ACLs."""

import re
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, expect
from rig import PATIENCE_S, Cluster, start_secured

PASSWORD = "the password of ann"


@pytest.fixture
def secured() -> Iterator[Cluster]:
    with start_secured() as started:
        yield started


@pytest.fixture
def ann(browser: Browser, secured: Cluster) -> Iterator[Page]:
    """A tab that answers the browser's prompt as a user who may read one topic."""
    secured.run("topic", "create", "orders", "payroll")
    secured.run("produce", "orders", stdin="an order")
    secured.run("user", "set", "ann", stdin=PASSWORD)
    secured.run("acl", "add", "--principal=ann", "--operation=read", "--topic=orders")
    with browser.new_context(
        base_url=secured.nodes[0].http,
        ignore_https_errors=True,
        http_credentials={"username": "ann", "password": PASSWORD},
    ) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        yield context.new_page()


def test_user_sees_and_does_what_the_acls_allow_while_the_login_holds(ann: Page, secured: Cluster) -> None:
    ann.goto("/#/topics")
    expect(ann.locator("tbody .row-link")).to_have_text(["orders"])
    ann.goto("/#/topics/orders/records")
    expect(ann.locator(".records td.main")).to_have_text(["an order"])
    ann.keyboard.press("p")
    ann.get_by_role("dialog").get_by_role("button", name="Produce").click()
    expect(ann.get_by_role("dialog").get_by_role("alert")).to_contain_text(
        re.compile("ann.* lacks write on .*orders", re.IGNORECASE)
    )

    for address, resource in [("topics/payroll", "payroll"), ("cluster", "cluster")]:
        ann.goto(f"/#/{address}")
        expect(ann.locator(".failed")).to_contain_text(resource)
        expect(ann.get_by_role("heading", name="Not allowed")).to_be_visible()

    secured.run("user", "set", "ann", stdin="another long password")
    expect(ann.get_by_text("You are logged out")).to_be_visible()
