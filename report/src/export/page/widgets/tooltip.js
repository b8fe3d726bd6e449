// The one tooltip, which follows the pointer or the keyboard's cursor. Screen readers speak it.

import { byId, element, fill } from "../base/dom.js";
import { clamp } from "../base/numbers.js";

const GAP = 8;

/**
 * Shows it under the given part of the window, or above if there is no room.
 * @param {{ left: number, top: number, bottom: number }} anchor
 * @param {string} title
 * @param {import("../base/dom.js").Child[]} lines
 */
export function showTooltip({ left, top, bottom }, title, ...lines) {
  const rows = lines.map((line) => line && element("p", {}, line));
  const tooltip = fill(byId("tooltip"), element("b", {}, title), rows);
  tooltip.hidden = false;
  const { offsetWidth, offsetHeight } = tooltip;
  const fitsBelow = bottom + GAP + offsetHeight < innerHeight;
  const x = clamp(left + GAP, GAP, document.documentElement.clientWidth - offsetWidth - GAP);
  tooltip.style.translate = `${Math.round(x)}px ${Math.round(fitsBelow ? bottom + GAP : top - GAP - offsetHeight)}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}

/** @param {MouseEvent} event */
export const atPointer = ({ clientX, clientY }) => ({ left: clientX, top: clientY, bottom: clientY + 10 });

/**
 * Gives a node a tooltip, for the pointer and for the keyboard.
 * @template {HTMLElement | SVGElement} Target
 * @param {Target} node
 * @param {string} title
 * @param {import("../base/dom.js").Child[]} lines
 */
export function withTooltip(node, title, ...lines) {
  const show = () => showTooltip(node.getBoundingClientRect(), title, ...lines);
  for (const type of ["pointerenter", "focus"]) node.addEventListener(type, show);
  for (const type of ["pointerleave", "blur"]) node.addEventListener(type, hideTooltip);
  return node;
}
