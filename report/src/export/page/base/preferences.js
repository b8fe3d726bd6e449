// What belongs to the reader and not to a link: the theme and the sizes of the panes.

import { byId } from "./dom.js";

/** @type {Pick<Storage, "getItem" | "setItem" | "removeItem">} */
let storage = { getItem: () => null, setItem() {}, removeItem() {} };
try {
  storage = localStorage;
} catch {
  // A browser that blocks storage forgets the preferences.
}

/** @param {string} name */
export const recall = (name) => storage.getItem(`emul.${name}`);

/**
 * @param {string} name
 * @param {string | null} value
 */
export function remember(name, value) {
  if (value === null) storage.removeItem(`emul.${name}`);
  else storage.setItem(`emul.${name}`, value);
}

/** Follows the system until the reader chooses the other theme. */
export function startTheme() {
  const { dataset } = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const usual = () => (prefersDark.matches ? "dark" : "light");
  prefersDark.onchange = () => (dataset.theme = recall("theme") ?? usual());
  dataset.theme = recall("theme") ?? usual();
  byId("theme").onclick = () => {
    dataset.theme = dataset.theme === "dark" ? "light" : "dark";
    remember("theme", dataset.theme === usual() ? null : dataset.theme);
  };
}
