// What `export/html` wrote into the page.

import { byId } from "../base/dom.js";

/** @typedef {number[]} Costs By event, without trailing zeros. */
/** @typedef {{ own: Costs, inclusive: Costs, calls: number }} Figures */

/**
 * @typedef {object} FunctionFacts
 * @property {string} name
 * @property {string} [shortName]
 * @property {string} place The name of its file, or else of its binary.
 * @property {string} [object]
 * @property {boolean} [isMine]
 * @property {boolean} [isInlined]
 * @property {boolean} [isGone] Only the base has it.
 * @property {Figures} [old] In the base.
 * @property {[callers: number, callees: number]} neighbours How many it has, on the page or not.
 * @property {Excerpt[]} [excerpts] Missing if the page had no room for them.
 */
/** @typedef {FunctionFacts & Figures} Fn */

/** @typedef {{ source: number, lines: [number: number, own: Costs, inCalls: Costs][] }} Excerpt */
/** @typedef {{ path: string, warning: string | null, lines: Record<number, string> }} Source */
/** @typedef {[caller: number, callee: number, calls: number, costs: Costs]} Edge */
/** @typedef {{ title: string, misses: number, attempts: number }} Rate The numbers are events. */
/** @typedef {{ function: string, file: string | null, line: number | null }} Site */

/**
 * @typedef {object} Data
 * @property {string} command
 * @property {string} name Of the profile's file.
 * @property {string[]} model
 * @property {{ name: string, description: string }[]} events
 * @property {Rate[]} rates
 * @property {Costs} totals Every share is of these.
 * @property {Costs} shownTotals What the filters leave.
 * @property {[option: string, meaning: string][]} filters
 * @property {{ name: string, command: string, shownTotals: Costs, hasInclusive: boolean } | null} base
 * @property {Fn[]} functions
 * @property {number} functionCount With those that are not on the page.
 * @property {Source[]} sources
 * @property {Edge[]} edges
 * @property {[fn: number, depth: number, costs: Costs, old: Costs | null][]} bars Each before its callees.
 * @property {number} barCount With those that are not on the page.
 * @property {import("../views/threads.js").Threads | null} threads
 * @property {import("../views/loops.js").Loops | null} loops
 * @property {import("../views/heap.js").Heap | null} heap
 * @property {string[]} notes
 */

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");
