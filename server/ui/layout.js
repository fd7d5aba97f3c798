// Places a topology's graph. A path of components with one owner is a stack, read downwards. Stacks stand in layers
// from left to right, and an edge that skips a layer gets a lane through it, so that it crosses no stack.

export const NODE = { width: 264, height: 42 };
export const PADDING = 8;
const [TITLE_HEIGHT, LAYER_GAP, STACK_GAP, LANE_GAP] = [28, 80, 16, 10];
const [LOCAL_STEP, LABELLED_STEP] = [8, 22];
const STACK_WIDTH = NODE.width + 2 * PADDING;

/**
 * @typedef {{ component: Component, stack: Stack, offset: number, above?: Input, beside: Input[] }} Vertex
 * @typedef {{ owner: string, vertices: Vertex[], feeders: Set<Stack>, layer: number, y: number, height: number }} Stack
 * @typedef {{ from: string, to: string, grouping: string, isVertical: boolean, points: [number, number][] }} Edge
 */

/** @param {Stack} stack @param {Set<Stack>} found */
function withAncestors(stack, found = new Set()) {
  found.add(stack);
  for (const feeder of stack.feeders) if (!found.has(feeder)) withAncestors(feeder, found);
  return found;
}

/** @param {Component[]} components */
function stackUp(components) {
  const byId = new Map(components.map((component) => [component.id, component]));
  /** @type {Map<string, Vertex>} */
  const vertices = new Map();
  /** @param {string} id @returns {Vertex} */
  const vertexOf = (id) => vertices.get(id) ?? add(/** @type {Component} */ (byId.get(id)));

  /** @param {Component} component @returns {Vertex} */
  function add(component) {
    const inputs = component.inputs.filter((input) => byId.has(input.component));
    const sources = inputs.map((input) => vertexOf(input.component));
    // It goes under one of its inputs, unless that stack feeds another of them: the layers would form a cycle.
    const chosen = sources.findIndex(
      (source, position) =>
        source.stack.owner === component.owner &&
        source.stack.vertices.at(-1) === source &&
        sources.every((other, at) => at === position || !withAncestors(other.stack).has(source.stack)),
    );
    /** @type {Stack} */
    const stack = sources[chosen]?.stack ?? {
      owner: component.owner,
      vertices: [],
      feeders: new Set(),
      layer: 0,
      y: 0,
      height: TITLE_HEIGHT + PADDING,
    };
    const above = inputs[chosen];
    const step = above ? (above.grouping === "local" ? LOCAL_STEP : LABELLED_STEP) : 0;
    const beside = inputs.filter((input) => input !== above);
    const vertex = { component, stack, offset: stack.height - PADDING + step, above, beside };
    for (const input of beside) stack.feeders.add(vertexOf(input.component).stack);
    stack.vertices.push(vertex);
    stack.height = vertex.offset + NODE.height + PADDING;
    vertices.set(component.id, vertex);
    return vertex;
  }

  return { vertices: components.map(({ id }) => vertexOf(id)), vertexOf };
}

/** @param {Stack[]} stacks */
function assignLayers(stacks) {
  for (let hasMoved = true; hasMoved; ) {
    hasMoved = false;
    for (const stack of stacks) {
      const layer = Math.max(0, ...[...stack.feeders].map((feeder) => feeder.layer + 1));
      hasMoved ||= layer !== stack.layer;
      stack.layer = layer;
    }
  }
  return Math.max(...stacks.map((stack) => stack.layer)) + 1;
}

/** @param {number} layer */
const leftOf = (layer) => layer * (STACK_WIDTH + LAYER_GAP);
/** @param {Vertex} vertex */
const cornerOf = ({ stack, offset }) => ({ x: leftOf(stack.layer) + PADDING, y: stack.y + offset });

/** @param {Component[]} components at least one */
export function layOut(components) {
  const { vertices, vertexOf } = stackUp(components);
  const stacks = [...new Set(vertices.map((vertex) => vertex.stack))];
  const layers = assignLayers(stacks);
  const links = vertices.flatMap((to) => to.beside.map((input) => ({ from: vertexOf(input.component), to, input })));

  /** The height at which a vertex's output leaves each layer that it skips. @type {Map<Vertex, number[]>} */
  const lanes = new Map(vertices.map((vertex) => [vertex, []]));
  /** @param {Vertex} vertex */
  const exitOf = (vertex) => lanes.get(vertex)?.at(-1) ?? cornerOf(vertex).y + NODE.height / 2;

  let height = 0;
  for (let layer = 0; layer < layers; layer++) {
    // Ordering by the mean height of what feeds each place keeps crossings few.
    const standing = stacks
      .filter((stack) => stack.layer === layer)
      .map((stack) => {
        const exits = links.filter(({ to }) => to.stack === stack).map(({ from }) => exitOf(from));
        return { rank: exits.reduce((sum, exit) => sum + exit / exits.length, 0), stack, through: null };
      });
    const skipping = links.filter(({ from, to }) => from.stack.layer < layer && layer < to.stack.layer);
    const passing = [...new Set(skipping.map(({ from }) => from))].map((through) => ({
      rank: exitOf(through),
      stack: null,
      through,
    }));
    let y = 0;
    for (const { stack, through } of [...passing, ...standing].sort((one, other) => one.rank - other.rank)) {
      if (stack) stack.y = y;
      else lanes.get(through)?.push(y);
      y += stack ? stack.height + STACK_GAP : LANE_GAP;
    }
    height = Math.max(height, y - LANE_GAP);
  }

  /** @type {Edge[]} */
  const edges = links.map(({ from, to, input }) => {
    const [start, end] = [cornerOf(from), cornerOf(to)];
    /** @type {[number, number][]} */
    const points = [[start.x + NODE.width, start.y + NODE.height / 2]];
    for (const [skipped, y] of (lanes.get(from) ?? []).slice(0, to.stack.layer - from.stack.layer - 1).entries()) {
      const left = leftOf(from.stack.layer + 1 + skipped);
      points.push([left, y], [left + STACK_WIDTH, y]);
    }
    points.push([end.x, end.y + (NODE.height * (to.beside.indexOf(input) + 1)) / (to.beside.length + 1)]);
    return { from: input.component, to: to.component.id, grouping: input.grouping, isVertical: false, points };
  });
  for (const vertex of vertices) {
    if (!vertex.above) continue;
    const { component: from, grouping } = vertex.above;
    const [top, { x, y }] = [cornerOf(vertexOf(from)).y + NODE.height, cornerOf(vertex)];
    /** @type {[number, number][]} */
    const points = [top, y].map((level) => [x + 20, level]);
    edges.push({ from, to: vertex.component.id, grouping, isVertical: true, points });
  }

  const read = new Set(edges.map((edge) => edge.from));
  return {
    width: leftOf(layers) - LAYER_GAP,
    height,
    frames: stacks.map((stack) => ({ ...stack, x: leftOf(stack.layer), width: STACK_WIDTH })),
    nodes: stacks.flatMap((stack) =>
      stack.vertices.map((one) => ({
        component: one.component,
        isLast: !read.has(one.component.id),
        ...cornerOf(one),
      })),
    ),
    edges,
  };
}
