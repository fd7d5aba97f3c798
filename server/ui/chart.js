// Line charts.

import { html, patch, svg } from "./dom.js";
import { clock, NONE } from "./format.js";

/**
 * @typedef {object} Series
 * @property {string} title
 * @property {(point: Point) => number | null} value
 * @property {(value: number) => string} format
 * @property {(value: number, span: number) => string} [tick] Labels an axis that does not start at zero.
 * @property {string} absent What to say when no point has a value.
 */

const [HEIGHT, TOP, BOTTOM] = [100, 16, 82];
const SPAN_MS_MIN = 60_000;

/** The least of 1, 2, 4, 6, 8 and 10 times a power of ten that is no less than `value`. @param {number} value */
function roundUp(value) {
  if (value <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** A line with the area under it. A null is a gap. @param {([number, number] | null)[]} places @param {number} floor */
function curve(places, floor) {
  let [line, area] = ["", ""];
  places.forEach((place, position) => {
    if (!place) return;
    const [x, y] = place.map((coordinate) => coordinate.toFixed(1));
    const continues = places[position - 1];
    line += continues ? `L${x} ${y}` : `M${x} ${y}h0`;
    area += `${continues ? "" : `M${x} ${floor}`}L${x} ${y}${places[position + 1] ? "" : `V${floor}z`}`;
  });
  return [svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line })];
}

/** @param {number[]} values */
export function sparkline(values) {
  const [width, height, top] = [90, 20, Math.max(1, ...values)];
  const step = width / Math.max(1, values.length - 1);
  const places = values.map(
    (value, position) => /** @type {[number, number]} */ ([position * step, height - 1 - (value / top) * (height - 2)]),
  );
  return svg("svg", { width, height, "aria-hidden": "true" }, ...curve(places, height));
}

/**
 * @param {Point[]} points @param {Series} series @param {number} width
 * @param {number | null} pointerX
 * @returns {{ shapes: Child[], pointed?: Point }}
 */
function plot(points, { value, format, tick, absent }, width, pointerX) {
  const values = points.map(value).filter((one) => one !== null);
  if (values.length === 0) return { shapes: [svg("text", { class: "absent", x: width / 2, y: HEIGHT / 2 }, absent)] };
  const end = points[points.length - 1].timeMs;
  const start = Math.min(points[0].timeMs, end - SPAN_MS_MIN);
  const low = tick ? Math.min(...values) : 0;
  const high = tick ? Math.max(low + 1000, ...values) : roundUp(Math.max(...values));
  /** @param {Point} point */
  const xOf = (point) => (width * (point.timeMs - start)) / (end - start);
  const places = points.map((point) => {
    const one = value(point);
    if (one === null) return null;
    return /** @type {[number, number]} */ ([xOf(point), BOTTOM - ((BOTTOM - TOP) * (one - low)) / (high - low)]);
  });
  const pointed = pointerX === null ? undefined : points.find((point) => xOf(point) >= pointerX);
  const shapes = [
    svg("path", { class: "rule", d: `M0 ${TOP}h${width}M0 ${BOTTOM}h${width}` }),
    ...curve(places, BOTTOM),
    svg("text", { y: TOP - 5 }, tick ? tick(high, high - low) : format(high)),
    tick ? svg("text", { x: width, y: BOTTOM - 5, "text-anchor": "end" }, tick(low, high - low)) : null,
    svg("text", { y: HEIGHT - 4 }, clock(start)),
    svg("text", { x: width, y: HEIGHT - 4, "text-anchor": "end" }, clock(end)),
    pointed ? svg("path", { class: "cursor", d: `M${xOf(pointed)} ${TOP}V${BOTTOM}` }) : null,
  ];
  return { shapes, pointed };
}

/** A chart that says its latest value, or the one under the pointer. */
export function chart() {
  const [caption, canvas] = [html("figcaption"), svg("svg", { height: HEIGHT, "aria-hidden": "true" })];
  /** @type {number | null} */
  let pointerX = null;
  let redraw = () => {};
  /** @param {number | null} x */
  const pointAt = (x) => {
    pointerX = x;
    redraw();
  };
  canvas.onpointermove = (event) => pointAt(event.clientX - canvas.getBoundingClientRect().left);
  canvas.onpointerleave = () => pointAt(null);
  return {
    element: html("figure", { class: "chart panel" }, caption, canvas),
    /** @param {Point[]} points @param {Series} series */
    show(points, series) {
      redraw = () => {
        const { shapes, pointed } = plot(points, series, canvas.getBoundingClientRect().width, pointerX);
        const point = pointed ?? points.at(-1);
        const value = point ? series.value(point) : null;
        const title = pointed ? `${series.title} at ${clock(pointed.timeMs)}` : series.title;
        patch(caption, html("span", {}, title), html("strong", {}, value === null ? NONE : series.format(value)));
        patch(canvas, ...shapes);
      };
      redraw();
    },
  };
}
