// One topic: its throughput and partitions, its records, or its settings.

/** @import { Config, Partition, TopicDescription } from "../../api.d.ts" */
/** @import { Tree } from "../lib/dom.js" */
/** @import { Page } from "../ui/parts.js" */
/** @import { Column } from "../ui/table.js" */

import { href, option } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, number, short, UNKNOWN } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { chart } from "../ui/chart.js";
import { filter, filtered } from "../ui/fields.js";
import { badge, empty, figure, heading, loaded, meter, notice, panel } from "../ui/parts.js";
import { morePartitions, pagedTable, table } from "../ui/table.js";
import { produce } from "./produce.js";
import { recordsTab } from "./records.js";
import { rate, rates } from "./usage.js";

const PARTITIONS_A_CALL = 500;
const PARTITIONS_A_PAGE = 25;
/** Charts span from 2 to 15 minutes. */
const LEAST_STEPS = 24;
const TABS = ["Overview", "Records", "Settings"];

/** @param {AbortSignal} signal @param {string} name @param {string} [tab] @returns {Page} */
export function topicPage(signal, name, tab = "overview") {
  const isOverview = tab !== "records" && tab !== "settings";
  const pageToken = option("after");
  const request = { topic: name, withUsage: true, pageToken, pageSize: isOverview ? PARTITIONS_A_CALL : 1 };
  const load = () => call("DescribeTopic", request, signal);
  const live = watch(signal, `topic ${tab} ${pageToken} ${name}`, load, (it) => 3000 + it.topic.partitions / 20);
  const records = tab === "records" ? recordsTab(signal, name) : undefined;
  const content = records?.view ?? (tab === "settings" ? settingsTab(signal, name) : overview);

  function view() {
    const topic = live.value?.topic;
    const onclick = () => produce(name, () => records?.refresh());
    const links = TABS.map((label, at) => {
      const path = ["topics", name, ...(at ? [label.toLowerCase()] : [])];
      const isCurrent = at ? tab === label.toLowerCase() : isOverview;
      return h("a", { href: href(path), "aria-current": isCurrent && "page" }, label);
    });
    return [
      heading({
        parent: ["Topics", href(["topics"])],
        title: name,
        badge: topic?.internal && badge("plain", "Internal"),
        facts:
          topic && `${count(topic.partitions, "partition")} · ${count(topic.replicationFactor, "replica")} of each`,
        actions: topic && !topic.internal && h("button.button.primary", { "data-shortcut": "p", onclick }, "Produce…"),
      }),
      h("nav.tabs", { "aria-label": "Topic" }, links),
      loaded(live, content),
    ];
  }
  return { title: name, view };
}

/** @param {TopicDescription} description */
function overview({ topic, partitions, nextPageToken }) {
  const { recordsWritten, bytesWritten, records, partial } = topic.usage;
  const steps = Math.max(LEAST_STEPS, recordsWritten.length);
  /** @type {(label: string, written: number[], format: (value: number) => string) => Tree} */
  const plot = (label, written, format) => panel(label, null, chart({ label, points: rates(written, steps), format }));
  const rows = pagedTable(partitionColumns(topic.name, partitions), partitions, PARTITIONS_A_PAGE);
  return [
    partial && notice("warn", "These figures are too low", "Some partitions have no leader, or it does not answer."),
    h(
      "dl.figures",
      null,
      figure("Records in", short(rate(recordsWritten)), "a second"),
      figure("Bytes in", bytes(rate(bytesWritten)), "a second, as stored"),
      figure("Records", number(records), "from start to end, before compaction"),
      figure("Size", bytes(topic.usage.bytes), "of one replica"),
    ),
    h("div.halves", null, plot("Records a second", recordsWritten, short), plot("Bytes a second", bytesWritten, bytes)),
    panel("Partitions", morePartitions(nextPageToken), rows),
  ];
}

/** @param {string} topic @param {Partition[]} partitions @returns {Column<Partition>[]} */
function partitionColumns(topic, partitions) {
  const size = (/** @type {Partition} */ it) => it.bytes ?? 0;
  const largest = Math.max(...partitions.map(size));
  const link = (/** @type {Partition} */ { partition }) =>
    h(
      "a.row-link",
      { href: href(["topics", topic, "records"], { partitions: partition }), "data-row": true },
      partition,
    );
  return [
    { title: "Partition", cell: link },
    { title: "Leader", kind: "minor", cell: (it) => (it.leader === undefined ? UNKNOWN : `Node ${it.leader}`) },
    { title: "Replicas", cell: (it) => it.replicas.map((node) => replica(it, node)) },
    { title: "Health", order: (it) => it.replicas.length - it.inSync.length, cell: partitionHealth },
    { title: "Start", kind: "number minor", cell: (it) => number(it.startOffset) },
    { title: "End", kind: "number", order: (it) => it.endOffset ?? 0, cell: (it) => number(it.endOffset) },
    { title: "Size", kind: "number minor", order: size, cell: (it) => [bytes(it.bytes), meter(size(it) / largest)] },
  ];
}

/** @param {Partition} partition @param {number} node */
function replica({ leader, inSync, offline }, node) {
  /** @type {(kind: string, words: string) => Tree} */
  const chip = (kind, words) => h("span.replica", { class: kind, title: `Node ${node} ${words}` }, node);
  if (offline.includes(node)) return chip("bad", "is down");
  if (!inSync.includes(node)) return chip("warn", "is out of sync");
  return node === leader ? chip("info", "leads") : chip("plain", "is in sync");
}

/** @param {Partition} partition */
function partitionHealth({ leader, replicas, inSync }) {
  if (leader === undefined) return badge("bad", "No leader");
  return inSync.length < replicas.length
    ? badge("warn", `${inSync.length} of ${replicas.length} in sync`)
    : badge("good", "In sync");
}

/** @param {AbortSignal} signal @param {string} topic */
function settingsTab(signal, topic) {
  const load = async () => (await call("DescribeConfigs", { resource: { topic } }, signal)).configs;
  const live = watch(signal, `settings ${topic}`, load, () => 10_000);
  const isDefault = (/** @type {Config} */ config) => config.source === "default";
  // Those that were set come first, and those that are only there for Kafka's tools last.
  const rank = (/** @type {Config} */ it) => (isDefault(it) ? 1 + Number(it.documentation.startsWith("No effect")) : 0);
  /** @type {Column<Config>[]} */
  const columns = [
    { title: "Setting", kind: "wrap", cell: (it) => [h("code", null, it.name), h("p.detail", null, it.documentation)] },
    {
      title: "Value",
      kind: "number",
      cell: (it) => [h("code", null, it.value ?? UNKNOWN), h("p.detail", null, gloss(it))],
    },
    {
      title: "From",
      kind: "minor",
      cell: (it) => (isDefault(it) ? h("span.muted", null, "default") : badge("info", it.source)),
    },
  ];
  /** @param {Config[]} configs */
  function list(configs) {
    const shown = filtered(configs, (it) => it.name).sort((a, b) => rank(a) - rank(b));
    const how = h("code.aside", null, `loglane topic alter ${topic} -c NAME=VALUE`);
    const rows = shown.length ? table(columns, shown) : empty("No setting matches", "Try another filter.");
    return h("section.panel", null, h("header", null, filter("Filter settings"), how), rows);
  }
  return () => loaded(live, list);
}

/** A time or a size in larger units. @param {Config} config */
function gloss({ name, value }) {
  const [amount, format] = [Number(value), name.endsWith(".ms") ? duration : name.endsWith(".bytes") && bytes];
  if (!format) return "";
  if (amount === -1 || amount > Number.MAX_SAFE_INTEGER) return "no limit";
  return amount >= 1000 ? format(amount) : "";
}
