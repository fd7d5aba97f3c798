// Requests to the server.

/** @typedef {{ query?: Record<string, string | number> | string[][], body?: string | object, signal?: AbortSignal }} Options */

/** @type {Credentials} */
let credentials;

/** @param {Credentials} given */
export function authorize(given) {
  credentials = given;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {string} name */
export function topologyPath(name) {
  return `api/v1/topology/${encodeURIComponent(name)}`;
}

/**
 * A POST if there is a body, and otherwise a GET. Throws the server's own message.
 * @param {string} path @param {Options} options
 */
export async function request(path, { query = {}, body, signal }) {
  const headers = new Headers({ Authorization: `Bearer ${credentials.token}` });
  const isJson = typeof body === "object";
  if (isJson) headers.set("Content-Type", "application/json");
  const search = new URLSearchParams(/** @type {Record<string, string>} */ (query));
  const method = body === undefined ? "GET" : "POST";
  const sent = { method, headers, signal, body: isJson ? JSON.stringify(body) : body };
  const response = await fetch(`${path}?${search}`, sent).catch((cause) => {
    throw new Error("The server cannot be reached.", { cause });
  });
  if (response.status === 401) credentials.signOut();
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({}));
  throw new Error(failure.errorMessage ?? `The server answered ${response.status}.`);
}

/** @param {string} path @param {Options} options */
export async function fetchJson(path, options) {
  return (await request(path, options)).json();
}

/** A number as the server wrote it. */
export class Numeral {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }
}

/**
 * Parses users' data, in which a BIGINT or DECIMAL may have more digits than a JavaScript number holds.
 * @param {string} text
 */
export function parseExactly(text) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const keepDigits = (_, value, context) =>
    typeof value === "number" && context?.source && context.source !== String(value)
      ? new Numeral(context.source)
      : value;
  return JSON.parse(text, keepDigits);
}

export const ROWS_MAX = 500;

/**
 * @param {string} topology @param {string} sql @param {AbortSignal} signal @param {string[]} [params]
 * @returns {Promise<Result[]>}
 */
export async function runSql(topology, sql, signal, params) {
  const body = params ? { sql, params } : sql;
  const response = await request("sql", { query: { topology, limit: ROWS_MAX }, body, signal });
  const { results, remarks = [], errorMessage } = parseExactly(await response.text());
  // A long answer has begun by the time that it fails.
  if (errorMessage) throw new Error(errorMessage);
  return [...results, ...remarks.filter((/** @type {Result} */ remark) => remark.warning ?? remark.rejected)];
}
