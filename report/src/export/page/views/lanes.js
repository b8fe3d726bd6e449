// Each thread's or rank's time, as the rows of a timeline.

import { flag, watch } from "../base/address.js";
import { element, span } from "../base/dom.js";
import { clamp, grouped } from "../base/numbers.js";
import { placesNamed } from "../profile/places.js";
import { goToSource, marking } from "../profile/selection.js";
import { checkbox, hint, legend, panel } from "../widgets/controls.js";
import { TimeRange } from "../widgets/time_range.js";
import { Timeline } from "../widgets/timeline.js";

/** @import { Row, Span } from "../widgets/timeline_canvas.js" */
/** @import { Lane, StoredSpan, Threads } from "./threads.js" */

/** The lanes share `all`, within limits. */
const HEIGHT = { all: 130, leastLane: 10, mostLane: 32, region: 4, call: 13 };
const [WORK_COLOUR, REGION_COLOUR, OTHER_WAIT_COLOUR] = ["#3f9d6b", "#3d7fd6", "#4fb3c4"];
/** @type {Record<string, string>} */
const WAIT_COLOURS = {
  lock: "#ee6a60",
  barrier: "#e8a91d",
  condition: "#ad86e0",
  join: "#8fa3bd",
  idle: "#b4b8bf",
  sleep: "#cdbf9c",
  "system call": "#c08a5c",
  "no core": "#e58bb8",
  ordering: "#f0914d",
  task: "#b5cc4f",
  "late sender": "#ee6a60",
  "late receiver": "#ad86e0",
  collective: "#e8a91d",
  "one-sided": "#e58bb8",
  transfer: "#6fa8ea",
};

/** @param {string} label */
const waitKind = (label) => label.split(/ (?:at|in) /)[0];
/** @param {string} label */
const waitColour = (label) => WAIT_COLOURS[waitKind(label)] ?? OTHER_WAIT_COLOUR;

/**
 * The waits, and the work between them.
 * @param {Span} life
 * @param {Span[]} waits
 */
function withWork(life, waits) {
  const spans = [];
  let now = life.start;
  for (const wait of [...waits, undefined]) {
    const until = wait?.start ?? life.start + life.length;
    if (until > now) spans.push({ ...life, start: now, length: until - now });
    if (wait) spans.push(wait);
    now = Math.max(now, until + (wait?.length ?? 0));
  }
  return spans;
}

/**
 * Without a timeline, only the sums are known.
 * @param {Span} life
 * @param {number} work
 */
function sums(life, work) {
  const sum = (/** @type {number} */ length) => ({ length, size: `${grouped(length)} cycles in all` });
  const waiting = {
    start: life.start + work,
    label: "waiting",
    colour: WAIT_COLOURS.idle,
    ...sum(life.length - work),
  };
  return [{ ...life, ...sum(work) }, waiting];
}

/**
 * Sorts calls into rows by how many others they are inside.
 * @param {Span[]} calls Each before those inside it.
 */
function byDepth(calls) {
  /** @type {Span[][]} */
  const rows = [];
  /** @type {number[]} */
  const ends = [];
  for (const call of calls) {
    while (ends.length > 0 && ends[ends.length - 1] <= call.start) ends.pop();
    (rows[ends.length] ??= []).push(call);
    ends.push(call.start + call.length);
  }
  return rows;
}

/**
 * @param {Threads} run
 * @param {boolean} showsCalls
 */
function layOut({ threads, timeline }, showsCalls) {
  const byLane = (
    /** @type {StoredSpan[]} */ stored,
    /** @type {(label: string) => string | undefined} */ colour,
  ) => {
    /** @type {Record<number, Span[]>} */
    const lanes = {};
    const styles = timeline?.labels.map((label) => ({ label, colour: colour(label) })) ?? [];
    for (const [lane, start, length, label] of stored)
      (lanes[lane] ??= []).push({ start, length, ...styles[label] });
    return lanes;
  };
  const waits = byLane(timeline?.waits ?? [], waitColour);
  const regions = byLane(timeline?.regions ?? [], () => REGION_COLOUR);
  const calls = byLane((showsCalls && timeline?.calls) || [], () => undefined);
  const height = Math.round(clamp(HEIGHT.all / threads.length, HEIGHT.leastLane, HEIGHT.mostLane));
  /** @type {Row[]} */
  const rows = [];
  let top = 0;
  const addLane = (/** @type {Lane} */ { number, name: owner = `thread ${number}`, start, end, work }) => {
    const add = (
      /** @type {number} */ height,
      /** @type {Span[]} */ spans,
      /** @type {Span | undefined} */ life = undefined,
    ) => {
      rows.push({ owner, top, height, spans, life });
      top += height + 1;
      return rows[rows.length - 1];
    };
    const life = { start, length: end - start, label: "work", colour: WORK_COLOUR };
    byDepth(regions[number] ?? []).forEach((spans) => add(HEIGHT.region, spans));
    const states = timeline ? withWork(life, waits[number] ?? []) : sums(life, work);
    const row = add(height, states, life);
    byDepth(calls[number] ?? []).forEach((spans) => add(HEIGHT.call, spans));
    top += Math.floor(height / 6);
    return /** @type {const} */ ([number, row]);
  };
  const lanes = new Map(threads.map(addLane));
  const arrows = (timeline?.messages ?? []).flatMap(([sender, receiver, sent, received]) => {
    const [from, to] = [lanes.get(sender), lanes.get(receiver)];
    return from && to ? [{ from, to, sent, received }] : [];
  });
  return { rows, arrows };
}

/** @param {Threads} run */
function key({ timeline }) {
  if (!timeline)
    return legend([
      ["work", WORK_COLOUR],
      ["waiting; --timeline=yes shows when", WAIT_COLOURS.idle],
    ]);
  const labels = new Set(timeline.waits.map(([, , , label]) => label));
  const kinds = new Set([...labels].map((label) => waitKind(timeline.labels[label])));
  /** @type {[string, string][]} */
  const keys = [...kinds].sort().map((kind) => [kind, waitColour(kind)]);
  if (timeline.regions.length > 0) keys.push(["parallel region", REGION_COLOUR]);
  const node = legend([["work", WORK_COLOUR], ...keys]);
  if (timeline.messages?.length) node.append(span("", "╲ message, to its dot"));
  return node;
}

/**
 * Follows the `file:line` in a span's label.
 * @param {Span} span
 */
function goToLabel({ label }) {
  const [place] = placesNamed(/[^\s[]+:\d+/.exec(label)?.[0] ?? "");
  if (place) goToSource(marking(place));
}

/** @param {Threads} run */
export function timelinePanel(run) {
  const [range, showsCalls] = [new TimeRange(run.elapsed), flag("calls")];
  const timeline = new Timeline(range, goToLabel);
  watch([showsCalls], () => {
    const { rows, arrows } = layOut(run, showsCalls.value);
    timeline.show(rows, arrows);
  });
  const reset = element("button", { id: "whole-run" }, "Whole run");
  reset.onclick = () => (range.showAll(), timeline.node.focus());
  watch([range.setting], () => (reset.disabled = range.length === range.end));
  const help = hint("Drag to zoom", "Arrows move, + and - zoom");
  const tools = [timeline.remark, help, !!run.timeline?.calls.length && checkbox(showsCalls, "Calls"), reset];
  return panel("timeline-panel", "Timeline", tools, timeline.node, key(run));
}
