// How a group is doing, in a word.

/** @import { Finding, Lag, LagSample } from "../../api.d.ts" */
/** @import { Tone } from "../ui/parts.js" */

import { option, setOptions } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { brief, duration, number, short } from "../lib/format.js";
import { select } from "../ui/fields.js";

/** @typedef {{ label: string, tone: Tone }} Health */

/** A group whose oldest unread record is this old is behind. */
const BEHIND_MS = 30_000;
/** The lag's direction is taken over this long. */
const COURSE_MS = 30_000;
const USUAL_STALL_S = 60;
const STALL_CHOICES_S = [5, 15, USUAL_STALL_S, 300, 1800];
const MAX_STALL_S = 86_400;

/** The worst first. @satisfies {Record<string, Health>} */
export const HEALTH = {
  stalled: { label: "Stalled", tone: "bad" },
  blocked: { label: "Blocked by a transaction", tone: "bad" },
  waiting: { label: "Stuck rebalancing", tone: "bad" },
  churning: { label: "Churning", tone: "bad" },
  unowned: { label: "Unowned partitions", tone: "bad" },
  atRisk: { label: "Near retention", tone: "bad" },
  behind: { label: "Behind", tone: "warn" },
  unread: { label: "No members", tone: "warn" },
  rebalancing: { label: "Rebalancing", tone: "info" },
  crowded: { label: "Idle members", tone: "info" },
  lagUnknown: { label: "Lag unknown", tone: "plain" },
  keepingUp: { label: "Keeping up", tone: "good" },
  idle: { label: "Idle", tone: "plain" },
  unknown: { label: "Measuring", tone: "plain" },
};
/** @type {Health[]} */
const WORST_FIRST = Object.values(HEALTH);

/** 0 for the worst. @param {Health} health */
export function rank(health) {
  return WORST_FIRST.indexOf(health);
}

/** @param {Finding} finding @param {number} members @returns {Health} */
export function healthOfFinding({ kind }, members) {
  if (kind === "unowned" && members === 0) return HEALTH.unread;
  return Object.entries(HEALTH).find(([name]) => name === kind)?.[1] ?? HEALTH.behind;
}

/** A finding's words, with ids and counts as the rest of the page writes them. @param {string} message */
export function wording(message) {
  return brief(message).replace(/(?<=with )\d+(?= records unread)/, (digits) => number(Number(digits)));
}

/** Whether over half of the time that retention gives the oldest unread record has passed. @param {Lag} lag */
export function isAtRisk({ overtakenInMs, ageMs }) {
  return overtakenInMs !== undefined && overtakenInMs < ageMs;
}

/**
 * @param {string} state
 * @param {{ members: number, lag: Lag, findings: Finding[] }} group
 * @param {boolean} hasLag Whether the lag of any partition is known.
 * @returns {Health}
 */
export function healthOf(state, { members, lag, findings }, hasLag) {
  /** @type {Set<Health>} */
  const signs = new Set(findings.map((finding) => healthOfFinding(finding, members)));
  if (members > 0) {
    signs.add(hasLag ? HEALTH.keepingUp : HEALTH.lagUnknown);
    if (state !== "Stable") signs.add(HEALTH.rebalancing);
    if (lag.ageMs >= BEHIND_MS) signs.add(HEALTH.behind);
    if (isAtRisk(lag)) signs.add(HEALTH.atRisk);
  }
  return WORST_FIRST.find((health) => signs.has(health)) ?? HEALTH.idle;
}

/** By how many records a second the lag grows, or undefined if it is too soon to tell. @param {LagSample[]} trend */
export function growth(trend) {
  const last = trend.at(-1);
  const before = last && (trend.findLast((sample) => sample.timeMs <= last.timeMs - COURSE_MS) ?? trend[0]);
  if (!last || !before || before === last) return undefined;
  return Math.round((10_000 * (last.records - before.records)) / (last.timeMs - before.timeMs)) / 10;
}

/** Why a group is behind although nothing is wrong with it. @param {LagSample[]} trend */
export function slowness(trend) {
  const perSecond = growth(trend);
  if (perSecond === undefined) return "It is too soon to tell whether it is catching up.";
  if (perSecond > 0) return `It reads ${short(perSecond)} records a second fewer than are written.`;
  if (perSecond < 0) return `It is catching up, by ${short(-perSecond)} records a second.`;
  return "It is neither catching up nor falling further behind.";
}

/** How long an offset may stand still before that is a stall. */
export function stalledAfterMs() {
  const seconds = Number.parseInt(option("stall"), 10);
  return 1000 * (seconds > 0 && seconds <= MAX_STALL_S ? seconds : USUAL_STALL_S);
}

/** The control that sets it. @param {() => void} refresh */
export function stallChooser(refresh) {
  const chosen = stalledAfterMs() / 1000;
  const choices = [...new Set([...STALL_CHOICES_S, chosen])].sort((a, b) => a - b);
  const choose = (/** @type {string} */ stall) => {
    setOptions({ stall });
    refresh();
  };
  const control = select(
    String(chosen),
    choose,
    choices.map((seconds) => [String(seconds), duration(seconds * 1000)]),
  );
  return h("label.inline", null, "Stalled after", control);
}
