// Panels, legends, and controls that are tied to a setting.

import { navigate, watch } from "../base/address.js";
import { element, setAttributes, span } from "../base/dom.js";

/** @import { Setting } from "../base/address.js" */
/** @import { Child } from "../base/dom.js" */

/**
 * @param {string} id
 * @param {string | Node} title
 * @param {Child[]} tools
 * @param {(Child | Child[])[]} contents
 */
export function panel(id, title, tools, ...contents) {
  const heading = typeof title === "string" ? element("h2", {}, title) : title;
  const toolbar = element("div", { className: "toolbar" }, heading, tools);
  return element("section", { id, className: "panel" }, toolbar, ...contents);
}

/**
 * Running text, which the keyboard can scroll.
 * @param {(Child | Child[])[]} contents
 */
export const prose = (...contents) => element("div", { className: "scroll prose", tabIndex: 0 }, ...contents);

/** @param {([name: string, value: string] | false)[]} pairs */
export function figures(pairs) {
  const items = pairs.map(
    (pair) => pair && element("div", {}, element("dt", {}, pair[0]), element("dd", {}, pair[1])),
  );
  return element("dl", { className: "figures" }, items);
}

/** @param {string} background */
export const swatch = (background) => element("i", { className: "swatch", style: { background } });

/** @param {[meaning: Child, colour: string][]} keys */
export function legend(keys) {
  return span(
    "legend",
    keys.map(([meaning, colour]) => span("", swatch(colour), meaning)),
  );
}

/**
 * How to use a picture. The style sheet shows the second text while it has the keyboard's focus.
 * @param {string} forPointer
 * @param {string} forKeys
 */
export const hint = (forPointer, forKeys) =>
  span("hint", span("for-pointer", forPointer), span("for-keys", forKeys));

/**
 * @param {Setting<boolean>} setting
 * @param {string} label
 */
export function checkbox(setting, label) {
  const box = element("input", { id: setting.name, type: "checkbox", autocomplete: "off" });
  box.onchange = () => navigate([setting.to(box.checked)]);
  watch([setting], () => (box.checked = setting.value));
  return element("label", { className: "check" }, box, label);
}

/**
 * A button for each option, pressed while the setting has it.
 * @template {{ title: string }} Option
 * @param {Setting<Option>} setting
 * @param {Option[]} options
 * @param {(option: Option) => import("../base/address.js").Change[]} entails What else choosing one changes.
 */
export function tabs(setting, options, entails = () => []) {
  return options.map((option) => {
    const onclick = () => navigate([setting.to(option), ...entails(option)]);
    const button = element("button", { onclick }, option.title);
    watch([setting], () => setAttributes(button, { "aria-pressed": setting.value === option }));
    return button;
  });
}
