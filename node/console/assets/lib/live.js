// Keeps figures fresh while their page is shown and its tab is visible.

import { CallError } from "./api.js";
import { redraw } from "./dom.js";

const RETRY_MS = 3000;
/** The node counts denials, and an open tab should not look like an intruder. */
const DENIED_RETRY_MS = 60_000;
const REMEMBERED = 12;

/** The last values, which a page that is opened again shows at once. @type {Map<string, unknown>} */
const remembered = new Map();

/**
 * A value that is loaded again and again. A passing failure leaves the last one in place.
 * @template T
 * @typedef {{ value: T | undefined, error: CallError | undefined, refresh: () => void }} Live
 */

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {string} key Names the value among those that are remembered.
 * @param {() => Promise<T>} load
 * @param {(value: T) => number} pauseMs Grows with the value, so that a large cluster pays no more than a small one.
 * @returns {Live<T>}
 */
export function watch(signal, key, load, pauseMs) {
  let hurry = new AbortController();
  const value = /** @type {T | undefined} */ (remembered.get(key));
  /** @type {Live<T>} */
  const live = { value, error: undefined, refresh: () => hurry.abort() };

  async function run() {
    while (!signal.aborted) {
      hurry = new AbortController();
      let pause = RETRY_MS;
      try {
        live.value = await load();
        live.error = undefined;
        pause = pauseMs(live.value);
      } catch (error) {
        live.error = CallError.from(error);
        if (live.error.reason === "PERMISSION_DENIED") pause = DENIED_RETRY_MS;
        if (!live.error.retriable && !signal.aborted) live.value = undefined;
      }
      remember(key, live.value);
      redraw();
      await rest(pause, AbortSignal.any([signal, hurry.signal]));
    }
  }

  run();
  return live;
}

/** @param {string} key @param {unknown} value */
function remember(key, value) {
  remembered.delete(key);
  remembered.set(key, value);
  for (const old of [...remembered.keys()].slice(0, -REMEMBERED)) remembered.delete(old);
}

/**
 * Waits this long and then until the tab is visible, unless `signal` ends the wait.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function rest(ms, signal) {
  return new Promise((resolve) => {
    const listening = new AbortController();
    const end = () => {
      clearTimeout(timer);
      listening.abort();
      resolve();
    };
    const timer = setTimeout(() => {
      if (document.hidden) document.addEventListener("visibilitychange", end, { signal: listening.signal });
      else end();
    }, ms);
    if (signal.aborted) end();
    else signal.addEventListener("abort", end, { signal: listening.signal });
  });
}
