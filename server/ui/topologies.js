// The first page: every topology.

import { actionButtons } from "./actions.js";
import { fetchJson } from "./api.js";
import { sparkline } from "./chart.js";
import { clusterPanels } from "./cluster.js";
import { html, patch } from "./dom.js";
import { bytes, duration, exact, lag, NONE, rate } from "./format.js";
import { poll } from "./live.js";
import { badge, problems } from "./status.js";
import { empty, table, topologyLink } from "./widgets.js";

/** @param {ListedTopology} topology */
function throughput({ recentRowsPerSecond: rates }) {
  return html("span", { class: "trend" }, sparkline(rates), html("span", {}, rate(rates.at(-1) ?? 0)));
}

/** @param {ListedTopology[]} topologies */
function list(topologies) {
  return table(
    [
      { title: "Name", style: "name", cell: ({ name }) => html("a", { href: topologyLink(name) }, name) },
      { title: "Status", cell: badge },
      { title: "Rows in", style: "number", cell: throughput },
      { title: "Lag", style: "number minor", cell: lag },
      { title: "State", style: "number minor", cell: (row) => bytes(row.stateBytes) },
      { title: "Rejects", style: "number minor", cell: (row) => exact(row.rejected) },
      { title: "Workers", style: "number minor", cell: (row) => exact(row.workersTotal) },
      {
        title: "Uptime",
        style: "number minor",
        cell: (row) => (row.uptimeSeconds ? duration(row.uptimeSeconds) : NONE),
      },
      { title: "Actions", style: "number minor", cell: actionButtons },
    ],
    topologies,
  );
}

function welcome() {
  return empty(
    "Nothing is running yet",
    "Send a script with ",
    html("code", {}, "tine submit SCRIPT"),
    ", or try some SQL in ",
    html("a", { href: topologyLink("tine", "console") }, "the console"),
    ".",
  );
}

/** @param {AbortSignal} signal */
export function topologiesPage(signal) {
  const [failures, cluster, panel] = [html("div"), html("div"), html("section", { class: "panel" })];
  const staleness = poll(signal, async () => {
    /** @type {{ topologies: ListedTopology[] }} */
    const { topologies } = await fetchJson("api/v1/topology/summary", { signal });
    const isUnused = topologies.every(({ name, tasksTotal }) => name === "tine" && tasksTotal === 0);
    patch(panel, list(topologies), isUnused && welcome());
    patch(failures, ...topologies.flatMap(problems));
    patch(cluster, ...(await clusterPanels(topologies, signal)));
  });
  return [html("h1", {}, "Topologies"), staleness, panel, failures, cluster];
}
