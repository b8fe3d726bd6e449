// Ways from a site in a finding or a table to its source line.

import { Setting } from "../base/address.js";
import { element, splitText } from "../base/dom.js";
import { data } from "../profile/data.js";
import { hashOf, scoped } from "../profile/names.js";
import { fileName, functionsAt, isSamePlace, placeOf } from "../profile/places.js";
import { goToSource, markedLine, selected } from "../profile/selection.js";
import { textColumn } from "../widgets/cells.js";

/** @import { Change } from "../base/address.js" */
/** @import { Site } from "../profile/data.js" */

/** @param {Site | undefined} site */
export const position = (site) =>
  site?.file ? fileName(site.file) + (site.line ? `:${site.line}` : "") : "";

/** @param {Site | undefined} site */
export const isMarkedSite = (site) => isSamePlace(placeOf(site), markedLine.value);

/**
 * What it takes to mark a site's line, or failing that to select its function.
 * @param {Site | undefined} site
 * @returns {Change[]}
 */
export function showing(site) {
  const place = placeOf(site);
  const candidates = place ? functionsAt(place) : data.functions;
  const fn = candidates.find(({ name }) => name === site?.function) ?? (place && candidates[0]);
  return fn ? [selected.to(fn), markedLine.to(place ?? null)] : [];
}

/**
 * A button that leads to the site, or plain text if the page has nothing of it.
 * @param {Site | undefined} site
 * @param {string} text
 */
export function siteLink(site, text) {
  if (showing(site).length === 0) return element("span", {}, text);
  const title = `Show ${position(site) || site?.function}`;
  return element("button", { className: "link", title, onclick: () => goToSource(showing(site)) }, text);
}

/** @param {string} position */
const keepingLine = (position) => splitText(position, position.search(/(:\d+)?$/));

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => Site | undefined} siteOf
 */
export const siteColumns = (title, siteOf) => [
  textColumn("line", title, (/** @type {Row} */ row) => position(siteOf(row)), "words", keepingLine),
  textColumn("function", "In", (/** @type {Row} */ row) => siteOf(row)?.function ?? "", "name", scoped),
];

/**
 * Which of a view's sites is chosen, at first the first. Several can be on one line.
 * @template {Site} Row
 * @param {string} name
 * @param {Row[]} sites
 */
export function siteChoice(name, sites) {
  /** @type {Map<string, Row>} */
  const byKey = new Map();
  for (const site of sites) {
    const start = position(site) || hashOf(site.function).toString(36);
    let key = start;
    for (let ordinal = 2; byKey.has(key); ordinal++) key = `${start}.${ordinal}`;
    byKey.set(key, site);
  }
  const keys = new Map([...byKey].map(([key, site]) => [site, key]));
  return new Setting(name, {
    initial: () => sites[0],
    write: (site) => keys.get(site) ?? "",
    read: (key) => byKey.get(key),
  });
}
