// Follows a view's changes. EventSource can send no token, so the events are read from a fetch.

import { parseExactly, ROWS_MAX, request } from "./api.js";

/** @param {Response} response */
async function* events(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const blocks = (pending + piece.value).split("\n\n");
    pending = blocks.pop() ?? "";
    for (const block of blocks) {
      const [kind, data] = [/^event: ?([^\n]*)/m, /^data: ?([^\n]*)/m].map((field) => block.match(field)?.[1]);
      if (data) yield { kind, data: parseExactly(data) };
    }
  }
}

/**
 * Gives `show` the latest changes, newest first, at most once a frame. It ends only by throwing.
 * @param {string} topology @param {string} view @param {string | undefined} after
 * @param {AbortSignal} signal @param {(result: Result) => void} show
 * @returns {Promise<never>}
 */
export async function followChanges(topology, view, after, signal, show) {
  const query = { topology, ...(after && { after }) };
  const response = await request(`subscribe/${encodeURIComponent(view)}`, { query, signal });
  /** @type {{ txid: unknown, diff: unknown, row: object }[]} */
  let latest = [];
  let frame = 0;
  const draw = () => {
    frame = 0;
    const columns = ["txid", "diff", ...Object.keys(latest[0]?.row ?? {})].map((name) => ({ name }));
    const rows = latest.slice(0, ROWS_MAX).map(({ txid, diff, row }) => [txid, diff, ...Object.values(row)]);
    if (!signal.aborted) show({ columns, rows, truncated: latest.length > ROWS_MAX });
  };
  draw();
  try {
    for await (const { kind, data } of events(response)) {
      if (kind === "lagged") throw new Error("The changes come faster than this page can read them.");
      if (kind === "error") throw new Error(data.errorMessage);
      const changes = data.rows.map((/** @type {object} */ change) => ({ txid: data.txid, ...change }));
      latest = [...changes, ...latest].slice(0, ROWS_MAX + 1);
      frame ||= requestAnimationFrame(draw);
    }
  } finally {
    cancelAnimationFrame(frame);
  }
  throw new Error("The server ended the subscription.");
}
