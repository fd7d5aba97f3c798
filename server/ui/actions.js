// Activate, deactivate, rebalance and kill. Each asks first.

import { messageOf, request, topologyPath } from "./api.js";
import { html, patch } from "./dom.js";

/**
 * @typedef {object} Action
 * @property {string} effect
 * @property {Element} [field]
 * @property {() => Promise<unknown>} perform
 */

/** @param {string} verb @param {Summary} topology */
function confirm(verb, topology) {
  const { effect, field, perform } = actionsOn(topology)[verb];
  const isGrave = verb === "Kill" || verb === "Purge";
  const dialog = html("dialog", { class: "panel", "aria-labelledby": "question" });
  const problem = html("output", { class: "bad", role: "alert" });
  const proceed = html("button", { class: isGrave ? "primary danger" : "primary" }, verb);
  const cancel = html("button", { type: "button", autofocus: isGrave, onclick: () => dialog.close() }, "Cancel");
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    proceed.disabled = true;
    try {
      await perform();
      dialog.close();
    } catch (error) {
      patch(problem, messageOf(error));
      proceed.disabled = false;
    }
  };
  const title = html("h2", { id: "question" }, `${verb} ${topology.name}?`);
  const buttons = html("div", { class: "buttons" }, cancel, proceed);
  const form = html(
    "form",
    { onsubmit },
    title,
    html("p", { class: "muted" }, effect),
    field ?? null,
    problem,
    buttons,
  );
  dialog.append(form);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Summary} topology @returns {Record<string, Action>} */
function actionsOn({ name, workersTotal }) {
  /** @param {string} operation @param {string | object} body */
  const post = (operation, body = "", query = {}) => request(`${topologyPath(name)}/${operation}`, { body, query });
  const workers = html("input", { type: "number", min: 1, required: true, value: workersTotal });
  const purge = html("input", { type: "checkbox" });
  /** @param {boolean} purges */
  const kill = async (purges) => {
    await post("kill/0", "", { purge: purges });
    if (purges) location.hash = "#/";
  };
  return {
    Activate: {
      effect: "Its sources go on from the last commit.",
      perform: () => post("activate"),
    },
    Deactivate: {
      effect: "Its sources pause. It still takes writes, and answers queries and calls.",
      perform: () => post("deactivate"),
    },
    Rebalance: {
      effect: "It commits, and goes on with this many workers.",
      field: html("label", {}, "Workers", workers),
      perform: () => post("rebalance/0", { rebalanceOptions: { numWorkers: workers.valueAsNumber } }),
    },
    Purge: {
      effect: "Its state is deleted. This cannot be undone.",
      perform: () => kill(true),
    },
    Kill: {
      effect: "It commits and stops serving. Its state is kept, so that it can be activated again.",
      field: html("label", {}, purge, "Delete its state too. This cannot be undone."),
      perform: () => kill(purge.checked),
    },
  };
}

const VERBS = {
  ACTIVE: ["Deactivate", "Rebalance", "Kill"],
  INACTIVE: ["Activate", "Rebalance", "Kill"],
  KILLED: ["Activate", "Purge"],
};

/** @param {Summary} topology */
export function actionButtons(topology) {
  const { name, status } = topology;
  const buttons = VERBS[status].map((verb) =>
    html("button", { "aria-label": `${verb} ${name}`, onclick: () => confirm(verb, topology) }, verb),
  );
  return html("div", { class: "buttons" }, ...buttons);
}
