// Cells and columns that several tables have.

import { element } from "../base/dom.js";
import { compact, grouped, percent } from "../base/numbers.js";

/** @import { Column } from "./table.js" */

/**
 * @param {import("../base/dom.js").Child} content
 * @param {string} title Shown on hovering.
 */
export const cell = (content, className = "", title = "") => element("td", { className, title }, content);

/** @param {number} count */
export const countCell = (count) => cell(count > 0 && compact(count), "", grouped(count));

/**
 * A text over a bar.
 * @param {string | false} text
 * @param {number} length From 0 to 1.
 * @param {"heat" | "cool"} tone
 */
export function barCell(text, length, tone, title = "") {
  const style = { "--share": percent(length), "--tone": `var(--${tone})` };
  return element("td", { className: "share", style, title }, text);
}

/**
 * @param {number} part
 * @param {number} whole
 * @param {"heat" | "cool"} tone
 */
export function shareCell(part, whole, tone = "heat") {
  const share = part / (whole || 1);
  return barCell(part > 0 && percent(share), share, tone, grouped(part));
}

/**
 * @template Row
 * @param {string} id
 * @param {string} title
 * @param {(row: Row) => number} key
 * @returns {Column<Row>}
 */
export function countColumn(id, title, key, meaning = "") {
  return { id, title, meaning, key, cell: (row) => countCell(key(row)) };
}

/**
 * @template Row
 * @param {string} id
 * @param {string} title
 * @param {(row: Row) => number} key
 * @param {() => number} whole
 * @param {"heat" | "cool"} tone
 * @returns {Column<Row>}
 */
export function shareColumn(id, title, key, whole, tone = "heat") {
  return { id, title, key, cell: (row) => shareCell(key(row), whole(), tone) };
}

/**
 * @template Row
 * @param {string} id
 * @param {string} title
 * @param {(row: Row) => string} key
 * @param {"name" | "words"} text
 * @param {(text: string) => Node | string} show
 * @returns {Column<Row>}
 */
export function textColumn(id, title, key, text = "words", show = String) {
  return { id, title, text, key, cell: (row) => cell(show(key(row)), text, key(row)) };
}
