// From `file:line` to a source on the page, and to the function that has the line.

import { best } from "../base/numbers.js";
import { cost } from "./costs.js";
import { data } from "./data.js";

/** @import { Excerpt, Fn, Site } from "./data.js" */
/** @typedef {{ source: number, number: number }} Place A line of one of `data.sources`. */

/** @type {{ fn: Fn, excerpt: Excerpt }[][]} */
const excerptsBySource = data.sources.map(() => []);
for (const fn of data.functions) {
  fn.excerpts?.forEach((excerpt) => excerptsBySource[excerpt.source].push({ fn, excerpt }));
}
const sourcesByPath = new Map(data.sources.map(({ path }, index) => [path, index]));

/**
 * @param {string} path
 * @param {string} end
 */
const endsIn = (path, end) => `/${path}`.endsWith(`/${end}`) || path === end;

/** @param {string} path */
export const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

/**
 * With as much of the path as tells the file from the others.
 * @param {Place} place
 */
export function placeKey({ source, number }) {
  const { path } = data.sources[source];
  const ends = path.split("/").map((_, skipped, parts) => parts.slice(skipped).join("/"));
  const isUnique = (/** @type {string} */ end) =>
    data.sources.every((it) => it.path === path || !endsIn(it.path, end));
  return `${ends.findLast(isUnique) ?? path}:${number}`;
}

/**
 * What `file:line` can mean, the likeliest first. It is read as compilers and editors write it:
 * with any part of the path, and perhaps a column.
 * @param {string} text
 * @returns {Place[]}
 */
export function placesNamed(text) {
  const [, file, digits] = /^(?:\.\.?\/)*(.+?):0*([1-9]\d{0,8})(?::\d*)?:?$/.exec(text.trim()) ?? [];
  if (!file) return [];
  const wanted = file.toLowerCase();
  const places = data.sources.flatMap(({ path }, source) => {
    const known = path.toLowerCase().replace(/^(\.\.?\/)+/, "");
    if (!endsIn(known, wanted) && !endsIn(wanted, known)) return [];
    const place = { source, number: Number(digits) };
    const [{ distance, weight }] = claimsTo(place);
    return [{ place, distance, weight, exactness: Number(path === file) + Number(endsIn(path, file)) }];
  });
  places.sort((a, b) => b.exactness - a.exactness || a.distance - b.distance || b.weight - a.weight);
  return places.map(({ place }) => place);
}

/**
 * Nothing if the page lacks the file.
 * @param {Site | undefined} site
 * @returns {Place | undefined}
 */
export function placeOf(site) {
  const source = sourcesByPath.get(site?.file ?? "");
  return source !== undefined && site?.line ? { source, number: site.line } : undefined;
}

/**
 * @param {Place | null | undefined} a
 * @param {Place | null | undefined} b
 */
export const isSamePlace = (a, b) => !!a && a.source === b?.source && a.number === b.number;

/**
 * Each function of the file with its nearest line, the nearest and then the costliest first.
 * @param {Place} place
 */
function claimsTo({ source, number }) {
  const claims = excerptsBySource[source].map(({ fn, excerpt: { lines } }) => {
    const [nearest, own, inCalls] = best(lines, ([line]) => -Math.abs(line - number)) ?? lines[0];
    return { fn, distance: Math.abs(nearest - number), weight: cost(own, 0) + cost(inCalls, 0) / 2 };
  });
  return claims.sort((a, b) => a.distance - b.distance || b.weight - a.weight);
}

/**
 * The functions with a cost on the line, the costliest first, or else those that come nearest.
 * @param {Place} place
 */
export function functionsAt(place) {
  const claims = claimsTo(place);
  return claims.filter(({ distance }) => distance === claims[0].distance).map(({ fn }) => fn);
}
