// Draws a topology's spouts and bolts, with their live figures.

import { html, patch, svg } from "./dom.js";
import { NONE, plural } from "./format.js";
import { layOut, NODE, PADDING } from "./layout.js";
import { componentsOf, measures } from "./measures.js";
import { choice, empty, facts, topologyLink } from "./widgets.js";

const MARGIN = 16;
const LABEL_CHARS_MAX = 34;
/** From this capacity on, a component is drawn as a bottleneck. */
const SATURATED = 0.8;
const VISIBLE_LOAD = 0.02;
/** Text below this scale cannot be read, so the graph scrolls instead, unless all of it is asked for. */
const READABLE_SCALE = 0.8;

/** @param {string} text */
function shorten(text) {
  const letters = [...text];
  return letters.length > LABEL_CHARS_MAX ? `${letters.slice(0, LABEL_CHARS_MAX - 1).join("")}…` : text;
}

/** @param {import("./layout.js").Edge} edge @param {string | null} selected */
function drawEdge({ from, to, grouping, isVertical, points }, selected) {
  const [endX, endY] = points[points.length - 1];
  const segments = points.map(([x, y], position) => {
    if (position === 0) return `M${x} ${y}`;
    if (isVertical) return `V${y}`;
    const [lastX, lastY] = points[position - 1];
    // It turns early, which leaves a level stretch for the label.
    return `C${lastX + 30} ${lastY} ${lastX + 20} ${y} ${lastX + 54} ${y}H${x}`;
  });
  const head = `M${endX} ${endY}${isVertical ? "l-3.5 -5h7z" : "l-6 -3.5v7z"}`;
  const label = isVertical
    ? { x: endX + 9, y: endY - 7.5, "text-anchor": "start" }
    : { x: endX - 12, y: endY - 5, "text-anchor": "end" };
  return svg(
    "g",
    { class: `edge ${grouping} ${from === selected || to === selected ? "selected" : ""}` },
    svg("path", { d: segments.join("") }),
    svg("path", { class: "head", d: head }),
    !(isVertical && grouping === "local") && svg("text", label, grouping),
  );
}

/** @param {Component} component @param {number} seconds @param {boolean} isLast no bolt reads it */
function drawFigures(component, seconds, isLast) {
  const { In, Out, Latency, Capacity, State } = measures(component, seconds);
  const capacity = Math.min(1, Number(component.capacity));
  const flow = isLast && In !== NONE ? In : Out;
  /** @param {number} x @param {string} text */
  const figure = (x, text) => svg("text", { class: "figure", x, y: 33, "text-anchor": "end" }, text !== NONE && text);
  return [
    svg("text", { class: "description", x: 10, y: 17 }, shorten(component.description)),
    svg("text", { class: "figure flow", x: 10, y: 33 }, flow),
    figure(122, Latency),
    figure(172, Capacity),
    figure(NODE.width - 10, State),
    svg("rect", {
      class: capacity >= SATURATED ? "load saturated" : "load",
      x: 4,
      y: NODE.height - 3,
      width: capacity < VISIBLE_LOAD ? 0 : (NODE.width - 8) * capacity,
      height: 2,
    }),
  ];
}

/** @param {Component | undefined} component @param {number} seconds */
function details(component, seconds) {
  if (!component) {
    return [
      html(
        "p",
        { class: "muted" },
        "Each box shows rows out a second (rows in, if it is last), time per row, capacity used and state size.",
      ),
    ];
  }
  const known = Object.entries(measures(component, seconds)).filter(([, value]) => value !== NONE);
  return [html("p", {}, html("strong", {}, component.id), html("code", {}, component.description)), facts(known)];
}

/** @param {string} name */
export function graph(name) {
  const [viewport, footer] = [html("div", { class: "viewport" }), html("div", { class: "details" })];
  const tally = html("span", { class: "muted" });
  /** @type {string | null} */
  let selected = null;
  let showsAll = false;
  let redraw = () => {};

  /** @param {{ component: Component, isLast: boolean, x: number, y: number }} node @param {number} seconds */
  const drawNode = ({ component, isLast, x, y }, seconds) => {
    const { id, componentType, description, lastError } = component;
    const onfocus = () => {
      selected = id;
      redraw();
    };
    const style = `node ${componentType} ${id === selected ? "selected" : ""} ${lastError ? "troubled" : ""}`;
    return svg(
      "g",
      { class: style, transform: `translate(${x} ${y})`, tabindex: 0, role: "group", onfocus },
      svg("title", {}, `${componentType} ${id}: ${description}`),
      svg("rect", { ...NODE, rx: 6 }),
      // An inner svg clips text in a script that is wider than `shorten` expects.
      svg("svg", NODE, ...drawFigures(component, seconds, isLast)),
    );
  };

  /** @param {TopologyPage} page */
  const draw = (page) => {
    const components = componentsOf(page);
    patch(tally, `${plural(page.spouts.length, "spout")}, ${plural(page.bolts.length, "bolt")}`);
    footer.hidden = components.length === 0;
    if (components.length === 0) {
      const link = html("a", { href: topologyLink(name, "console") }, "the console");
      return patch(viewport, empty("No spouts or bolts yet", "Define a table or a view in ", link, "."));
    }
    const { frames, nodes, edges, ...size } = layOut(components);
    const [width, height] = [size.width + 2 * MARGIN, size.height + 2 * MARGIN];
    const fitted = Math.min(1, (viewport.clientWidth - 1) / width);
    const scale = showsAll ? Math.min(fitted, (0.7 * innerHeight) / height) : Math.max(fitted, READABLE_SCALE);
    const drawing = svg(
      "svg",
      { width: width * scale, height: height * scale, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` },
      ...frames.flatMap(({ owner, x, y, width, height }) => [
        svg("rect", { class: "frame", x, y, width, height, rx: 10 }),
        svg("text", { class: "owner", x: x + PADDING + 2, y: y + 19 }, shorten(owner)),
      ]),
      ...edges.map((edge) => drawEdge(edge, selected)),
      ...nodes.map((node) => drawNode(node, page.elapsedSeconds)),
    );
    patch(viewport, drawing);
    const chosen = components.find(({ id }) => id === selected);
    patch(footer, ...details(chosen, page.elapsedSeconds));
  };

  const zoom = choice(
    "Zoom",
    [
      ["Readable", false],
      ["Whole", true],
    ],
    (chosen) => {
      showsAll = chosen;
      redraw();
    },
  );
  const toolbar = html("div", { class: "toolbar" }, html("h2", {}, "Graph"), tally, zoom);
  return {
    element: html("section", {}, toolbar, html("div", { class: "graph panel" }, viewport, footer)),
    /** @param {TopologyPage} page */
    update(page) {
      redraw = () => draw(page);
      redraw();
    },
  };
}
