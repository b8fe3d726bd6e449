// The list of functions, or of their changes against the base, with its search box.

import { choice, flag, navigate, watch } from "../base/address.js";
import { element, fill, span } from "../base/dom.js";
import { onKeys } from "../base/keys.js";
import { grouped, percent } from "../base/numbers.js";
import { cost, event, missRate, total } from "../profile/costs.js";
import { data } from "../profile/data.js";
import { nameCell } from "../profile/names.js";
import { functionsAt, placesNamed } from "../profile/places.js";
import { search, searchMatcher } from "../profile/search.js";
import { goToSource, marking, selected, selecting } from "../profile/selection.js";
import { cell, countColumn, shareColumn } from "../widgets/cells.js";
import { checkbox, panel, tabs } from "../widgets/controls.js";
import { Table } from "../widgets/table.js";
import { changeColumns, hasChanged } from "./changes.js";
import { focusSource } from "./source.js";

/** @import { Fn, Rate } from "../profile/data.js" */
/** @import { Column } from "../widgets/table.js" */

const hasCalls = data.functions.some((fn) => fn.calls > 0);
/** @param {Fn} fn */
const own = (fn) => cost(fn.own);
/** @param {Fn} fn */
const inclusive = (fn) => cost(fn.inclusive);

/** @type {Column<Fn>[]} */
const firstColumns = [
  { id: "name", title: "Function", text: "name", key: (fn) => fn.name.toLowerCase(), cell: nameCell },
  countColumn("self", "Self", own, "Its own cost, without the functions that it calls"),
];

/**
 * @param {Rate} rate
 * @returns {Column<Fn>}
 */
function rateColumn(rate) {
  const of = (/** @type {Fn} */ fn) => missRate(fn.own, rate);
  return {
    id: "rate",
    title: rate.title,
    key: (fn) => of(fn) || 0,
    cell: (fn) => cell(of(fn) >= 0 && percent(of(fn))),
  };
}

/**
 * Selects a function, at the line that was searched for if it has that.
 * @param {Fn} fn
 * @param {string} [gesture]
 */
function choose(fn, gesture) {
  const place = placesNamed(search.value).find((place) => functionsAt(place).includes(fn));
  goToSource(selecting(fn, place), gesture);
}

/**
 * @param {string} title
 * @param {(fn: Fn) => boolean} isListed
 * @param {Pick<import("../widgets/table.js").Layout<Fn>, "columns" | "order" | "setting" | "empty">} layout
 */
function functionList(title, isListed, layout) {
  const [id, columns] = [title.toLowerCase(), [...firstColumns, ...layout.columns]];
  const table = new Table({ ...layout, id, columns, choose, isChosen: (fn) => fn === selected.value });
  return { title, isListed, table };
}

function functionLists() {
  const costs = functionList("Functions", (fn) => inclusive(fn) > 0, {
    columns: [
      shareColumn("share", "Self %", own, total),
      shareColumn("inclusive", "Incl. %", inclusive, total, "cool"),
      hasCalls && countColumn("calls", "Calls", (fn) => fn.calls),
      hasCalls && countColumn("per-call", "Per call", (fn) => fn.calls && inclusive(fn) / fn.calls),
      ...data.rates.slice(0, 1).map(rateColumn),
    ],
    order: "-self",
    setting: "sort",
    empty: "No function to show.",
  });
  if (!data.base) return [costs];
  const layout = {
    columns: changeColumns(hasCalls),
    order: "-impact",
    setting: "rank",
    empty: "No change to show.",
  };
  return [functionList("Changes", hasChanged, layout), costs];
}

/** @param {() => Table<Fn>} table */
function searchBox(table) {
  const box = element("input", {
    id: "search",
    type: "search",
    placeholder: "Name or file:line  ( / )",
    ariaLabel: "Search for a function, or for file:line",
    autocomplete: "off",
    spellcheck: false,
  });
  box.oninput = () => {
    const [place] = placesNamed(box.value);
    navigate([search.to(box.value), ...(place ? marking(place) : [])], "typing");
  };
  onKeys(box, {
    ArrowDown: () => table().rover.focus(),
    Escape: () => navigate([search.to("")]),
    Enter() {
      const [[place], first] = [placesNamed(box.value), table().sorted[0]];
      if (!place && !first) return;
      goToSource(place ? marking(place) : selecting(first));
      focusSource();
    },
  });
  // Setting the same text would move the caret.
  watch([search], () => box.value !== search.value && (box.value = search.value));
  return box;
}

export function functionsPanel() {
  const lists = functionLists();
  const list = choice("list", lists, ({ title }) => title.toLowerCase());
  const isMineOnly = flag("mine");
  const [kept, all] = [data.functions.length, data.functionCount];
  const which = data.base ? "the costliest, and those that changed most" : "the costliest";
  const leftOut = kept < all ? `The page has ${grouped(kept)} of ${grouped(all)} functions: ${which}.` : "";
  const [holder, count] = [element("div", { className: "holder" }), span("faint")];

  watch([event, search, isMineOnly, list], () => {
    const [{ table, isListed }, matches] = [list.value, searchMatcher()];
    const rows = data.functions.filter(
      (fn) => isListed(fn) && (fn.isMine || !isMineOnly.value) && matches(fn),
    );
    if (holder.firstChild !== table.node) fill(holder, table.node);
    table.show(rows, leftOut);
    fill(count, grouped(rows.length));
  });
  watch([selected], () => list.value.table.reveal());
  const title = lists.length > 1 ? span("tabs", tabs(list, lists)) : lists[0].title;
  const tools = [count, searchBox(() => list.value.table), checkbox(isMineOnly, "Only mine")];
  return panel("functions-panel", title, tools, holder);
}
