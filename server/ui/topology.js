// One topology's page: its status and actions, above a row of tabs.

import { actionButtons } from "./actions.js";
import { fetchJson, topologyPath } from "./api.js";
import { components } from "./components.js";
import { queryConsole } from "./console.js";
import { html, patch } from "./dom.js";
import { bytes, duration, exact, NONE } from "./format.js";
import { poll } from "./live.js";
import { logs } from "./logs.js";
import { overview } from "./overview.js";
import { rejects } from "./rejects.js";
import { badge, problems } from "./status.js";
import { facts, topologyLink } from "./widgets.js";

/** Rates, latencies and capacities are means over this time. */
const RECENT_SECONDS = 5;

/** @type {{ id: string, title: string, open: (name: string, signal: AbortSignal) => Tab }[]} */
const TABS = [
  { id: "", title: "Overview", open: overview },
  { id: "components", title: "Components", open: components },
  { id: "console", title: "Console", open: queryConsole },
  { id: "rejects", title: "Rejects", open: rejects },
  { id: "logs", title: "Logs", open: logs },
];

/** @param {TopologyPage} page */
function figures(page) {
  return facts([
    ["Uptime", page.uptimeSeconds ? duration(page.uptimeSeconds) : NONE],
    ["Workers", exact(page.workersTotal)],
    ["Txid", exact(page.txid)],
    ["State", bytes(page.stateBytes)],
    ["Rejects", exact(page.rejected)],
    ["Restarts", exact(page.restarts)],
  ]);
}

/** @param {string} name @param {string} tabId @param {AbortSignal} signal */
export function topologyPage(name, tabId, signal) {
  const chosen = TABS.find(({ id }) => id === tabId) ?? TABS[0];
  const tab = chosen.open(name, signal);
  const links = TABS.map(({ id, title }) =>
    html("a", { href: topologyLink(name, id), "aria-current": id === chosen.id && "page" }, title),
  );
  const [heading, numbers, failures] = [
    html("div", { class: "heading" }, html("h1", {}, name)),
    html("div"),
    html("div"),
  ];
  const staleness = poll(signal, async () => {
    /** @type {TopologyPage} */
    const page = await fetchJson(topologyPath(name), { query: { window: RECENT_SECONDS }, signal });
    patch(heading, html("h1", {}, name), badge(page), actionButtons(page));
    patch(numbers, figures(page));
    patch(failures, ...problems(page));
    await tab.update?.(page);
  });
  const tabs = html(
    "div",
    { class: "tabs" },
    html("nav", { "aria-label": "Views of the topology" }, ...links),
    numbers,
  );
  return [heading, staleness, failures, tabs, tab.element];
}
