// Who sends how much to whom.

import { svgElement } from "../base/dom.js";
import { Rover } from "../base/keys.js";
import { compact, counted } from "../base/numbers.js";
import { legend, panel } from "../widgets/controls.js";
import { withTooltip } from "../widgets/tooltip.js";

/** @typedef {{ from: number, to: number, messages: number, bytes: number | null }} Traffic */

const [SIDE, MARGIN, MOST_LABELS] = [170, 32, 8];
const UNKNOWN_COLOUR = "var(--faint)";

/** @param {number} share Of the most that any pair sent. */
const heat = (share) => `rgb(var(--heat) / ${0.15 + 0.85 * share})`;

/**
 * Nothing if no rank sent a message.
 * @param {import("./ranks.js").Job} job
 */
export function matrixPanel({ size, matrix, matrix_group: group = 1 }) {
  if (matrix.length === 0) return null;
  const rows = Math.ceil(size / group);
  const [step, most] = [SIDE / rows, Math.max(...matrix.map(({ bytes }) => bytes ?? 0))];
  const at = (/** @type {number} */ rank) => MARGIN + (rank / group) * step;
  const name = (/** @type {number} */ first) =>
    group === 1 ? `rank ${first}` : `ranks ${first}-${Math.min(first + group, size) - 1}`;
  const whole = MARGIN + SIDE;
  const svg = svgElement(
    "svg",
    {
      class: "plot",
      viewBox: `0 0 ${whole + 8} ${whole + 4}`,
      role: "group",
      "aria-label": "Bytes sent between ranks",
    },
    svgElement("rect", { class: "rule", x: MARGIN, y: MARGIN, width: SIDE, height: SIDE, fill: "none" }),
    svgElement("text", { x: MARGIN + SIDE / 2, y: 14, "text-anchor": "middle" }, "To"),
    svgElement(
      "text",
      { transform: `translate(9 ${MARGIN + SIDE / 2}) rotate(-90)`, "text-anchor": "middle" },
      "From",
    ),
  );
  for (let rank = 0; rank < size; rank += group * Math.ceil(rows / MOST_LABELS)) {
    svg.append(
      svgElement("text", { x: at(rank) + step / 2, y: MARGIN - 4, "text-anchor": "middle" }, `${rank}`),
      svgElement("text", { x: MARGIN - 4, y: at(rank) + step / 2 + 3, "text-anchor": "end" }, `${rank}`),
    );
  }
  const cells = matrix.map((traffic) => {
    const { from, to, messages, bytes } = traffic;
    const fill = bytes === null ? UNKNOWN_COLOUR : heat(bytes / (most || 1));
    const square = svgElement("rect", { x: at(to), y: at(from), width: step, height: step, fill });
    const amount = `${counted(messages, "message")} of ${bytes === null ? "unknown size" : `${counted(bytes, "byte")} in all`}`;
    return /** @type {const} */ ([withTooltip(square, `From ${name(from)} to ${name(to)}`, amount), traffic]);
  });
  const squares = new Map(cells);
  new Rover(svg, () => {}).replace(squares, () => svg.append(...squares.keys()));

  /** @type {[string, string][]} */
  const keys = [
    ["little", heat(0)],
    [`${compact(most)} bytes`, heat(1)],
  ];
  if (matrix.some(({ bytes }) => bytes === null)) keys.push(["size unknown", UNKNOWN_COLOUR]);
  return panel("matrix-panel", "Messages", [], svg, legend(keys));
}
