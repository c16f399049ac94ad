// The one dialog. Whatever changes the cluster goes through it.

/** @import { View } from "../lib/dom.js" */

import { CallError } from "../lib/api.js";
import { h, redraw, render } from "../lib/dom.js";
import { button, problem } from "./parts.js";

/** What its main button says and does. @typedef {{ label: string, run: () => Promise<void>, isGrave?: boolean }} Step */
/** @typedef {{ title: string, view: () => View, step: () => Step | undefined }} Dialog */

const NEWS_MS = 6000;
/** After these the request may have been carried out. */
const IN_DOUBT = new Set(["UNREACHABLE", "TIMED_OUT", "COORDINATOR_NOT_AVAILABLE"]);

const element = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));

/** @type {{ dialog: Dialog, isBusy: boolean, error?: CallError } | undefined} */
let shown;
/** @type {{ text: string } | undefined} */
let news;

/** @param {Dialog} dialog */
export function openDialog(dialog) {
  shown = { dialog, isBusy: false };
  drawDialog();
  element.showModal();
}

/** @param {string} [outcome] What was done, which is shown for a while. */
export function closeDialog(outcome) {
  element.close();
  if (!outcome) return;
  const told = { text: outcome };
  news = told;
  setTimeout(() => {
    if (news === told) news = undefined;
    redraw();
  }, NEWS_MS);
}

/** Takes the dialog's step, as its main button does. */
export async function takeStep() {
  const state = shown;
  if (!state || state.isBusy) return;
  Object.assign(state, { isBusy: true, error: undefined });
  drawDialog();
  try {
    await state.dialog.step()?.run();
  } catch (error) {
    state.error = CallError.from(error);
  }
  state.isBusy = false;
  redraw();
}

export function drawDialog() {
  if (!shown) return;
  const { dialog, isBusy, error } = shown;
  const step = dialog.step();
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    takeStep();
  };
  // A grave step is never the form's default, so that a second Enter cannot take it.
  const props = step?.isGrave ? { type: "button", class: "danger", onclick: takeStep } : { class: "primary" };
  const main = step && h("button.button", { ...props, key: step.label, "aria-busy": String(isBusy) }, step.label);
  const doubt = error && IN_DOUBT.has(error.reason) && h("p.muted", null, "It may or may not have taken effect.");
  const form = h(
    "form",
    { key: dialog, onsubmit: step?.isGrave ? (/** @type {Event} */ event) => event.preventDefault() : onsubmit },
    h("h2", { id: "dialog-title" }, dialog.title),
    h("div.stack", null, dialog.view(), problem(error), doubt),
    h(
      "footer",
      null,
      button(step ? "Cancel" : "Close", () => closeDialog()),
      main,
    ),
  );
  render(element, form);
}

/** The outcome of the last dialog. */
export function toast() {
  return h("div.toasts", { role: "status" }, news && h("p.toast", null, news.text));
}
