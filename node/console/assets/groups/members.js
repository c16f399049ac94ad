// A group's members and partitions, with a colour for each member.

/** @import { Group, GroupMember, PartitionLag, TopicPartitions } from "../../api.d.ts" */
/** @import { Tree } from "../lib/dom.js" */
/** @import { Column } from "../ui/table.js" */

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { brief, count, duration, number, ranges } from "../lib/format.js";
import { badge, button, empty, meter, panel } from "../ui/parts.js";
import { morePartitions, pagedTable } from "../ui/table.js";

const MEMBERS_A_PAGE = 10;
const PARTITIONS_A_PAGE = 8;
const TOPICS_SHOWN = 4;
const ID_SHOWN = 8;
/** Hues step by the golden ratio, so that neighbours differ. They keep clear of red and amber, which mean trouble. */
const [LEAST_HUE, HUE_RANGE, HUE_STEP] = [130, 200, 124];

/** What stands for a member wherever it is named. @typedef {{ id: string, name: string, hue: number }} Tag */

/** Each member's, by its id. @param {Group} group @returns {Map<string | undefined, Tag>} */
export function tags(group) {
  const all = group.members.map(({ memberId: id, clientId }, at) => {
    // Only the classic protocol's ids say whose they are.
    const name = id.startsWith(clientId) ? brief(id) : `${clientId} (${id.slice(0, ID_SHOWN)})`;
    return { id, name, hue: LEAST_HUE + (((at + 1) * HUE_STEP) % HUE_RANGE) };
  });
  return new Map(all.map((tag) => [tag.id, tag]));
}

/** @param {Tag | undefined} tag */
export function named(tag) {
  return tag ? h("span.member", { title: tag.id, "--hue": tag.hue }, tag.name) : "no owner";
}

/** @param {Group} group @param {(member: GroupMember) => void} evict */
export function members(group, evict) {
  if (group.members.length === 0) {
    const text = "The group keeps its offsets, and a consumer that joins goes on from them.";
    return panel("Members", null, empty("No members", text));
  }
  const tag = tags(group);
  const blamed = new Map(group.findings.map((finding) => [finding.memberId, finding.kind]));
  for (const id of group.rebalance?.waitingFor ?? []) blamed.set(id, "waiting");

  /** @param {GroupMember} member */
  function identity({ memberId, instanceId, protocol }) {
    const blame = blamed.get(memberId);
    return [
      named(tag.get(memberId)),
      blame && badge("bad", blame === "stalled" ? "Stalled" : "Waited for"),
      h("p.detail", null, `${protocol} protocol`, instanceId !== undefined && ` · instance ${instanceId}`),
    ];
  }
  /** @type {Column<GroupMember>[]} */
  const columns = [
    { title: "Member", kind: "wrap", cell: identity },
    { title: "Client", kind: "wrap minor", cell: (it) => [it.clientId, h("p.detail", null, it.host)] },
    { title: "Owns", kind: "wrap", cell: owned },
    { title: "", kind: "number", cell: (member) => button("Evict…", () => evict(member), "small") },
  ];
  const table = pagedTable(columns, group.members, MEMBERS_A_PAGE, "member-");
  return panel("Members", count(group.members.length, "member"), table);
}

/** @param {GroupMember} member */
function owned({ assigned, revoking }) {
  /** @type {(share: TopicPartitions, note: string) => Tree} */
  const line = ({ topic, partitions }, note) =>
    h(
      "div.share",
      null,
      h("a", { href: href(["topics", topic]) }, topic),
      h("span.clamp", null, ranges(partitions), note),
    );
  const lines = [...revoking.map((it) => line(it, " (giving up)")), ...assigned.map((it) => line(it, ""))];
  if (lines.length === 0) return h("span.muted", null, "Nothing");
  const rest = lines.length - TOPICS_SHOWN;
  return [lines.slice(0, TOPICS_SHOWN), rest > 0 && h("p.detail", null, `and ${count(rest, "more topic")}`)];
}

/** The address of the record that the group reads next. @param {PartitionLag} it */
export function nextRecord({ topic, partition, committedOffset }) {
  const from = committedOffset === undefined ? {} : { from: "offset", at: committedOffset };
  return href(["topics", topic, "records"], { partitions: partition, ...from });
}

/** Gives what tells whether a partition is stalled. @param {Group} group */
export function stallTest({ findings }) {
  const stalled = new Set(findings.map((finding) => `${finding.topic}/${finding.partition}`));
  return (/** @type {PartitionLag} */ it) => stalled.has(`${it.topic}/${it.partition}`);
}

/** @param {Group} group */
export function partitions(group) {
  if (group.partitions.length === 0) {
    const text = "The group subscribes to no topic and has no offsets.";
    return panel("Partitions", morePartitions(""), empty("No partitions", text));
  }
  const tag = tags(group);
  const isStalled = stallTest(group);
  const records = (/** @type {PartitionLag} */ it) => it.lag?.records ?? 0;
  const rows = group.partitions.toSorted(
    (a, b) => Number(isStalled(b)) - Number(isStalled(a)) || records(b) - records(a),
  );
  const most = Math.max(...rows.map(records));

  /** @param {PartitionLag} it */
  function place(it) {
    const { topic, partition, owner } = it;
    const link = { href: nextRecord(it), "data-row": true };
    const owning = named(tag.get(owner));
    return [h("a.row-link", link, topic, h("span.muted", null, " / "), partition), h("p.detail", null, owning)];
  }
  /** @type {Column<PartitionLag>[]} */
  const columns = [
    {
      title: "Partition",
      kind: "main",
      order: (it) => `${it.topic} ${String(it.partition).padStart(10)}`,
      cell: place,
    },
    { title: "Offset", kind: "number minor", cell: (it) => number(it.committedOffset) },
    {
      title: "Lag",
      kind: "number",
      order: records,
      cell: (it) => [number(it.lag?.records), it.lag && meter(records(it) / most, isStalled(it) ? "bad" : "info")],
    },
    {
      title: "Behind by",
      kind: "number",
      order: (it) => it.lag?.ageMs ?? 0,
      cell: (it) => [duration(it.lag?.ageMs), isStalled(it) && h("p.detail.bad", null, "stalled")],
    },
  ];
  const isAll = rows.length === group.partitionCount;
  const aside = isAll ? "the worst first" : morePartitions(group.nextPageToken);
  return panel("Partitions", aside, pagedTable(columns, rows, PARTITIONS_A_PAGE));
}
