// The roofline plot: each loop's speed against what the machine's units and memories allow.
//
// A loop's bytes are all that it loads and stores, so this is the cache-aware kind, with a roof for
// each level that might serve them.

import { watch } from "../base/address.js";
import { paragraph, setAttributes } from "../base/dom.js";
import { rounded } from "../base/numbers.js";
import { legend, panel } from "../widgets/controls.js";
import { Plot } from "../widgets/plot.js";
import { withTooltip } from "../widgets/tooltip.js";
import { position } from "./sites.js";

/** @import { Loop } from "./loops.js" */
/** @typedef {{ flops_per_cycle: number | null, bytes_per_cycle: Record<string, number | null> }} Roofs */

/** A loop with less of the cycles, or with fewer FLOPs for an instruction, would only stretch the axes. */
const [LEAST_SHARE, LEAST_FLOPS] = [0.002, 0.01];
const AXIS_MARGIN = 2.5;
const [LEAST_RADIUS, MOST_RADIUS] = [2.5, 9];
/** @type {Record<string, string>} */
const LEVEL_COLOURS = { D1: "#3f9d6b", L2: "#3d7fd6", LL: "#9a6fd0", RAM: "#d9453c" };
const [SCALAR_COLOUR, VECTOR_COLOUR] = ["rgb(var(--heat) / 0.75)", "rgb(30 170 180 / 0.75)"];

/**
 * With a tick at each power of ten.
 * @param {string} title
 * @param {number[]} values
 * @returns {import("../widgets/plot.js").Axis}
 */
function logarithmicAxis(title, values) {
  const [least, most] = [Math.min(...values) / AXIS_MARGIN, Math.max(...values) * AXIS_MARGIN];
  const [first, last] = [Math.ceil(Math.log10(least)), Math.floor(Math.log10(most))];
  const ticks = Array.from({ length: last - first + 1 }, (_, at) => 10 ** (first + at));
  return { title, ticks, ends: [least, most], label: rounded, isLogarithmic: true };
}

/**
 * Nothing if no loop has any FLOPs.
 * @param {Loop[]} loops The costliest first.
 * @param {number} total Of cycles.
 * @param {Roofs} roofs
 * @param {import("../base/address.js").Setting<Loop>} chosen
 * @param {(loop: Loop, gesture?: string) => void} choose
 */
export function rooflinePanel(loops, total, { flops_per_cycle: peak, bytes_per_cycle }, chosen, choose) {
  const all = loops.flatMap((loop) =>
    loop.Flops && loop.Flops >= LEAST_FLOPS * loop.Ir && loop.bytes && loop.Cy
      ? [{ loop, intensity: loop.Flops / loop.bytes, speed: loop.Flops / loop.Cy }]
      : [],
  );
  if (all.length === 0 || !peak) return null;
  const points = all.filter(({ loop }, rank) => rank === 0 || loop.Cy >= LEAST_SHARE * total);
  const levels = Object.entries(LEVEL_COLOURS).flatMap(([name, colour]) => {
    const bandwidth = bytes_per_cycle[name];
    return bandwidth ? [{ name, colour, bandwidth, ridge: peak / bandwidth }] : [];
  });
  const ridges = levels.map(({ ridge }) => ridge);
  const across = logarithmicAxis("FLOPs a byte", [...points.map(({ intensity }) => intensity), ...ridges]);
  const up = logarithmicAxis("FLOPs a cycle", [...points.map(({ speed }) => speed), peak]);
  const plot = new Plot("Roofline", across, up, choose);

  const [[left, right], [floor]] = [across.ends, up.ends];
  for (const { colour, bandwidth, ridge } of levels) {
    const start = Math.max(left, floor / bandwidth);
    plot.line(
      [
        [start, start * bandwidth],
        [ridge, peak],
      ],
      { stroke: colour, "stroke-width": 1.4 },
    );
  }
  plot.line(
    [
      [Math.min(...ridges, right), peak],
      [right, peak],
    ],
    { stroke: "var(--text)", "stroke-width": 1.4 },
  );
  plot.add(
    "text",
    { x: plot.x(right), y: plot.y(peak) - 4, "text-anchor": "end" },
    `64-bit peak, ${rounded(peak)}`,
  );

  const circles = points.map(({ loop, intensity, speed }) => {
    const radius = Math.max(LEAST_RADIUS, MOST_RADIUS * Math.sqrt(loop.Cy / points[0].loop.Cy));
    const circle = plot.circle(intensity, speed, radius, loop.vector_bits ? VECTOR_COLOUR : SCALAR_COLOUR);
    const place = `${rounded(speed)} FLOPs a cycle, ${rounded(intensity)} a byte`;
    return /** @type {const} */ ([
      withTooltip(circle, position(loop) || loop.function, place, `Limited by ${loop.label}`),
      loop,
    ]);
  });
  plot.setPoints(new Map(circles));
  watch([chosen], () => {
    for (const [circle, loop] of circles) {
      setAttributes(circle, { "aria-current": loop === chosen.value });
      if (loop === chosen.value) plot.rover.stopAt(circle);
    }
  });

  /** @type {[string, string][]} */
  const keys = levels.map(({ name, colour, bandwidth }) => [`${name} ${rounded(bandwidth)} B/Cy`, colour]);
  const key = legend([...keys, ["scalar", SCALAR_COLOUR], ["vector", VECTOR_COLOUR]]);
  key.append("area: cycles");
  const cut =
    points.length < all.length &&
    paragraph("faint", `${points.length} of ${all.length} floating-point loops`);
  return panel("roofline-panel", "Roofline", [cut], plot.node, key);
}
