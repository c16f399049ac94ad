// A topic's throughput, from what the node counts in steps of five seconds.

/** @import { Point } from "../ui/chart.js" */

const STEP_S = 5;
/** The present rate is the mean of this many steps. */
const PRESENT_STEPS = 3;

/** A second. @param {number[]} written The newest step first. */
export function rate(written) {
  const steps = written.slice(0, PRESENT_STEPS);
  return steps.reduce((sum, amount) => sum + amount, 0) / (PRESENT_STEPS * STEP_S);
}

/** The rate in each of the last `steps`. @param {number[]} written @param {number} steps @returns {Point[]} */
export function rates(written, steps) {
  const stepMs = STEP_S * 1000;
  const nowMs = Math.floor(Date.now() / stepMs) * stepMs;
  /** @type {Point[]} */
  const points = Array.from({ length: steps }, (_, ago) => [nowMs - ago * stepMs, (written[ago] ?? 0) / STEP_S]);
  return points.reverse();
}
