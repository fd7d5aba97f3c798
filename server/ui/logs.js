// The log of one topology, or of the whole server.

import { fetchJson } from "./api.js";
import { html, patch } from "./dom.js";
import { timestamp } from "./format.js";
import { poll } from "./live.js";
import { empty, searchBox, table, topologyLink } from "./widgets.js";

const SHOWN_MAX = 500;

/** @param {LogLine} line */
function level(line) {
  const word = line.level.toLowerCase();
  return html("span", { class: word === "error" ? "bad" : word.startsWith("warn") ? "warn" : "muted" }, word);
}

/** @param {LogLine} line */
function origin({ topology }) {
  return topology && html("a", { href: topologyLink(topology, "logs") }, topology);
}

/** @param {LogLine[]} lines @param {boolean} namesTopologies */
function list(lines, namesTopologies) {
  return table(
    [
      { title: "Time (UTC)", style: "tight muted", cell: (line) => timestamp(line.timeUs / 1000) },
      { title: "Level", style: "tight", cell: level },
      ...(namesTopologies ? [{ title: "Topology", style: "tight", cell: origin }] : []),
      { title: "Message", style: "data", cell: (line) => line.text },
    ],
    lines.toReversed(),
  );
}

/** @param {string | null} topology @param {AbortSignal} signal @returns {Tab} */
export function logs(topology, signal) {
  const panel = html("section", { class: "panel" });
  const refresh = async () => {
    const search = box.value;
    const query = { search, limit: SHOWN_MAX, ...(topology !== null && { topology }) };
    /** @type {{ lines: LogLine[] }} */
    const { lines } = await fetchJson("api/v1/logs", { query, signal });
    if (search !== box.value) return;
    const nothing = empty(search ? "No line matches" : "Nothing has been logged");
    patch(panel, lines.length > 0 ? list(lines, topology === null) : nothing);
  };
  // The next poll reports a failure.
  const box = searchBox("Search logs", () => refresh().catch(() => {}));
  const toolbar = html("div", { class: "toolbar" }, box, html("span", { class: "muted" }, "Newest first"));
  return { element: html("div", {}, toolbar, poll(signal, refresh), panel) };
}
