// An MPI job: the timeline of its ranks, who sends to whom, and where they wait.

import { choice, watch } from "../base/address.js";
import { element, fill, paragraph, span } from "../base/dom.js";
import { compact, grouped, percent } from "../base/numbers.js";
import { goToSource, markedLine } from "../profile/selection.js";
import { cell, countColumn, shareColumn, textColumn } from "../widgets/cells.js";
import { figures, panel, prose, tabs } from "../widgets/controls.js";
import { Table } from "../widgets/table.js";
import { findingsList } from "./findings.js";
import { timelinePanel } from "./lanes.js";
import { matrixPanel } from "./matrix.js";
import { scalingPanel } from "./scaling.js";
import { isMarkedSite, showing, siteColumns } from "./sites.js";

/** @typedef {Record<"threads" | "hybrid", number | null>} Hybrid */
/** @typedef {{ rank: number, work: number, waiting: number, other_mpi: number, end: number }} Rank */
/**
 * @typedef {object} CallSite
 * @property {string} function
 * @property {import("./findings.js").Stack} site
 * @property {number} calls
 * @property {number} cycles
 * @property {number} waiting
 * @property {number | null} bytes Of the calls whose size is known.
 * @property {number} calls_of_unknown_size
 */
/**
 * As in `emul report --json` over ranks.
 * @typedef {object} Job
 * @property {number} size
 * @property {Record<"parallel" | "load_balance" | "serialisation" | "transfer", number> & Hybrid} efficiency
 * @property {Rank[]} ranks
 * @property {CallSite[]} sites
 * @property {import("./matrix.js").Traffic[]} matrix
 * @property {number} [matrix_group] How many ranks share a row of the matrix.
 */

/**
 * @param {import("./threads.js").Threads} run
 * @param {Job} job
 */
function findings({ headline, findings, elapsed }, { efficiency }) {
  /** @type {[string, string][]} */
  const threads = efficiency.threads === null ? [] : [["Threads", percent(efficiency.threads)]];
  return prose(
    paragraph("faint", headline),
    findingsList(findings, elapsed),
    figures([
      ["Parallel efficiency", percent(efficiency.hybrid ?? efficiency.parallel)],
      ["Load balance", percent(efficiency.load_balance)],
      ["Serialisation", percent(efficiency.serialisation)],
      ["Transfer", percent(efficiency.transfer)],
      ...threads,
    ]),
  );
}

/**
 * @param {Job} job
 * @param {number} elapsed
 */
function ranksTable({ ranks }, elapsed) {
  /** @type {Table<Rank>} */
  const table = new Table({
    id: "ranks",
    columns: [
      {
        id: "rank",
        title: "Rank",
        text: "words",
        key: ({ rank }) => rank,
        cell: ({ rank }) => cell(`${rank}`, "words"),
      },
      shareColumn(
        "work",
        "Work",
        ({ work }) => work,
        () => elapsed,
        "cool",
      ),
      shareColumn(
        "waiting",
        "Waiting",
        ({ waiting }) => waiting,
        () => elapsed,
      ),
      shareColumn(
        "other",
        "Other MPI",
        ({ other_mpi }) => other_mpi,
        () => elapsed,
      ),
      countColumn("end", "Ends at", ({ end }) => end, "In cycles"),
    ],
    order: "rank",
    setting: "rank-sort",
    empty: "",
  });
  table.show(ranks);
  return table.node;
}

/** @param {Job} job */
function callsTable({ sites }) {
  const siteOf = (/** @type {CallSite} */ { site }) => site.frames[0];
  const [where, within] = siteColumns("Line", siteOf);
  /** @type {Table<CallSite>} */
  const table = new Table({
    id: "call-sites",
    columns: [
      textColumn("call", "Call", (site) => site.function),
      where,
      countColumn("cycles", "Cycles", ({ cycles }) => cycles, "Of all ranks together"),
      countColumn(
        "waiting",
        "Waiting",
        ({ waiting }) => waiting,
        "The part of them that waits for other ranks",
      ),
      countColumn("calls", "Calls", ({ calls }) => calls),
      {
        id: "bytes",
        title: "Bytes",
        key: ({ bytes }) => bytes ?? -1,
        cell: ({ bytes, calls_of_unknown_size }) => {
          const rest = calls_of_unknown_size > 0 ? " + unknown" : "";
          return bytes === null ? cell("") : cell(compact(bytes) + rest, "", grouped(bytes) + rest);
        },
      },
      within,
    ],
    order: "-cycles",
    setting: "call-sort",
    empty: "No rank called MPI.",
    choose: (site, gesture) => goToSource(showing(siteOf(site)), gesture),
    isChosen: (site) => isMarkedSite(siteOf(site)),
  });
  table.show(sites);
  watch([markedLine], () => table.mark());
  return table.node;
}

/**
 * @param {import("./threads.js").Threads} run
 * @param {Job} job
 */
export function ranksView(run, job) {
  const pages = [
    { title: "Findings", node: findings(run, job) },
    { title: "Ranks", node: ranksTable(job, run.elapsed) },
    { title: "Calls", node: callsTable(job) },
  ];
  const [page, holder] = [
    choice("table", pages, ({ title }) => title.toLowerCase()),
    element("div", { className: "holder" }),
  ];
  watch([page], () => fill(holder, page.value.node));
  return {
    above: [timelinePanel(run), run.scaling && scalingPanel(run.scaling), matrixPanel(job)],
    beside: panel("findings-panel", span("tabs", tabs(page, pages)), [], holder),
    opening: () => showing(run.findings[0]?.site.frames[0]),
  };
}
