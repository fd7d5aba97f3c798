// The SQL and DRPC console. A query or call is asked again after each commit; a write never is.

import { fetchJson, runSql, topologyPath } from "./api.js";
import { callForm } from "./call-form.js";
import { followChanges } from "./changes.js";
import { html, patch } from "./dom.js";
import { latency } from "./format.js";
import { LiveQuery } from "./live.js";
import { showResult } from "./results.js";
import { choice, empty, notice } from "./widgets.js";

/** One statement that only reads. It errs towards no, as for a semicolon in a string. */
const READ = /^(\s|--[^\n]*\n)*(select|with|call|values|show)\b[^;]*[;\s]*$/i;
const SUBSCRIBE = /^\s*subscribe\s+(?:to\s+)?(?:"((?:[^"]|"")+)"|([^\s";]+))(?:\s+after\s+(\d+))?[;\s]*$/i;
const READABLE_KINDS = ["table", "materialized view", "view"];

/** What was last typed for each topology. @type {Map<string, string>} */
const drafts = new Map();

/** @param {Definition[]} definitions @param {(definition: Definition) => void} open */
function catalog(definitions, open) {
  if (definitions.length === 0) return [html("p", { class: "muted" }, "Nothing is defined yet.")];
  return definitions.map((definition) => {
    const { name, kind, columns } = definition;
    const title = columns.map((column) => `${column.name} ${column.type}`).join("\n");
    const label = [html("span", {}, name), html("small", { class: "muted" }, kind)];
    return html("button", { title, onclick: () => open(definition) }, ...label);
  });
}

/** @param {AbortSignal} signal */
function answerPanel(signal) {
  const [state, body] = [html("div", { class: "toolbar" }), html("div", { class: "results" })];
  /** @param {string} tone @param {string} word @param {string} detail */
  const say = (tone, word, detail = "") => {
    const stop = () => {
      live.stop();
      say("muted", "Stopped");
    };
    const button = (word === "Live" || word === "Running") && html("button", { onclick: stop }, "Stop");
    patch(state, html("span", { class: `badge ${tone}` }, word), html("span", { class: "muted" }, detail), button);
  };
  const live = new LiveQuery(signal, (message) => {
    say("bad", "Failed");
    patch(body, notice("bad", "Error", message));
  });
  patch(body, empty("Results appear here", "Those of a query or call follow each commit."));
  return {
    element: html("section", { class: "answer panel", "aria-label": "Results" }, state, body),
    live,
    /** @param {(signal: AbortSignal) => Promise<Result[]>} ask */
    run(ask, isRead = true) {
      say("muted", "Running");
      void live.start(async (current) => {
        const began = performance.now();
        const results = await ask(current);
        const isLive = isRead && results[0]?.rows !== undefined;
        say(isLive ? "good" : "muted", isLive ? "Live" : "Done", `in ${latency(performance.now() - began)}`);
        patch(body, ...(results.length > 0 ? results : [{}]).map(showResult));
        return isLive;
      });
    },
    /** @param {string} topology @param {string} view @param {string | undefined} after */
    follow(topology, view, after) {
      say("good", "Live", "newest first");
      void live.start((current) =>
        followChanges(topology, view, after, current, (all) => patch(body, showResult(all))),
      );
    },
  };
}

/** @param {string} name @param {AbortSignal} signal @returns {Tab} */
export function queryConsole(name, signal) {
  const answer = answerPanel(signal);
  const editor = html("textarea", { "aria-label": "SQL", rows: 5, spellcheck: "false", required: true });
  editor.value = drafts.get(name) ?? "";
  editor.placeholder = "SELECT, INSERT, CREATE, EXPLAIN, SUBSCRIBE TO …";
  signal.addEventListener("abort", () => drafts.set(name, editor.value));
  const submit = () => {
    const sql = editor.value;
    const [isSubscription, quoted, bare, after] = sql.match(SUBSCRIBE) ?? [];
    if (isSubscription) answer.follow(name, quoted?.replaceAll('""', '"') ?? bare.toLowerCase(), after);
    else answer.run((current) => runSql(name, sql, current), READ.test(sql));
    return false;
  };
  const runButton = html("button", { class: "primary" }, "Run");
  const footer = html("div", { class: "buttons" }, html("span", { class: "muted" }, "Ctrl+Enter"), runButton);
  const sqlForm = html("form", { class: "sql", onsubmit: submit }, editor, footer);
  editor.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) sqlForm.requestSubmit();
  };

  const calls = callForm(name, answer.run);
  const modes = choice(
    "Kind of request",
    [
      ["SQL", false],
      ["DRPC", true],
    ],
    (isCall) => {
      sqlForm.hidden = isCall;
      calls.element.hidden = !isCall;
    },
  );
  /** @param {Definition} definition */
  const open = (definition) => {
    const isCall = definition.kind === "drpc";
    modes.querySelectorAll("input")[Number(isCall)].click();
    if (isCall) return calls.pick(definition.name);
    const quoted = `"${definition.name.replaceAll('"', '""')}"`;
    editor.value = READABLE_KINDS.includes(definition.kind)
      ? `SELECT * FROM ${quoted} LIMIT 100`
      : `DESCRIBE ${quoted}`;
    sqlForm.requestSubmit();
  };

  const names = html("aside", { class: "catalog panel", "aria-label": "Definitions" });
  const forms = html("section", { class: "request panel" }, modes, sqlForm, calls.element);
  return {
    element: html("div", { class: "console" }, html("div", {}, forms, answer.element), names),
    async update({ txid }) {
      answer.live.advance(txid);
      /** @type {{ definitions: Definition[] }} */
      const { definitions } = await fetchJson(`${topologyPath(name)}/definitions`, { signal });
      patch(names, html("h2", {}, "Definitions"), ...catalog(definitions, open));
      calls.offer(definitions);
    },
  };
}
