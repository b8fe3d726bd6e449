// Puts the page together. Each view fills the two panes around the source when it is first opened.

import { choice, navigate, watch } from "./base/address.js";
import { byId, fill } from "./base/dom.js";
import { onKeys } from "./base/keys.js";
import { startTheme } from "./base/preferences.js";
import { data } from "./profile/data.js";
import { markedLine, selected, selecting } from "./profile/selection.js";
import { startDetail } from "./views/detail.js";
import { flamePanel } from "./views/flame.js";
import { functionsPanel } from "./views/functions.js";
import { startHeader } from "./views/header.js";
import { heapView } from "./views/heap.js";
import { loopsView } from "./views/loops.js";
import { ranksView } from "./views/ranks.js";
import { startSource } from "./views/source.js";
import { threadsView } from "./views/threads.js";
import { tabs } from "./widgets/controls.js";
import { startSplitter } from "./widgets/splitter.js";
import { hideTooltip } from "./widgets/tooltip.js";

/**
 * @typedef {object} Panels
 * @property {(HTMLElement | null)[]} above
 * @property {HTMLElement} beside
 * @property {() => import("./base/address.js").Change[]} [opening] Makes the source show what they start on.
 * @property {() => import("./base/address.js").Change[]} [closing] Takes back what only they need.
 */
/** @typedef {{ title: string, build: () => Panels, panels?: Panels }} View */

const { threads, loops, heap } = data;
const job = threads?.job;
/** @type {View} */
const functionsView = {
  title: "Functions",
  build: () => ({
    above: [flamePanel()],
    beside: functionsPanel(),
    opening: () => (selected.value ? selecting(selected.value, markedLine.value) : []),
  }),
};
/** @type {View | null} */
const parallelView =
  threads &&
  (job
    ? { title: "Ranks", build: () => ranksView(threads, job) }
    : { title: "Threads", build: () => threadsView(threads) });
/** @type {View[]} */
const views = [
  ...(data.base ? [functionsView, parallelView] : [parallelView, functionsView]),
  loops && { title: "Loops", build: () => loopsView(loops) },
  heap && { title: "Heap", build: () => heapView(heap) },
].filter((view) => view !== null);
const view = choice("view", views, ({ title }) => title.toLowerCase());

/** @param {View} view */
function panelsOf(view) {
  if (!view.panels) {
    view.panels = view.build();
    byId("above").append(...view.panels.above.filter((panel) => panel !== null));
    byId("beside").append(view.panels.beside);
  }
  return view.panels;
}

/** @param {View} next */
function switchingTo(next) {
  if (next === view.value) return [];
  return [...(panelsOf(view.value).closing?.() ?? []), ...(panelsOf(next).opening?.() ?? [])];
}

function showView() {
  panelsOf(view.value);
  byId("panes").dataset.view = view.value.title.toLowerCase();
  for (const other of views) {
    const panels = [...(other.panels?.above ?? []), other.panels?.beside];
    panels.forEach((panel) => panel && (panel.hidden = other !== view.value));
  }
  hideTooltip();
}

function startKeys() {
  const showKeys = () => /** @type {HTMLDialogElement} */ (byId("keys")).showModal();
  const startSearch = () => {
    navigate([view.to(functionsView), ...switchingTo(functionsView)]);
    byId("search").focus();
    /** @type {HTMLInputElement} */ (byId("search")).select();
  };
  byId("show-keys").onclick = showKeys;
  onKeys(document.body, { "/": startSearch, "?": showKeys });
}

startTheme();
startHeader();
startSplitter("above", "height");
startSplitter("beside", "width");
startSplitter("neighbours", "height");
if (views.length > 1) fill(byId("views"), tabs(view, views, switchingTo));
watch([view], showView);
startDetail();
startSource();
startKeys();
