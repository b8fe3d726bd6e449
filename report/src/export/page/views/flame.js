// The flame graph. Only bars that are wide enough to see become elements.

import { navigate, watch } from "../base/address.js";
import { element, fill, onResize, scrollWithin, span } from "../base/dom.js";
import { onKeys } from "../base/keys.js";
import { best, direction, grouped, relativeChange, signed } from "../base/numbers.js";
import { amount, cost, event, eventName, share } from "../profile/costs.js";
import { data } from "../profile/data.js";
import { colourOf, shortName } from "../profile/names.js";
import { search, searchMatcher } from "../profile/search.js";
import { markedLine, selected } from "../profile/selection.js";
import { costAcross, outermostBars, stackOf, widestBar, zoom, zoomedBar } from "../profile/stacks.js";
import { hint, legend, panel } from "../widgets/controls.js";
import { atPointer, hideTooltip, showTooltip } from "../widgets/tooltip.js";

/** @import { Bar } from "../profile/stacks.js" */

const ROW_HEIGHT = 19;
const LEAST_PIXELS = 1.5;
const CHARACTER_WIDTH = 6.7;

/**
 * Red for growth and blue for shrinking, the stronger the more of the bar's cost changed.
 * @param {number} old
 * @param {number} now
 */
function changeColour(old, now) {
  const strength = Math.sqrt(Math.abs(now - old) / Math.max(old, now));
  const tone = now > old ? "#e5484d" : "#3b8eea";
  return `color-mix(in srgb, ${tone} ${old === now ? 0 : 2 + 68 * strength}%, var(--line))`;
}

/**
 * Drops a name's outer namespaces until it fits.
 * @param {string} name
 * @param {number} pixels
 */
function fitted(name, pixels) {
  const room = pixels / CHARACTER_WIDTH - 1;
  if (room < 3) return "";
  const outermost = /^(?:\w+ )*\w+(?:<…>)?::(?=\w)/;
  while (name.length > room && outermost.test(name)) name = name.replace(outermost, "");
  return name;
}

/**
 * The bars to draw, with their edges as shares of the width. The callers of the zoom come first.
 * @param {number} leastWidth
 */
function layOut(leastWidth) {
  const zoomed = zoomedBar();
  const boxes = stackOf(zoomed?.caller).map((bar) => ({ bar, left: 0, width: 1, isAbove: true }));
  const pending = [{ siblings: zoomed ? [zoomed] : outermostBars, left: 0 }];
  for (let { siblings, left } of pending) {
    for (const bar of [...siblings].sort((a, b) => cost(b.costs) - cost(a.costs))) {
      const width = cost(bar.costs) / costAcross(zoomed);
      if (!(width >= leastWidth)) break;
      boxes.push({ bar, left, width, isAbove: false });
      pending.push({ siblings: bar.callees, left });
      left += width;
    }
  }
  return boxes;
}

/**
 * @param {Bar} bar
 * @param {Parameters<typeof showTooltip>[0]} anchor
 */
function describe({ fn, costs, old }, anchor) {
  const [before, now] = [cost(old ?? []), cost(costs)];
  const change = `${signed(now - before)} (${relativeChange(before, now)}) against the base`;
  const place = span("faint", fn.place, fn.isInlined && ", inlined");
  showTooltip(anchor, fn.name, amount(costs), old && span(direction(now - before), change), place);
}

class FlameGraph {
  /**
   * The drawn bars. Within a row they are in order from the left.
   * @type {Map<Bar, HTMLElement>}
   */
  #nodes = new Map();
  /**
   * Where the keyboard is, or the last click was.
   * @type {Bar | undefined}
   */
  #cursor;
  #width = 0;
  #graph = element("div", { id: "bars" });
  node = element(
    "div",
    { id: "flame", className: "scroll picture", tabIndex: 0, role: "application", ariaLabel: "Flame graph" },
    this.#graph,
  );

  constructor() {
    onResize(this.node, () => {
      const isFirst = this.#width === 0;
      if (this.#graph.clientWidth !== this.#width) this.#draw();
      if (isFirst) this.#skipStartUp();
      this.#reveal();
    });
    watch([event, zoom], () => this.#draw());
    watch([selected, search], () => this.#mark());
    watch([event, zoom, selected], () => this.#reveal());

    const barAt = (/** @type {Event} */ { target }) =>
      [...this.#nodes].find(([, node]) => node === target)?.[0];
    this.#graph.onclick = (click) => this.#choose(barAt(click), true);
    this.#graph.onpointermove = (move) => {
      const bar = barAt(move);
      if (bar) describe(bar, atPointer(move));
      else hideTooltip();
    };
    this.node.onpointerleave = this.node.onblur = hideTooltip;
    this.node.onfocus = () => this.node.matches(":focus-visible") && this.#moveTo(this.#cursor);
    onKeys(this.node, {
      ArrowUp: () => this.#moveTo(this.#cursor?.caller),
      ArrowDown: () => this.#moveTo(best(this.#cursor?.callees ?? [], (bar) => cost(bar.costs))),
      ArrowLeft: () => this.#moveTo(this.#neighbour(-1)),
      ArrowRight: () => this.#moveTo(this.#neighbour(1)),
      Home: () => this.#moveTo(zoomedBar() ?? this.#nodes.keys().next().value),
      " ": () => (this.#choose(this.#cursor, false), this.#moveTo(this.#cursor)),
      Enter: () => (this.#choose(this.#cursor, true), this.#moveTo(this.#cursor)),
      Escape: () => (navigate([zoom.to(null)]), this.#moveTo(this.#cursor)),
    });
  }

  #draw() {
    this.#width = this.#graph.clientWidth;
    const entries = layOut(LEAST_PIXELS / this.#width).map(({ bar, left, width, isAbove }) => {
      const { fn, depth, costs, old } = bar;
      const style = {
        top: `${depth * ROW_HEIGHT}px`,
        left: `${100 * left}%`,
        width: `${100 * width}%`,
        background: old ? changeColour(cost(old), cost(costs)) : colourOf(fn),
      };
      const className = `bar${isAbove ? " above" : ""}${fn.isInlined ? " inlined" : ""}`;
      const label = fitted(shortName(fn), width * this.#width);
      return /** @type {const} */ ([bar, element("div", { className, style }, label)]);
    });
    this.#nodes = new Map(entries);
    const rows = entries.reduce((rows, [{ depth }]) => Math.max(rows, depth + 1), 0);
    fill(
      this.#graph,
      rows > 0 ? [...this.#nodes.values()] : span("faint", `Nothing here has any ${eventName()}.`),
    );
    this.#graph.style.height = `${rows * ROW_HEIGHT}px`;
    this.#mark();
    hideTooltip();
  }

  #mark() {
    const matches = searchMatcher();
    for (const [{ fn }, node] of this.#nodes) {
      node.classList.toggle("selected", fn === selected.value);
      node.classList.toggle("unmatched", !matches(fn));
    }
  }

  /** Scrolls past the frames that start every program, to the first wide one of the user's. */
  #skipStartUp() {
    const start = [...this.#nodes.keys()].find(({ fn, costs }) => fn.isMine && share(cost(costs)) > 0.1);
    this.node.scrollTop = (start?.depth ?? 0) * ROW_HEIGHT;
  }

  /** Scrolls to the selected function: to the bar that was chosen, or else to its widest. */
  #reveal() {
    const chosen = this.#cursor?.fn === selected.value ? this.#cursor : undefined;
    const candidates = [
      chosen,
      widestBar(selected.value, zoomedBar()),
      zoomedBar(),
      this.#nodes.keys().next().value,
    ];
    this.#setCursor(candidates.find((bar) => bar && this.#nodes.has(bar)) ?? undefined, 0.7);
  }

  /**
   * @param {Bar | undefined} bar
   * @param {number} place Where it goes if it is out of sight.
   */
  #setCursor(bar, place) {
    const node = bar && this.#nodes.get(bar);
    if (!node) return undefined;
    this.#graph.querySelector(".cursor")?.classList.remove("cursor");
    node.classList.add("cursor");
    this.#cursor = bar;
    scrollWithin(this.node, node, place);
    return node;
  }

  /** @param {Bar | undefined} bar */
  #moveTo(bar) {
    const node = this.#setCursor(bar, 0.5);
    if (bar && node) describe(bar, node.getBoundingClientRect());
  }

  /** @param {number} step */
  #neighbour(step) {
    const row = [...this.#nodes.keys()].filter(({ depth }) => depth === this.#cursor?.depth);
    return row[row.findIndex((bar) => bar === this.#cursor) + step];
  }

  /**
   * @param {Bar | undefined} bar
   * @param {boolean} zooms
   */
  #choose(bar, zooms) {
    if (!bar) return;
    this.#cursor = bar;
    navigate([selected.to(bar.fn), markedLine.to(null), ...(zooms ? [zoom.to(bar)] : [])]);
  }
}

export function flamePanel() {
  const graph = new FlameGraph().node;
  const keys = data.base
    ? { grew: changeColour(1, 3), shrank: changeColour(3, 1), unchanged: changeColour(1, 1) }
    : { "your code": "hsl(27 var(--mine))", libraries: "hsl(211 var(--library))" };
  const key = legend(Object.entries(keys));
  if (data.functions.some((fn) => fn.isInlined)) key.append(element("em", {}, "inlined"));

  const reset = element("button", { id: "reset-zoom" }, "Reset zoom");
  reset.onclick = () => (navigate([zoom.to(null)]), graph.focus());
  const remark = span("faint");
  watch([event, zoom], () => (reset.disabled = !zoomedBar()));
  watch([event, selected], () => {
    const isMissing = cost(selected.value?.inclusive) > 0 && !widestBar(selected.value, null);
    const cut = `The widest ${grouped(data.bars.length)} of ${grouped(data.barCount)} bars`;
    fill(
      remark,
      data.bars.length < data.barCount && cut + (isMissing ? "; the selected function has none of them" : ""),
    );
  });
  const help = hint("Click a bar to zoom", "Arrows move, Space selects, Enter zooms");
  return panel("flame-panel", "Flame graph", [key, remark, help, reset], graph);
}
