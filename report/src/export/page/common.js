"use strict";
// The page's state, and what every part uses. Text from the profile only ever becomes text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const state = {
  event: 0,
  /** An index into `data.functions`. */
  selected: null,
  /** An index into `data.bars`. */
  zoom: null,
  search: "",
  isMineOnly: false,
  list: data.base ? "Changes" : "Functions",
  sort: { title: "Self", isDescending: true },
};

const watchers = [];

/** Draws at the start, and again whenever one of the named parts of the state changes. */
function watch(keys, draw) {
  watchers.push({ keys, draw });
}

function update(changes) {
  Object.assign(state, changes);
  for (const { keys, draw } of watchers) {
    if (keys.some((key) => key in changes)) draw();
  }
}

/** `properties` may have `style` and `attributes`. Children that are false or null are left out. */
function element(tag, { style = {}, attributes = {}, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === ""));
  return node;
}

/** Lists of costs leave out their trailing zeros. */
const cost = (costs, event = state.event) => costs[event] ?? 0;
const share = (value) => value / (cost(data.totals) || 1);
const eventName = () => data.events[state.event].name;
const shortName = (named) => named.shortName ?? named.name;

const grouped = new Intl.NumberFormat("en").format;
const abbreviated = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const compact = (value) => (Math.abs(value) < 1e4 ? grouped(value) : abbreviated.format(value));
const percent = (ratio) => `${(100 * ratio).toFixed(1)}%`;
const signed = (value) => `${value > 0 ? "+" : ""}${compact(value)}`;
const direction = (delta) => (delta > 0 ? "worse" : delta < 0 ? "better" : "faint");

function relativeChange(old, now) {
  if (old === now) return "no change";
  if (old === 0) return "new";
  const change = (100 * (now - old)) / old;
  const text = Math.abs(change) < 0.01 ? change.toPrecision(1) : change.toFixed(2);
  return `${change > 0 ? "+" : ""}${text}%`;
}

function matchesSearch(named) {
  return `${named.name} ${named.place ?? ""}`.toLowerCase().includes(state.search);
}

/** Neighbours differ a little, and a function has the same colour everywhere. */
function colourOf(fn) {
  fn.shade ??= [...fn.name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 23, 0);
  return fn.isMine ? `hsl(${16 + fn.shade} var(--mine))` : `hsl(${200 + fn.shade} var(--library))`;
}

const cell = (text, className = "", title = "") => element("td", { className, title }, text);

/** A share of the total, over a bar of that length. */
function shareCell(value, tone = "heat") {
  const style = { "--share": percent(share(value)), "--tone": `var(--${tone})` };
  const title = `${grouped(value)} ${eventName()}`;
  return element("td", { className: "share", style, title }, value > 0 && percent(share(value)));
}

function nameCell(named, fn = named) {
  const dot = element("i", { className: "dot", style: { background: fn ? colourOf(fn) : "none" } });
  const tag = named.isInlined && element("span", { className: "tag" }, "inlined");
  return element("td", { className: "name", title: named.name }, dot, shortName(named), tag);
}

/** A row that selects a function, by mouse or by keyboard. */
function functionRow(index, cells) {
  if (index === null) return element("tr", {}, cells);
  const onclick = () => update({ selected: index });
  const onkeydown = (event) => {
    const { nextElementSibling, previousElementSibling } = event.currentTarget;
    const target = { ArrowDown: nextElementSibling, ArrowUp: previousElementSibling };
    if (event.key === "Enter") onclick();
    if (!target[event.key]) return;
    event.preventDefault();
    target[event.key].focus();
  };
  return element("tr", { tabIndex: 0, onclick, onkeydown, attributes: { "data-function": index } }, cells);
}

function table(headings, rows, className = "") {
  const head = element("thead", {}, element("tr", {}, headings));
  return element("table", { className }, head, element("tbody", {}, rows));
}

const heading = (title, className = "") => element("th", { className }, title);
