// The handles between panes.

import { byId, setAttributes } from "../base/dom.js";
import { onKeys } from "../base/keys.js";
import { clamp } from "../base/numbers.js";
import { recall, remember } from "../base/preferences.js";

/** In percent of the window, as the sizes are. */
const [KEY_STEP, LARGEST] = [4, 80];

/**
 * Lets the handle `ID-splitter` size the pane `ID` before it, through the style sheet's `--ID`.
 * @param {string} id
 * @param {"width" | "height"} side
 */
export function startSplitter(id, side) {
  const [pane, handle, isWidth] = [byId(id), byId(`${id}-splitter`), side === "width"];
  const toPercent = (/** @type {number} */ pixels) => (100 * pixels) / (isWidth ? innerWidth : innerHeight);
  const size = () => toPercent(pane.getBoundingClientRect()[side]);
  const announce = () => setAttributes(handle, { "aria-valuenow": Math.round(size()) });
  const apply = (/** @type {string | null} */ length) => {
    document.documentElement.style.setProperty(`--${id}`, length);
    remember(id, length);
  };
  const resize = (/** @type {number} */ percent) => {
    apply(`${clamp(percent, 0, LARGEST)}${isWidth ? "vw" : "vh"}`);
    announce();
  };

  setAttributes(handle, {
    role: "separator",
    tabindex: 0,
    "aria-orientation": isWidth ? "vertical" : "horizontal",
  });
  apply(recall(id));
  handle.onfocus = announce;
  handle.ondblclick = () => apply(null);
  handle.onpointerdown = (down) => {
    const start = size();
    handle.setPointerCapture(down.pointerId);
    handle.onpointermove = ({ clientX, clientY }) =>
      resize(start + toPercent(isWidth ? clientX - down.clientX : clientY - down.clientY));
  };
  handle.onlostpointercapture = () => (handle.onpointermove = null);
  onKeys(handle, {
    [isWidth ? "ArrowLeft" : "ArrowUp"]: () => resize(size() - KEY_STEP),
    [isWidth ? "ArrowRight" : "ArrowDown"]: () => resize(size() + KEY_STEP),
    Home: () => resize(0),
    End: () => resize(LARGEST),
    Enter: () => apply(null),
  });
}
