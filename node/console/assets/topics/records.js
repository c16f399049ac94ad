// The record browser.

/** @import { TopicDescription } from "../../api.d.ts" */
/** @import { Query } from "./browse.js" */
/** @import { Found } from "./reader.js" */

import { option, setOptions } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, fieldTime, moment, number, ranges } from "../lib/format.js";
import { field, input, select } from "../ui/fields.js";
import { button, empty, meter, problem } from "../ui/parts.js";
import { Browse, MAX_RECORDS } from "./browse.js";
import { Search } from "./reader.js";
import { excerpt, recordDetail } from "./record.js";

/** @type {[string, string][]} */
const STARTS = [
  ["", "The newest"],
  ["oldest", "The oldest"],
  ["offset", "An offset"],
  ["time", "A time"],
];

/** @param {AbortSignal} signal @param {string} topic */
export function recordsTab(signal, topic) {
  /** @type {Query} */
  const form = {
    partitions: option("partitions"),
    from: option("from"),
    at: option("at"),
    key: option("key"),
    live: option("live"),
  };
  // The address has a time in UTC, which means the same to whomever it is sent.
  if (form.from === "time") form.at = fieldTime(Date.parse(form.at));
  let reading = new AbortController();
  /** @type {Browse | undefined} */
  let browse;
  /** The partition and offset of the record that is shown in full. */
  let opened = form.from === "offset" ? `${form.partitions}/${form.at}` : "";

  function refresh() {
    reading.abort();
    reading = new AbortController();
    browse = undefined;
  }

  /** @param {Partial<Query>} changes */
  function submit(changes) {
    Object.assign(form, changes);
    setOptions({ ...form, at: form.from === "time" ? (new Date(form.at).toJSON() ?? "") : form.at });
    refresh();
  }

  /** @param {Found} record */
  function rows(record) {
    const id = `${record.partition}/${record.offset}`;
    const isOpen = id === opened;
    const onclick = () => {
      opened = isOpen ? "" : id;
    };
    const toggle = h(
      "button.row-link",
      { "aria-expanded": String(isOpen), "data-row": true, onclick },
      number(record.offset),
    );
    const row = h(
      "tr",
      { class: isOpen && "open" },
      h("td.time", null, moment(record.timestampMs)),
      h("td.number.partition", null, record.partition),
      h("td.number", null, toggle),
      h("td.key", null, excerpt(record.key)),
      h("td.main", null, excerpt(record.value)),
    );
    return h("tbody", null, row, isOpen && h("tr.more", null, h("td", { colspan: 5 }, recordDetail(topic, record))));
  }

  /** @param {TopicDescription} description */
  function view(description) {
    const source = { topic, signal: AbortSignal.any([signal, reading.signal]) };
    browse ??= new Browse(source, { ...form, at: option("at") }, description.topic.partitions);
    const { records, isBusy, error } = browse;
    const titles = ["Time", "Partition", "Offset", "Key", "Value"].map((title, at) =>
      h("th", { scope: "col", class: (at === 1 || at === 2) && "number" }, title),
    );
    const list = h("table.records", null, h("thead", null, h("tr", null, titles)), records.map(rows));
    const nothing = isBusy ? h("div.loading", { role: "status" }, "Reading…") : !error && noRecords(browse);
    const content = records.length ? h("div.scroll", null, list) : nothing;
    return h("section.panel", null, controls(form, submit), remarks(browse), content, progress(browse));
  }

  return { view, refresh };
}

/** @param {Query} form @param {(changes: Partial<Query>) => void} submit */
function controls(form, submit) {
  const set = (/** @type {keyof Query} */ name) => (/** @type {string} */ value) => {
    form[name] = value;
  };
  const start = (/** @type {string} */ from) => {
    const at = { offset: "0", time: fieldTime(Date.now() - 900_000) }[from] ?? "";
    submit({ from, at, live: "" });
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit({});
  };
  const onclick = () => submit({ live: form.live ? "" : "yes", from: "", at: "" });
  const live = { type: "button", "aria-pressed": String(Boolean(form.live)), "data-shortcut": "l", onclick };
  return h(
    "form.fields.controls",
    { onsubmit },
    field("Start at", select(form.from, start, STARTS)),
    form.from === "offset" && field("Offset", input(form.at, set("at"), { inputmode: "numeric" })),
    form.from === "time" && field("Local time", input(form.at, set("at"), { type: "datetime-local", step: 1 })),
    field("Partitions", input(form.partitions, set("partitions"), { placeholder: "All, or such as 0-3, 7" })),
    field("Key", input(form.key, set("key"), { placeholder: "Any, or exactly this", "data-shortcut": "/" })),
    h("button.button", null, "Show"),
    h("button.button.live", live, "Live"),
  );
}

/** @param {Browse} browse */
function remarks({ narrowedTo, offline, tail, error, partitionCount }) {
  const lines = [
    narrowedTo && `Only partitions ${ranges(narrowedTo)} of ${number(partitionCount)} are read. Name others above.`,
    offline.length > 0 && `Left out for want of a leader: partition ${ranges(offline)}.`,
    tail?.skipped && `Records come faster than they can be shown: ${number(tail.skipped)} were left out.`,
  ];
  return h("div.remarks", null, ...lines.filter(Boolean).map((line) => h("p", null, line)), problem(error));
}

/** @param {Browse} browse */
function noRecords({ tail, query, isNewestFirst, source }) {
  if (tail) return empty("Waiting for records", "They appear here as they are written.");
  if (query.key) return empty("No record with this key", "The key must match exactly, case and spaces included.");
  if (!isNewestFirst) return empty("No records from there on", "Try an earlier start, or other partitions.");
  return empty(
    "No records",
    "Write one with the button above, or from a shell:",
    `echo hello | loglane produce ${source.topic}`,
  );
}

/** @param {Browse} browse */
function progress(browse) {
  const { reader, records, tail, isBusy, error } = browse;
  if (!reader && isBusy) return null;
  const shown = count(records.length, "record");
  if (tail) return h("footer", null, h("span", null, `${shown}, the newest first`));
  const more = (/** @type {string} */ label) =>
    !isBusy && !reader?.isDone && button(error ? "Try again" : label, () => browse.more(), "small");
  if (!(reader instanceof Search)) {
    const order = `${shown}, the ${browse.isNewestFirst ? "newest" : "oldest"} first`;
    return h("footer", null, h("span", null, order), more(browse.isNewestFirst ? "Older" : "Newer"));
  }
  const found = records.length === MAX_RECORDS ? `${shown} shown` : `${shown} found`;
  const words = `${found} in ${number(reader.searched)} of ${count(reader.total, "offset")}`;
  const bar = !reader.isDone && meter(reader.searched / reader.total);
  return h("footer", null, h("span", null, words), bar, more("Search on"));
}
