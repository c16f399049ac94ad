"""The pages of topics, and the record browser."""

import json
import re
import time

from playwright.sync_api import Locator, Page, expect
from rig import Cluster, Record

MARKUP = "</code><script>document.title=1</script><img src=x onerror=alert(1)>"


def values(page: Page) -> Locator:
    return page.locator(".records td.main")


def test_record_holding_markup_stays_text_in_every_view(page: Page, cluster: Cluster) -> None:
    document = json.dumps({MARKUP: MARKUP, "id": 2**63 - 1})
    marked = Record(document.encode(), key=MARKUP.encode(), headers=((MARKUP, MARKUP.encode()),))
    cluster.create("markup", 1, [marked, Record("a\x1b[2J\u202eb".encode()), Record(b"\xff\x00"), Record(None)])
    page.goto("/#/topics/markup/records?partitions=0&from=offset&at=0")
    expect(values(page)).to_have_text([document, "a\\x1b[2J\\u202eb", "ff 00", "null"])
    expect(page.locator(".records td.key").first).to_have_text(MARKUP)
    expect(page.locator(".about dt, .about dd")).to_have_text([MARKUP, MARKUP])

    indented = json.dumps(json.loads(document), indent=2)
    for view, text in [("JSON", indented), ("Text", document), ("Hex", "000000  7b 22 3c 2f 63")]:
        page.get_by_role("button", name=view).click()
        expect(page.locator(".record pre")).to_contain_text(text)
        expect(page.locator("main img, main script")).to_have_count(0)
    expect(page).to_have_title("markup · Loglane")


def test_records_are_found_by_offset_time_and_key_across_partitions(page: Page, cluster: Cluster) -> None:
    first_ms = (int(time.time()) - 3600) * 1000
    # Partition 0 has far more than its share, as a merge must not assume otherwise.
    records = [Record(b"%d" % n, b"k%d" % (n % 40), max(0, n % 8 - 5), first_ms + n * 1000) for n in range(120)]
    cluster.create("browsed", 4, records)
    page.goto("/#/topics/browsed/records")
    expect(values(page)).to_have_text([str(n) for n in range(119, 69, -1)])
    page.get_by_role("button", name="Older").click()
    expect(values(page)).to_have_text([str(n) for n in range(119, 19, -1)])

    page.get_by_role("textbox", name="Key").fill("k7")
    page.keyboard.press("Enter")
    expect(values(page)).to_have_text(["87", "47", "7"])
    expect(page.locator("footer").first).to_contain_text("3 records found in 120 of 120 offsets")
    page.reload()
    expect(values(page)).to_have_text(["87", "47", "7"])

    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(first_ms // 1000 + 116))
    page.goto(f"/#/topics/browsed/records?from=time&at={since}")
    expect(values(page)).to_have_text(["116", "117", "118", "119"])
    page.goto("/#/topics/browsed/records?from=offset&at=13&partitions=1-2")
    expect(values(page)).to_have_text(["110", "111", "118", "119"])
    page.get_by_label("Partitions").fill("1, x")
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_contain_text('"x" is no partition')


def test_produced_record_shows_in_the_tail_and_in_the_topics_figures(page: Page, cluster: Cluster) -> None:
    cluster.create("tailed", 2)
    page.goto("/#/topics/tailed/records")
    expect(page.get_by_role("heading", name="No records")).to_be_visible()
    page.keyboard.press("l")
    expect(page.get_by_role("heading", name="Waiting for records")).to_be_visible()
    cluster.write("tailed", [Record(b"from Kafka")])
    expect(values(page)).to_have_text(["from Kafka"])

    page.keyboard.press("p")
    form = page.get_by_role("dialog")
    for label, text in [("Key", "é"), ("Partition", "1"), ("Value", "by hand"), ("Headers", "a = 1\n\nb=x=y")]:
        form.get_by_role("textbox", name=label).fill(text)
    form.get_by_role("button", name="Produce").click()
    expect(values(page)).to_have_text(["by hand", "from Kafka"])
    assert cluster.run("consume", "tailed", "--partition", "1", "--exit", "-f", "%k %v %h") == "é by hand a=1,b=x=y"

    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".figure .value").nth(2)).to_have_text("2")
    expect(page.locator("tbody tr")).to_have_text([re.compile(r"Node \d.*In sync01\d+ B")] * 2)
    page.get_by_role("link", name="Settings").click()
    expect(page.get_by_role("row").filter(has=page.get_by_text("retention.ms", exact=True))).to_contain_text("7 d")
    page.keyboard.press("t")
    expect(page.get_by_role("row").filter(has_text="tailed").locator("td").nth(4)).to_have_text("2")
    page.goto("/#/topics/missing")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
