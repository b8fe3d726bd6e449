// The selected function's source lines, with their costs and the marked line.

import { navigate, watch } from "../base/address.js";
import {
  byId,
  element,
  fill,
  onResize,
  paragraph,
  scrollWithin,
  setAttributes,
  span,
  splitText,
} from "../base/dom.js";
import { Rover } from "../base/keys.js";
import { best } from "../base/numbers.js";
import { cost, event, eventName, total } from "../profile/costs.js";
import { data } from "../profile/data.js";
import { isSamePlace } from "../profile/places.js";
import { markedLine, selected } from "../profile/selection.js";
import { cell, countCell, shareCell } from "../widgets/cells.js";

/** @import { Excerpt, Fn, Source } from "../profile/data.js" */
/** @typedef {import("../profile/places.js").Place & { own: number, inCalls: number }} Line */

const CONTEXT_LINES = 3;

const pane = byId("source");
/** @type {Rover<Line>} */
const rover = new Rover(pane, (line) => {
  if (line.number === 0) return;
  navigate([markedLine.to(isSamePlace(line, markedLine.value) ? null : line)]);
});

/**
 * The lines with a cost and the marked one, and those around them.
 * @param {Excerpt} excerpt
 * @returns {Line[]}
 */
function linesOf({ source, lines }) {
  const costs = new Map(
    lines.map(([number, own, inCalls]) => [number, { own: cost(own), inCalls: cost(inCalls) }]),
  );
  const numbers = new Set(costs.keys());
  if (markedLine.value?.source === source) numbers.add(markedLine.value.number);
  for (const number of [...numbers].filter((number) => number > 0)) {
    for (let near = number - CONTEXT_LINES; near <= number + CONTEXT_LINES; near++) {
      if (near in data.sources[source].lines) numbers.add(near);
    }
  }
  // What has no line comes last.
  const sorted = [...numbers].sort((a, b) => (a || Infinity) - (b || Infinity));
  return sorted.map((number) => ({ source, number, own: 0, inCalls: 0, ...costs.get(number) }));
}

/**
 * A long line wraps, and goes on at its own indentation.
 * @param {Line} line
 */
function codeCell({ source, number, own, inCalls }) {
  const { lines, warning } = data.sources[source];
  const text = lines[number];
  if (text === undefined) {
    const absence = number === 0 ? "Code that has no line" : !warning && "No cost on or near this line";
    return cell(absence && element("em", {}, absence), "code faint");
  }
  const indent = text.length - text.trimStart().length;
  const [className, style] = [own + inCalls > 0 ? "code" : "code faint", { "--indent": `${indent}` }];
  return element("td", { className, style }, span("indent", text.slice(0, indent)), text.slice(indent));
}

/**
 * @param {Line} line
 * @param {number} hottest The cost of the function's costliest line.
 */
function lineRow(line, hottest) {
  const { number, own, inCalls } = line;
  const costs = [countCell(own), shareCell(own, total()), shareCell(inCalls, total(), "cool")];
  const style = { "--warmth": `${(0.16 * (own + inCalls)) / (hottest || 1)}` };
  return element("tr", { style }, costs, cell(`${number || "?"}`, "number"), codeCell(line));
}

/**
 * The file's name and the columns' titles stay in sight while its lines scroll.
 * @param {Source} source
 */
function fileHeading({ path, warning, lines }) {
  const file = element("th", { className: "file", title: path }, splitText(path, path.lastIndexOf("/") + 1));
  const titles = [eventName(), "Self %", "In calls", "Line"].map((title) => element("th", {}, title));
  const className = Object.keys(lines).length > 0 ? "warning worse" : "warning";
  const caution = warning && element("tr", {}, element("th", { className, colSpan: 5 }, warning));
  return element("thead", {}, element("tr", {}, titles, file), caution);
}

/**
 * @param {Excerpt} excerpt
 * @param {number} hottest
 * @param {Map<HTMLElement, Line>} rows Gets the rows that are made.
 */
function excerptTable(excerpt, hottest, rows) {
  const source = data.sources[excerpt.source];
  const body = linesOf(excerpt).flatMap((line, at, lines) => {
    const row = lineRow(line, hottest);
    rows.set(row, line);
    const isAfterGap = at > 0 && lines[at - 1].number + 1 < line.number && line.number in source.lines;
    const gap = isAfterGap && element("tr", {}, cell(""), cell(""), cell(""), cell("⋮", "number"), cell(""));
    return [gap, row];
  });
  return element("table", { role: "grid" }, fileHeading(source), element("tbody", {}, body));
}

/** @param {Fn} fn */
function absence(fn) {
  if (fn.isGone) return "Only the base has this function.";
  if (!fn.excerpts) return "Its source was left out to keep the page small; emul annotate shows it.";
  return `No source is known for this part of ${fn.object ?? "the program"}.`;
}

/** Scrolls to the marked line, or else to the costliest that can be read. */
function reveal() {
  const score = (/** @type {[Element, Line]} */ [, line]) => {
    if (isSamePlace(line, markedLine.value)) return Infinity;
    return line.own + line.inCalls - (line.number in data.sources[line.source].lines ? 0 : total());
  };
  const [row] = best(rover.items, score) ?? [];
  if (!row) return;
  rover.stopAt(row);
  scrollWithin(pane, row, 0.45);
}

/** What is drawn, so that marking a line that is there leaves the text where it is. */
let drawn = { fn: /** @type {Fn | null} */ (null), event: -1 };

function draw() {
  const [fn, marked] = [selected.value, markedLine.value];
  const isMarked = (/** @type {Line} */ line) => isSamePlace(line, marked);
  const hasMarked = !marked || [...rover.items.values()].some(isMarked);
  const isNew = drawn.fn !== fn;
  if (isNew || drawn.event !== event.value || !hasMarked) {
    const rows = new Map();
    const lines = fn?.excerpts?.flatMap(({ lines }) => lines) ?? [];
    const hottest = lines.reduce((most, [, own, inCalls]) => Math.max(most, cost(own) + cost(inCalls)), 0);
    const tables = fn?.excerpts?.map((excerpt) => excerptTable(excerpt, hottest, rows)) ?? [];
    rover.replace(rows, () => {
      fill(pane, tables.length > 0 ? tables : fn && paragraph("footer", absence(fn)));
      if (isNew) pane.scrollTop = 0;
      reveal();
    });
    drawn = { fn, event: event.value };
  } else if (marked) {
    reveal();
  }
  for (const [row, line] of rover.items) setAttributes(row, { "aria-selected": isMarked(line) });
}

export function focusSource() {
  if (rover.items.size > 0) rover.focus();
  else byId("detail").focus({ preventScroll: true });
}

export function startSource() {
  watch([event, selected, markedLine], draw);
  onResize(pane, reveal);
}
