// Tables. However long one is, the document holds only a page of it.

/** @import { Tree, View } from "../lib/dom.js" */

import { option, setOptions, withOptions } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";

/**
 * A column with an `order` can be sorted by: numbers with the greatest first, and names from A to Z.
 * A `kind` is its cells' classes; a narrow window leaves out those that are `minor`.
 * @template T
 * @typedef {{ title: string, cell: (row: T) => View, kind?: string, order?: (row: T) => number | string }} Column
 */

/** @template T @param {Column<T>[]} columns @param {T[]} rows @param {(column: Column<T>) => View} [title] */
export function table(columns, rows, title = (column) => column.title) {
  const titles = columns.map((column) => h("th", { scope: "col", class: column.kind }, title(column)));
  const line = (/** @type {T} */ row) =>
    h("tr", null, ...columns.map((column) => h("td", { class: column.kind }, column.cell(row))));
  const body = h("tbody", null, rows.map(line));
  return h("div.scroll", null, h("table", null, h("thead", null, h("tr", null, titles)), body));
}

/**
 * A table whose order and page are in the address.
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows In their usual order.
 * @param {number} pageSize
 * @param {string} [prefix] Of its options, where a page has two tables.
 */
export function pagedTable(columns, rows, pageSize, prefix = "") {
  const [sortOption, pageOption] = [`${prefix}sort`, `${prefix}page`];
  const sortedBy = columns.find((column) => column.title === option(sortOption));
  const order = sortedBy?.order;
  const sorted = order ? rows.toSorted((a, b) => compare(order(a), order(b))) : rows;
  const pages = Math.ceil(rows.length / pageSize);
  const page = Math.max(1, Math.min(pages, Number.parseInt(option(pageOption), 10) || 1));
  const [first, end] = [(page - 1) * pageSize, Math.min(rows.length, page * pageSize)];

  /** @param {Column<T>} column */
  function title(column) {
    const isSorted = column === sortedBy;
    const onclick = () => setOptions({ [sortOption]: isSorted ? "" : column.title, [pageOption]: "" });
    return column.order ? h("button.sort", { "aria-pressed": String(isSorted), onclick }, column.title) : column.title;
  }

  /** @param {string} label @param {number} to */
  function turn(label, to) {
    const onclick = () => setOptions({ [pageOption]: to > 1 ? to : "" });
    return h("button.button.small", { disabled: to < 1 || to > pages, onclick }, label);
  }

  const place = h("span", null, `${number(first + 1)}–${number(end)} of ${number(rows.length)}`);
  const pager = pages > 1 && h("footer", null, place, turn("Previous", page - 1), turn("Next", page + 1));
  return h("div", null, table(columns, sorted.slice(first, end), title), pager);
}

/** @param {number | string} a @param {number | string} b */
function compare(a, b) {
  if (typeof a === "number" && typeof b === "number") return b - a;
  return Number(a > b) - Number(a < b);
}

/** Links through partitions that the node gives a page at a time. @param {string} nextToken */
export function morePartitions(nextToken) {
  /** @type {(label: string, after: string) => Tree} */
  const link = (label, after) => h("a.button.small", { href: withOptions({ after, page: "" }) }, label);
  return [option("after") && link("First partitions", ""), nextToken && link("Further partitions", nextToken)];
}

/** The link that a click anywhere in its row follows. @param {string} href @param {string} label */
export function rowLink(href, label) {
  return h("a.row-link", { href, title: label, "data-row": true }, label);
}
