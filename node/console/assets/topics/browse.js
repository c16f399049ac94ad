// One look into a topic: a listing, a search or a live tail, and what it has found so far.

/** @import { Place } from "../../api.d.ts" */
/** @import { Found, Source } from "./reader.js" */

import { CallError } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { parseOffset, parseRanges, parseTime } from "../lib/format.js";
import { rest } from "../lib/live.js";
import { Merge, Search, stretchesOf, Tail } from "./reader.js";

/** As the address has it. @typedef {{ partitions: string, from: string, at: string, key: string, live: string }} Query */

const PAGE_SIZE = 50;
/** A listing makes a call for each partition that has records, and a tail one for all of its partitions. */
const [MAX_LISTED, MAX_FOLLOWED, MAX_SEARCHED] = [50, 1000, 100_000];
/** What is kept of what has been read. */
export const MAX_RECORDS = 500;
const MAX_BYTES = 64 << 20;
/** A search asks whether to go on after this many offsets. */
const SEARCH_LEG = 1_000_000;
/** A tail makes a call this often at most, however busy the topic is. */
const TAIL_ROUND_MS = 1000;
const RETRY_MS = 3000;

export class Browse {
  /** @type {Found[]} */
  records = [];
  /** Partitions that are left out for want of a leader. @type {number[]} */
  offline = [];
  /** The partitions that are read, if they are not all that were asked for. @type {number[] | undefined} */
  narrowedTo;
  isBusy = false;
  /** @type {CallError | undefined} */
  error;
  /** @type {Merge | Search | undefined} */
  reader;
  /** @type {Tail | undefined} */
  tail;

  /** @param {Source} source @param {Query} query @param {number} partitionCount */
  constructor(source, query, partitionCount) {
    this.source = source;
    this.query = query;
    this.partitionCount = partitionCount;
    this.isNewestFirst = Boolean(query.live) || !["oldest", "offset", "time"].includes(query.from);
    this.more();
  }

  /** Reads the next page, or searches on. */
  async more() {
    if (this.isBusy) return;
    Object.assign(this, { isBusy: true, error: undefined });
    try {
      this.reader ??= await this.#open();
      if (this.reader instanceof Merge) await this.#readPage(this.reader);
      else await this.#search(this.reader);
      if (this.tail) this.#follow(this.tail);
    } catch (error) {
      this.error = CallError.from(error);
    }
    this.isBusy = false;
    redraw();
  }

  async #open() {
    const { query, source } = this;
    const key = query.key ? new TextEncoder().encode(query.key) : undefined;
    const isSearch = key && !query.live;
    const most = isSearch ? MAX_SEARCHED : MAX_FOLLOWED;
    let partitions = parseRanges(query.partitions, most);
    if (!isSearch && partitions.length === 0 && this.partitionCount > most) {
      partitions = [...Array(most).keys()];
      this.narrowedTo = partitions;
    }
    const { stretches, offline } = await stretchesOf(source, partitions, this.#from());
    this.offline = offline;
    if (query.live) this.tail = new Tail(source, stretches, key);
    if (key) return new Search(source, isSearch ? stretches : [], key);

    const filled = stretches.filter((it) => it.start < it.end);
    const listed = filled.slice(0, MAX_LISTED);
    if (filled.length > MAX_LISTED && !query.live) this.narrowedTo = listed.map((it) => it.partition);
    // Some partitions' past would pass for that of all which a tail follows.
    return new Merge(source, query.live && filled.length > MAX_LISTED ? [] : listed, this.isNewestFirst, PAGE_SIZE);
  }

  /** @returns {Place} */
  #from() {
    const { from, at } = this.query;
    if (this.isNewestFirst || from === "oldest") return { earliest: true };
    return from === "offset" ? { offset: parseOffset(at) } : { timestampMs: parseTime(at) };
  }

  /** @param {Merge} merge */
  async #readPage(merge) {
    await merge.readPage(this.records);
    this.records = fitting(this.records.toReversed()).reverse();
  }

  /** @param {Search} search */
  async #search(search) {
    const until = search.searched + SEARCH_LEG;
    while (!search.isDone && search.searched < until) {
      this.#mergeIn(await search.step());
      redraw();
      await rest(0, this.source.signal);
    }
  }

  /** @param {Tail} tail */
  async #follow(tail) {
    const { signal } = this.source;
    while (!signal.aborted) {
      const began = performance.now();
      try {
        this.#mergeIn(await tail.step());
        this.error = undefined;
      } catch (error) {
        this.error = CallError.from(error);
      }
      redraw();
      await rest(this.error ? RETRY_MS : began + TAIL_ROUND_MS - performance.now(), signal);
    }
  }

  /** @param {Found[]} found */
  #mergeIn(found) {
    const sign = this.isNewestFirst ? -1 : 1;
    const inOrder = (/** @type {Found[]} */ records) =>
      records.sort((a, b) => sign * (a.timestampMs - b.timestampMs || a.offset - b.offset));
    // What a tail reads is the newest, whatever its timestamp.
    this.records = fitting(this.tail ? [...inOrder(found), ...this.records] : inOrder([...this.records, ...found]));
  }
}

/** As many of the first records as are kept. @param {Found[]} records */
function fitting(records) {
  let bytes = 0;
  return records.slice(0, MAX_RECORDS).filter((record, at) => {
    bytes += (record.key?.length ?? 0) + (record.value?.length ?? 0);
    return at === 0 || bytes <= MAX_BYTES;
  });
}
