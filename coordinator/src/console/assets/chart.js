// A small area chart of the coordinator's samples.

import { h, svg } from "./dom.js";
import { now } from "./format.js";

const POINTS = 60;
const HEIGHT = 100;

/**
 * @typedef {object} Series
 * @property {string} title
 * @property {Tone} tone
 * @property {(samples: Api.Sample[]) => number} value Of the samples that make one point.
 * @property {(value: number) => string} format
 */

/** @param {number} minutes */
export function span(minutes) {
  return minutes < 60 ? `${minutes} min` : `${minutes / 60} h`;
}

/**
 * The least round number that is not below `value`.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) || 10);
}

/**
 * Groups samples by clock time, so that the line moves along without changing its shape.
 * @param {Api.Sample[]} samples
 * @param {number} minutes
 */
function grouped(samples, minutes) {
  const width = (minutes * 60000) / POINTS;
  const newest = samples.length ? Date.parse(samples[samples.length - 1].at) : now();
  const last = Math.floor(newest / width);
  /** @type {Api.Sample[][]} */
  const groups = Array.from({ length: POINTS + 1 }, () => []);
  for (const sample of samples) {
    const place = POINTS + Math.floor(Date.parse(sample.at) / width) - last;
    if (place >= 0 && place <= POINTS) groups[place].push(sample);
  }
  return groups;
}

/**
 * @param {Series} series
 * @param {Api.Sample[]} samples
 * @param {number} minutes
 */
export function chart({ title, tone, value, format }, samples, minutes) {
  const points = grouped(samples, minutes)
    .flatMap((group, x) => (group.length ? [{ x, value: value(group), at: group[0].at }] : []));
  const peak = Math.max(0, ...points.map((point) => point.value));
  const top = ceiling(peak);
  const latest = format(samples.length ? value(samples.slice(minutes > 15 ? -1 : -3)) : 0);
  const line = points.map(({ x, value }) => `${x},${(HEIGHT * (1 - value / top)).toFixed(1)}`).join(" ");
  const plot = svg("svg", {
    viewBox: `0 0 ${POINTS} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title}: now ${latest}, at most ${format(peak)}`,
  },
  svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${POINTS}`).join("") }),
  points.length > 0 && [
    svg("polygon", { class: "area", points: `${points[0].x},${HEIGHT} ${line} ${POINTS},${HEIGHT}` }),
    // A single point is drawn only as a line to itself.
    svg("polyline", { class: "line", points: points.length > 1 ? line : `${line} ${line}` }),
  ],
  points.map((point) => svg("rect", { x: point.x - 0.5, width: 1, height: HEIGHT },
    svg("title", {}, `${format(point.value)} at ${new Date(point.at).toLocaleTimeString()}`))));

  return h(`figure.chart.${tone}`, {},
    h("figcaption", {}, h("span", {}, title), h("strong", {}, latest)),
    h("div.axis", {}, format(top)),
    plot,
    h("div.axis", {}, h("span", {}, `${span(minutes)} ago`), h("span", {}, "now")));
}
