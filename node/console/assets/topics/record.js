// A record's bytes as JSON, text or hex. Whichever it is, they stay text.

/** @import { Tree } from "../lib/dom.js" */
/** @import { Found } from "./reader.js" */

import { href, option, setOptions } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { bytes as size } from "../lib/format.js";
import { segments } from "../ui/fields.js";
import { button } from "../ui/parts.js";

/** Of a key or a value in the list, and of a key or a header in a record that is open. */
const [EXCERPT_BYTES, DETAIL_BYTES] = [240, 2000];
const SHOWN_BYTES = 64_000;
const HEADERS_SHOWN = 50;
const MAX_INDENT = 24;
const HEX_WIDTH = 16;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\[\s*\]|\{\s*\}|[{}[\],]|[^\s{}[\],]+/g;

/** @type {[string, string][]} */
const VIEWS = [
  ["json", "JSON"],
  ["text", "Text"],
  ["hex", "Hex"],
];

/** A value that has been laid out, since the page is drawn again and again. @type {WeakMap<Uint8Array, Tree>} */
const laidOut = new WeakMap();

/** The first bytes as text, or undefined if they are not UTF-8. @param {Uint8Array} bytes @param {number} most */
function textOf(bytes, most) {
  try {
    // As a stream, so that a character may be cut off.
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    return decoder.decode(bytes.subarray(0, most), { stream: bytes.length > most });
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} bytes */
function hex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

/** The start of a key, a value or a header. @param {Uint8Array | undefined} bytes */
export function excerpt(bytes, most = EXCERPT_BYTES) {
  if (!bytes?.length) return h("i.muted", null, bytes ? "empty" : "null");
  const text = textOf(bytes, most);
  const cut = bytes.length > most && "…";
  return h("code", { class: text === undefined && "muted" }, text ?? hex(bytes.subarray(0, most)), cut);
}

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += HEX_WIDTH) {
    const line = bytes.subarray(at, at + HEX_WIDTH);
    const letters = String.fromCharCode(...line).replace(/[^ -~]/g, "·");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(line).padEnd(3 * HEX_WIDTH)} ${letters}`);
  }
  return lines.join("\n");
}

/** @param {string | undefined} text */
function isJson(text) {
  try {
    JSON.parse(text ?? "");
    return true;
  } catch {
    return false;
  }
}

/** Indents JSON token by token, since parsing it would round long numbers. @param {string} json */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return (json.match(JSON_TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (/^[{[,]$/.test(token)) return token + newLine();
    if (/^[}\]]$/.test(token)) return newLine() + token;
    if (token.endsWith(":")) return h("span.json-name", null, `${token.slice(0, -1).trimEnd()}: `);
    return h(token.startsWith('"') ? "span.json-string" : "span.json-literal", null, token);
  });
}

/** @param {Uint8Array} bytes @param {string} view */
function layOut(bytes, view) {
  const shown = bytes.subarray(0, SHOWN_BYTES);
  if (view === "hex") return hexDump(shown);
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(shown);
  if (view === "text") return text;
  return isJson(text) ? indented(text) : [h("i.muted", null, "This cannot be read as JSON.\n\n"), text];
}

/** @param {Uint8Array} bytes */
function fittingView(bytes) {
  const text = textOf(bytes, SHOWN_BYTES);
  if (text === undefined) return "hex";
  return isJson(text) ? "json" : "text";
}

/** @param {Uint8Array} bytes @param {string} name */
function download(bytes, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes.slice()], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}

/** @param {string} topic @param {Found} record */
export function recordDetail(topic, { partition, offset, key, value, headers }) {
  const address = href(["topics", topic, "records"], { partitions: partition, from: "offset", at: offset });
  const pairs = headers
    .slice(0, HEADERS_SHOWN)
    .map((it) => [h("dt", null, it.key), h("dd", null, excerpt(it.value, DETAIL_BYTES))]);
  const facts = h(
    "div.about",
    null,
    h("h3", null, "Key"),
    h("p", null, excerpt(key, DETAIL_BYTES)),
    h("h3", null, headers.length > HEADERS_SHOWN ? `Headers (${HEADERS_SHOWN} of ${headers.length})` : "Headers"),
    headers.length ? h("dl", null, pairs) : h("p", null, h("i.muted", null, "none")),
    h("a", { href: address }, "Link to this record"),
  );
  return h("div.record", null, valueBox(value, `${topic}-${partition}-${offset}`), facts);
}

/** @param {Uint8Array | undefined} value @param {string} name */
function valueBox(value, name) {
  if (!value?.length) return h("pre", null, excerpt(value), !value && h("i.muted", null, ": a tombstone"));
  const view = VIEWS.find(([it]) => it === option("view"))?.[0] ?? fittingView(value);
  let box = laidOut.get(value);
  if (box?.props.class !== view) box = h("pre", { class: view, tabindex: 0 }, layOut(value, view));
  laidOut.set(value, box);
  const amount =
    value.length > SHOWN_BYTES ? `The first ${size(SHOWN_BYTES)} of ${size(value.length)}` : size(value.length);
  const views = segments("View", view, (chosen) => setOptions({ view: chosen }), VIEWS);
  const save = button("Download", () => download(value, name), "small");
  return h("div", null, h("header", null, views, h("span.muted", null, amount), save), box);
}
