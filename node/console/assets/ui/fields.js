// Form controls.

/** @import { Props, View } from "../lib/dom.js" */

import { option, setOptions } from "../lib/address.js";
import { h } from "../lib/dom.js";

/** @typedef {(value: string) => void} Setter */

/** @param {Setter} set */
function onValue(set) {
  return (/** @type {{ target: HTMLInputElement }} */ event) => set(event.target.value);
}

/** @param {string} label @param {View} control */
export function field(label, control) {
  return h("label.field", null, h("span", null, label), control);
}

/** @param {string} value @param {Setter} set @param {Props} [props] With `rows` it has several lines. */
export function input(value, set, props = {}) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h(props.rows ? "textarea" : "input", { ...plain, ...props, value, oninput: onValue(set) });
}

/** @param {string} value @param {Setter} set @param {[string, string][]} choices Values and their labels. */
export function select(value, set, choices) {
  const options = choices.map(([choice, label]) => h("option", { value: choice }, label));
  return h("select", { value, onchange: onValue(set) }, options);
}

/** @param {string} label @param {boolean} checked @param {(checked: boolean) => void} set */
export function checkbox(label, checked, set) {
  return h("label.check", null, h("input", { type: "checkbox", checked, onchange: () => set(!checked) }), label);
}

/**
 * A row of buttons of which one is down.
 * @param {string} label @param {string} value @param {Setter} set @param {[string, View][]} choices
 */
export function segments(label, value, set, choices) {
  const buttons = choices.map(([choice, text]) =>
    h("button", { type: "button", "aria-pressed": String(choice === value), onclick: () => set(choice) }, text),
  );
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** The field that narrows a list down by name. @param {string} label */
export function filter(label) {
  const props = { type: "search", placeholder: label, "aria-label": label, "data-shortcut": "/" };
  const control = input(option("q"), (q) => setOptions({ q, page: "" }), props);
  return h("div.filter", null, control, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** The items whose name has what is in that field. @template T @param {T[]} items @param {(item: T) => string} name */
export function filtered(items, name) {
  const wanted = option("q").trim().toLowerCase();
  return items.filter((item) => name(item).toLowerCase().includes(wanted));
}
