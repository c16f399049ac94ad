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
const PARTITIONS_A_PAGE = 12;
const TOPICS_SHOWN = 4;
/** Hues step by the golden ratio, so that neighbours differ. They keep clear of red and amber, which mean trouble. */
const [LEAST_HUE, HUE_RANGE, HUE_STEP] = [130, 200, 124];

/** @param {Group} group */
function hues(group) {
  return new Map(group.members.map((member, at) => [member.memberId, LEAST_HUE + (((at + 1) * HUE_STEP) % HUE_RANGE)]));
}

/** @param {string} id @param {number | undefined} hue */
function named(id, hue) {
  return h("span.member", { title: id, "--hue": hue }, brief(id));
}

/** @param {Group} group @param {(member: GroupMember) => void} evict */
export function members(group, evict) {
  if (group.members.length === 0) {
    const text = "The group keeps its offsets, and a consumer that joins goes on from them.";
    return panel("Members", null, empty("No members", text));
  }
  const hue = hues(group);
  const blamed = new Map(group.findings.map((finding) => [finding.memberId, finding.kind]));
  for (const id of group.rebalance?.waitingFor ?? []) blamed.set(id, "waiting");

  /** @param {GroupMember} member */
  function identity({ memberId, instanceId, protocol }) {
    const blame = blamed.get(memberId);
    return [
      named(memberId, hue.get(memberId)),
      blame && badge("bad", blame === "stalled" ? "Stalled" : "Waited for"),
      h("p.detail", null, `${protocol} protocol`, instanceId !== undefined && ` · instance ${instanceId}`),
    ];
  }
  /** @type {Column<GroupMember>[]} */
  const columns = [
    { title: "Member", kind: "wrap", cell: identity },
    { title: "Client", kind: "wrap", cell: (it) => [it.clientId, h("p.detail", null, it.host)] },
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

/** @param {Group} group */
export function partitions(group) {
  if (group.partitions.length === 0) {
    const text = "The group subscribes to no topic and has no offsets.";
    return panel("Partitions", morePartitions(""), empty("No partitions", text));
  }
  const hue = hues(group);
  const stalled = new Set(group.findings.map((finding) => `${finding.topic}/${finding.partition}`));
  const isStalled = (/** @type {PartitionLag} */ it) => stalled.has(`${it.topic}/${it.partition}`);
  const records = (/** @type {PartitionLag} */ it) => it.lag?.records ?? 0;
  const rows = group.partitions.toSorted(
    (a, b) => Number(isStalled(b)) - Number(isStalled(a)) || records(b) - records(a),
  );
  const most = Math.max(...rows.map(records));

  /** @param {PartitionLag} it */
  function place({ topic, partition, committedOffset, owner }) {
    const from = committedOffset === undefined ? {} : { from: "offset", at: committedOffset };
    const link = { href: href(["topics", topic, "records"], { partitions: partition, ...from }), "data-row": true };
    const owning = owner === undefined ? "no owner" : named(owner, hue.get(owner));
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
    { title: "Offset", kind: "number", cell: (it) => number(it.committedOffset) },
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
