// Making elements. Text from the profile only ever becomes text nodes and attributes, never markup.

/** @typedef {Node | string | false | null | undefined} Child What is neither a node nor text is left out. */
/** @typedef {Record<string, string | number | boolean>} Attributes */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Replaces a node's children.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat()) if (child) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

/**
 * @param {Element} node
 * @param {Attributes} attributes
 */
export function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, `${value}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[Tag], "style" | "attributes">>
 *   & { style?: Record<string, string>, attributes?: Attributes }} properties
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, { style = {}, attributes = {}, ...properties } = {}, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties);
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  setAttributes(node, attributes);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(node, attributes);
  return fill(node, ...children);
}

/**
 * @param {string} className
 * @param {(Child | Child[])[]} children
 */
export const span = (className, ...children) => element("span", { className }, ...children);

/**
 * @param {string} className
 * @param {(Child | Child[])[]} children
 */
export const paragraph = (className, ...children) => element("p", { className }, ...children);

/**
 * Text in two parts, of which the start is the first to be clipped.
 * @param {string} text
 * @param {number} at
 */
export function splitText(text, at) {
  if (at === 0) return span("split", span("clipped", text));
  return span(
    "split",
    span("start clipped", element("bdi", {}, text.slice(0, at))),
    span("end clipped", text.slice(at)),
  );
}

/**
 * Scrolls `pane` until `node` is clear of its edges. Unlike `scrollIntoView`, this leaves the
 * window where it is.
 * @param {HTMLElement} pane
 * @param {Element} node
 * @param {number} place Where the node goes if the pane must move: 0 is the top and 1 the bottom.
 */
export function scrollWithin(pane, node, place = 0.5) {
  const heading = parseFloat(getComputedStyle(pane).scrollPaddingTop) || 0;
  const { top, height } = node.getBoundingClientRect();
  const offset = top - pane.getBoundingClientRect().top - heading;
  const room = pane.clientHeight - heading - height;
  if (offset < -1 || offset > room + 1) pane.scrollTop += offset - Math.max(room, 0) * place;
}

/**
 * Calls `draw` when the node has a new size, which includes when it is first shown.
 * @param {Element} node
 * @param {() => void} draw
 */
export function onResize(node, draw) {
  new ResizeObserver(() => node.clientWidth > 0 && draw()).observe(node);
}
