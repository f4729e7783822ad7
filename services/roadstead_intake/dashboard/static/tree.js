// A tree shown as the rows of a table, whose branches fold.

import { h } from "./dom.js";
import { icon } from "./icons.js";

export class Folds {
  #closed = new Set();

  /** `keyOf` names a node, and each node has `name` and `children`. */
  constructor(keyOf, redraw) {
    Object.assign(this, { keyOf, redraw });
  }

  /** Calls `row(node, lead)` for each node in view. `lead` wraps the content of its first cell. */
  rows(nodes, row, depth = 0) {
    return nodes.flatMap((node) => {
      const isOpen = !this.#closed.has(this.keyOf(node));
      const lead = (...content) =>
        h(
          "th",
          { scope: "row" },
          h("div.branch", { style: { "--depth": depth } }, this.#handle(node, isOpen), content),
        );
      return [row(node, lead), ...(isOpen ? this.rows(node.children, row, depth + 1) : [])];
    });
  }

  #handle(node, isOpen) {
    if (!node.children.length) return h("span.fold");
    const onclick = () => {
      this.#closed[isOpen ? "add" : "delete"](this.keyOf(node));
      this.redraw();
    };
    return h(
      "button.fold",
      { "aria-label": `Members of ${node.name}`, "aria-expanded": isOpen, onclick },
      icon("chevron"),
    );
  }
}

export const downward = (nodes) => nodes.flatMap((node) => [node, ...downward(node.children)]);
