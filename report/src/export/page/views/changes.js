// The columns of a comparison with the base.

import { direction, grouped, percent, relativeChange, signed } from "../base/numbers.js";
import { cost } from "../profile/costs.js";
import { data } from "../profile/data.js";
import { barCell, cell } from "../widgets/cells.js";

/** @import { Figures, Fn } from "../profile/data.js" */
/** @import { Column } from "../widgets/table.js" */
/** @typedef {(figures: Figures | undefined) => number} Measure */

/** @type {Measure} */
const ownCost = (figures) => cost(figures?.own);
/** @type {Measure} */
const inclusiveCost = (figures) => (data.base?.hasInclusive ? cost(figures?.inclusive) : 0);
/** @type {Measure} */
const callCount = (figures) => (data.base?.hasInclusive ? (figures?.calls ?? 0) : 0);

/**
 * @param {Fn} fn
 * @param {Measure} measure
 */
const growth = (fn, measure) => measure(fn) - measure(fn.old);

/** @param {Fn} fn */
export const hasChanged = (fn) =>
  [ownCost, inclusiveCost, callCount].some((measure) => growth(fn, measure) !== 0);

/**
 * @param {string} id
 * @param {string} title
 * @param {Measure} measure
 * @param {boolean} isRelative
 * @returns {Column<Fn>}
 */
function growthColumn(id, title, measure, isRelative = false) {
  return {
    id,
    title,
    meaning: "Against the base. Sorting puts what grew most first, or what shrank most.",
    key: (fn) => (isRelative ? growth(fn, measure) / measure(fn.old) || 0 : growth(fn, measure)),
    cell(fn) {
      const [old, now] = [measure(fn.old), measure(fn)];
      const text = isRelative ? relativeChange(old, now) : signed(now - old);
      return cell(old !== now && text, direction(now - old), `${grouped(old)} → ${grouped(now)}`);
    },
  };
}

/** @type {Column<Fn>} */
const impactColumn = {
  id: "impact",
  title: "Impact",
  meaning: "The change in Self as a share of the base's total. Sorting puts the largest either way first.",
  key: (fn) => Math.abs(growth(fn, ownCost)),
  cell(fn) {
    const part = growth(fn, ownCost) / (cost(data.base?.shownTotals) || NaN);
    return barCell(
      !!part && `${part > 0 ? "+" : ""}${percent(part)}`,
      Math.abs(part) || 0,
      part > 0 ? "heat" : "cool",
    );
  },
};

/** @param {boolean} hasCalls */
export const changeColumns = (hasCalls) => [
  growthColumn("growth", "Growth", ownCost),
  growthColumn("relative", "%", ownCost, true),
  impactColumn,
  !!data.base?.hasInclusive && growthColumn("inclusive", "Δ Incl.", inclusiveCost),
  !!data.base?.hasInclusive && hasCalls && growthColumn("calls", "Δ Calls", callCount),
];
