// The part of a run that a timeline shows.

import { Setting, navigate } from "../base/address.js";
import { clamp } from "../base/numbers.js";

const SHORTEST = 100;

export class TimeRange {
  /** @param {number} end Of the whole run, which starts at 0. */
  constructor(end) {
    this.end = Math.max(end, SHORTEST);
    /** @type {Setting<[number, number]>} */
    this.setting = new Setting("time", {
      initial: () => /** @type {[number, number]} */ ([0, this.end]),
      write: (range) => range.join("-"),
      read: (text) => {
        const [, from, to] = (/^(\d{1,20})-(\d{1,20})$/.exec(text) ?? []).map(Number);
        return from < to ? this.#fitted(from, to - from) : undefined;
      },
    });
  }

  get from() {
    return this.setting.value[0];
  }

  get to() {
    return this.setting.value[1];
  }

  get length() {
    return this.to - this.from;
  }

  /**
   * @param {number} from
   * @param {number} length
   * @returns {[number, number]}
   */
  #fitted(from, length) {
    length = Math.round(clamp(length, SHORTEST, this.end));
    from = Math.round(clamp(from, 0, this.end - length));
    return [from, from + length];
  }

  /**
   * @param {number} from
   * @param {number} length
   * @param {string} [gesture]
   */
  show(from, length, gesture) {
    navigate([this.setting.to(this.#fitted(from, length))], gesture);
  }

  showAll() {
    this.show(0, this.end);
  }

  /**
   * @param {number} factor
   * @param {number} centre The time that stays where it is.
   */
  zoom(factor, centre = this.from + this.length / 2) {
    this.show(centre - (centre - this.from) / factor, this.length / factor, "zooming");
  }

  /** @param {number} widths */
  pan(widths) {
    this.show(this.from + widths * this.length, this.length, "panning");
  }
}
