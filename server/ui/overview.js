// A topology's charts and graph.

import { fetchJson, topologyPath } from "./api.js";
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { bytes, clock, count, latency, rate, timestamp } from "./format.js";
import { graph } from "./graph.js";
import { choice } from "./widgets.js";

const DAY_MS = 86_400_000;

/** @type {[string, number][]} */
const WINDOWS = [
  ["10 min", 600],
  ["3 h", 10_800],
  ["1 day", 86_400],
];

/** @type {((points: Point[]) => import("./chart.js").Series)[]} */
const SERIES = [
  () => ({ title: "Throughput", value: (point) => point.rowsPerSecond, format: rate, absent: "No samples yet" }),
  () => ({ title: "Commit latency", value: (point) => point.commitMs, format: latency, absent: "No commits" }),
  (points) =>
    points.some((point) => point.lagRecords !== null)
      ? { title: "Lag in records", value: (point) => point.lagRecords, format: count, absent: "" }
      : { title: "Lag", value: (point) => point.lagBytes, format: bytes, absent: "No source reports lag" },
  () => ({
    title: "Watermark",
    value: (point) => point.watermarkMs,
    format: timestamp,
    tick: (ms, span) => (span < DAY_MS ? clock(ms) : timestamp(ms).slice(0, 10)),
    absent: "No watermark",
  }),
];

/** @param {string} name @param {AbortSignal} signal @returns {Tab} */
export function overview(name, signal) {
  let seconds = WINDOWS[0][1];
  const [charts, drawing] = [SERIES.map(() => chart()), graph(name)];
  const windows = choice("Time span", WINDOWS, (chosen) => {
    seconds = chosen;
  });
  const element = html(
    "div",
    {},
    html("div", { class: "toolbar" }, html("h2", {}, "History"), html("span", { class: "muted" }, "UTC"), windows),
    html("div", { class: "charts" }, ...charts.map((one) => one.element)),
    drawing.element,
  );
  return {
    element,
    async update(page) {
      drawing.update(page);
      /** @type {{ points: Point[] }} */
      const { points } = await fetchJson(`${topologyPath(name)}/history`, { query: { window: seconds }, signal });
      for (const [position, one] of charts.entries()) one.show(points, SERIES[position](points));
    },
  };
}
