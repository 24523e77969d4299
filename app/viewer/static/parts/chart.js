// A small chart with a legend, which shows the values under the pointer. Its zoom outlasts new data.
import { useState } from "../preact/hooks.mjs";
import { logTicks, padded, scaleTicks, ticks } from "./axes.js";
import { h, swatch, useSize } from "./dom.js";
import { Plot, gutterFor, xAxis } from "./plot.js";
import { extent, format } from "./units.js";

/** The value of the point nearest to `at`, or of the last. There is none beyond the line's ends. */
function valueAt({ x, y }, at, reach) {
  if (at == null) return y.at(-1);
  if (at < x[0] - reach || at > x.at(-1) + reach) return null;
  return y[x.reduce((best, value, n) => (Math.abs(value - at) < Math.abs(x[best] - at) ? n : best), 0)];
}

/** `lines` are {label, tint, dash, x, y}. */
export function Chart({ lines, xUnit = "", log = false, integerX = false }) {
  const [box, { width }] = useSize();
  const [zoom, setZoom] = useState(null);
  const [cursor, hover] = useState(null);
  const [first, last] = extent(lines.flatMap(({ x }) => x));
  const xRange = zoom ?? (first < last ? [first, last] : padded([first, last]));
  const inView = ({ x, y }) => y.filter((_, n) => (x[n + 1] ?? x[n]) >= xRange[0] && (x[n - 1] ?? x[n]) <= xRange[1]);
  const [low, high] = extent(lines.flatMap(inView));
  const positive = log && low <= high && lines.every(({ y }) => y.every((value) => value == null || value > 0));
  const yRange = positive ? [low / 1.15, high * 1.15] : padded([low, high]);
  const yTicks = positive ? logTicks(yRange) : scaleTicks(yRange, 5);
  const [xTicks, gutter] = [ticks(xRange, width / 70, integerX ? 1 : 0), gutterFor(yTicks)];
  const on = { hover, zoom: (...span) => setZoom(span), reset: () => setZoom(null) };
  const entry = (line) =>
    h("span.row", {}, swatch(line.tint), line.label, h("output.mono", {}, format(valueAt(line, cursor, (xRange[1] - xRange[0]) / 50), 3)));
  return h(
    "div.chart",
    { ref: box },
    h(Plot, { lines, log: positive, xRange, yRange, xTicks, yTicks, gutter, cursor, on }),
    xAxis(xTicks, xRange, xUnit, gutter, width),
    h("div.legend", {}, lines.map(entry)),
  );
}
