// The frame around the pages, and which page an address opens.

/** @import { Page } from "./ui/parts.js" */

import { clusterPage } from "./cluster/cluster.js";
import { groupPage } from "./groups/group.js";
import { groupsPage } from "./groups/list.js";
import { href, path } from "./lib/address.js";
import { call, link } from "./lib/api.js";
import { drawWith, h, render } from "./lib/dom.js";
import { clock } from "./lib/format.js";
import { watch } from "./lib/live.js";
import { topicsPage } from "./topics/list.js";
import { topicPage } from "./topics/topic.js";
import { closeDialog, drawDialog, toast } from "./ui/dialog.js";
import { onKey, showKeys } from "./ui/keys.js";
import { button, empty, notice } from "./ui/parts.js";

const SECTIONS = ["Groups", "Topics", "Cluster"];
const NODE_PAUSE_MS = 5000;

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const forever = new AbortController().signal;
/** Which node this is. Asking also shows when it stops answering, on pages that refresh seldom. */
const node = watch(
  forever,
  "node",
  () => call("Locate", {}),
  () => NODE_PAUSE_MS,
);
let visit = new AbortController();
let page = choosePage(visit.signal);

/** @param {AbortSignal} signal Ends when the page is left. @returns {Page} */
function choosePage(signal) {
  const [section = "groups", name, tab] = path();
  if (section === "groups") return name ? groupPage(signal, name) : groupsPage(signal);
  if (section === "topics") return name ? topicPage(signal, name, tab) : topicsPage(signal);
  if (section === "cluster") return clusterPage(signal);
  return { title: "Not found", view: () => empty("There is no such page", "Choose one of those above.") };
}

function navigate() {
  visit.abort();
  visit = new AbortController();
  closeDialog();
  page = choosePage(visit.signal);
  draw();
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true });
}

function switchTheme() {
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? usual) === "dark" ? "light" : "dark";
  // Back at the system's choice, it follows the system again.
  if (root.dataset.theme === usual) localStorage.removeItem("loglane-theme");
  else localStorage.setItem("loglane-theme", root.dataset.theme);
}

/** @param {string} label @param {string} key @param {() => void} onclick @param {string[]} shapes A line and a fill. */
function tool(label, key, onclick, [line, fill]) {
  const circle = "M10 2.5a7.5 7.5 0 1 0 0 15a7.5 7.5 0 1 0 0-15";
  const paths = [h("path.line", { d: circle + line }), h("path", { d: fill })];
  const props = { "aria-label": label, title: `${label} (${key})`, "data-shortcut": key, onclick };
  return h("button.tool", props, h("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, paths));
}

function bar() {
  const [current = "groups"] = path();
  const links = SECTIONS.map((label) => {
    const section = label.toLowerCase();
    const props = { href: href([section]), "data-shortcut": section[0], "aria-current": section === current && "page" };
    return h("a", props, label);
  });
  const tone = link.isDown || link.isLoggedOut ? "bad" : "good";
  return h(
    "header.bar",
    null,
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Loglane"),
    h("nav", { "aria-label": "Sections" }, links),
    h("span.where", { class: tone }, node.value ? `Node ${node.value.nodeId} at ${location.host}` : location.host),
    tool("Light or dark", "d", switchTheme, ["", "M10 2.5a7.5 7.5 0 0 1 0 15z"]),
    tool("Keyboard", "?", showKeys, ["M7.8 8a2.2 2.2 0 1 1 3.2 2q-1 .5-1 1.3", "M10 13a1 1 0 1 0 .01 0"]),
  );
}

function outage() {
  const since = link.answeredAt ? `What you see is from ${clock(link.answeredAt)}. ` : "";
  const text = `${since}This page keeps trying. Every other node serves the same console on its HTTP port.`;
  return notice("bad", `The node at ${location.host} does not answer`, text);
}

function loggedOut() {
  const text = "The node no longer accepts your login. Its password may have been changed.";
  return notice(
    "warn",
    "You are logged out",
    text,
    button("Log in", () => location.reload(), "primary"),
  );
}

function draw() {
  document.title = `${page.title} · Loglane`;
  const content = h(
    "div.stack",
    { key: page, class: link.isDown && "stale" },
    link.isLoggedOut ? loggedOut() : page.view(),
  );
  const main = h("main", { tabindex: -1 }, h("div.outage", { role: "alert" }, link.isDown && outage()), content);
  render(app, [bar(), main, toast()]);
  drawDialog();
}

const theme = localStorage.getItem("loglane-theme");
if (theme) document.documentElement.dataset.theme = theme;
addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
drawWith(draw);
draw();
