// A form for calling a DRPC function.

import { parseExactly, ROWS_MAX, request } from "./api.js";
import { html, patch } from "./dom.js";

/**
 * @param {string} topology @param {Definition} called @param {string[]} values @param {AbortSignal} signal
 * @returns {Promise<Result[]>}
 */
async function call(topology, { name, columns, parameters }, values, signal) {
  const named = parameters.length > 1 ? parameters.map((parameter, at) => [parameter.name, values[at]]) : [];
  const options = {
    query: [["topology", topology], ...named],
    body: named.length > 0 ? "" : (values[0] ?? ""),
    signal,
  };
  const rows = parseExactly(await (await request(`drpc/${encodeURIComponent(name)}`, options)).text());
  return [{ columns, rows: rows.slice(0, ROWS_MAX), truncated: rows.length > ROWS_MAX }];
}

/** @param {string} topology @param {(ask: (signal: AbortSignal) => Promise<Result[]>) => void} run */
export function callForm(topology, run) {
  /** @type {Definition[]} */
  let functions = [];
  const chosen = () => functions.find(({ name }) => name === picker.value);
  const fields = html("div", { class: "fields" });
  const button = html("button", { class: "primary" }, "Call");
  const showFields = () => {
    const inputs = chosen()?.parameters.map(({ name, type }) =>
      html("label", {}, name, html("input", { placeholder: type ?? false, spellcheck: "false" })),
    );
    patch(fields, ...(inputs ?? [html("p", { class: "muted" }, "This topology has no DRPC function.")]));
    button.disabled = !inputs;
  };
  const picker = html("select", { onchange: showFields });
  const submit = () => {
    const [called, values] = [chosen(), [...fields.querySelectorAll("input")].map((input) => input.value)];
    if (called) run((signal) => call(topology, called, values, signal));
    return false;
  };
  const labelled = html("label", {}, "Function", picker);
  return {
    element: html("form", { class: "call", hidden: true, onsubmit: submit }, labelled, fields, button),
    /** @param {Definition[]} definitions */
    offer(definitions) {
      const before = picker.value;
      functions = definitions.filter(({ kind }) => kind === "drpc");
      patch(picker, ...functions.map(({ name }) => html("option", { value: name }, name)));
      if (functions.some(({ name }) => name === before) && picker.value !== before) picker.value = before;
      showFields();
    },
    /** @param {string} name */
    pick(name) {
      picker.value = name;
      showFields();
      (fields.querySelector("input") ?? button).focus();
    },
  };
}
