// A topology's status, and what is wrong with it.

import { html } from "./dom.js";
import { duration, plural } from "./format.js";
import { notice } from "./widgets.js";

/** @param {Summary} topology */
function condition({ status, error, troubles }) {
  if (status === "KILLED") return ["Killed", "muted"];
  if (error) return ["Failing", "bad"];
  if (status === "INACTIVE") return ["Inactive", "muted"];
  return troubles.length > 0 ? ["Retrying", "warn"] : ["Active", "good"];
}

/** @param {Summary} topology */
export function badge(topology) {
  const [word, tone] = condition(topology);
  return html("span", { class: `badge ${tone}` }, word);
}

/** @param {Summary} topology */
export function problems({ name, error, troubles, restarts, nextRestartSeconds }) {
  const next = nextRestartSeconds === null ? "" : ` It restarts in ${duration(nextRestartSeconds)}.`;
  const past = restarts > 0 ? ` ${plural(restarts, "restart")} so far.` : "";
  return [
    error && notice("bad", `${name} has failed.${next}${past}`, error),
    ...troubles.map((trouble) => notice("warn", `${trouble.component} in ${name} is retrying.`, trouble.error)),
  ];
}
