// Keeps what is shown current.

import { messageOf } from "./api.js";
import { html, patch } from "./dom.js";
import { notice } from "./widgets.js";

const REFRESH_MS = 1000;
/** A query rests for this many times as long as it took, so that watching a heavy one does not load the server. */
const REST_FACTOR = 4;

/**
 * Calls `refresh` now and then every second, while the page is visible and until `signal` aborts.
 * @param {AbortSignal} signal @param {() => Promise<void>} refresh
 * @returns {Element} says why the last refresh failed
 */
export function poll(signal, refresh) {
  const problem = html("div", { role: "status" });
  const tick = async () => {
    if (signal.aborted) return;
    try {
      if (!document.hidden) await refresh();
      patch(problem);
    } catch (error) {
      patch(problem, notice("warn", "Not up to date", messageOf(error)));
    }
    setTimeout(tick, REFRESH_MS);
  };
  void tick();
  return problem;
}

/** @typedef {(signal: AbortSignal) => Promise<boolean>} Query Shows its answer, and says if it is safe to repeat. */

/** Runs one query at a time, and runs it again once the topology has committed. */
export class LiveQuery {
  #current = new AbortController();
  /** @type {Query | null} */
  #repeatable = null;
  #restsUntil = 0;
  #txid = -1;
  #askedAtTxid = -1;
  #onError;

  /** @param {AbortSignal} signal @param {(message: string) => void} onError */
  constructor(signal, onError) {
    this.#onError = onError;
    signal.addEventListener("abort", () => this.stop());
  }

  stop() {
    this.#current.abort();
    this.#repeatable = null;
  }

  /** @param {Query} query */
  async start(query, isRepeat = false) {
    this.stop();
    this.#current = new AbortController();
    this.#askedAtTxid = this.#txid;
    const [{ signal }, began] = [this.#current, performance.now()];
    const mayRepeat = await query(signal).catch((error) => {
      if (!signal.aborted) this.#onError(messageOf(error));
      return isRepeat;
    });
    if (signal.aborted || !mayRepeat) return;
    this.#repeatable = query;
    this.#restsUntil = performance.now() + REST_FACTOR * (performance.now() - began);
  }

  /** @param {number} txid the topology's latest */
  advance(txid) {
    this.#txid = txid;
    const isDue = txid !== this.#askedAtTxid && performance.now() >= this.#restsUntil;
    if (this.#repeatable && isDue) void this.start(this.#repeatable, true);
  }
}
