// The timeline of a group's rebalances.

/** @import { Group, Handover, OngoingRebalance, PastRebalance } from "../../api.d.ts" */
/** @import { Live } from "../lib/live.js" */

import { h } from "../lib/dom.js";
import { brief, count, duration, moment, sentence } from "../lib/format.js";
import { empty, loaded, meter, panel } from "../ui/parts.js";

/** A rebalance that takes this long stands out. */
const SLOW_MS = 10_000;
const AWAITED_SHOWN = 3;

/** @param {Group} group @param {Live<PastRebalance[]>} history */
export function rebalances({ rebalance }, history) {
  /** @param {PastRebalance[]} past */
  function timeline(past) {
    if (!rebalance && past.length === 0) return empty("No rebalances", "No member has joined the group yet.");
    const longest = Math.max(...past.map((it) => it.tookMs));
    const entries = past.toReversed().map((it) => entry(it, longest));
    return h("ol.timeline", { tabindex: 0 }, rebalance && ongoing(rebalance), entries);
  }
  return panel("Rebalances", "the newest first", loaded(history, timeline));
}

/** @param {OngoingRebalance} rebalance */
function ongoing({ cause, startedMs, waitingFor }) {
  const rest = waitingFor.length > AWAITED_SHOWN ? ` and ${waitingFor.length - AWAITED_SHOWN} more` : "";
  return h(
    "li.warn",
    null,
    h("p.cause", null, sentence(brief(cause))),
    h("span.took", null, "under way"),
    h("p.detail", null, `Since ${moment(startedMs).slice(0, -4)}`),
    waitingFor.length > 0 && awaited("Waiting for", waitingFor.slice(0, AWAITED_SHOWN).join(", ") + rest),
  );
}

/** @param {PastRebalance} rebalance @param {number} longestMs */
function entry({ cause, startedMs, tookMs, epoch, members, waitedFor, moved, handovers }, longestMs) {
  const tone = tookMs >= SLOW_MS ? "warn" : "info";
  const unlisted = moved > handovers.length && h("li", null, `and ${moved - handovers.length} more`);
  const moves = [
    h("summary", null, `${count(moved, "partition")} moved`),
    h("ul", null, handovers.map(move), unlisted),
  ];
  return h(
    "li",
    { key: startedMs, class: tone },
    h("p.cause", { title: cause }, sentence(brief(cause))),
    h("span.took", null, duration(tookMs), meter(tookMs / longestMs, tone)),
    h("p.detail", null, `${moment(startedMs).slice(0, -4)} · epoch ${epoch} · ${count(members, "member")}`),
    waitedFor !== undefined && awaited("Waited for", waitedFor),
    moved > 0 && h("details", null, moves),
  );
}

/** @param {string} verb @param {string} members */
function awaited(verb, members) {
  return h("p.detail", { title: members }, `${verb} `, h("b", null, brief(members)));
}

/** @param {Handover} handover */
function move({ topic, partition, fromMember = "nobody", toMember = "nobody" }) {
  return h("li", null, h("b", null, `${topic} / ${partition}`), ` from ${brief(fromMember)} to ${brief(toMember)}`);
}
