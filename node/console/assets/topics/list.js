// All topics.

/** @import { Topic } from "../../api.d.ts" */
/** @import { Page } from "../ui/parts.js" */
/** @import { Column } from "../ui/table.js" */

import { href, option, setOptions } from "../lib/address.js";
import { allPages, call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, number, short } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { sparkline } from "../ui/chart.js";
import { checkbox, filter, filtered } from "../ui/fields.js";
import { empty, figure, heading, loaded, notice } from "../ui/parts.js";
import { pagedTable, rowLink } from "../ui/table.js";
import { rate, rates } from "./usage.js";

const PAGE_SIZE = 50;
/** As many as a listing gives. */
const STEPS = 24;

const recordRate = (/** @type {Topic} */ topic) => rate(topic.usage.recordsWritten);
const byteRate = (/** @type {Topic} */ topic) => rate(topic.usage.bytesWritten);
const size = (/** @type {Topic} */ topic) => topic.usage.bytes;
const partitions = (/** @type {Topic} */ topic) => topic.partitions;

/** @type {Column<Topic>[]} */
const COLUMNS = [
  { title: "Topic", kind: "main", cell: ({ name }) => rowLink(href(["topics", name]), name) },
  {
    title: "Writes over 2 min",
    kind: "minor",
    cell: ({ usage }) => sparkline(rates(usage.recordsWritten, STEPS), usage.recordsWritten.length ? "info" : "plain"),
  },
  { title: "Records/s", kind: "number", order: recordRate, cell: (it) => short(recordRate(it)) },
  { title: "Bytes/s", kind: "number minor", order: byteRate, cell: (it) => bytes(byteRate(it)) },
  { title: "Records", kind: "number minor", order: (it) => it.usage.records, cell: (it) => number(it.usage.records) },
  { title: "Size", kind: "number", order: size, cell: (it) => bytes(size(it)) },
  { title: "Partitions", kind: "number minor", order: partitions, cell: (it) => number(it.partitions) },
  { title: "Replicas", kind: "number minor", cell: (it) => it.replicationFactor },
];

/** @param {AbortSignal} signal @returns {Page} */
export function topicsPage(signal) {
  async function load() {
    const request = { includeInternal: true, withUsage: true };
    const pages = await allPages((pageToken) => call("ListTopics", { ...request, pageToken }, signal));
    return pages.flatMap((page) => page.topics);
  }
  const pauseMs = (/** @type {Topic[]} */ all) => 3000 + 2 * all.length + sum(all, partitions) / 20;
  const live = watch(signal, "topics", load, pauseMs);
  const view = () => [
    heading({ title: "Topics", facts: "What each holds, and what it takes in" }),
    loaded(live, overview),
  ];
  return { title: "Topics", view };
}

/** @param {Topic[]} topics @param {(topic: Topic) => number} amount */
function sum(topics, amount) {
  return topics.reduce((total, topic) => total + amount(topic), 0);
}

/** @param {Topic[]} all */
function overview(all) {
  const withInternal = Boolean(option("internal"));
  const topics = all.filter((topic) => withInternal || !topic.internal);
  const shown = filtered(topics, (topic) => topic.name);
  const internal = checkbox("Internal topics", withInternal, (on) => setOptions({ internal: on ? "yes" : "" }));
  const nothing = topics.length
    ? empty("No topic matches", "Try another filter.")
    : empty(
        "No topics yet",
        "Writing to a topic creates it, unless that is turned off:",
        "echo hello | loglane produce orders",
      );
  return [
    all.some((topic) => topic.usage.partial) &&
      notice("warn", "These figures are too low", "Some partitions have no leader, or it does not answer."),
    h(
      "dl.figures",
      null,
      figure("Topics", number(topics.length), `with ${count(sum(topics, partitions), "partition")}`),
      figure("Records in", short(sum(topics, recordRate)), "a second"),
      figure("Bytes in", bytes(sum(topics, byteRate)), "a second, as stored"),
      figure("Size", bytes(sum(topics, size)), "of one replica"),
    ),
    h(
      "section.panel",
      null,
      h("header", null, filter("Filter topics"), internal),
      shown.length ? pagedTable(COLUMNS, shown, PAGE_SIZE) : nothing,
    ),
  ];
}
