// Figures over time. The lines are SVG that stretches to its box, and the labels are HTML that does not.

/** @import { Tone } from "./parts.js" */

import { h } from "../lib/dom.js";
import { clock, durationOnScale } from "../lib/format.js";

/** A time and a value. Series have the oldest first. @typedef {[number, number]} Point */

const SIZE = 1000;
const MINUTE_MS = 60_000;
/** Round times for a scale, from 100 ms to a day. */
const TIME_STEPS = [0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400].map(
  (seconds) => seconds * 1000,
);

/** The time under the pointer, which all charts mark. @type {number | undefined} */
let pointedAt;

/** @param {Point[]} points @param {number} from @param {number} to @param {number} top */
function curve(points, from, to, top) {
  const xs = points.map(([time]) => ((SIZE * (time - from)) / (to - from || 1)).toFixed(1));
  const line = `M${points.map(([, value], at) => `${xs[at]} ${(SIZE * (1 - value / top)).toFixed(1)}`).join("L")}`;
  const area = `${line}V${SIZE}H${xs[0]}Z`;
  const box = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return h("svg", box, points.length > 1 && [h("path.area", { d: area }), h("path.line", { d: line })]);
}

/** A chart for a table's cell. @param {Point[]} points @param {Tone} tone @param {number} [leastTop] */
export function sparkline(points, tone, leastTop = 1) {
  const top = Math.max(leastTop, ...points.map(([, value]) => value));
  return h("span.spark", { class: tone }, curve(points, points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 0, top));
}

/** The least of 1, 2, 5, 10 and so on that is `least` or more. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {number} leastMs */
function roundTimeStep(leastMs) {
  return TIME_STEPS.find((step) => step >= leastMs) ?? 86_400_000 * roundStep(leastMs / 86_400_000);
}

/**
 * Round levels for a plot, and the value of the highest.
 * @param {number} most @param {(value: number) => string} format @param {boolean} [isDuration]
 */
export function scale(most, format, isDuration = false) {
  const step = (isDuration ? roundTimeStep : roundStep)(most / 4);
  const levels = Math.max(2, Math.ceil(most / step));
  const label = (/** @type {number} */ value) => (isDuration ? durationOnScale(value, step) : format(value));
  const rules = Array.from({ length: levels + 1 }, (_, level) =>
    h("div.rule", { "--y": level / levels }, h("span", null, level ? label(level * step) : "0")),
  );
  return { top: step * levels, rules };
}

/**
 * @param {object} chart
 * @param {string} chart.label
 * @param {Point[]} chart.points
 * @param {(value: number) => string} chart.format
 * @param {boolean} [chart.isDuration] Whether the values are milliseconds.
 * @param {number[]} [chart.marks] Times at which something happened.
 * @param {Tone} [chart.tone]
 */
export function chart({ label, points, format, isDuration = false, marks = [], tone = "info" }) {
  const to = points.at(-1)?.[0] ?? Date.now();
  const from = Math.min(points[0]?.[0] ?? to, to - MINUTE_MS);
  const across = (/** @type {number} */ time) => (time - from) / (to - from);
  const most = Math.max(0, ...points.map(([, value]) => value));
  const { top, rules } = scale(most, format, isDuration);
  const timeStep = roundTimeStep((to - from) / 5);
  const ticks = [];
  for (let time = Math.ceil(from / timeStep) * timeStep; time <= to; time += timeStep) {
    ticks.push(h("span.tick", { "--x": across(time) }, clock(time).slice(0, timeStep < MINUTE_MS ? 8 : 5)));
  }
  const events = marks.filter((time) => time >= from && time <= to).map((time) => h("i.mark", { "--x": across(time) }));

  /** @param {PointerEvent & { currentTarget: HTMLElement }} event */
  function onpointermove({ currentTarget, clientX }) {
    const box = currentTarget.getBoundingClientRect();
    pointedAt = from + ((to - from) * (clientX - box.left)) / box.width;
  }
  function onpointerleave() {
    pointedAt = undefined;
  }

  const point = pointedAt === undefined ? undefined : nearest(points, pointedAt);
  const place = point && { "--x": across(point[0]), "--y": point[1] / top };
  const cursor = point && h("div.cursor", place, h("span", null, h("b", null, format(point[1])), clock(point[0])));
  const words = `${label}: now ${format(points.at(-1)?.[1] ?? 0)}, at most ${format(most)} since ${clock(from)}`;
  const layers = [h("div", null, rules, ticks, events), curve(points, from, to, top), cursor];
  const plot = h("div.plot", { onpointermove, onpointerleave }, layers);
  return h("div.chart", { class: tone, role: "img", "aria-label": words }, plot);
}

/** @param {Point[]} points @param {number} time */
function nearest(points, time) {
  return points.toSorted((a, b) => Math.abs(a[0] - time) - Math.abs(b[0] - time))[0];
}
