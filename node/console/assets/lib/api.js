// Calls the node's gRPC services, one HTTP request each.

/** @import { Calls } from "../../api.d.ts" */
/** @import { Schema } from "./protobuf.js" */

import { decode, encode, readSchema } from "./protobuf.js";

/** The node gives up on most calls after 30 seconds, and says why. */
const PATIENCE_MS = 35_000;
/** For what a node that is well answers at once, so that one which hangs is soon noticed. */
const BRIEF_PATIENCE_MS = 10_000;
/** A flag and a length precede each message. */
const PREFIX_BYTES = 5;
/** The calls that are not the admin service's. @type {Record<string, string>} */
const SERVICES = { Poll: "Consumer", Produce: "Producer" };

/** When the node last answered, whether it has failed to since, and whether it has turned the login down. */
export const link = { answeredAt: 0, isDown: false, isLoggedOut: false };

/** @type {Promise<Schema> | undefined} */
let loadingSchema;

export class CallError extends Error {
  /** @param {string} reason As in `ErrorReason`, or UNREACHABLE. @param {string} message @param {boolean} retriable */
  constructor(reason, message, retriable) {
    super(message);
    this.reason = reason;
    this.retriable = retriable;
  }

  /** @param {unknown} error */
  static from(error) {
    if (error instanceof CallError) return error;
    return new CallError("", error instanceof Error ? error.message : String(error), false);
  }
}

/**
 * @template {keyof Calls} Method
 * @param {Method} method
 * @param {Calls[Method][0]} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<Calls[Method][1]>}
 */
export async function call(method, request, signal) {
  const schema = await loadSchema();
  const message = encode(schema, `${method}Request`, request);
  const body = new Uint8Array(PREFIX_BYTES + message.length);
  new DataView(body.buffer).setUint32(1, message.length);
  body.set(message, PREFIX_BYTES);
  const path = `loglane.v1.${SERVICES[method] ?? "Admin"}Service/${method}`;
  const post = { method: "POST", headers: { "content-type": "application/grpc" }, body };
  const answer = await exchange(path, post, method === "Locate" ? BRIEF_PATIENCE_MS : PATIENCE_MS, signal);
  if (answer.length < PREFIX_BYTES) throw new Error("the node's answer is empty");
  const decoded = decode(schema, `${method}Response`, answer.subarray(PREFIX_BYTES));
  return /** @type {Calls[Method][1]} */ (/** @type {unknown} */ (decoded));
}

function loadSchema() {
  loadingSchema ??= exchange("descriptors.bin", {}, PATIENCE_MS).then(readSchema, (error) => {
    loadingSchema = undefined;
    throw error;
  });
  return loadingSchema;
}

/** @param {string} path @param {RequestInit} request @param {number} patienceMs @param {AbortSignal} [wanted] */
async function exchange(path, request, patienceMs, wanted) {
  // The browser would ask for the password again at every refresh.
  if (link.isLoggedOut) throw loggedOut();
  const signal = AbortSignal.any([AbortSignal.timeout(patienceMs), ...(wanted ? [wanted] : [])]);
  // A page that was opened with a login in its address may not fetch addresses that have one.
  const address = new URL(path, location.origin + location.pathname);
  const answer = await fetch(address, { ...request, signal })
    .then(async (response) => ({ response, body: new Uint8Array(await response.arrayBuffer()) }))
    .catch(() => wanted?.throwIfAborted());
  // A proxy stands in for a node that it cannot reach.
  if (!answer || answer.response.status >= 502) {
    link.isDown = true;
    throw new CallError("UNREACHABLE", "the node does not answer", true);
  }
  const { ok, status, headers } = answer.response;
  link.isDown = false;
  link.isLoggedOut ||= status === 401;
  if (status === 401) throw loggedOut();
  link.answeredAt = Date.now();
  if (!ok) throw new Error(new TextDecoder().decode(answer.body.subarray(0, 300)).trim() || `HTTP status ${status}`);
  if ((headers.get("grpc-status") ?? "0") === "0") return answer.body;
  const message = decodeURIComponent(headers.get("grpc-message") ?? "the call failed");
  throw new CallError(headers.get("loglane-reason") ?? "", message, headers.get("loglane-retriable") === "true");
}

function loggedOut() {
  return new CallError("UNAUTHENTICATED", "the node no longer accepts your login", false);
}

/**
 * All pages of a listing.
 * @template {{ nextPageToken: string }} Page
 * @param {(pageToken: string) => Promise<Page>} load
 */
export async function allPages(load) {
  const pages = [];
  let token = "";
  do {
    const page = await load(token);
    pages.push(page);
    token = page.nextPageToken;
  } while (token);
  return pages;
}
