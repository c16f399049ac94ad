// The form that writes one record.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, parseRanges } from "../lib/format.js";
import { closeDialog, openDialog } from "../ui/dialog.js";
import { checkbox, field, input } from "../ui/fields.js";

const utf8 = new TextEncoder();

/** @param {string} topic @param {() => void} done */
export function produce(topic, done) {
  const form = { key: "", value: "", headers: "", partition: "" };
  let isTombstone = false;
  const set = (/** @type {keyof typeof form} */ name) => (/** @type {string} */ value) => {
    form[name] = value;
  };

  async function run() {
    const record = {
      key: form.key ? utf8.encode(form.key) : undefined,
      value: isTombstone ? undefined : utf8.encode(form.value),
      headers: parseHeaders(form.headers),
      partition: parseRanges(form.partition, 1)[0],
    };
    const [written] = (await call("Produce", { topic, records: [record] })).records;
    closeDialog(`Written to partition ${written?.partition} at offset ${number(written?.offset)}.`);
    done();
  }

  const view = () => [
    h(
      "div.fields",
      null,
      field("Key", input(form.key, set("key"), { placeholder: "None" })),
      field("Partition", input(form.partition, set("partition"), { placeholder: "By the key", inputmode: "numeric" })),
    ),
    field("Value", input(form.value, set("value"), { rows: 7, disabled: isTombstone })),
    field("Headers", input(form.headers, set("headers"), { rows: 2, placeholder: "name=value, one on each line" })),
    checkbox("No value: a tombstone, which deletes the key from a compacted topic", isTombstone, (checked) => {
      isTombstone = checked;
    }),
  ];
  openDialog({ title: `Produce to ${topic}`, view, step: () => ({ label: "Produce", run }) });
}

/** @param {string} text */
function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error(`the header "${line.trim()}" needs the form name=value`);
    return { key: line.slice(0, at).trim(), value: utf8.encode(line.slice(at + 1).trim()) };
  });
}
