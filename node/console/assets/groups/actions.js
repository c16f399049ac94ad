// Seeking a group and evicting a member.

/** @import { Group, GroupMember, OffsetShift, Place, SeekRequest } from "../../api.d.ts" */
/** @import { Step } from "../ui/dialog.js" */
/** @import { Column } from "../ui/table.js" */

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, fieldTime, number, parseOffset, parseRanges, parseTime } from "../lib/format.js";
import { closeDialog, openDialog, takeStep } from "../ui/dialog.js";
import { field, input, segments, select } from "../ui/fields.js";
import { notice } from "../ui/parts.js";
import { table } from "../ui/table.js";

const SHIFTS_SHOWN = 100;
const MAX_NAMED_PARTITIONS = 100_000;
const HOUR_MS = 3_600_000;

/** @type {[string, string][]} */
const TARGETS = [
  ["latest", "The end"],
  ["earliest", "The start"],
  ["time", "A time"],
  ["offset", "An offset"],
];

/** @type {Column<OffsetShift>[]} */
const SHIFT_COLUMNS = [
  { title: "Partition", kind: "main", cell: (it) => `${it.topic} / ${it.partition}` },
  { title: "From", kind: "number", cell: (it) => number(it.fromOffset) },
  { title: "To", kind: "number", cell: (it) => number(it.toOffset) },
  { title: "Effect", kind: "number", cell: (it) => effect([it]) },
];

/**
 * Nothing moves until its preview has been shown and confirmed.
 * @param {Group} group
 * @param {() => void} done
 * @param {{ topic: string, partition: number, offset: number }} [to] Fills the form in.
 */
export function seek(group, done, to) {
  const name = group.group.group;
  const topics = new Set([...group.partitions.map((it) => it.topic), ...(to ? [to.topic] : [])]);
  const form = {
    topic: to?.topic ?? "",
    partitions: String(to?.partition ?? ""),
    target: to ? "offset" : "latest",
    offset: String(to?.offset ?? ""),
    time: fieldTime(Date.now() - HOUR_MS),
  };
  /** @type {{ form: string, request: SeekRequest, shifts: OffsetShift[] } | undefined} */
  let last;
  const preview = () => (last?.form === JSON.stringify(form) ? last : undefined);
  const set = (/** @type {keyof typeof form} */ key) => (/** @type {string} */ value) => {
    form[key] = value;
  };

  /** @returns {Place} */
  function place() {
    if (form.target === "offset") return { offset: parseOffset(form.offset) };
    if (form.target === "time") return { timestampMs: parseTime(form.time) };
    return form.target === "latest" ? { latest: true } : { earliest: true };
  }

  async function look() {
    const [asked, { topic }] = [JSON.stringify(form), form];
    const scope = topic ? [{ topic, partitions: parseRanges(form.partitions, MAX_NAMED_PARTITIONS) }] : [];
    const request = { group: name, topics: scope, to: place() };
    const { shifts } = await call("SeekGroup", { ...request, preview: true });
    if (shifts.length === 0) throw new Error("the group has no partitions to move");
    last = { form: asked, request, shifts };
  }

  /** @returns {Step} */
  function step() {
    const seen = preview();
    if (!seen) return { label: "Preview", run: look };
    const run = async () => {
      const { shifts } = await call("SeekGroup", seen.request);
      closeDialog(`Moved ${name} on ${count(shifts.length, "partition")}.`);
      done();
    };
    return { label: `Move ${count(seen.shifts.length, "partition")}`, isGrave: true, run };
  }

  function view() {
    const choices = [...topics].map((topic) => /** @type {[string, string]} */ ([topic, topic]));
    const partitions = { placeholder: "All, or such as 0-3, 7", disabled: !form.topic };
    const seen = preview();
    return [
      h(
        "div.fields",
        null,
        field("Topic", select(form.topic, set("topic"), [["", "All of the group's"], ...choices])),
        field("Partitions", input(form.partitions, set("partitions"), partitions)),
      ),
      h(
        "div.fields",
        null,
        h("div.field", null, h("span", null, "Move to"), segments("Move to", form.target, set("target"), TARGETS)),
        form.target === "offset" && field("Offset", input(form.offset, set("offset"), { inputmode: "numeric" })),
        form.target === "time" &&
          field("Local time", input(form.time, set("time"), { type: "datetime-local", step: 1 })),
      ),
      seen && consequences(seen.shifts, group.members.length),
    ];
  }

  openDialog({ title: `Seek ${name}`, view, step });
  if (to) takeStep();
}

/** @param {OffsetShift[]} shifts @param {number} members */
function consequences(shifts, members) {
  const rest = shifts.length - SHIFTS_SHOWN;
  const rejoining = members
    ? `Its ${count(members, "member")} must join again, and will then read from the new offsets.`
    : "A consumer that joins will read from the new offsets.";
  return h(
    "div.stack",
    null,
    h("div.preview", null, table(SHIFT_COLUMNS, shifts.slice(0, SHIFTS_SHOWN))),
    rest > 0 && h("p.muted", null, `And ${count(rest, "more partition")}.`),
    notice("warn", `The group ${effect(shifts)}`, rejoining),
  );
}

/** @param {OffsetShift[]} shifts */
function effect(shifts) {
  const distances = shifts.map(({ fromOffset, toOffset }) => toOffset - (fromOffset ?? toOffset));
  const total = (/** @type {number} */ sign) => distances.reduce((sum, it) => sum + Math.max(0, sign * it), 0);
  const effects = [
    total(1) && `skips ${count(total(1), "record")}`,
    total(-1) && `rereads ${count(total(-1), "record")}`,
    shifts.some((it) => it.fromOffset === undefined) && "gets a first offset",
  ];
  return effects.filter(Boolean).join(" and ") || "stays in place";
}

/** @param {string} group @param {GroupMember} member @param {() => void} done */
export function evict(group, { memberId, clientId, host, assigned, revoking }, done) {
  const owned = [...assigned, ...revoking].reduce((sum, share) => sum + share.partitions.length, 0);
  const view = () => [
    h("p", null, h("code", null, memberId), ` is client "${clientId}" at ${host}.`),
    h(
      "p",
      null,
      `It loses ${count(owned, "partition")} at once and can no longer commit. If it is alive, it joins again.`,
    ),
  ];
  const run = async () => {
    await call("EvictMember", { group, member: memberId });
    closeDialog("The member was evicted.");
    done();
  };
  openDialog({ title: `Evict a member of ${group}?`, view, step: () => ({ label: "Evict", isGrave: true, run }) });
}
