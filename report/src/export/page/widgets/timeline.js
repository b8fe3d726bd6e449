// A timeline under the pointer and the keyboard.

import { watch } from "../base/address.js";
import { element, onResize } from "../base/dom.js";
import { onKeys } from "../base/keys.js";
import { best, clamp, grouped } from "../base/numbers.js";
import { AXIS_HEIGHT, TimelineCanvas } from "./timeline_canvas.js";
import { atPointer, hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Arrow, Row, Span, Spot } from "./timeline_canvas.js" */

/** A shorter drag is a click. */
const LEAST_DRAG = 5;
const PAN_STEP = 0.25;

/**
 * @param {Spot} spot
 * @param {Parameters<typeof showTooltip>[0]} anchor
 */
function describe({ row, span }, anchor) {
  showTooltip(
    anchor,
    span.label,
    `${row.owner}, ${span.size ?? `${grouped(span.length)} cycles from ${grouped(span.start)}`}`,
  );
}

export class Timeline {
  /** @type {Row[]} */
  #rows = [];
  /** @type {Arrow[]} */
  #arrows = [];
  /** @type {Spot | undefined} */
  #cursor;
  #band = element("div", { className: "band", hidden: true });
  #extent = element("div", { className: "extent" });
  node = element("div", {
    id: "timeline",
    className: "scroll picture",
    tabIndex: 0,
    role: "application",
    ariaLabel: "Timeline",
  });
  /** Shown while the messages are too many to draw. */
  remark = element("span", { className: "faint", hidden: true }, "Zoom in to see the messages");

  /**
   * @param {import("./time_range.js").TimeRange} range
   * @param {(span: Span) => void} choose
   */
  constructor(range, choose) {
    this.range = range;
    this.canvas = new TimelineCanvas(this.node, range);
    this.#extent.append(this.canvas.node, this.#band);
    this.node.append(this.#extent);
    const draw = () => this.#draw();
    onResize(this.node, draw);
    watch([range.setting], draw);
    new MutationObserver(draw).observe(document.documentElement, { attributeFilter: ["data-theme"] });
    this.node.onscroll = draw;
    this.#followPointer(choose);
    this.#followKeys(choose);
  }

  /**
   * @param {Row[]} rows From the top down.
   * @param {Arrow[]} arrows
   */
  show(rows, arrows) {
    [this.#rows, this.#arrows, this.#cursor] = [
      rows.filter(({ spans }) => spans.length > 0),
      arrows,
      undefined,
    ];
    this.#extent.style.height = `${AXIS_HEIGHT + (rows.at(-1)?.top ?? 0) + 2 * (rows.at(-1)?.height ?? 0)}px`;
    this.#draw();
  }

  #draw() {
    if (this.node.clientWidth === 0) return;
    const cursor = this.node.matches(":focus-visible") ? this.#cursor : undefined;
    this.remark.hidden = this.canvas.draw(this.#rows, this.#arrows, cursor);
  }

  /** @param {(span: Span) => void} choose */
  #followPointer(choose) {
    const [{ canvas, range, node }, band] = [this, this.#band];
    /** @type {number | undefined} */
    let dragStart;
    const spotAt = (/** @type {PointerEvent} */ { offsetX, offsetY }) => {
      const [time, y] = [canvas.timeAt(offsetX), offsetY - AXIS_HEIGHT + node.scrollTop];
      const row = this.#rows.find(({ top, height }) => top <= y && y < top + height);
      const span = row?.spans.find(({ start, length }) => start <= time && time < start + length);
      return row && span && { row, span };
    };
    canvas.node.onpointerdown = ({ offsetX, pointerId, button }) => {
      if (button !== 0) return;
      dragStart = offsetX;
      canvas.node.setPointerCapture(pointerId);
    };
    canvas.node.onpointermove = (move) => {
      const [start, spot] = [dragStart ?? move.offsetX, spotAt(move)];
      band.hidden = Math.abs(move.offsetX - start) < LEAST_DRAG;
      Object.assign(band.style, {
        left: `${Math.min(start, move.offsetX)}px`,
        width: `${Math.abs(move.offsetX - start)}px`,
      });
      if (spot && band.hidden) describe(spot, atPointer(move));
      else hideTooltip();
    };
    canvas.node.onpointerup = (up) => {
      if (dragStart === undefined) return;
      const [from, to] = [dragStart, up.offsetX]
        .map((x) => Math.min(canvas.timeAt(x), range.to))
        .sort((a, b) => a - b);
      const spot = spotAt(up);
      if (!band.hidden) range.show(from, to - from);
      else if (spot) choose((this.#cursor = spot).span);
    };
    canvas.node.onlostpointercapture = () => ([dragStart, band.hidden] = [undefined, true]);
    canvas.node.onpointerleave = hideTooltip;
  }

  /** @param {(span: Span) => void} choose */
  #followKeys(choose) {
    const { range, node } = this;
    const then = (/** @type {() => unknown} */ change) => () => (change(), this.#moveToRow(0));
    const zoomToSpan = () => {
      const span = this.#cursor?.span;
      if (span) range.show(span.start - span.length / 4, 1.5 * span.length);
    };
    node.onfocus = () => node.matches(":focus-visible") && this.#moveToRow(0);
    node.onblur = () => (hideTooltip(), this.#draw());
    onKeys(node, {
      ArrowLeft: () => this.#moveInRow(-1),
      ArrowRight: () => this.#moveInRow(1),
      Home: () => this.#moveInRow(-Infinity),
      End: () => this.#moveInRow(Infinity),
      ArrowUp: () => this.#moveToRow(-1),
      ArrowDown: () => this.#moveToRow(1),
      "Shift+ArrowLeft": then(() => range.pan(-PAN_STEP)),
      "Shift+ArrowRight": then(() => range.pan(PAN_STEP)),
      "+": then(() => range.zoom(2, this.#cursorTime())),
      "=": then(() => range.zoom(2, this.#cursorTime())),
      "-": then(() => range.zoom(1 / 2, this.#cursorTime())),
      Enter: then(zoomToSpan),
      Escape: then(() => range.showAll()),
      " ": () => this.#cursor && choose(this.#cursor.span),
    });
  }

  /** The middle of what is in sight of the cursor's span. */
  #cursorTime() {
    const { start = 0, length = 0 } = this.#cursor?.span ?? {};
    const { from, to } = this.range;
    return (clamp(start, from, to) + clamp(start + length, from, to)) / 2;
  }

  /** @param {number} steps */
  #moveInRow(steps) {
    if (!this.#cursor) return this.#moveToRow(0);
    const [{ row }, { range }] = [this.#cursor, this];
    const span = row.spans[clamp(row.spans.indexOf(this.#cursor.span) + steps, 0, row.spans.length - 1)];
    if (span.start >= range.to) range.show(span.start - range.length / 2, range.length, "panning");
    if (span.start + span.length <= range.from)
      range.show(span.start + span.length - range.length / 2, range.length, "panning");
    this.#moveTo({ row, span });
  }

  /**
   * Goes to the span of that row that is nearest in time.
   * @param {number} steps
   */
  #moveToRow(steps) {
    const [rows, time] = [this.#rows, this.#cursorTime()];
    const at = rows.findIndex((row) => (this.#cursor ? row === this.#cursor.row : row.life));
    const row = rows[clamp(at + steps, 0, rows.length - 1)];
    const span = best(
      row?.spans ?? [],
      ({ start, length }) => -Math.max(start - time, time - start - length),
    );
    if (span) this.#moveTo({ row, span });
  }

  /** @param {Spot} spot */
  #moveTo(spot) {
    const [{ node }, { top, height }] = [this, spot.row];
    this.#cursor = spot;
    node.scrollTop = clamp(node.scrollTop, AXIS_HEIGHT + top + height + 2 - node.clientHeight, top);
    this.#draw();
    const [box, origin] = [this.canvas.boxOf(spot), this.canvas.node.getBoundingClientRect()];
    describe(spot, {
      left: origin.left + box.left,
      top: origin.top + box.top,
      bottom: origin.top + box.top + height,
    });
  }
}
