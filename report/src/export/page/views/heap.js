// The lines that allocate, and the stack that leads to the chosen one.

import { watch } from "../base/address.js";
import { span } from "../base/dom.js";
import { counted, grouped, percent } from "../base/numbers.js";
import { event, eventName } from "../profile/costs.js";
import { data } from "../profile/data.js";
import { goToSource, markedLine } from "../profile/selection.js";
import { cell, countColumn, shareColumn } from "../widgets/cells.js";
import { panel } from "../widgets/controls.js";
import { Table } from "../widgets/table.js";
import { isMarkedSite, showing, siteChoice, siteColumns } from "./sites.js";

/** @import { Site } from "../profile/data.js" */
/** @typedef {Record<"allocations" | "allocated_bytes" | "peak_heap" | "unfreed_bytes" | "temporaries" | "lifetimes", number>} Amounts */
/** @typedef {Site & { totals: Amounts, callers: Site[], depth: number }} HeapSite `depth` counts the callers that were cut too. */
/** @typedef {{ totals: Amounts, sites: HeapSite[], count: number }} Heap */

/** @param {Heap} heap */
function columns({ totals }) {
  const amount = (/** @type {keyof Amounts} */ name) => (/** @type {HeapSite} */ site) => site.totals[name];
  const perBlock = (/** @type {keyof Amounts} */ name) => (/** @type {HeapSite} */ site) =>
    site.totals[name] / (site.totals.allocations || 1);
  const [where, within] = siteColumns("Line", (/** @type {HeapSite} */ site) => site);
  const temporary = perBlock("temporaries");
  return [
    where,
    shareColumn("share", "Bytes %", amount("allocated_bytes"), () => totals.allocated_bytes),
    countColumn("bytes", "Bytes", amount("allocated_bytes")),
    countColumn("allocations", "Allocations", amount("allocations")),
    countColumn("peak", "At peak", amount("peak_heap"), "Bytes in use when the heap was largest"),
    countColumn("end", "At end", amount("unfreed_bytes"), "Bytes that were never freed"),
    {
      id: "temporary",
      title: "Temporary",
      meaning: "Blocks that were freed before the next allocation",
      key: temporary,
      cell: (/** @type {HeapSite} */ site) => cell(temporary(site) > 0 && percent(temporary(site))),
    },
    countColumn("lifetime", "Lifetime", perBlock("lifetimes"), "Of a block, on average, in instructions"),
    within,
  ];
}

/**
 * Shows a site's source with figures of the heap beside it.
 * @param {Site} site
 * @param {Amounts} totals
 */
function showingInBytes(site, totals) {
  const bytes = data.events.findIndex(({ name }) => name === "allocated_bytes");
  return [...(eventName() in totals || bytes < 0 ? [] : [event.to(bytes)]), ...showing(site)];
}

/** @param {Heap} heap */
export function heapView(heap) {
  const { totals, sites, count } = heap;
  const chosen = siteChoice("site", sites);
  /** @type {Table<HeapSite>} */
  const table = new Table({
    id: "heap",
    columns: columns(heap),
    order: "-share",
    setting: "heap-sort",
    empty: "Nothing was allocated.",
    choose: (site, gesture) => goToSource([chosen.to(site), ...showingInBytes(site, totals)], gesture),
    isChosen: (site) => site === chosen.value,
  });
  table.show(
    sites,
    sites.length < count
      ? `The page has the ${grouped(sites.length)} largest of ${grouped(count)} lines.`
      : "",
  );
  /** @type {Table<Site>} */
  const stack = new Table({
    id: "heap-stack",
    columns: siteColumns("Line", (/** @type {Site} */ site) => site),
    empty: "",
    choose: (site, gesture) => goToSource(showingInBytes(site, totals), gesture),
    isChosen: isMarkedSite,
  });
  watch([chosen], () => {
    const { callers, depth } = chosen.value;
    table.reveal();
    stack.show(
      [chosen.value, ...callers],
      depth > callers.length ? `${grouped(depth - callers.length)} more are not on the page.` : "",
    );
  });
  watch([markedLine], () => stack.mark());

  const summary =
    `${counted(totals.allocations, "allocation")} of ${counted(totals.allocated_bytes, "byte")}; ` +
    `${grouped(totals.peak_heap)} in use at the peak, and ${grouped(totals.unfreed_bytes)} at the end`;
  return {
    above: [panel("heap-panel", "Heap", [span("faint", summary)], table.node)],
    beside: panel("stack-panel", "The stack that allocated most there", [], stack.node),
    opening: () => showingInBytes(chosen.value, totals),
    closing: () => (eventName() === "allocated_bytes" ? [event.to(0)] : []),
  };
}
