// The spouts and bolts as a table.

import { html, patch } from "./dom.js";
import { componentsOf, measures } from "./measures.js";
import { empty, table } from "./widgets.js";

const SHOWN = /** @type {const} */ (["In", "Out", "Rejects", "Latency", "Capacity", "State", "Lag"]);

/** @param {Component} component */
function inputs(component) {
  return component.inputs.map((input) => `${input.component} (${input.grouping})`).join(", ") || "spout";
}

/** @param {TopologyPage} page */
function list(page) {
  return table(
    [
      { title: "Component", style: "name", cell: (row) => row.id },
      { title: "Does", style: "data", cell: (row) => row.description },
      { title: "Reads", style: "muted minor", cell: inputs },
      ...SHOWN.map((title) => ({
        title,
        style: "number",
        cell: (/** @type {Component} */ row) => measures(row, page.elapsedSeconds)[title],
      })),
    ],
    componentsOf(page),
  );
}

/** @returns {Tab} */
export function components() {
  const element = html("section", { class: "panel" });
  return {
    element,
    update(page) {
      patch(element, componentsOf(page).length > 0 ? list(page) : empty("No spouts or bolts yet"));
    },
  };
}
