// What the search box asks for: part of a name, or `file:line`.

import { Setting } from "../base/address.js";
import { functionsAt, placesNamed } from "./places.js";

/** @import { Fn } from "./data.js" */

export const search = new Setting("search", { initial: () => "", write: String, read: String });

/** @returns {(fn: Fn) => boolean} */
export function searchMatcher() {
  const text = search.value.trim().toLowerCase();
  const atLine = new Set(placesNamed(search.value).flatMap(functionsAt));
  // While a line's number is still to be typed, the file's functions stay.
  const file = text.replace(/^.*\/|:$/g, "") || text;
  return (fn) =>
    !text || atLine.has(fn) || fn.name.toLowerCase().includes(text) || fn.place.toLowerCase().includes(file);
}
