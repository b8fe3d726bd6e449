// The selected function and the marked line, which every view leads to.

import { Setting, navigate } from "../base/address.js";
import { byId } from "../base/dom.js";
import { best } from "../base/numbers.js";
import { cost } from "./costs.js";
import { data } from "./data.js";
import { functionsByKey, keyOf } from "./names.js";
import { functionsAt, placeKey, placeOf, placesNamed } from "./places.js";
import { zoom, zoomShowing } from "./stacks.js";

/** @import { Change } from "../base/address.js" */
/** @import { Fn } from "./data.js" */
/** @import { Place } from "./places.js" */

/** The page opens on the user's code unless that costs less than this share of the costliest. */
const LEAST_OF_MINE = 0.05;

/** @param {Fn} fn */
function interest(fn) {
  const size = Math.abs(cost(fn.own, 0) - cost(fn.old?.own, 0));
  return fn.isMine || data.base ? size : size * LEAST_OF_MINE;
}

const firstFunction = best(data.functions, interest) ?? null;
const firstLine = (!data.base && placeOf(data.threads?.findings[0]?.site.frames[0])) || null;

/** @type {Setting<Place | null>} */
export const markedLine = new Setting("line", {
  initial: () => firstLine,
  write: (place) => (place ? placeKey(place) : ""),
  read: (text) => (text ? placesNamed(text)[0] : null),
});

/** @type {Setting<Fn | null>} */
export const selected = new Setting("function", {
  initial: () => (markedLine.value ? functionsAt(markedLine.value)[0] : firstFunction),
  write: (fn) => (fn ? keyOf(fn) : ""),
  read: (text) => functionsByKey.get(text),
});

/**
 * What it takes to show a function, with its bars, and to mark one of its lines.
 * @param {Fn} fn
 * @param {Place | null} place
 */
export function selecting(fn, place = null) {
  const wanted = zoomShowing(fn);
  return [selected.to(fn), markedLine.to(place), ...(wanted === zoom.value ? [] : [zoom.to(wanted)])];
}

/** @param {Place} place */
export const marking = (place) => selecting(functionsAt(place)[0], place);

/**
 * Navigates, and then scrolls to the source if the window is so narrow that it is further down.
 * @param {Change[]} changes
 * @param {string} [gesture] While one goes on, the window stays.
 */
export function goToSource(changes, gesture) {
  navigate(changes, gesture);
  if (!gesture) byId("detail").scrollIntoView({ block: "nearest" });
}
