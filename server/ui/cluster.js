// A cluster's nodes and Nimbuses.

import { fetchJson } from "./api.js";
import { html } from "./dom.js";
import { exact, NONE } from "./format.js";
import { table } from "./widgets.js";

/** @param {Summary[]} topologies @param {string} node */
function workersOn(topologies, node) {
  const names = topologies.flatMap(({ name, workers = [] }) =>
    workers.filter(({ supervisorId }) => supervisorId === node).map(({ index }) => `${name} #${index}`),
  );
  return names.join(", ") || NONE;
}

/** Nothing, on a single server. @param {Summary[]} topologies @param {AbortSignal} signal */
export async function clusterPanels(topologies, signal) {
  if (!topologies.some(({ workers }) => workers)) return [];
  /** @type {[{ supervisors: Supervisor[] }, { nimbuses: Nimbus[] }]} */
  const [{ supervisors }, { nimbuses }] = await Promise.all([
    fetchJson("api/v1/supervisor/summary", { signal }),
    fetchJson("api/v1/nimbus/summary", { signal }),
  ]);
  const nodes = table(
    [
      { title: "Node", style: "name", cell: ({ id }) => id },
      { title: "Host", cell: ({ host }) => host },
      { title: "Workers", hint: "Worker 0 is its topology's coordinator", cell: ({ id }) => workersOn(topologies, id) },
      { title: "Slots", style: "number minor", cell: ({ slotsTotal }) => exact(slotsTotal) },
    ],
    supervisors,
  );
  const gateways = table(
    [
      { title: "Address", style: "name", cell: ({ url }) => url },
      { title: "Status", cell: ({ status }) => status },
    ],
    nimbuses,
  );
  return [
    html("div", { class: "toolbar" }, html("h2", {}, "Nodes")),
    html("section", { class: "panel" }, nodes),
    html("div", { class: "toolbar" }, html("h2", {}, "Nimbuses")),
    html("section", { class: "panel" }, gateways),
  ];
}
