// The top of the page: what was profiled, the totals, the filters and the base, and the notes.

import { navigate, watch } from "../base/address.js";
import { byId, element, fill, paragraph, setAttributes, span } from "../base/dom.js";
import { compact, counted, direction, grouped, percent, relativeChange } from "../base/numbers.js";
import { amount, cost, event, missRate } from "../profile/costs.js";
import { data } from "../profile/data.js";

const NOTES_SHOWN = 2;

/** The events that always have a card, with titles that fit one. */
const HEADLINES = new Map([
  ["Cy", "Cycles"],
  ["Ir", "Instructions"],
  ["D1m", "D1 misses"],
  ["LLm", "LL misses"],
  ["Bm", "Mispredictions"],
  ["Flops", "FLOPs"],
  ["allocations", "Allocations"],
  ["allocated_bytes", "Bytes allocated"],
  ["peak_heap", "Peak heap"],
]);

/**
 * What best puts a total in its place.
 * @param {number} index
 */
function remark(index) {
  const [shown, whole] = [cost(data.shownTotals, index), cost(data.totals, index)];
  if (data.base) {
    const old = cost(data.base.shownTotals, index);
    return span(direction(shown - old), relativeChange(old, shown));
  }
  if (shown < whole) return span("faint", `${percent(shown / whole)} of all`);
  const rate = data.rates.find(({ misses }) => misses === index);
  const value = rate ? missRate(data.shownTotals, rate) : NaN;
  return value >= 0 && span("faint", `${percent(value)} rate`);
}

/**
 * A total, which also chooses its event.
 * @param {{ name: string, description: string }} named
 * @param {number} index
 */
function card({ name, description }, index) {
  const shown = cost(data.shownTotals, index);
  const button = element(
    "button",
    {
      className: "card",
      title: `${description}: ${grouped(shown)} ${name}`,
      onclick: () => navigate([event.to(index)]),
    },
    span("faint clipped", HEADLINES.get(name) ?? description),
    element("b", {}, compact(shown)),
    remark(index),
  );
  watch([event], () => {
    button.hidden = !HEADLINES.has(name) && index !== 0 && index !== event.value;
    setAttributes(button, { "aria-pressed": index === event.value });
  });
  return button;
}

function startEventMenu() {
  const options = data.events.map(({ name, description }) =>
    element("option", {}, name === description ? name : `${name}: ${description}`),
  );
  const menu = fill(/** @type {HTMLSelectElement} */ (byId("event")), options);
  menu.onchange = () => navigate([event.to(menu.selectedIndex)]);
  watch([event], () => (menu.selectedIndex = event.value));
}

function scope() {
  const { base, filters } = data;
  const code = (/** @type {string} */ text) => element("code", {}, text);
  const remainder = paragraph("");
  watch([event], () => fill(remainder, `${amount(data.shownTotals)} are left. Shares are of the whole run.`));
  const isFiltered = data.totals.some((whole, index) => cost(data.shownTotals, index) < whole);
  const otherCommand = base && base.command !== data.command && base.command && ` (${base.command})`;
  return [
    base && paragraph("", code(data.name), " is compared with the base ", code(base.name), otherCommand),
    ...filters.map(([option, meaning]) => paragraph("", code(option), ` ${meaning}`)),
    isFiltered && remainder,
  ];
}

function notes() {
  const all = data.notes.map((note) => paragraph("", note));
  const rest = all.length > NOTES_SHOWN + 1 ? all.splice(NOTES_SHOWN) : [];
  return [
    ...all,
    rest.length > 0 &&
      element("details", {}, element("summary", {}, counted(rest.length, "more note")), rest),
  ];
}

export function startHeader() {
  fill(byId("command"), data.command || data.name).title = [data.command, data.name, ...data.model].join(
    "\n",
  );
  fill(byId("totals"), data.events.map(card));
  fill(byId("scope"), scope());
  fill(byId("notes"), notes());
  startEventMenu();
}
