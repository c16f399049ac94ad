// The pieces that pages are made of.

/** @import { CallError } from "../lib/api.js" */
/** @import { View } from "../lib/dom.js" */
/** @import { Live } from "../lib/live.js" */

import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */
/** @typedef {{ title: string, view: () => View }} Page */

/** @param {{ parent?: [string, string], title: string, badge?: View, facts?: View, actions?: View }} parts */
export function heading({ parent, title, badge, facts, actions }) {
  return h(
    "header.heading",
    null,
    h(
      "div",
      null,
      h("div.title", null, parent && h("a.parent", { href: parent[1] }, parent[0]), h("h1", null, title), badge),
      h("p.facts", null, facts),
    ),
    h("div.actions", null, actions),
  );
}

/** @param {string} title @param {View} aside @param {View[]} content */
export function panel(title, aside, ...content) {
  const header = h("header", null, h("h2", null, title), h("div.aside", null, aside));
  return h("section.panel", { "aria-label": title }, header, ...content);
}

/** @param {Tone} tone @param {string} label */
export function badge(tone, label) {
  return h("span.badge", { class: tone }, label);
}

/** A headline figure. @param {string} label @param {View} value @param {View} note @param {Tone} [tone] */
export function figure(label, value, note, tone = "plain") {
  const parts = [h("dt", null, label), h("dd.value", null, value), h("dd.note", null, note)];
  return h("div.figure", { class: tone }, parts);
}

/** @param {Tone} tone @param {string} title @param {View} [text] @param {View} [actions] */
export function notice(tone, title, text, actions) {
  const words = h("div.words", null, h("strong", null, title), h("p", null, text));
  return h("div.notice", { class: tone }, words, h("div.actions", null, actions));
}

/** What stands where there is nothing to list. @param {string} title @param {View} text @param {string} [command] */
export function empty(title, text, command) {
  return h("div.empty", null, h("h3", null, title), h("p", null, text), command && h("code", null, command));
}

/** @param {number} share From 0 to 1. @param {Tone} [tone] */
export function meter(share, tone = "info") {
  return h("span.meter", { class: tone, "--share": Math.min(1, share || 0) });
}

/** @param {string} label @param {() => void} onclick @param {"primary" | "small" | ""} [kind] */
export function button(label, onclick, kind = "") {
  return h("button.button", { type: "button", class: kind, onclick }, label);
}

/** @param {CallError | undefined} error */
export function problem(error) {
  return error && h("p.problem", { role: "alert" }, sentence(error.message));
}

/**
 * Shows a value once it is there, and otherwise why it is not.
 * @template T
 * @param {Live<T>} live
 * @param {(value: T) => View} view
 */
export function loaded({ value, error }, view) {
  if (value === undefined) {
    if (!error) return h("div.loading", { role: "status" }, "Loading…");
    return h("div.panel.failed", null, failure(error));
  }
  const isStale = error && error.reason !== "UNREACHABLE";
  const warning = isStale && notice("warn", "These figures are not up to date", sentence(error.message));
  return h("div.stack", null, warning, view(value));
}

/** @param {CallError} error */
function failure({ reason, message, retriable }) {
  if (reason === "PERMISSION_DENIED") {
    return empty("Not allowed", [sentence(message), " An administrator can change that:"], "loglane acl add --help");
  }
  const title = reason.startsWith("UNKNOWN_") ? "Not found" : "This cannot be shown";
  return empty(title, [sentence(message), retriable && " Trying again…"]);
}
