"""Measures the console on three nodes with 1,000 groups and 100,000 partitions: measure.py [SECONDS_A_PAGE]"""

import os
import sys
import time
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient
from playwright.sync_api import Browser, expect
from rig import PATIENCE_S, Cluster, Record, start_browser, start_cluster

TOPICS, PARTITIONS, GROUPS = 100, 1000, 1000
GOAL_MS, GOAL_PERCENT = 1000, 2.0
# Each page, and what it shows once it is usable.
PAGES = {
    "groups": "tbody tr",
    "groups/group-500": "tbody tr",
    "topics": "tbody tr",
    "topics/topic-50": "tbody tr",
    "topics/topic-50/records": ".records tbody tr",
    "topics/topic-50/records?live=yes": ".records tbody tr",
    "topics/topic-50/settings": "tbody tr",
    "cluster": ".node",
}
# Timed inside the page, from the start of its navigation.
USABLE = """async selector => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    return performance.now();
}"""


def fill(cluster: Cluster) -> None:
    """Each partition has a record, and one group that has not read it."""
    for topic in range(TOPICS):
        cluster.create(f"topic-{topic}", PARTITIONS, (Record(b"x" * 100, partition=it) for it in range(PARTITIONS)))
    admin, share = AdminClient({"bootstrap.servers": cluster.servers}), TOPICS * PARTITIONS // GROUPS
    for group in range(GROUPS):
        topic, first = divmod(group * share, PARTITIONS)
        offsets = [TopicPartition(f"topic-{topic}", first + it, 0) for it in range(share)]
        name = f"group-{group}"
        admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(name, offsets)])[name].result(PATIENCE_S)


def cpu_percent(cluster: Cluster, seconds: float) -> list[float]:
    """Each node's share of a core over the next `seconds`."""

    def used(pid: int) -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = [used(node.pid) for node in cluster.nodes]
    time.sleep(seconds)
    return [100 * (used(node.pid) - earlier) / seconds for node, earlier in zip(cluster.nodes, before, strict=True)]


def measure(cluster: Cluster, browser: Browser, seconds: float) -> bool:
    home = f"{cluster.nodes[0].http}/#/"
    with browser.new_page() as page:
        page.goto(f"{home}groups")
        expect(page.locator(".figure .value").nth(1)).to_have_text(f"{GROUPS:,}", timeout=10 * PATIENCE_S * 1000)
    idle = cpu_percent(cluster, seconds)
    print(f"With no console the nodes take {', '.join(f'{it:.1f}%' for it in idle)} of a core.")
    print(f"{'PAGE':<36}{'USABLE, MS':>12}{'MORE CPU, % OF A CORE':>24}{'LOAD':>7}")
    is_met = True
    for address, selector in PAGES.items():
        with browser.new_page() as page:
            page.goto(home + address, wait_until="commit")
            usable_ms = page.evaluate(USABLE, selector)
            more = max(now - then for now, then in zip(cpu_percent(cluster, seconds), idle, strict=True))
        print(f"{address:<36}{usable_ms:>12.0f}{more:>24.1f}{os.getloadavg()[0]:>7.1f}", flush=True)
        is_met &= usable_ms < GOAL_MS and more < GOAL_PERCENT
    return is_met


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 30
    with start_cluster() as cluster, start_browser() as browser:
        fill(cluster)
        if not measure(cluster, browser, seconds):
            sys.exit(f"A page misses the goals of {GOAL_MS} ms and {GOAL_PERCENT}% of a core.")


if __name__ == "__main__":
    main()
