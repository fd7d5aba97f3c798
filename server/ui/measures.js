// What is shown of a spout or bolt, in the graph and in the table.

import { bytes, lag, latency, NONE, percent, rate, timestamp } from "./format.js";

/** @param {TopologyPage} page */
export function componentsOf(page) {
  return [...page.spouts, ...page.bolts];
}

/** @param {Component} component @param {number} seconds the time that its counts cover */
export function measures(component, seconds) {
  /** @param {number} amount */
  const perSecond = (amount) => rate(seconds > 0 ? amount / seconds : 0);
  const msPerRow = Number(component.executeLatency);
  return {
    In: component.componentType === "spout" ? NONE : perSecond(component.executed),
    Out: perSecond(component.emitted),
    Rejects: perSecond(component.failed),
    Latency: msPerRow > 0 ? latency(msPerRow) : NONE,
    Capacity: percent(Number(component.capacity)),
    State: component.stateBytes > 0 ? bytes(component.stateBytes) : NONE,
    Lag: lag(component),
    Watermark: component.watermarkMs === null ? NONE : timestamp(component.watermarkMs),
  };
}
