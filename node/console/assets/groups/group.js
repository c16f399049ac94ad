// One group: what is wrong with it, and its lag.

/** @import { Finding, Group, PastRebalance } from "../../api.d.ts" */
/** @import { Tree } from "../lib/dom.js" */
/** @import { Page, Tone } from "../ui/parts.js" */

import { href, option } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, number, sentence, short, UNKNOWN } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { chart } from "../ui/chart.js";
import { badge, button, figure, heading, loaded, notice, panel } from "../ui/parts.js";
import { evict, seek } from "./actions.js";
import {
  growth,
  HEALTH,
  healthOf,
  healthOfFinding,
  isAtRisk,
  slowness,
  stallChooser,
  stalledAfterMs,
  wording,
} from "./health.js";
import { members, partitions, tags } from "./members.js";
import { rebalances } from "./rebalances.js";
import { spread } from "./spread.js";

const FINDINGS_SHOWN = 3;
const CENTURY_MS = 100 * 365 * 86_400_000;

/** @param {AbortSignal} signal @param {string} name @returns {Page} */
export function groupPage(signal, name) {
  const pageToken = option("after");

  async function load() {
    const request = { group: name, stalledAfterMs: stalledAfterMs(), withTrend: true };
    const group = await call("DescribeGroup", request, signal);
    if (!pageToken) return group;
    // Only the first page has the members and the findings.
    const { partitions, nextPageToken } = await call("DescribeGroup", { group: name, pageToken }, signal);
    return { ...group, partitions, nextPageToken };
  }
  // Every call measures all partitions, however few of them it gives.
  const pauseMs = (/** @type {Group} */ group) => 2000 + 2 * group.partitionCount * (pageToken ? 2 : 1);
  const live = watch(signal, `group ${pageToken} ${name}`, load, pauseMs);
  const loadHistory = async () => (await call("GetGroupHistory", { group: name }, signal)).rebalances;
  const history = watch(signal, `history ${name}`, loadHistory, () => 4000);

  function refresh() {
    live.refresh();
    history.refresh();
  }

  const view = () => [
    title(name, live.value, refresh),
    loaded(live, (group) => [
      h("div.stack.findings", null, diagnosis(group, refresh)),
      figures(group),
      charts(group, history.value ?? []),
      spread(group),
      members(group, (member) => evict(name, member, refresh)),
      h("div.halves", null, partitions(group), rebalances(group, history)),
    ]),
  ];
  return { title: name, view };
}

/** @param {Group} group */
function health(group) {
  return healthOf(group.group.state, { ...group, members: group.members.length }, hasLag(group));
}

/** Whether the lag of any partition is known. @param {Group} group */
function hasLag({ lag, partitions }) {
  return lag.records > 0 || partitions.some((it) => it.lag);
}

/** @param {string} name @param {Group | undefined} group @param {() => void} refresh */
function title(name, group, refresh) {
  /** @type {[string, string]} */
  const parent = ["Groups", href(["groups"], { stall: option("stall") })];
  if (!group) return heading({ parent, title: name });
  const { state, type, coordinator } = group.group;
  const facts = [
    state.replace(/(?<=.)[A-Z]/, (letter) => ` ${letter.toLowerCase()}`),
    `${type} protocol`,
    group.assignor && `${group.assignor} assignor`,
    `epoch ${number(group.epoch)}`,
    `coordinated by node ${coordinator}`,
  ];
  const onclick = () => seek(group, refresh);
  return heading({
    parent,
    title: name,
    badge: badge(health(group).tone, health(group).label),
    facts: facts.filter(Boolean).join(" · "),
    actions: [stallChooser(refresh), h("button.button.primary", { "data-shortcut": "s", onclick }, "Seek…")],
  });
}

/** @param {Group} group @param {() => void} refresh */
function diagnosis(group, refresh) {
  const { findings, lag } = group;
  const notices = findings.slice(0, FINDINGS_SHOWN).map((finding) => {
    const { tone, label } = healthOfFinding(finding, group.members.length);
    // Most findings open with a few words and a colon.
    const [, lead = label, text = finding.message] = finding.message.match(/^([^":]+): (.*)/s) ?? [];
    return notice(tone, lead, sentence(wording(text)), remedies(group, finding, refresh));
  });
  if (findings.length > FINDINGS_SHOWN) {
    const rest = count(findings.length - FINDINGS_SHOWN, "more finding");
    notices.push(h("p.muted", null, `And ${rest}. Stalled partitions are marked below.`));
  }
  if (isAtRisk(lag)) {
    const when = lag.overtakenInMs ? `in ${duration(lag.overtakenInMs)}` : "now";
    notices.push(notice("bad", HEALTH.atRisk.label, `At this pace, retention deletes unread records ${when}.`));
  }
  if (health(group) === HEALTH.behind && findings.length === 0) {
    const lead = `Behind, but no partition has stood still for ${duration(stalledAfterMs())}`;
    notices.push(notice("warn", lead, [slowness(group.trend), furthest(group)]));
  }
  if (health(group) === HEALTH.lagUnknown) {
    notices.push(notice("plain", HEALTH.lagUnknown.label, "No partition has both a committed offset and a leader."));
  }
  return notices;
}

/** Where the oldest unread record is. @param {Group} group */
function furthest(group) {
  const it = group.partitions.find(({ lag }) => lag?.ageMs === group.lag.ageMs);
  const owner = tags(group).get(it?.owner)?.name ?? "no member";
  return it && ` The oldest unread record is on partition ${it.partition} of ${it.topic}, which ${owner} owns.`;
}

/** @param {Group} group @param {Finding} finding @param {() => void} refresh */
function remedies(group, { topic, partition, offset, memberId }, refresh) {
  const member = group.members.find((it) => it.memberId === memberId);
  const evicting = member && button("Evict member…", () => evict(group.group.group, member, refresh), "small");
  if (topic === undefined || partition === undefined || offset === undefined) return evicting;
  const record = href(["topics", topic, "records"], { partitions: partition, from: "offset", at: offset });
  return [
    h("a.button.small", { href: record }, "View record"),
    button("Skip record…", () => seek(group, refresh, { topic, partition, offset: offset + 1 }), "small"),
    evicting,
  ];
}

/** @param {Group} group */
function figures(group) {
  const { records, ageMs, overtakenInMs } = group.lag;
  const overtaken = overtakenInMs === undefined || overtakenInMs > CENTURY_MS ? "Never" : duration(overtakenInMs);
  const known = (/** @type {string} */ value) => (hasLag(group) ? value : UNKNOWN);
  const risk = isAtRisk(group.lag) ? "bad" : "plain";
  return h(
    "dl.figures",
    null,
    figure("Lag", known(number(records)), hasLag(group) ? course(group) : "not known without a committed offset"),
    figure("Behind by", known(duration(ageMs)), "the age of the oldest unread record"),
    figure("Overtaken by retention", known(overtaken), "if things go on as they are", risk),
    figure("Members", number(group.members.length), `for ${count(group.partitionCount, "partition")}`),
  );
}

/** Where the lag is heading. @param {Group} group */
function course({ trend, lag, findings }) {
  const perSecond = growth(trend);
  if (lag.records === 0 || perSecond === undefined) return "records unread";
  if (perSecond === 0) return "records, steady";
  if (perSecond > 0) return `records, growing by ${short(perSecond)} a second`;
  // The other partitions' pace says nothing of one that is stuck.
  if (findings.length > 0) return `records, shrinking by ${short(-perSecond)} a second`;
  return `records, gone in ${duration(1000 * Math.ceil(lag.records / -perSecond))} at this pace`;
}

/** @param {Group} group @param {PastRebalance[]} history */
function charts(group, history) {
  if (!hasLag(group) && group.trend.every((sample) => sample.records === 0)) return null;
  const marks = history.map((rebalance) => rebalance.startedMs);
  const { tone: healthTone } = health(group);
  /** @type {Tone} */
  const tone = healthTone === "bad" || healthTone === "warn" ? healthTone : "info";
  const legend = marks.some((time) => time >= (group.trend[0]?.timeMs ?? 0)) && h("span.legend", null, "rebalance");
  /** @type {(label: string, field: "records" | "ageMs", format: (value: number) => string) => Tree} */
  const plot = (label, field, format) => {
    const points = group.trend.map((sample) => /** @type {[number, number]} */ ([sample.timeMs, sample[field]]));
    return panel(label, legend, chart({ label, points, format, isDuration: field === "ageMs", marks, tone }));
  };
  return h("div.halves", null, plot("Lag in records", "records", short), plot("Lag in time", "ageMs", duration));
}
