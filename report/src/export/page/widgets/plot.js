// The frame of a small plot, whose points can be reached by keyboard.

import { svgElement } from "../base/dom.js";
import { Rover } from "../base/keys.js";

const [WIDTH, HEIGHT] = [360, 230];
const MARGIN = { left: 44, right: 12, top: 10, bottom: 34 };
const LEAST_LABEL_GAP = 20;

/**
 * @typedef {object} Axis
 * @property {string} title
 * @property {number[]} ticks In order.
 * @property {[number, number]} ends
 * @property {(value: number) => string} label
 * @property {boolean} [isLogarithmic]
 */

/**
 * From a value to its coordinate.
 * @param {Axis} axis
 * @param {number} start
 * @param {number} end
 */
function scale({ ends, isLogarithmic }, start, end) {
  const warp = isLogarithmic ? Math.log : Number;
  const [least, most] = ends.map((end) => warp(end));
  return (/** @type {number} */ value) =>
    start + ((end - start) * (warp(value) - least)) / (most - least || 1);
}

/** @template Point */
export class Plot {
  /**
   * @param {string} name
   * @param {Axis} across
   * @param {Axis} up
   * @param {(point: Point, gesture?: string) => void} choose
   */
  constructor(name, across, up, choose = () => {}) {
    const [left, right, top, bottom] = [
      MARGIN.left,
      WIDTH - MARGIN.right,
      MARGIN.top,
      HEIGHT - MARGIN.bottom,
    ];
    this.x = scale(across, left, right);
    this.y = scale(up, bottom, top);
    this.node = svgElement("svg", {
      class: "plot",
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "group",
      "aria-label": name,
    });
    this.rover = new Rover(this.node, choose, (point) => choose(point, name));
    for (const tick of up.ticks) {
      this.add("line", { class: "rule", x1: left, x2: right, y1: this.y(tick), y2: this.y(tick) });
      this.add("text", { x: left - 5, y: this.y(tick) + 3, "text-anchor": "end" }, up.label(tick));
    }
    let labelled = -Infinity;
    for (const tick of across.ticks) {
      if (this.x(tick) - labelled < LEAST_LABEL_GAP) continue;
      labelled = this.x(tick);
      this.add("line", { class: "rule", x1: labelled, x2: labelled, y1: top, y2: bottom });
      this.add("text", { x: labelled, y: bottom + 13, "text-anchor": "middle" }, across.label(tick));
    }
    this.add("text", { x: (left + right) / 2, y: HEIGHT - 5, "text-anchor": "middle" }, across.title);
    this.add(
      "text",
      { transform: `translate(10 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" },
      up.title,
    );
  }

  /**
   * @param {string} tag
   * @param {import("../base/dom.js").Attributes} attributes
   */
  add(tag, attributes, text = "") {
    return this.node.appendChild(svgElement(tag, attributes, text));
  }

  /**
   * @param {[x: number, y: number][]} values
   * @param {import("../base/dom.js").Attributes} attributes
   */
  line(values, attributes) {
    this.add("polyline", {
      points: values.map(([x, y]) => `${this.x(x)},${this.y(y)}`).join(" "),
      fill: "none",
      ...attributes,
    });
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} radius
   * @param {string} colour
   */
  circle(x, y, radius, colour) {
    return svgElement("circle", { cx: this.x(x), cy: this.y(y), r: radius, fill: colour });
  }

  /** @param {Map<SVGElement, Point>} circles */
  setPoints(circles) {
    this.rover.replace(circles, () => this.node.append(...circles.keys()));
  }
}
