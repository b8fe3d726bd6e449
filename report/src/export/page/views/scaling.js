// The predicted speed-up of the program and of its regions.

import { grouped, roundStep, rounded } from "../base/numbers.js";
import { legend, panel } from "../widgets/controls.js";
import { Plot } from "../widgets/plot.js";
import { withTooltip } from "../widgets/tooltip.js";

/** @typedef {{ name: string, points: { cores: number, speed_up: number, limit: string }[] }} Curve */
/** @typedef {{ program: Curve, regions: Curve[] }} Scaling */

const CURVE_COLOURS = ["var(--accent)", "#3d7fd6", "#3f9d6b", "#9a6fd0", "#d9453c"];

/** @param {Scaling} scaling */
export function scalingPanel({ program, regions }) {
  const curves = [{ ...program, name: "Whole program" }, ...regions].slice(0, CURVE_COLOURS.length);
  const cores = program.points.map((point) => point.cores);
  const [least, most] = [cores[0], cores[cores.length - 1]];
  const highest = Math.max(
    most / least,
    ...curves.flatMap(({ points }) => points.map((point) => point.speed_up)),
  );
  const step = roundStep(highest / 5);
  const ticks = Array.from({ length: Math.ceil(highest / step) + 1 }, (_, at) => at * step);
  const plot = new Plot(
    "Speed-up by number of cores",
    { title: "Cores", ticks: cores, ends: [least, most], label: grouped },
    { title: "Speed-up", ticks, ends: [0, Math.max(...ticks)], label: (value) => `${rounded(value)}×` },
  );
  plot.line(
    [
      [least, 1],
      [most, most / least],
    ],
    { stroke: "var(--faint)", "stroke-dasharray": "3 3" },
  );
  const circles = new Map();
  curves.forEach(({ name, points }, index) => {
    const colour = CURVE_COLOURS[index];
    plot.line(
      points.map((point) => [point.cores, point.speed_up]),
      { stroke: colour, "stroke-width": index ? 1.2 : 2.4 },
    );
    for (const point of points) {
      const circle = plot.circle(point.cores, point.speed_up, 3.5, colour);
      const limit = point.limit && `Limited by ${point.limit}`;
      circles.set(withTooltip(circle, name, `${point.speed_up.toFixed(2)}× on ${point.cores}`, limit), point);
    }
  });
  plot.setPoints(circles);

  const key = legend(
    curves.map(({ name, points }, index) => {
      const place = name.replace(/^Region at /, "").split(" in ")[0];
      return [`${points[points.length - 1].speed_up.toFixed(2)}× ${place}`, CURVE_COLOURS[index]];
    }),
  );
  const isCut = regions.length >= curves.length;
  key.append("┄ ideal", isCut ? `; the costliest ${curves.length - 1} of ${regions.length} regions` : "");
  return panel("scaling-panel", "Predicted speed-up", [], plot.node, key);
}
