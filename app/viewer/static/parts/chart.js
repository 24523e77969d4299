// uPlot in simlog's style, and a small chart with a legend.
import { h, onResize, swatch } from "./dom.js";
import { colour } from "./theme.js";
import { format } from "./units.js";

/** Tick labels of at most seven characters. Long numbers that differ only in their last digits show those. */
function shortLabels(ticks) {
  const full = ticks.map((tick) => format(tick, 12));
  if (full.every((text) => text.length <= 7)) return full;
  const rounded = ticks.map((tick) => Number(tick.toPrecision(3)).toExponential().replace(/e\+0$|\+/, ""));
  if (new Set(rounded).size === ticks.length) return rounded;
  const step = Math.abs(ticks[1] - ticks[0]);
  const decimals = Math.max(0, Math.ceil(-Math.log10(step))) + (/^2\.5/.test(step.toExponential(1)) && step < 10 ? 1 : 0);
  const zeros = Math.max(0, Math.floor(Math.log10(step)) - 1);
  return ticks.map((tick) => (zeros > 2 ? `…${(tick / 10 ** zeros).toFixed().slice(-3)}e${zeros}` : `…${tick.toFixed(decimals).slice(-5)}`));
}

export function axis(overrides) {
  const [stroke, grid] = [colour("muted"), { stroke: colour("grid"), width: 1 }];
  return { stroke, grid, values: (_, ticks) => shortLabels(ticks), ticks: { show: false }, font: "11px system-ui, sans-serif", gap: 4, ...overrides };
}

export const line = ({ colour: stroke, dash, width = 1.4 }) => ({ stroke, dash, width, pxAlign: 0, points: { show: false } });

/** uPlot's data for lines that each have their own x values. Null breaks a line. */
export function joined(lines) {
  const tables = lines.map(({ x, y }) => [x, y]);
  return tables.length === 1 ? tables[0] : uPlot.join(tables);
}

/** A plot that fills `box` until `signal` aborts. */
export function fittedPlot(box, options, data, signal) {
  const size = () => ({ width: box.clientWidth || 300, height: box.clientHeight || 100 });
  const plot = new uPlot({ legend: { show: false }, ...options, ...size() }, data, box);
  onResize(box, () => plot.setSize(size()), signal);
  signal.addEventListener("abort", () => plot.destroy());
  return plot;
}

/** `lines` are {label, colour, dash, x, y}. The legend shows the values under the pointer. */
export function chart(lines, { xUnit = "", log = false, integerX = false }, signal) {
  const box = h("div.plot");
  const outputs = lines.map(() => h("output.mono"));
  const updateLegend = (plot) =>
    lines.forEach(({ y }, n) => {
      const { idx } = plot.cursor;
      outputs[n].value = format(idx == null ? y.at(-1) : plot.data[n + 1][idx], 3);
    });
  const values = (_, ticks) => ticks.map((tick) => `${format(tick)}${xUnit}`);
  const incrs = integerX ? [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 5e3, 2e4, 1e5] : undefined;
  const positive = log && lines.every(({ y }) => y.some(Boolean) && y.every((v) => v == null || v > 0));
  const options = {
    scales: { x: { time: false }, y: positive ? { distr: 3, range: (_, low, high) => [low / 1.15, high * 1.15] } : {} },
    axes: [axis({ size: 24, space: integerX ? 32 : 56, values, ...(incrs && { incrs }) }), axis({ size: 44, space: 26, ...(positive && { splits: logTicks, filter: (_, ticks) => ticks }) })],
    series: [{}, ...lines.map((series) => ({ ...line(series), points: { show: series.x.length < 2 } }))],
    padding: [6, 12, 0, 0],
    cursor: { y: false },
    hooks: { setCursor: [updateLegend], ready: [updateLegend] },
  };
  fittedPlot(box, options, joined(lines), signal);
  const legend = lines.map((series, n) => h("span.row", {}, swatch(series.colour), series.label, outputs[n]));
  return h("div.chart", {}, box, h("div.wrap", {}, legend));
}

function logTicks(_, __, low, high) {
  const decades = Math.log10(high / low);
  const steps = decades > 2.5 ? [1] : decades > 0.9 ? [1, 2, 5] : decades > 0.5 ? [1, 1.5, 2, 3, 5, 7] : [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) {
    ticks.push(...steps.map((step) => step * 10 ** power).filter((tick) => tick >= low && tick <= high));
  }
  return ticks.length > 1 ? ticks : [low * 1.15, high / 1.15].map((tick) => Number(tick.toPrecision(3)));
}
