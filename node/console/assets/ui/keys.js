// Keyboard shortcuts. A control takes a key by naming it in `data-shortcut`; rows have `data-row`.

import { h } from "../lib/dom.js";
import { openDialog } from "./dialog.js";

const HELP = [
  ["g", "Groups"],
  ["t", "Topics"],
  ["c", "Cluster"],
  ["/", "Filter the list, or search by key"],
  ["j", "Next row"],
  ["k", "Previous row"],
  ["Enter", "Open the row"],
  ["s", "Seek the group"],
  ["p", "Produce to the topic"],
  ["l", "Follow the topic live"],
  ["d", "Light or dark"],
  ["Esc", "Leave a field or a dialog"],
];

export function showKeys() {
  const lines = HELP.map(([key, does]) => h("div", null, h("dt", null, h("kbd", null, key)), h("dd", null, does)));
  openDialog({ title: "Keyboard", view: () => h("dl.keys", null, lines), step: () => undefined });
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (target instanceof HTMLElement && target.matches("input:not([type=checkbox]), select, textarea")) {
    if (key === "Escape") target.blur();
    if (key === "Enter" && target.matches("[type=search]")) {
      event.preventDefault();
      moveFocus(1);
    }
    return;
  }
  if (key === "j" || key === "k") return moveFocus(key === "j" ? 1 : -1);
  const control = document.querySelector(`[data-shortcut="${CSS.escape(key)}"]`);
  if (!(control instanceof HTMLElement)) return;
  event.preventDefault();
  if (control instanceof HTMLInputElement) control.select();
  else control.click();
}

/** @param {number} by */
function moveFocus(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const row = rows[Math.max(0, rows.indexOf(document.activeElement ?? document.body) + by)];
  if (row instanceof HTMLElement) row.focus();
}
