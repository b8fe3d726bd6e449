// What is wrong with a parallel run. Each finding leads to its line.

import { element, paragraph, span } from "../base/dom.js";
import { percent } from "../base/numbers.js";
import { position, siteLink } from "./sites.js";

/** @typedef {{ frames: import("../profile/data.js").Site[] }} Stack Innermost first. */
/**
 * @typedef {object} Finding
 * @property {string} title
 * @property {number} cycles
 * @property {Stack} site
 * @property {string} explanation
 * @property {string} advice
 * @property {{ site: Stack, cycles: number }[]} [causes] The work that others waited for.
 */

/**
 * @param {Finding[]} findings
 * @param {number} elapsed
 */
export function findingsList(findings, elapsed) {
  const cause = (/** @type {{ site: Stack }} */ { site: { frames } }) =>
    siteLink(frames[0], position(frames[0]) || (frames[0]?.function ?? ""));
  const items = findings.map(({ title, cycles, site, explanation, advice, causes = [] }) =>
    element(
      "li",
      {},
      element("h3", {}, siteLink(site.frames[0], title)),
      paragraph("", span("worse", `${percent(cycles / elapsed)} of the time. `), explanation),
      causes.length > 0 && paragraph("facts", "Caused at", causes.map(cause)),
      paragraph("faint", advice),
    ),
  );
  return items.length > 0 ? element("ol", { id: "findings" }, items) : paragraph("better", "No findings.");
}
