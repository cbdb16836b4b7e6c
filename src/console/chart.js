// Throughput and lag over the last minutes.

import { h, svg } from "./dom.js";
import { HISTORY_MS, rate, samplesOf } from "./monitor.js";
import { count, duration, muted } from "./parts.js";

const [WIDTH, HEIGHT] = [600, 100];
const SHORTEST_SPAN_MS = 30_000;

/** The next of 1, 2, 5, 10, 20 and so on. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {string} title @param {Sample[]} samples @param {number[]} values
 * @param {number} least The lowest top of the scale. @param {(value: number) => string} format
 */
function chart(title, samples, values, least, format) {
  const now = samples.at(-1)?.time ?? 0;
  const span = Math.min(HISTORY_MS, Math.max(SHORTEST_SPAN_MS, now - (samples[0]?.time ?? 0)));
  const top = roundUp(Math.max(least, ...values));
  const xs = samples.map(({ time }) => Math.round(WIDTH * (1 - (now - time) / span)));
  const points = values.map((value, index) => `${xs[index]},${(HEIGHT * (1 - value / top)).toFixed(1)}`).join(" ");
  const latest = format(values.at(-1) ?? 0);
  return h(
    "section",
    { class: `card chart ${title.toLowerCase()}` },
    h("h2", {}, title, h("strong", {}, latest)),
    muted(format(top)),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}, now ${latest}` },
      svg("path", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
      svg("polygon", { points: `${xs[0] ?? WIDTH},${HEIGHT} ${points} ${WIDTH},${HEIGHT}` }),
      svg("polyline", { points }),
    ),
    muted(h("span", {}, `${duration(span).replace(".0", "")} ago`), h("span", {}, "now")),
  );
}

/** @param {string} connector Empty for the whole cluster. */
export function charts(connector) {
  const samples = samplesOf(connector);
  // The first sample has nothing to be compared with.
  const rates = samples.map((_, index) => rate(samples, index)).slice(1);
  return h(
    "div",
    { class: "pair" },
    chart("Throughput", samples.slice(1), rates, 10, (value) => `${count(value)} rows/s`),
    chart("Lag", samples, samples.map(({ lag }) => lag), 1000, duration),
  );
}
