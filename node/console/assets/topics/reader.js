// Reads records with the consumer service's Poll, outside any group.

/** @import { Place, StoredRecord } from "../../api.d.ts" */

import { call } from "../lib/api.js";

/** @typedef {StoredRecord & { partition: number }} Found */
/** What is left to read of a partition. @typedef {{ partition: number, start: number, end: number }} Stretch */
/** @typedef {{ topic: string, signal: AbortSignal }} Source */

const RESET_TO_EARLIEST = 2;
const MAX_MESSAGE_BYTES = 32 << 20;
/** How long records that are known to be there may take. */
const PATIENCE_MS = 10_000;
/** A search takes a whole message's worth in each call, from a few partitions at a time. */
const [SEARCH_RECORDS, SEARCH_PARTITIONS] = [50_000, 16];
/** A tail gathers for a second, and shows no more than this many records of it. */
const [TAIL_WAIT_MS, TAIL_RECORDS] = [1000, 100];

/**
 * Each partition from `from` to its end, or to an open transaction. Those without a leader are named apart.
 * @param {Source} source @param {number[]} partitions Empty for all. @param {Place} from
 */
export async function stretchesOf({ topic, signal }, partitions, from) {
  const offsets = (/** @type {Place} */ place) =>
    call("ListOffsets", { topic, partitions, place, stable: true }, signal);
  const [starts, ends] = await Promise.all([offsets(from), offsets({ latest: true })]);
  /** @type {Stretch[]} */
  const all = starts.partitions.map(({ partition, offset }, at) => ({
    partition,
    start: offset,
    end: ends.partitions[at]?.offset ?? -1,
  }));
  const isKnown = (/** @type {Stretch} */ it) => it.start >= 0 && it.end >= 0;
  return { stretches: all.filter(isKnown), offline: all.filter((it) => !isKnown(it)).map((it) => it.partition) };
}

/**
 * Reads once from the starts of the stretches, and moves those on.
 * @param {Source} source
 * @param {Stretch[]} stretches
 * @param {{ maxPollRecords: number, fetchMaxWaitMs: number, fetchMinBytes?: number }} limits
 * @param {Uint8Array} [onlyKey]
 */
async function poll({ topic, signal }, stretches, limits, onlyKey) {
  const topics = stretches.map(({ partition, start }) => ({ topic, partitions: [partition], from: { offset: start } }));
  const sizes = { maxMessageBytes: MAX_MESSAGE_BYTES, windowRecords: limits.maxPollRecords };
  const start = { assignment: { topics }, resetPolicy: RESET_TO_EARLIEST, ...sizes, ...limits };
  const answer = await call("Poll", { start, onlyKey }, signal);
  const [halt] = answer.halted;
  if (halt && answer.partitions.length === 0) {
    throw new Error(`partition ${halt.position.partition} at offset ${halt.position.offset}: ${halt.error.message}`);
  }
  let hasMoved = false;
  for (const stretch of stretches) {
    const next = answer.next.find((it) => it.partition === stretch.partition)?.offset ?? -1;
    hasMoved ||= next > stretch.start;
    stretch.start = Math.max(stretch.start, next);
  }
  /** @type {Found[]} */
  const records = answer.partitions.flatMap(({ next, records }) =>
    records.map((record) => ({ ...record, partition: next.partition })),
  );
  return { records, hasMoved, partitions: answer.partitions };
}

/**
 * The same, for stretches that have something in them.
 * @param {Source} source @param {Stretch[]} stretches @param {number} maxPollRecords @param {Uint8Array} [onlyKey]
 */
async function read(source, stretches, maxPollRecords, onlyKey) {
  const { records, hasMoved } = await poll(source, stretches, { maxPollRecords, fetchMaxWaitMs: PATIENCE_MS }, onlyKey);
  if (!hasMoved) throw new Error(`partition ${stretches[0]?.partition} gave no records in time`);
  const ends = new Map(stretches.map((it) => [it.partition, it.end]));
  return records.filter((record) => record.offset < (ends.get(record.partition) ?? 0));
}

/** The records of several partitions by timestamp, each partition's in their own order. */
export class Merge {
  /** @param {Source} source @param {Stretch[]} stretches @param {boolean} isBackwards @param {number} pageSize */
  constructor(source, stretches, isBackwards, pageSize) {
    this.source = source;
    this.isBackwards = isBackwards;
    this.pageSize = pageSize;
    const left = stretches.filter((it) => it.start < it.end);
    this.portion = Math.min(pageSize, Math.max(10, Math.ceil((2 * pageSize) / left.length)));
    this.queues = left.map((it) => ({ stretch: { ...it }, records: /** @type {Found[]} */ ([]) }));
  }

  get isDone() {
    return this.queues.every(({ stretch, records }) => records.length === 0 && stretch.start >= stretch.end);
  }

  /** Adds a page to `into`, so that a failure loses none. @param {Found[]} into */
  async readPage(into) {
    const sign = this.isBackwards ? -1 : 1;
    for (let taken = 0; taken < this.pageSize; taken++) {
      // A failure waits for the other reads, which would otherwise run beside those of the next try.
      const fills = await Promise.allSettled(this.queues.map((queue) => this.#fill(queue)));
      for (const fill of fills) if (fill.status === "rejected") throw fill.reason;
      const waiting = this.queues.map((queue) => queue.records).filter((records) => records.length > 0);
      const time = (/** @type {Found[]} */ records) => sign * (records[0]?.timestampMs ?? 0);
      const record = waiting.sort((a, b) => time(a) - time(b))[0]?.shift();
      if (!record) return;
      into.push(record);
    }
  }

  /** @param {{ stretch: Stretch, records: Found[] }} queue */
  async #fill(queue) {
    const { stretch } = queue;
    // Compaction leaves gaps, so going backwards each try reaches further.
    for (let reach = this.portion; queue.records.length === 0 && stretch.start < stretch.end; reach *= 2) {
      if (!this.isBackwards) {
        queue.records = await read(this.source, [stretch], this.portion);
        continue;
      }
      const start = Math.max(stretch.start, stretch.end - reach);
      const piece = { ...stretch, start };
      /** @type {Found[]} */
      let records = [];
      while (piece.start < piece.end) {
        const more = await read(this.source, [piece], Math.min(SEARCH_RECORDS, piece.end - piece.start));
        records = [...records, ...more].slice(-this.portion);
      }
      stretch.end = records.length === this.portion ? (records[0]?.offset ?? start) : start;
      queue.records = records.reverse();
    }
  }
}

/** Has the node look through partitions for a key, a message's worth at a time. */
export class Search {
  /** @param {Source} source @param {Stretch[]} stretches @param {Uint8Array} key */
  constructor(source, stretches, key) {
    this.source = source;
    this.key = key;
    this.stretches = stretches.map((it) => ({ ...it }));
    this.total = this.#left();
  }

  #left() {
    return this.stretches.reduce((sum, it) => sum + Math.max(0, it.end - it.start), 0);
  }

  /** How many offsets it has been through. */
  get searched() {
    return this.total - this.#left();
  }

  get isDone() {
    return this.#left() === 0;
  }

  step() {
    this.stretches = this.stretches.filter((it) => it.start < it.end);
    return read(this.source, this.stretches.slice(0, SEARCH_PARTITIONS), SEARCH_RECORDS, this.key);
  }
}

/** Reads what is written after the stretches. */
export class Tail {
  /** How many records it has left out to keep up. */
  skipped = 0;

  /** @param {Source} source @param {Stretch[]} stretches @param {Uint8Array | undefined} key */
  constructor(source, stretches, key) {
    this.source = source;
    this.key = key;
    this.stretches = stretches.map((it) => ({ ...it, start: it.end }));
  }

  async step() {
    const maxPollRecords = this.key ? SEARCH_RECORDS : TAIL_RECORDS;
    const limits = { maxPollRecords, fetchMaxWaitMs: TAIL_WAIT_MS, fetchMinBytes: 1 << 20 };
    const { records, partitions } = await poll(this.source, this.stretches, limits, this.key);
    for (const { next, highWatermark } of this.key ? [] : partitions) {
      const stretch = this.stretches.find((it) => it.partition === next.partition);
      if (!stretch || highWatermark - stretch.start <= TAIL_RECORDS) continue;
      this.skipped += highWatermark - stretch.start;
      stretch.start = highWatermark;
    }
    // A partition that has had no turn must not always be the last in line.
    this.stretches.push(...this.stretches.splice(0, 1));
    return records;
  }
}
