// Figures as people read them, and as they type them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
/** @type {[number, string][]} */
const TIME_UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];
const MAX_PARTITION = 2 ** 31 - 1;
/** Stands for a figure that is not known. */
export const UNKNOWN = "–";

/** @param {number | undefined} value */
export function number(value) {
  return value === undefined ? UNKNOWN : WHOLE.format(value);
}

/** As in 12.3K. @param {number} value */
export function short(value) {
  return SHORT.format(value < 10 ? Math.round(value * 10) / 10 : value);
}

/** @param {number} value @param {string} noun */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number | undefined} value */
export function bytes(value) {
  if (value === undefined) return UNKNOWN;
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(value * 1.0005) / 3)));
  return `${power ? short(value / 1000 ** power) : number(value)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** In at most two units. @param {number | undefined} ms */
export function duration(ms) {
  if (ms === undefined) return UNKNOWN;
  if (ms === 0) return "0 s";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 10_000) return `${short(ms / 1000)} s`;
  let seconds = Math.round(ms / 1000);
  const parts = TIME_UNITS.map(([size, unit]) => {
    const whole = Math.floor(seconds / size);
    seconds -= whole * size;
    return whole && `${number(whole)} ${unit}`;
  });
  return parts.slice(parts.findIndex(Boolean)).slice(0, 2).filter(Boolean).join(" ");
}

/** A mark on a scale of time, in the unit of the scale's steps. @param {number} ms @param {number} stepMs */
export function durationOnScale(ms, stepMs) {
  const [seconds, unit] = TIME_UNITS.find(([size]) => size * 1000 <= stepMs) ?? [0.001, "ms"];
  return `${number(ms / 1000 / seconds)} ${unit}`;
}

/** The local time of day. @param {number} ms */
export function clock(ms) {
  return CLOCK.format(ms);
}

/** The local date and time, as in 2027-01-31 09:30:00.250. A producer can give any number. @param {number} ms */
export function moment(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return ms < 0 || Number.isNaN(local.getTime()) ? UNKNOWN : local.toISOString().slice(0, -1).replace("T", " ");
}

/** Cuts the UUIDs in member ids down to their first part. @param {string} text */
export function brief(text) {
  return text.replace(/([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g, "$1");
}

/** The node's messages start in lower case. @param {string} text */
export function sentence(text) {
  return text.replace(/^\w(?=[a-z]* )/, (letter) => letter.toUpperCase()).replace(/(?<![.!?])$/, ".");
}

/** As in 0–3, 7. @param {number[]} partitions */
export function ranges(partitions) {
  /** @type {[number, number][]} */
  const runs = [];
  for (const partition of partitions.toSorted((a, b) => a - b)) {
    const run = runs.at(-1);
    if (run?.[1] === partition - 1) run[1] = partition;
    else runs.push([partition, partition]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}

/** Reads what `ranges` writes. @param {string} text @param {number} most How many it may name. */
export function parseRanges(text, most) {
  /** @type {Set<number>} */
  const partitions = new Set();
  for (const piece of text.replace(/\s*[-–]\s*/g, "-").match(/[^\s,]+/g) ?? []) {
    const [, from, to = from] = piece.match(/^(\d+)(?:-(\d+))?$/) ?? [];
    const [first, last] = [Number(from), Number(to)];
    if (!(first <= last && last <= MAX_PARTITION)) throw new Error(`"${piece}" is no partition, nor a range like 0-3`);
    for (let partition = first; partition <= last; partition++) {
      if (partitions.add(partition).size > most) throw new Error(`name at most ${count(most, "partition")}`);
    }
  }
  return [...partitions];
}

/** @param {string} text */
export function parseOffset(text) {
  const digits = text.replace(/[\s,_]/g, "");
  if (!/^\d{1,15}$/.test(digits)) throw new Error("give the offset as a whole number, such as 1200");
  return Number(digits);
}

/** Reads a date and time, which is local unless it names a zone. @param {string} text */
export function parseTime(text) {
  const ms = Date.parse(text);
  if (!(ms >= 0)) throw new Error("give a whole date and time, from 1970 on");
  return ms;
}

/** As a `datetime-local` field holds it. @param {number} ms */
export function fieldTime(ms) {
  return moment(ms).slice(0, 19).replace(" ", "T");
}
