// Numbers and times, as people read them.

export const NONE = "–";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value */
export function count(value) {
  return value < 10 ? String(Math.round(value * 10) / 10) : compact.format(value);
}

/** @param {number} value */
export function exact(value) {
  return value.toLocaleString("en");
}

/** @param {number} amount @param {string} noun */
export function plural(amount, noun) {
  return `${exact(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return `${count(perSecond)}/s`;
}

/** @param {number} value @param {string[]} units each a thousand times the one before */
function scaled(value, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(value / 0.9995) / 3)));
  return `${threeDigits.format(value / 1000 ** power)} ${units[power]}`;
}

/** @param {number} value */
export function bytes(value) {
  return scaled(value, ["B", "kB", "MB", "GB", "TB"]);
}

/** @param {number} ms */
export function latency(ms) {
  return ms === 0 ? "0" : scaled(ms * 1e6, ["ns", "µs", "ms", "s"]);
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(share * 100)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days) return `${exact(days)}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return `${minutes ? `${minutes}m ` : ""}${Math.floor(seconds % 60)}s`;
}

/** In UTC, as all of Tine's times are. @param {number} ms */
export function timestamp(ms) {
  return new Date(ms).toJSON()?.slice(0, -5).replace("T", " ") ?? "the end of time";
}

/** @param {number} ms */
export function clock(ms) {
  return timestamp(ms).slice(-8);
}

/** @param {Gauges} gauges */
export function lag({ lagBytes, lagRecords }) {
  const parts = [lagRecords !== null && `${count(lagRecords)} records`, lagBytes !== null && bytes(lagBytes)];
  return parts.filter(Boolean).join(", ") || NONE;
}
