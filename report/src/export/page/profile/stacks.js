// The tree of the flame graph's bars, and which of them it is zoomed to.

import { Setting } from "../base/address.js";
import { best } from "../base/numbers.js";
import { cost } from "./costs.js";
import { data } from "./data.js";
import { functionsByKey, hashOf, keyOf } from "./names.js";

/** A bar with less of the graph's width than this is too thin to find. */
const FINDABLE = 0.01;

/** @import { Costs, Fn } from "./data.js" */
/**
 * @typedef {object} Bar
 * @property {Fn} fn
 * @property {number} depth
 * @property {Costs} costs
 * @property {Costs | null} old Of the same stack in the base.
 * @property {Bar | undefined} caller
 * @property {Bar[]} callees
 * @property {number} hash Of the names on its stack.
 * @property {number} first Its number. Those of the bars under it follow, up to `last`.
 * @property {number} last
 */

/** @type {Bar[]} */
export const outermostBars = [];
/** @type {Map<Fn, Bar[]>} */
const barsByFunction = new Map();
{
  /** @type {Bar[]} */
  const open = [];
  const bars = data.bars.map(([index, depth, costs, old], first) => {
    const [fn, caller] = [data.functions[index], depth > 0 ? open[depth - 1] : undefined];
    const hash = hashOf(keyOf(fn), caller?.hash);
    const bar = { fn, depth, costs, old, caller, callees: [], hash, first, last: first };
    (caller?.callees ?? outermostBars).push(bar);
    if (!barsByFunction.get(fn)?.push(bar)) barsByFunction.set(fn, [bar]);
    return (open[depth] = bar);
  });
  for (const { caller, last } of bars.reverse()) if (caller) caller.last = Math.max(caller.last, last);
}

/**
 * The bar and those above it, from the inside out.
 * @param {Bar | null | undefined} bar
 */
export function stackOf(bar) {
  const stack = [];
  for (; bar; bar = bar.caller) stack.push(bar);
  return stack;
}

/** @param {Bar} bar */
const barKey = ({ fn, hash }) => `${keyOf(fn)}-${hash.toString(36)}`;

/** @type {Setting<Bar | null>} */
export const zoom = new Setting("zoom", {
  initial: () => /** @type {Bar | null} */ (null),
  write: (bar) => (bar ? barKey(bar) : ""),
  read(text) {
    const fn = functionsByKey.get(text.slice(0, text.lastIndexOf("-")));
    return fn && barsByFunction.get(fn)?.find((bar) => barKey(bar) === text);
  },
});

/** A bar without a cost in the chosen event cannot fill the graph. */
export const zoomedBar = () => (cost(zoom.value?.costs) > 0 ? zoom.value : null);

/**
 * The cost that fills the graph.
 * @param {Bar | null} zoomed
 */
export const costAcross = (zoomed) => cost(zoomed?.costs ?? data.shownTotals);

/**
 * A function's widest bar within a zoom.
 * @param {Fn | null} fn
 * @param {Bar | null} zoomed
 */
export function widestBar(fn, zoomed) {
  const bars = (fn && barsByFunction.get(fn)) ?? [];
  const isInside = (/** @type {Bar} */ { first }) =>
    !zoomed || (zoomed.first <= first && first <= zoomed.last);
  return best(
    bars.filter((bar) => cost(bar.costs) > 0 && isInside(bar)),
    (bar) => cost(bar.costs),
  );
}

/**
 * The present zoom if the function can be found in it, and otherwise the widest in which it can.
 * @param {Fn} fn
 */
export function zoomShowing(fn) {
  const isFindable = (/** @type {Bar | undefined} */ bar, /** @type {Bar | null} */ zoomed) =>
    cost(bar?.costs) >= FINDABLE * costAcross(zoomed);
  const widest = widestBar(fn, null);
  if (!widest || isFindable(widestBar(fn, zoomedBar()), zoomedBar())) return zoom.value;
  return [null, ...stackOf(widest).reverse()].find((zoomed) => isFindable(widest, zoomed)) ?? null;
}
