// A table that can be sorted and walked by keyboard, and that says when it is cut.

import { Setting, navigate, watch } from "../base/address.js";
import { element, fill, onResize, paragraph, scrollWithin, setAttributes } from "../base/dom.js";
import { Rover } from "../base/keys.js";
import { grouped } from "../base/numbers.js";

const FIRST_ROWS = 200;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} id Its name in the address.
 * @property {string} title
 * @property {string} [meaning]
 * @property {"name" | "words"} [text] Of a column that holds no numbers. Names share the spare width.
 * @property {(row: Row) => number | string} key
 * @property {(row: Row) => HTMLElement} cell
 */

/**
 * @template Row
 * @typedef {object} Layout
 * @property {string} id
 * @property {(Column<Row> | false)[]} columns
 * @property {string} [order] A column's id, after a `-` for the largest first. Without one, rows stay as given.
 * @property {string} [setting] The order's name in the address. Without one the order is fixed.
 * @property {string} empty What to say if there are no rows.
 * @property {(row: Row, gesture?: string) => void} [choose]
 * @property {(row: Row) => boolean} [isChosen] If there is this, moving to a row chooses it too.
 */

/** @template Row */
export class Table {
  /** @type {Row[]} */
  rows = [];
  /** @type {Row[]} */
  sorted = [];
  #shown = FIRST_ROWS;
  #leftOut = "";
  #body = element("tbody");
  #footer = element("div", { className: "footer" });

  /** @param {Layout<Row>} layout */
  constructor(layout) {
    const { id, order = "", setting, choose = () => {}, isChosen } = layout;
    this.layout = layout;
    this.columns = layout.columns.filter((column) => column !== false);
    this.rover = new Rover(this.#body, choose, isChosen && ((row) => choose(row, id)));
    const read = (/** @type {string} */ text) => this.#column(text) && text;
    this.order = setting ? new Setting(setting, { initial: () => order, write: String, read }) : undefined;
    const head = element("thead", {}, element("tr", {}, this.columns.map(this.#heading, this)));
    const table = element(
      "table",
      { className: layout.choose ? "choices" : "", role: "grid" },
      head,
      this.#body,
    );
    this.node = element("div", { id, className: "scroll rows" }, table, this.#footer);
    onResize(this.node, () => this.reveal());
    if (this.order) watch([this.order], () => this.show(this.rows, this.#leftOut));
  }

  /**
   * @param {Row[]} rows
   * @param {string} leftOut What the page itself lacks of the list.
   */
  show(rows, leftOut = "") {
    const order = this.order?.value ?? this.layout.order ?? "";
    const key = this.#column(order)?.key ?? (() => 0);
    const sign = order.startsWith("-") ? -1 : 1;
    const keyed = rows.map((row) => ({ row, key: key(row) }));
    keyed.sort((a, b) => (a.key < b.key ? -sign : a.key > b.key ? sign : 0));
    // Ties keep the given order, so that a list is the same however it was reached.
    this.rows = rows;
    this.sorted = keyed.map(({ row }) => row);
    [this.#shown, this.#leftOut] = [FIRST_ROWS, leftOut];
    this.#draw();
    this.node.scrollTop = 0;
  }

  /** Marks the chosen rows, and returns the first. */
  mark() {
    const chosen = [...this.rover.items].filter(([node, row]) => {
      const isChosen = this.layout.isChosen?.(row) ?? false;
      setAttributes(node, { "aria-selected": isChosen });
      return isChosen;
    });
    const node = chosen.find(([node]) => node === document.activeElement)?.[0] ?? chosen.at(0)?.[0];
    this.rover.stopAt(node);
    return node;
  }

  /** Marks the chosen rows, and scrolls to the first. */
  reveal() {
    const node = this.mark();
    if (node) scrollWithin(this.node, node);
  }

  /** @param {string} order */
  #column(order) {
    return this.columns.find(({ id }) => id === order.replace(/^-/, ""));
  }

  /** @param {Column<Row>} column */
  #heading({ id, title, meaning = "", text }) {
    const [heading, { order }] = [element("th", { className: text ?? "", title: meaning }), this];
    if (!order) return fill(heading, title);
    const [usual, reversed] = text ? [id, `-${id}`] : [`-${id}`, id];
    const onclick = () => navigate([order.to(order.value === usual ? reversed : usual)]);
    watch([order], () => {
      heading.ariaSort = order.value === id ? "ascending" : order.value === `-${id}` ? "descending" : null;
    });
    return fill(heading, element("button", { onclick }, title));
  }

  #draw() {
    const row = (/** @type {Row} */ row) =>
      element(
        "tr",
        {},
        this.columns.map(({ cell }) => cell(row)),
      );
    const items = new Map(this.sorted.slice(0, this.#shown).map((it) => [row(it), it]));
    this.rover.replace(items, () => {
      fill(this.#body, [...items.keys()]);
      this.mark();
    });
    const onclick = () => {
      const firstNew = this.#shown;
      this.#shown *= 3;
      this.#draw();
      [...this.rover.items.keys()][firstNew].focus();
    };
    const count = this.rows.length;
    fill(
      this.#footer,
      count === 0 && paragraph("", this.layout.empty),
      count > items.size &&
        paragraph(
          "",
          `${grouped(items.size)} of ${grouped(count)} shown. `,
          element("button", { onclick }, "Show more"),
        ),
      this.#leftOut && paragraph("", this.#leftOut),
    );
  }
}
