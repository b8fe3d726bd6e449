// Draws a timeline. The canvas is only as tall as its pane, however many rows there are.

import { element } from "../base/dom.js";
import { compact, grouped, roundStep } from "../base/numbers.js";

export const AXIS_HEIGHT = 20;
const NAMES_WIDTH = 64;
const TICK_SPACING = 90;
const CHARACTER_WIDTH = 5.6;
/** More would hide the spans. */
const MOST_ARROWS = 400;

/**
 * @typedef {object} Span
 * @property {number} start
 * @property {number} length
 * @property {string} label
 * @property {string} [colour] Without one it is a call.
 * @property {string} [size] What to say in place of its length.
 */
/**
 * @typedef {object} Row
 * @property {string} owner
 * @property {number} top
 * @property {number} height
 * @property {Span[]} spans In order, and apart.
 * @property {Span} [life] Drawn behind the spans, in the one row that has the owner's name.
 */
/** @typedef {{ from: Row, to: Row, sent: number, received: number }} Arrow */
/** @typedef {{ row: Row, span: Span }} Spot */

export class TimelineCanvas {
  node = element("canvas");
  #pen = /** @type {CanvasRenderingContext2D} */ (this.node.getContext("2d"));

  /**
   * @param {HTMLElement} pane What scrolls.
   * @param {import("./time_range.js").TimeRange} range
   */
  constructor(pane, range) {
    this.pane = pane;
    this.range = range;
  }

  get pixelsPerCycle() {
    return Math.max(this.node.clientWidth - NAMES_WIDTH, 1) / this.range.length;
  }

  /** @param {number} x */
  timeAt(x) {
    return this.range.from + Math.max(x - NAMES_WIDTH, 0) / this.pixelsPerCycle;
  }

  /** @param {number} time */
  #xOf(time) {
    return NAMES_WIDTH + (time - this.range.from) * this.pixelsPerCycle;
  }

  /**
   * The part of a span that is in the range, in the canvas's pixels.
   * @param {Spot} spot
   */
  boxOf({ row, span }) {
    const left = this.#xOf(Math.max(span.start, this.range.from));
    const right = this.#xOf(Math.min(span.start + span.length, this.range.to));
    return {
      left,
      top: AXIS_HEIGHT + row.top - this.pane.scrollTop,
      width: right - left,
      height: row.height,
    };
  }

  /** @param {string} name */
  #colour(name) {
    return getComputedStyle(this.node).getPropertyValue(`--${name}`);
  }

  /**
   * Returns whether the arrows were few enough to draw.
   * @param {Row[]} rows
   * @param {Arrow[]} arrows
   * @param {Spot | undefined} cursor
   */
  draw(rows, arrows, cursor) {
    const [{ node, pane }, pen] = [this, this.#pen];
    const [width, height] = [node.clientWidth, pane.clientHeight];
    node.style.height = `${height}px`;
    [node.width, node.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    [pen.font, pen.textBaseline] = ["10px system-ui, sans-serif", "middle"];
    for (const row of rows) {
      if (row.top + row.height > pane.scrollTop && row.top < pane.scrollTop + height) this.#drawRow(row);
    }
    const inRange = arrows.filter(
      ({ sent, received }) => received >= this.range.from && sent <= this.range.to,
    );
    if (inRange.length <= MOST_ARROWS) this.#drawArrows(inRange);
    const box = cursor && this.boxOf(cursor);
    if (box && box.width >= 0) {
      [pen.strokeStyle, pen.lineWidth] = [this.#colour("text"), 2];
      pen.strokeRect(box.left, box.top, box.width, box.height);
    }
    pen.clearRect(0, 0, width, AXIS_HEIGHT - 1);
    this.#drawAxis();
    return inRange.length <= MOST_ARROWS;
  }

  /** @param {Row} row */
  #drawRow(row) {
    const [pen, { from, to }, scale] = [this.#pen, this.range, this.pixelsPerCycle];
    const [call, text] = [`hsl(210 ${this.#colour("library")})`, this.#colour("text")];
    const top = AXIS_HEIGHT + row.top - this.pane.scrollTop;
    const middle = top + row.height / 2;
    /** @type {Map<string, Float32Array>} By colour, how much of each pixel thin spans take. */
    const coverage = new Map();
    // What looks like the life behind it is not drawn again.
    const spans = row.life
      ? [row.life, ...row.spans.filter(({ colour }) => colour !== row.life?.colour)]
      : row.spans;
    for (const span of spans) {
      const start = Math.max(span.start, from);
      const width = (Math.min(span.start + span.length, to) - start) * scale;
      if (width <= 0) continue;
      const left = NAMES_WIDTH + (start - from) * scale;
      const colour = span.colour ?? call;
      if (width < 1) {
        const pixels = coverage.get(colour) ?? new Float32Array(this.node.clientWidth + 1);
        const [pixel, first] = [Math.floor(left), Math.min(width, 1 - (left % 1))];
        pixels[pixel] += first;
        pixels[pixel + 1] += width - first;
        coverage.set(colour, pixels);
        continue;
      }
      pen.fillStyle = colour;
      pen.fillRect(left, top, width - (span.colour || width < 3 ? 0 : 1), row.height);
      if (width < 40 || row.height < 12 || span === row.life) continue;
      const room = Math.floor((width - 6) / CHARACTER_WIDTH);
      pen.fillStyle = span.colour ? "#16181c" : text;
      pen.fillText(
        span.label.length > room ? `${span.label.slice(0, room - 1)}…` : span.label,
        left + 3,
        middle,
        width - 6,
      );
    }
    this.#drawCoverage(coverage, top, row.height);
    pen.fillStyle = this.#colour("faint");
    if (row.life) pen.fillText(row.owner, 0, middle, NAMES_WIDTH - 4);
  }

  /**
   * Spans that are thinner than a pixel share its height. Blending would give colours that are not
   * in the legend.
   * @param {Map<string, Float32Array>} coverage
   * @param {number} top
   * @param {number} height
   */
  #drawCoverage(coverage, top, height) {
    const taken = new Float32Array(this.node.clientWidth + 1);
    for (const colour of [...coverage.keys()].sort()) {
      this.#pen.fillStyle = colour;
      coverage.get(colour)?.forEach((share, x) => {
        if (share > 0) this.#pen.fillRect(x, top + taken[x] * height, 1, share * height);
        taken[x] += share;
      });
    }
  }

  /** @param {Arrow[]} arrows */
  #drawArrows(arrows) {
    const pen = this.#pen;
    const middle = (/** @type {Row} */ row) => AXIS_HEIGHT + row.top + row.height / 2 - this.pane.scrollTop;
    pen.save();
    pen.rect(NAMES_WIDTH, 0, this.node.width, this.node.height);
    pen.clip();
    pen.strokeStyle = pen.fillStyle = this.#colour("text");
    pen.lineWidth = 0.7;
    for (const { from, to, sent, received } of arrows) {
      pen.beginPath();
      pen.moveTo(this.#xOf(sent), middle(from));
      pen.lineTo(this.#xOf(received), middle(to));
      pen.stroke();
      pen.fillRect(this.#xOf(received) - 1.5, middle(to) - 1.5, 3, 3);
    }
    pen.restore();
  }

  #drawAxis() {
    const [pen, { from, to }] = [this.#pen, this.range];
    const step = Math.max(1, roundStep(TICK_SPACING / this.pixelsPerCycle));
    pen.fillStyle = this.#colour("faint");
    pen.fillText("cycles", 0, 10);
    for (let time = Math.ceil(from / step) * step; time < to; time += step) {
      pen.fillRect(this.#xOf(time), 4, 1, 12);
      pen.fillText(from > 50 * step ? grouped(time) : compact(time), this.#xOf(time) + 4, 10);
    }
  }
}
