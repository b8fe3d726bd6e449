// Keyboard handling.

import { clamp } from "./numbers.js";

const PAGE_STEP = 10;

/**
 * Keys go by their names, such as `ArrowUp`, `Shift+ArrowUp` and `+`. Those pressed with Alt,
 * Control or Meta stay the browser's, so Alt+Left is still Back, and a text box keeps its letters.
 * @param {HTMLElement | SVGElement} node
 * @param {Record<string, () => unknown>} actions
 */
export function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    const { key, shiftKey, altKey, ctrlKey, metaKey } = /** @type {KeyboardEvent} */ (event);
    const action = actions[shiftKey && key.length > 1 ? `Shift+${key}` : key];
    const isTyped =
      key.length === 1 && event.target instanceof HTMLInputElement && event.target.type === "search";
    if (!action || altKey || ctrlKey || metaKey || isTyped) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  });
}

/**
 * Rows or points that are one stop of the Tab key together. The arrows move between them.
 * @template Item
 */
export class Rover {
  /** @type {Map<HTMLElement | SVGElement, Item>} */
  items = new Map();
  /** @type {HTMLElement | SVGElement | undefined} */
  #stop;

  /**
   * @param {HTMLElement | SVGElement} container
   * @param {(item: Item) => void} choose On a click or Enter.
   * @param {(item: Item) => void} [pass] When an arrow has moved to it.
   */
  constructor(container, choose, pass) {
    const move = (/** @type {number} */ steps) => () => {
      const nodes = [...this.items.keys()];
      const node = nodes[clamp(nodes.findIndex((it) => it === this.#stop) + steps, 0, nodes.length - 1)];
      node?.focus();
      if (node && pass) pass(/** @type {Item} */ (this.items.get(node)));
    };
    const chooseAt = (/** @type {EventTarget | null | undefined} */ target) => {
      const item = this.items.get(this.#around(target));
      if (item !== undefined) choose(item);
    };
    onKeys(container, {
      ArrowUp: move(-1),
      ArrowDown: move(1),
      PageUp: move(-PAGE_STEP),
      PageDown: move(PAGE_STEP),
      Home: move(-Infinity),
      End: move(Infinity),
      Enter: () => chooseAt(this.#stop),
      " ": () => chooseAt(this.#stop),
    });
    container.addEventListener("focusin", ({ target }) => this.stopAt(this.#around(target)));
    container.addEventListener("click", ({ target }) => {
      // The end of a drag that selects text is no choice.
      const selection = getSelection();
      if (selection?.isCollapsed !== false || !container.contains(selection.anchorNode)) chooseAt(target);
    });
  }

  /** @param {EventTarget | null | undefined} target */
  #around(target) {
    return /** @type {HTMLElement} */ (target instanceof Element && target.closest("[tabindex]"));
  }

  /**
   * Calls `draw`, which replaces the nodes, and keeps the focus among them if it was.
   * @param {Map<HTMLElement | SVGElement, Item>} items
   * @param {() => void} draw
   */
  replace(items, draw) {
    const hadFocus = this.#stop === document.activeElement;
    this.items = items;
    for (const node of items.keys()) node.tabIndex = -1;
    this.stopAt(items.keys().next().value);
    draw();
    if (hadFocus) this.focus();
  }

  /**
   * Makes a node the one that Tab leads to.
   * @param {HTMLElement | SVGElement | undefined} node
   */
  stopAt(node) {
    if (!node || !this.items.has(node)) return;
    if (this.#stop) this.#stop.tabIndex = -1;
    this.#stop = node;
    node.tabIndex = 0;
  }

  focus() {
    this.#stop?.focus({ preventScroll: true });
  }
}
