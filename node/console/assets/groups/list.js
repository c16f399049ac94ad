// All groups, the worst first.

/** @import { GroupListing, GroupSummary, Lag } from "../../api.d.ts" */
/** @import { Page } from "../ui/parts.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Health } from "./health.js" */

import { href, option, setOptions } from "../lib/address.js";
import { allPages, call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, number, short } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { sparkline } from "../ui/chart.js";
import { filter, filtered, segments } from "../ui/fields.js";
import { badge, empty, figure, heading, loaded } from "../ui/parts.js";
import { pagedTable, rowLink } from "../ui/table.js";
import { HEALTH, healthOf, healthOfFinding, rank, slowness, stallChooser, stalledAfterMs, wording } from "./health.js";

/** @typedef {{ name: string, health: Health, summary: GroupSummary | undefined, lag: Lag | undefined }} Row */

const PAGE_SIZE = 50;
/** Figures older than this say so. */
const FRESH_MS = 20_000;
/** A lag of a few records must not look like a mountain. */
const LEAST_TREND_RECORDS = 100;

/** @type {[string, string, (row: Row) => boolean][]} */
const KINDS = [
  ["", "All", () => true],
  ["trouble", "In trouble", (row) => row.health.tone === "bad"],
  ["behind", "Behind", (row) => row.health.tone === "warn"],
];

/** @type {Column<Row>[]} */
const COLUMNS = [
  { title: "Group", kind: "main", order: (row) => row.name, cell: nameAndCause },
  { title: "Health", cell: ({ health }) => badge(health.tone, health.label) },
  { title: "Lag", kind: "number minor", order: recordsOf, cell: (row) => number(row.lag?.records) },
  { title: "Behind by", kind: "number minor", order: ageOf, cell: (row) => duration(row.lag?.ageMs) },
  { title: "Lag over 15 min", kind: "minor", cell: trend },
  {
    title: "Members",
    kind: "number minor",
    order: (row) => row.summary?.members ?? 0,
    cell: (row) => number(row.summary?.members),
  },
];

/** @param {AbortSignal} signal @returns {Page} */
export function groupsPage(signal) {
  async function load() {
    const request = { withSummary: true, stalledAfterMs: stalledAfterMs() };
    const pages = await allPages((pageToken) => call("ListGroups", { ...request, pageToken }, signal));
    const rows = pages.flatMap((page) => page.groups).map(toRow);
    return rows.sort((a, b) => rank(a.health) - rank(b.health) || ageOf(b) - ageOf(a));
  }
  const groups = watch(signal, "groups", load, (rows) => 2000 + 6 * rows.length);
  const view = () => [
    heading({ title: "Groups", facts: "Consumer groups, the worst first", actions: stallChooser(groups.refresh) }),
    loaded(groups, (rows) => (rows.length ? [figures(rows), list(rows)] : noGroups())),
  ];
  return { title: "Groups", view };
}

/** @param {GroupListing} listing @returns {Row} */
function toRow({ group, state, summary }) {
  const hasLag = summary?.unmeasuredPartitions !== summary?.partitions;
  const health = summary ? healthOf(state, summary, hasLag) : HEALTH.unknown;
  return { name: group, health, summary, lag: hasLag ? summary?.lag : undefined };
}

/** @param {Row} row */
function recordsOf(row) {
  return row.lag?.records ?? 0;
}

/** @param {Row} row */
function ageOf(row) {
  return row.lag?.ageMs ?? 0;
}

/** @param {Row[]} rows */
function figures(rows) {
  const [troubled = 0, behind = 0] = KINDS.slice(1).map(([, , is]) => rows.filter(is).length);
  const furthest = rows.reduce((worst, row) => (ageOf(row) > ageOf(worst) ? row : worst));
  const unread = rows.reduce((sum, row) => sum + recordsOf(row), 0);
  return h(
    "dl.figures",
    null,
    figure("In trouble", number(troubled), `of ${count(rows.length, "group")}`, troubled ? "bad" : "plain"),
    figure("Behind", number(behind), "slow, or without members", behind ? "warn" : "plain"),
    figure("Unread records", short(unread), "over all groups"),
    figure("Furthest behind", duration(ageOf(furthest)), ageOf(furthest) ? furthest.name : "all is read"),
  );
}

/** @param {Row[]} rows */
function list(rows) {
  const named = filtered(rows, (row) => row.name);
  const [kind, , isWanted] = KINDS.find(([name]) => name === option("show")) ?? ["", "", () => true];
  const shown = named.filter(isWanted);
  const kinds = segments(
    "Show",
    kind,
    (show) => setOptions({ show, page: "" }),
    KINDS.map(([name, label, is]) => [name, [label, h("span.tally", null, number(named.filter(is).length))]]),
  );
  return h(
    "section.panel",
    null,
    h("header", null, filter("Filter groups"), kinds),
    shown.length ? pagedTable(COLUMNS, shown, PAGE_SIZE) : empty("No group matches", "Try another filter."),
  );
}

/** @param {Row} row */
function nameAndCause({ name, health, summary }) {
  const link = rowLink(href(["groups", name], { stall: option("stall") }), name);
  if (!summary) return link;
  const { findings, members, partitions, ageMs } = summary;
  const finding = findings.find((it) => healthOfFinding(it, members) === health) ?? findings[0];
  const usual = health === HEALTH.behind ? slowness(summary.trend) : count(partitions, "partition");
  const cause = finding ? wording(finding.message) : usual;
  return [link, h("p.detail.clamp", null, ageMs > FRESH_MS && `${duration(ageMs)} ago: `, cause)];
}

/** @param {Row} row */
function trend({ health, summary }) {
  const samples = summary?.trend ?? [];
  return sparkline(
    samples.map((sample) => [sample.timeMs, sample.records]),
    health.tone,
    LEAST_TREND_RECORDS,
  );
}

function noGroups() {
  const text = "A group appears here when a consumer joins it or commits an offset. To try one:";
  return h("section.panel", null, empty("No groups yet", text, "loglane consume orders --group billing"));
}
