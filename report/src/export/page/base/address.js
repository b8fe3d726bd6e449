// The view, kept in the address so that reload, Back, Forward and links all show the same.
//
// Whatever chooses what is shown is a `Setting`. Controls call `navigate` and change nothing
// themselves: they are drawn from the settings, as the figures are, so the two cannot disagree.

import { byId } from "./dom.js";

/** Browsers refuse more than about ten changes of the history in a second. */
const WRITE_DELAY_MS = 150;

/** @typedef {{ setting: Setting<any>, value: unknown }} Change */

/** @type {Setting<any>[]} */
const settings = [];
/** @type {{ inputs: Setting<any>[], draw: () => void }[]} */
const watchers = [];
/** It also keeps the settings of views that have not been opened yet. */
let parameters = new URLSearchParams(location.hash.slice(1));
/** @type {string | undefined} */
let lastGesture;
/** @type {number | undefined} */
let pendingWrite;

/** @template Value */
export class Setting {
  /**
   * @param {string} name
   * @param {object} spelling
   * @param {() => Value} spelling.initial Its value where the address is silent. This may depend on earlier settings.
   * @param {(value: Value) => string} spelling.write
   * @param {(text: string) => Value | undefined} spelling.read
   */
  constructor(name, spelling) {
    this.name = name;
    this.spelling = spelling;
    this.value = this.fromAddress();
    settings.push(this);
  }

  /**
   * @param {Value} value
   * @returns {Change}
   */
  to(value) {
    return { setting: this, value };
  }

  /** @returns {Value} */
  fromAddress() {
    const text = parameters.get(this.name);
    const value = text === null ? undefined : this.spelling.read(text);
    if (text !== null && value === undefined) {
      byId("notice").append(`This page has no ${this.name} “${text}”, which the address names. `);
      parameters.delete(this.name);
      writeAddress();
    }
    return value === undefined ? this.spelling.initial() : value;
  }

  toAddress() {
    const { write, initial } = this.spelling;
    const text = write(this.value);
    if (text === write(initial())) parameters.delete(this.name);
    else parameters.set(this.name, text);
  }
}

/**
 * One of several things, at first the first.
 * @template Option
 * @param {string} name
 * @param {Option[]} options
 * @param {(option: Option) => string} write
 */
export function choice(name, options, write) {
  const read = (/** @type {string} */ text) => options.find((option) => write(option) === text);
  return new Setting(name, { initial: () => options[0], write, read });
}

/** @param {string} name */
export const flag = (name) => choice(name, [false, true], (isOn) => (isOn ? "yes" : "no"));

/**
 * Draws now, and again whenever one of the inputs is set.
 * @param {Setting<any>[]} inputs
 * @param {() => void} draw
 */
export function watch(inputs, draw) {
  watchers.push({ inputs, draw });
  draw();
}

/**
 * Makes one step in the history.
 * @param {Change[]} changes
 * @param {string} [gesture] Names something that repeats, such as typing. A run of it is one step.
 */
export function navigate(changes, gesture) {
  const before = address();
  const continues = gesture !== undefined && gesture === lastGesture;
  if (pendingWrite !== undefined && !continues) writeAddress();
  for (const { setting, value } of changes) setting.value = value;
  settings.forEach((setting) => setting.toAddress());
  if (continues) {
    pendingWrite ??= setTimeout(writeAddress, WRITE_DELAY_MS);
  } else if (address() !== before) {
    history.pushState(null, "", address());
    lastGesture = gesture;
  }
  byId("notice").replaceChildren();
  redraw(changes.map(({ setting }) => setting));
}

/** Colons and slashes are left as they are, since names and paths are full of them. */
function address() {
  const fragment = `${parameters}`.replace(/%3A|%2F/g, decodeURIComponent);
  return location.href.split("#")[0] + (fragment && `#${fragment}`);
}

function writeAddress() {
  cancelWrite();
  history.replaceState(null, "", address());
}

function cancelWrite() {
  clearTimeout(pendingWrite);
  pendingWrite = undefined;
}

/** @param {Setting<any>[]} changed */
function redraw(changed) {
  const affected = watchers.filter(({ inputs }) => inputs.some((input) => changed.includes(input)));
  affected.forEach(({ draw }) => draw());
}

addEventListener("popstate", () => {
  cancelWrite();
  lastGesture = undefined;
  parameters = new URLSearchParams(location.hash.slice(1));
  byId("notice").replaceChildren();
  const changed = settings.filter((setting) => {
    const [before, { write }] = [setting.value, setting.spelling];
    setting.value = setting.fromAddress();
    return write(setting.value) !== write(before);
  });
  redraw(changed);
});
