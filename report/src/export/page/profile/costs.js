// The chosen event, and costs in it.

import { choice } from "../base/address.js";
import { grouped, percent } from "../base/numbers.js";
import { data } from "./data.js";

/** @import { Costs, Rate } from "./data.js" */

/** An index into `data.events`. */
export const event = choice("event", [...data.events.keys()], (index) => data.events[index].name);

export const eventName = () => data.events[event.value].name;

/** @param {Costs | undefined} costs */
export const cost = (costs, index = event.value) => costs?.[index] ?? 0;

export const total = () => cost(data.totals);

/** @param {number} value */
export const share = (value) => value / (total() || 1);

/**
 * `1,234 Cy (5.0%)`.
 * @param {Costs} costs
 */
export const amount = (costs) => `${grouped(cost(costs))} ${eventName()} (${percent(share(cost(costs)))})`;

/**
 * `NaN` without any attempt.
 * @param {Costs} costs
 * @param {Rate} rate
 */
export const missRate = (costs, { misses, attempts }) => cost(costs, misses) / (cost(costs, attempts) || NaN);
