"""Measures the console on three nodes with 1,000 groups and 100,000 partitions: measure.py [SECONDS_A_PAGE]"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient
from playwright.sync_api import Browser, expect
from rig import PATIENCE_S, Cluster, start_browser, start_cluster

TOPICS, PARTITIONS, GROUPS = 100, 1000, 1000
GOAL_MS, GOAL_PERCENT = 1000, 2.0
# A page is open this many times at once, so that its cost stands out from the node's own work.
TABS = 3
# By then the nodes have written down what they were filled with.
CHECKPOINT_S = 12
# Each page, and what it shows once it is usable.
PAGES = {
    "groups": "tbody tr",
    "groups/group-0": "tbody tr",
    "topics": "tbody tr",
    "topics/topic-0": "tbody tr",
    "topics/topic-0/records": ".records tbody tr",
    "topics/topic-0/records?live=yes": ".empty",
    "topics/topic-0/settings": "tbody tr",
    "cluster": ".node",
}
# Timed inside the page, from the start of its navigation until it has been painted.
USABLE = """async selector => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now();
}"""


def fill(cluster: Cluster) -> None:
    """Each partition has a record, and a group that has not read it. The first group has a whole topic."""
    topics = [f"topic-{it}" for it in range(TOPICS)]
    cluster.run("topic", "create", *topics, "-p", str(PARTITIONS))
    lines = "".join(f"{partition} {'x' * 100}\n" for partition in range(PARTITIONS))
    for topic in topics:
        cluster.run("produce", topic, "-f", "%p %v\\n", stdin=lines)
    admin, deadline = AdminClient({"bootstrap.servers": cluster.servers}), time.monotonic() + PATIENCE_S
    # The first creates the topic of offsets.
    for left in ([0], list(range(1, GROUPS))):
        # The client does not try again by itself when a coordinator moves.
        while left:
            assert time.monotonic() < deadline, f"{len(left)} groups could not commit"
            commits = {group: commit(admin, group) for group in left}
            left = [
                group
                for group, answer in commits.items()
                if answer.exception(PATIENCE_S) or any(it.error for it in answer.result().topic_partitions or [])
            ]


def commit(admin: AdminClient, group: int) -> Future[ConsumerGroupTopicPartitions]:
    share, name = TOPICS * PARTITIONS // GROUPS, f"group-{group}"
    topic, first = divmod(group * share, PARTITIONS)
    offsets = [TopicPartition(f"topic-{topic}", first + it, 0) for it in range(share if group else PARTITIONS)]
    return admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(name, offsets)])[name]


def cpu_clock(cluster: Cluster) -> Callable[[], tuple[float, list[float]]]:
    """Gives what reads the seconds that have passed since now, and those that each node has been running for."""

    def running(pid: int) -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    start, before = time.monotonic(), {node.pid: running(node.pid) for node in cluster.nodes}
    return lambda: (time.monotonic() - start, [running(pid) - earlier for pid, earlier in before.items()])


def idle_shares(cluster: Cluster, browser: Browser, seconds: float) -> list[float]:
    """Each node's share of a core without a console, once the nodes have looked at every group."""
    time.sleep(CHECKPOINT_S)
    with browser.new_page() as page:
        page.goto(f"{cluster.nodes[0].http}/#/groups")
        expect(page.locator(".figure .value").nth(1)).to_have_text(f"{GROUPS:,}", timeout=PATIENCE_S * 1000)
    read = cpu_clock(cluster)
    time.sleep(seconds)
    elapsed, used = read()
    return [it / elapsed for it in used]


def visit(cluster: Cluster, browser: Browser, address: str, seconds: float, idle: list[float]) -> tuple[float, float]:
    """The slowest opening of a page in ms, and the most that opening and showing it costs a node, in % of a core."""
    read, openings = cpu_clock(cluster), []
    with ExitStack() as tabs:
        for _ in range(TABS):
            page = tabs.enter_context(browser.new_page())
            page.goto(f"{cluster.nodes[0].http}/#/{address}", wait_until="commit")
            openings.append(page.evaluate(USABLE, PAGES[address]))
        time.sleep(seconds)
        elapsed, used = read()
    more = max(busy - share * elapsed for busy, share in zip(used, idle, strict=True))
    return max(openings), 100 * more / seconds / TABS


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 10
    with start_cluster() as cluster, start_browser() as browser:
        fill(cluster)
        idle = idle_shares(cluster, browser, seconds)
        print(f"With no console the nodes take {', '.join(f'{it:.1%}' for it in idle)} of a core.")
        print(f"{'PAGE':<36}{'USABLE, MS':>12}{'MORE CPU, % OF A CORE':>24}{'LOAD':>7}")
        missed = []
        for address in PAGES:
            usable_ms, percent = visit(cluster, browser, address, seconds, idle)
            print(f"{address:<36}{usable_ms:>12.0f}{percent:>24.1f}{os.getloadavg()[0]:>7.1f}", flush=True)
            if usable_ms >= GOAL_MS or percent >= GOAL_PERCENT:
                missed.append(address)
    if missed:
        sys.exit(f"These miss the goals of {GOAL_MS} ms and {GOAL_PERCENT}% of a core: {', '.join(missed)}")


if __name__ == "__main__":
    main()
