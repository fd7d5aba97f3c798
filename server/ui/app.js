// Shows the page that the URL's fragment names.

import { authorize } from "./api.js";
import { html, patch } from "./dom.js";
import { logs } from "./logs.js";
import { topologiesPage } from "./topologies.js";
import { topologyPage } from "./topology.js";

/** @param {AbortSignal} signal @returns {{ title: string, content: Child[] }} */
function route(signal) {
  const [, page, encodedName, tab] = location.hash.split("/");
  if (page === "logs") return { title: "Logs", content: [html("h1", {}, "Logs"), logs(null, signal).element] };
  if (page !== "topology" || !encodedName) return { title: "Topologies", content: topologiesPage(signal) };
  // Unlike decodeURIComponent, this takes a stray percent sign.
  const name = new URLSearchParams(`name=${encodedName}`).get("name") ?? "";
  return { title: name, content: topologyPage(name, tab ?? "", signal) };
}

/** @param {Credentials} credentials */
export function start(credentials) {
  authorize(credentials);
  const [links, main] = [html("nav", { "aria-label": "Pages" }), html("main")];
  document.querySelector(".bar")?.append(links, html("button", { onclick: credentials.signOut }, "Sign out"));
  document.body.append(main);

  let leaving = new AbortController();
  const show = () => {
    leaving.abort();
    leaving = new AbortController();
    const wasInTabs = document.activeElement?.closest(".tabs");
    const { title, content } = route(leaving.signal);
    document.title = `${title} · Tine`;
    main.replaceChildren();
    patch(main, ...content);
    if (wasInTabs) /** @type {HTMLElement | null} */ (main.querySelector(".tabs [aria-current]"))?.focus();
    const isLogs = location.hash === "#/logs";
    patch(
      links,
      html("a", { href: "#/", "aria-current": !isLogs && "page" }, "Topologies"),
      html("a", { href: "#/logs", "aria-current": isLogs && "page" }, "Logs"),
    );
  };
  addEventListener("hashchange", show);
  show();
}
