// Small pieces that several pages share.

import { html } from "./dom.js";

/** @param {"bad" | "warn"} tone @param {string} title @param {string} detail */
export function notice(tone, title, detail) {
  return html("div", { class: `notice ${tone}` }, html("strong", {}, title), html("pre", {}, detail));
}

/** @param {string} title @param {Child[]} advice */
export function empty(title, ...advice) {
  return html("div", { class: "empty" }, html("strong", {}, title), html("p", {}, ...advice));
}

/** @param {[string, string][]} pairs */
export function facts(pairs) {
  const items = pairs.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
  return html("dl", { class: "facts" }, ...items);
}

/**
 * @template Row
 * @param {{ title: string, hint?: string, style?: string, cell: (row: Row) => Child }[]} columns @param {Row[]} rows
 */
export function table(columns, rows) {
  const heads = columns.map(({ title, hint, style }) =>
    html("th", { scope: "col", class: style ?? false, title: hint ?? false }, title),
  );
  const lines = rows.map((row) =>
    html("tr", {}, ...columns.map(({ style, cell }) => html("td", { class: style ?? false }, cell(row)))),
  );
  const whole = html("table", {}, html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...lines));
  return html("div", { class: "scroll" }, whole);
}

/**
 * Radio buttons in a row, with the first chosen.
 * @template Value
 * @param {string} label @param {[string, Value][]} options @param {(value: Value) => void} onChoice
 */
export function choice(label, options, onChoice) {
  const buttons = options.map(([text, value], position) => {
    const radio = html("input", {
      type: "radio",
      name: label,
      checked: position === 0,
      onchange: () => onChoice(value),
    });
    return html("label", {}, radio, text);
  });
  return html("div", { class: "choice", role: "radiogroup", "aria-label": label }, ...buttons);
}

const TYPING_PAUSE_MS = 200;

/** @param {string} label @param {() => void} onChange */
export function searchBox(label, onChange) {
  let timer = 0;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(onChange, TYPING_PAUSE_MS);
  };
  return html("input", { type: "search", placeholder: label, "aria-label": label, oninput });
}

/** @param {string} name */
export function topologyLink(name, tab = "") {
  return `#/topology/${encodeURIComponent(name)}/${tab}`;
}
