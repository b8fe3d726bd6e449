// Numbers as text, and small sums.

export const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
/** Three significant digits. */
export const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

/** @param {number} value */
export function compact(value) {
  if (Math.abs(value) < 1e4) return grouped(value);
  const thousands = Math.min(Math.floor(Math.log10(Math.abs(value) / 0.9995) / 3), 6);
  return `${rounded(value / 1000 ** thousands)}${" kMGTPE"[thousands]}`;
}

/** @param {number} ratio */
export const percent = (ratio) => `${(100 * ratio).toFixed(1)}%`;

/** @param {number} value */
export const signed = (value) => `${value > 0 ? "+" : ""}${compact(value)}`;

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * The class that colours a change.
 * @param {number} delta
 */
export const direction = (delta) => (delta > 0 ? "worse" : delta < 0 ? "better" : "faint");

/**
 * @param {number} old
 * @param {number} now
 */
export function relativeChange(old, now) {
  if (old === now) return "no change";
  if (old === 0) return "new";
  const change = (100 * (now - old)) / old;
  const text = Math.abs(change) < 0.01 ? change.toPrecision(1) : change.toFixed(2);
  return `${change > 0 ? "+" : ""}${text}%`;
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/**
 * The first item with the highest score.
 * @template Item
 * @param {Iterable<Item>} items
 * @param {(item: Item) => number} score
 */
export function best(items, score) {
  let winner;
  let highest = -Infinity;
  for (const item of items) {
    const points = score(item);
    if (points > highest) [winner, highest] = [item, points];
  }
  return winner;
}

/**
 * The least of 1, 2, 5, 10, 20 and so on that is at least `rough`, for the ticks of an axis.
 * @param {number} rough
 */
export function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
}
