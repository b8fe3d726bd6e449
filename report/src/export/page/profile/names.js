// How a function is named, on the screen and in the address.

import { element, span, splitText } from "../base/dom.js";
import { swatch } from "../widgets/controls.js";
import { data } from "./data.js";

/** @import { Fn } from "./data.js" */

/** @param {Fn} fn */
const briefName = (fn) => fn.shortName ?? fn.name;

/** @type {Map<string, Fn[]>} */
const namesakes = new Map();
for (const fn of data.functions) {
  if (!namesakes.get(briefName(fn))?.push(fn)) namesakes.set(briefName(fn), [fn]);
}
/** The names that functions in several files have. */
const ambiguous = new Set(
  [...namesakes].filter(([, all]) => all.some(({ place }) => place !== all[0].place)).map(([name]) => name),
);

/** @param {Fn} fn */
export const shortName = (fn) =>
  briefName(fn) + (ambiguous.has(briefName(fn)) && fn.place ? ` (${fn.place})` : "");

/**
 * @param {string} text
 * @param {number} seed
 */
export function hashOf(text, seed = 0) {
  for (let at = 0; at < text.length; at++) seed = Math.imul(seed ^ text.charCodeAt(at), 0x01000193);
  return seed >>> 0;
}

/**
 * Addresses hold names and not numbers, so that they outlive a new run and export. Namesakes are
 * told apart by their whole names and their files.
 * @type {Map<string, Fn>}
 */
export const functionsByKey = new Map();
/** @type {Map<Fn, string>} */
const keys = new Map();
for (const [name, all] of namesakes) {
  for (const [at, fn] of all.entries()) {
    let key = all.length === 1 ? name : `${name}.${hashOf(fn.name + fn.place).toString(36)}`;
    if (functionsByKey.has(key)) key += `.${at}`;
    functionsByKey.set(key, fn);
    keys.set(fn, key);
  }
}

/** @param {Fn} fn */
export const keyOf = (fn) => keys.get(fn) ?? "";

/**
 * Neighbours differ a little, and a function has the same colour everywhere.
 * @param {Pick<Fn, "name" | "isMine">} fn
 */
export function colourOf({ name, isMine }) {
  const shade = hashOf(name) % 23;
  return isMine ? `hsl(${16 + shade} var(--mine))` : `hsl(${200 + shade} var(--library))`;
}

/** @param {Fn} fn */
export function tagsOf(fn) {
  const words = [fn.isInlined && "inlined", fn.isGone && "gone", data.base && !fn.old && "new"];
  return words.map((word) => word && span("tag", word));
}

/**
 * A name that loses its scope first, since what tells functions apart is at the end.
 * @param {string} name
 */
export function scoped(name) {
  let [depth, start] = [0, 0];
  for (const { 0: mark, index } of name.matchAll(/[<>(]|::(?=[\w~])/g)) {
    if (mark === "(" && depth === 0 && index > 0) break;
    if (mark === "::" && depth === 0) start = index + 2;
    depth += Number(mark === "<") - Number(mark === ">");
  }
  return splitText(name, start);
}

/** @param {Fn} fn */
export function nameCell(fn) {
  const name = element("div", {}, swatch(colourOf(fn)), scoped(shortName(fn)), tagsOf(fn));
  return element("td", { className: "name", title: `${fn.name}\n${fn.place}` }, name);
}
