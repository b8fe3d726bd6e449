// The selected function: its costs, its callers and its callees.

import { navigate, watch } from "../base/address.js";
import { byId, element, fill, paragraph, span } from "../base/dom.js";
import { counted, direction, grouped, percent, relativeChange } from "../base/numbers.js";
import { amount, cost, event, missRate, total } from "../profile/costs.js";
import { data } from "../profile/data.js";
import { nameCell, tagsOf } from "../profile/names.js";
import { selected, selecting } from "../profile/selection.js";
import { cell, countColumn, shareCell } from "../widgets/cells.js";
import { Table } from "../widgets/table.js";
import { focusSource } from "./source.js";

/** @import { Costs, Edge, Fn } from "../profile/data.js" */

/** @param {Fn} fn */
function about(fn) {
  const change = (/** @type {Costs} */ costs, /** @type {Costs | undefined} */ old) => {
    const [before, now] = [cost(old), cost(costs)];
    return data.base && span(direction(now - before), ` ${relativeChange(before, now)}`);
  };
  const rates = data.rates.map((rate) => ({ title: rate.title, value: missRate(fn.own, rate) }));
  const facts = [
    span("", `Self ${amount(fn.own)}`, change(fn.own, fn.old?.own)),
    span(
      "",
      `Incl. ${amount(fn.inclusive)}`,
      data.base?.hasInclusive && change(fn.inclusive, fn.old?.inclusive),
    ),
    fn.calls > 0 && span("", counted(fn.calls, "call")),
    ...rates.map(({ title, value }) => value >= 0 && span("", `${title} ${percent(value)}`)),
  ];
  return [element("h2", { title: fn.object ?? "" }, fn.name, tagsOf(fn)), paragraph("faint facts", facts)];
}

/**
 * @param {string} title
 * @param {0 | 1} far Which end of an edge is listed.
 */
function neighbours(title, far) {
  const other = (/** @type {Edge} */ edge) => data.functions[edge[far]];
  const heading = span("");
  /** @type {Table<Edge>} */
  const table = new Table({
    id: title.toLowerCase(),
    columns: [
      { id: "name", title, text: "name", key: () => 0, cell: (edge) => nameCell(other(edge)) },
      countColumn("calls", "Calls", ([, , calls]) => calls),
      {
        id: "cost",
        title: "Incl. %",
        key: ([, , , costs]) => cost(costs),
        cell: ([, , , costs]) =>
          costs.length > 0 ? shareCell(cost(costs), total(), "cool") : cell("recursive", "faint"),
      },
    ],
    order: "-cost",
    empty: "None",
    choose(edge) {
      navigate(selecting(other(edge)));
      // The row is gone, and the keyboard must not be left nowhere.
      if (table.rows.length === 0) focusSource();
    },
  });
  table.node.querySelector("th")?.append(heading);
  watch([event, selected], () => {
    const edges = data.edges.filter((edge) => data.functions[Number(edge[1 - far])] === selected.value);
    const all = selected.value?.neighbours[far] ?? 0;
    table.show(edges, edges.length < all ? `${grouped(all - edges.length)} more are not on the page.` : "");
    fill(heading, all > 1 && ` (${grouped(all)})`);
  });
  return table.node;
}

export function startDetail() {
  watch([event, selected], () => {
    fill(
      byId("about"),
      selected.value ? about(selected.value) : paragraph("faint", "No function has a cost."),
    );
  });
  fill(byId("neighbours"), neighbours("Callers", 0), neighbours("Callees", 1));
  byId("neighbours").hidden = byId("neighbours-splitter").hidden = data.edges.length === 0;
}
