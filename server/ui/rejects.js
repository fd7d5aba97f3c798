// The latest rows of tine_rejects.

import { runSql } from "./api.js";
import { html, patch } from "./dom.js";
import { LiveQuery } from "./live.js";
import { rowsTable } from "./results.js";
import { empty, notice, searchBox } from "./widgets.js";

const SHOWN_MAX = 200;
const LATEST = `
  SELECT txid, origin, position, reason, raw FROM tine_rejects
  WHERE strpos(lower(concat_ws(' ', origin, position, reason, raw)), lower($1)) > 0
  ORDER BY txid DESC, origin, position LIMIT ${SHOWN_MAX}`;

/** @param {string} name @param {AbortSignal} signal @returns {Tab} */
export function rejects(name, signal) {
  const panel = html("section", { class: "panel" });
  const live = new LiveQuery(signal, (message) => patch(panel, notice("bad", "The rejects cannot be read", message)));
  const refresh = () =>
    live.start(async (current) => {
      const [{ columns = [], rows = [] }] = await runSql(name, LATEST, current, [search.value]);
      const nothing = search.value
        ? empty("No reject matches")
        : empty("No rejects", "Unreadable records, late rows and rows whose expression fails appear here.");
      patch(panel, rows.length > 0 ? rowsTable(columns, rows) : nothing);
      return true;
    }, true);
  const search = searchBox("Search rejects", refresh);
  void refresh();
  const note = html(
    "span",
    { class: "muted" },
    `The latest ${SHOWN_MAX}. All are in `,
    html("code", {}, "tine_rejects"),
  );
  return {
    element: html("div", {}, html("div", { class: "toolbar" }, search, note), panel),
    update: ({ txid }) => live.advance(txid),
  };
}
