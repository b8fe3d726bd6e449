// A run on simulated cores: each thread's time, the scaling plot and the findings.

import { paragraph } from "../base/dom.js";
import { panel, prose } from "../widgets/controls.js";
import { findingsList } from "./findings.js";
import { timelinePanel } from "./lanes.js";
import { scalingPanel } from "./scaling.js";
import { showing } from "./sites.js";

/** @typedef {{ number: number, name?: string, start: number, end: number, work: number }} Lane */
/** @typedef {[lane: number, start: number, length: number, label: number]} StoredSpan */
/**
 * @typedef {object} StoredTimeline
 * @property {string[]} labels
 * @property {StoredSpan[]} waits
 * @property {StoredSpan[]} regions
 * @property {StoredSpan[]} calls
 * @property {[from: number, to: number, sent: number, received: number][]} [messages]
 */
/**
 * What `export/parallel.rs` writes. The lanes of an MPI job are its ranks.
 * @typedef {object} Threads
 * @property {string} headline
 * @property {string | null} [serial]
 * @property {number} elapsed
 * @property {import("./findings.js").Finding[]} findings
 * @property {Lane[]} threads
 * @property {StoredTimeline | null} timeline
 * @property {import("./scaling.js").Scaling | null} scaling
 * @property {import("./ranks.js").Job} [job]
 */

/** @param {Threads} run */
export function threadsView(run) {
  const text = prose(
    paragraph("faint", run.headline, " ", run.serial),
    findingsList(run.findings, run.elapsed),
  );
  return {
    above: [timelinePanel(run), run.scaling && scalingPanel(run.scaling)],
    beside: panel("findings-panel", "Findings", [], text),
    opening: () => showing(run.findings[0]?.site.frames[0]),
  };
}
