// The costliest loops, and what limits the chosen one.

import { watch } from "../base/address.js";
import { element, fill, paragraph } from "../base/dom.js";
import { counted, grouped, percent, rounded } from "../base/numbers.js";
import { data } from "../profile/data.js";
import { goToSource } from "../profile/selection.js";
import { cell, shareColumn, textColumn } from "../widgets/cells.js";
import { figures, panel, prose } from "../widgets/controls.js";
import { Table } from "../widgets/table.js";
import { rooflinePanel } from "./roofline.js";
import { position, showing, siteChoice, siteColumns, siteLink } from "./sites.js";

/**
 * As in `emul report --loops --json`.
 * @typedef {object} LoopFacts
 * @property {number} iterations
 * @property {number} entries
 * @property {boolean} innermost
 * @property {number} Cy
 * @property {string} label
 * @property {string} verdict
 * @property {number | null} vector_bits
 * @property {number | string | null} stride
 * @property {number} Ir
 * @property {number | null} Flops
 * @property {number} bytes
 * @property {number} D1m
 * @property {number} DLm
 */
/** @typedef {LoopFacts & import("../profile/data.js").Site} Loop */
/** @typedef {{ Cy: number, loops: Loop[], count: number, roofs: import("./roofline.js").Roofs | null }} Loops */

/** @param {number} value */
const figure = (value) => (!Number.isFinite(value) ? "" : value >= 100 ? grouped(value) : rounded(value));
/** @param {Loop} loop */
const strideOf = ({ stride }) => (typeof stride === "number" ? `${grouped(stride)} B` : (stride ?? ""));
/** @param {Loop} loop */
const widthOf = ({ vector_bits }) => (vector_bits ? `${vector_bits}-bit` : "scalar");

/**
 * @param {string} id
 * @param {string} title
 * @param {(loop: Loop) => number} of
 * @returns {import("../widgets/table.js").Column<Loop>}
 */
function ratioColumn(id, title, of, meaning = "") {
  return { id, title, meaning, key: (loop) => of(loop) || 0, cell: (loop) => cell(figure(of(loop))) };
}

/**
 * @param {Loop} loop
 * @param {number} total
 */
function explanation(loop, total) {
  const { Cy, Flops, iterations, bytes } = loop;
  const name = [position(loop), loop.function].filter(Boolean).join(" in ");
  return [
    element("h3", {}, siteLink(loop, name)),
    paragraph("", loop.verdict),
    figures([
      ["Cycles", `${grouped(Cy)} (${percent(Cy / total)})`],
      ["Iterations", `${grouped(iterations)} in ${counted(loop.entries, "run")}`],
      ["Instructions a cycle", figure(loop.Ir / Cy)],
      ["Bytes an iteration", figure(bytes / iterations)],
      ["D1 misses an iteration", figure(loop.D1m / iterations)],
      ["LL misses an iteration", figure(loop.DLm / iterations)],
      Flops !== null && ["FLOPs a cycle", figure(Flops / Cy)],
    ]),
    !loop.innermost && paragraph("faint", "These leave out its inner loops, which have rows of their own."),
  ];
}

/** @param {Loops} report */
export function loopsView({ Cy, loops, count, roofs }) {
  const chosen = siteChoice("loop", loops);
  const choose = (/** @type {Loop} */ loop, /** @type {string | undefined} */ gesture = undefined) =>
    goToSource([chosen.to(loop), ...showing(loop)], gesture);
  const hasFlops = loops.some(({ Flops }) => Flops !== null);
  const [where, within] = siteColumns("Loop", (/** @type {Loop} */ loop) => loop);
  /** @type {Table<Loop>} */
  const table = new Table({
    id: "loops",
    columns: [
      where,
      shareColumn(
        "share",
        "Cycles",
        (loop) => loop.Cy,
        () => Cy,
      ),
      textColumn("limit", "Limited by", (loop) => loop.label),
      ratioColumn("trips", "Trips", (loop) => loop.iterations / loop.entries, "Iterations each time it runs"),
      ratioColumn("iteration", "Cy/iter", (loop) => loop.Cy / loop.iterations, "Cycles for an iteration"),
      textColumn("vector", "Vector", widthOf),
      textColumn("stride", "Stride", strideOf),
      hasFlops && ratioColumn("intensity", "Flops/B", (loop) => (loop.Flops || NaN) / (loop.bytes || NaN)),
      within,
    ],
    order: "-share",
    setting: "loop-sort",
    empty: "No loop ran often.",
    choose,
    isChosen: (loop) => loop === chosen.value,
  });
  table.show(
    loops,
    loops.length < count
      ? `The page has the ${grouped(loops.length)} costliest of ${grouped(count)} loops.`
      : "",
  );
  const text = prose();
  watch([chosen], () => (table.reveal(), fill(text, explanation(chosen.value, Cy))));

  const remarks = [
    data.filters.length > 0 && "The filters do not apply here.",
    !hasFlops && "A run with --flops=yes adds a roofline plot.",
  ];
  return {
    above: [
      panel(
        "loops-panel",
        "Loops",
        remarks.map((remark) => remark && paragraph("faint", remark)),
        table.node,
      ),
      roofs && rooflinePanel(loops, Cy, roofs, chosen, choose),
    ],
    beside: panel("limit-panel", "What limits it", [], text),
    opening: () => showing(chosen.value),
  };
}
