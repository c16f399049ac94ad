// A picture of how a group's lag is spread, which tells one bad partition from one slow member or a slow group.

/** @import { Group, PartitionLag } from "../../api.d.ts" */
/** @import { Tree } from "../lib/dom.js" */

import { h } from "../lib/dom.js";
import { count, number, short } from "../lib/format.js";
import { scale } from "../ui/chart.js";
import { panel } from "../ui/parts.js";
import { named, nextRecord, stallTest, tags } from "./members.js";

const MEMBERS_NAMED = 5;
/** Up to so many columns have their partition's number, and a gap between them. */
const [NUMBERED, SPACED] = [32, 150];

/** The page is drawn at every move of the pointer, and this has up to a thousand columns. @type {WeakMap<Group, Tree>} */
const drawn = new WeakMap();

/** @param {Group} group */
export function spread(group) {
  if (group.partitions.length < 2) return null;
  const tree = drawn.get(group) ?? panel("Lag by partition", legend(group), columns(group));
  drawn.set(group, tree);
  return tree;
}

/** @param {Group} group */
function legend(group) {
  const { partitions, partitionCount, members } = group;
  if (partitions.length < partitionCount) return `${number(partitions.length)} of ${number(partitionCount)} partitions`;
  if (members.length > MEMBERS_NAMED) return "in the colours of their owners";
  return [...tags(group).values()].map(named);
}

/** @param {Group} group */
function columns(group) {
  const { partitions } = group;
  const [tag, isStalled] = [tags(group), stallTest(group)];
  const records = (/** @type {PartitionLag} */ it) => it.lag?.records ?? 0;
  const worst = partitions.reduce((most, it) => (records(it) > records(most) ? it : most));
  const { top, rules } = scale(records(worst), short);

  /** @param {PartitionLag} it */
  function words(it) {
    const lag = it.lag ? `${count(it.lag.records, "record")} unread` : "lag unknown";
    return `${it.topic} / ${it.partition}: ${lag}, ${tag.get(it.owner)?.name ?? "no owner"}`;
  }
  /** @param {PartitionLag} it */
  function column(it) {
    const looks = { class: isStalled(it) && "stalled", "--y": records(it) / top, "--hue": tag.get(it.owner)?.hue };
    const label = partitions.length <= NUMBERED && h("span", null, it.partition);
    // The table below has the same links for the keyboard.
    return h("a.column", { ...looks, href: nextRecord(it), title: words(it), tabindex: -1 }, label);
  }

  const topics = [...Map.groupBy(partitions, (it) => it.topic)].map(([topic, own]) =>
    h("div.run", { "--count": own.length }, own.map(column), h("span.topic", null, topic)),
  );
  const bars = h("div.runs", { class: partitions.length <= SPACED && "spaced", "--count": topics.length }, topics);
  const props = { role: "img", "aria-label": `Lag by partition. The greatest is on ${words(worst)}` };
  return h("div.chart.spread", props, h("div.plot", null, h("div", null, rules), bars));
}
