// Shows what statements and calls return.

import { Numeral, ROWS_MAX } from "./api.js";
import { html } from "./dom.js";
import { exact, plural } from "./format.js";
import { notice, table } from "./widgets.js";

const CELL_CHARS_MAX = 2000;

/** @param {unknown} value @returns {string} */
function toJson(value) {
  if (value instanceof Numeral) return value.digits;
  if (Array.isArray(value)) return `[${value.map(toJson).join(", ")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const members = Object.entries(value).map(([name, member]) => `${JSON.stringify(name)}: ${toJson(member)}`);
  return `{${members.join(", ")}}`;
}

/** @param {unknown} value */
function cell(value) {
  if (value === null) return html("i", { class: "muted" }, "NULL");
  const text = typeof value === "string" ? value : toJson(value);
  if (text.length <= CELL_CHARS_MAX) return text;
  const rest = html("i", { class: "muted" }, ` and ${plural(text.length - CELL_CHARS_MAX, "more character")}`);
  return html("span", {}, text.slice(0, CELL_CHARS_MAX), rest);
}

/** @param {Column[]} columns @param {unknown[][]} rows */
export function rowsTable(columns, rows) {
  const described = columns.map(({ name, type }, position) => {
    const isNumeric = rows.some((row) => typeof row[position] === "number" || row[position] instanceof Numeral);
    const style = isNumeric ? "data number" : "data";
    return { title: name, hint: type, style, cell: (/** @type {unknown[]} */ row) => cell(row[position]) };
  });
  return table(described, rows);
}

/** @param {Result} result */
export function showResult({ columns = [], rows, truncated, written, plan, warning, rejected }) {
  if (warning) return notice("warn", "Warning", warning);
  if (rejected) return notice("warn", `Rejected at ${rejected.place}`, rejected.reason);
  if (plan) return html("pre", { class: "scroll" }, plan.join("\n"));
  if (!rows) return html("p", {}, written === undefined ? "Done." : `${plural(written, "row")} written.`);
  const tally = truncated ? `The first ${exact(ROWS_MAX)} rows` : plural(rows.length, "row");
  return html("div", {}, rowsTable(columns, rows), html("p", { class: "muted" }, tally));
}
