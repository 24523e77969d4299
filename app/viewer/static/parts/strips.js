// Plots stacked on one axis, with one cursor.
import { axis, fitted, joined, line } from "./chart.js";
import { h } from "./dom.js";
import { colour } from "./theme.js";
import { format } from "./units.js";

/**
 * `specs` are {title, unit, onremove, lines: [{run, name, label, colour, factor}]}, where `run` is
 * a place in the list of runs. `on` has hover, pin, zoom, scale, select and reset.
 */
export function strips(specs, xUnit, on, life) {
  let range = [0, 1];
  let bands = [];
  let at = null;
  let shift = false;
  const element = h("div.strips");
  const all = specs.map((spec, n) => strip(spec, n === specs.length - 1));

  function paintBands(plot, spec) {
    const { ctx, bbox } = plot;
    ctx.save();
    for (const { kind, spans, channel } of bands) {
      if (channel && !spec.lines.some(({ name }) => name === channel)) continue;
      const shade = new Path2D(); // As one path, so that overlapping stretches are no darker.
      ctx.fillStyle = colour(kind);
      ctx.globalAlpha = 0.9;
      for (const span of spans) {
        const [from, to] = span.map((x) => plot.valToPos(x, "x", true));
        if (to < bbox.left || from > bbox.left + bbox.width) continue;
        const left = Math.max(from, bbox.left);
        const width = Math.max(Math.min(to, bbox.left + bbox.width) - left, 2 * devicePixelRatio);
        shade.rect(left, bbox.top, width, bbox.height);
        ctx.fillRect(left, bbox.top, width, 2 * devicePixelRatio);
      }
      ctx.globalAlpha = 0.16;
      ctx.fill(shade);
    }
    ctx.restore();
  }

  function selected(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, width: 0, top: 0, height: 0 }, false);
    if (width > 3) (shift ? on.select : on.zoom)(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }

  function strip(spec, last) {
    const box = h("div.plot");
    const cursor = h("div.cursor", { hidden: true });
    const note = h("span.muted.clip");
    const outputs = spec.lines.map((one) => h("output", { style: { color: one.colour } }));
    const remove = spec.onremove && h("button.bare", { "aria-label": `Remove ${spec.title}`, onclick: spec.onremove }, "✕");
    const head = [h("b.clip", {}, spec.title), h("span.muted", {}, spec.unit), outputs, note, h("span.grow"), remove];
    element.append(h("div.strip", { "data-name": spec.title }, h("div.row", {}, head), box));
    const place = (plot) => {
      cursor.hidden = at == null;
      if (at != null) cursor.style.left = `${Math.min(plot.valToPos(at, "x"), plot.over.clientWidth - 1)}px`;
    };
    const values = (_, ticks) => ticks.map((tick) => (last ? `${format(tick, 9)} ${xUnit}` : ""));
    const options = {
      padding: [5, 22, last ? 0 : 6, 0],
      scales: { x: { time: false, range: () => range }, y: { range: paddedRange } },
      axes: [axis({ size: last ? 26 : 0, space: 90, values }), axis({ size: 54, space: 22 })],
      series: [{}, ...spec.lines.map(line)],
      cursor: { x: false, y: false, points: { show: false }, drag: { setScale: false }, bind: { dblclick: () => null } },
      hooks: { drawAxes: [(plot) => paintBands(plot, spec)], draw: [place], setSelect: [selected] },
    };
    const plot = fitted(box, options, [[], ...spec.lines.map(() => [])], life);
    const { over } = plot;
    const x = (event) => plot.posToVal(event.clientX - over.getBoundingClientRect().left, "x");
    let pressed = 0;
    over.append(cursor);
    over.onpointerdown = (event) => ([pressed, shift] = [event.clientX, event.shiftKey]);
    over.onpointerup = (event) => Math.abs(event.clientX - pressed) <= 3 && on.pin(x(event));
    over.onpointermove = (event) => on.hover(x(event));
    over.onpointerleave = () => on.hover(null);
    over.ondblclick = on.reset;
    over.onwheel = (event) => {
      if (element.scrollHeight > element.clientHeight + 1 && !event.ctrlKey) return;
      event.preventDefault();
      on.scale(Math.exp(Math.max(-120, Math.min(120, event.deltaY)) / 400), x(event));
    };
    return { spec, plot, outputs, note, place };
  }

  return {
    element,
    /** Moves the axis at once, with the points that are there. */
    setRange(start, end) {
      range = [start, Math.max(end, start + 1e-6)];
      for (const { plot } of all) plot.setScale("x", { min: range[0], max: range[1] });
    },
    /** `answers` has each run's lines. `shaded` are {kind, spans, channel}. */
    setLines(answers, shaded) {
      bands = shaded;
      for (const { spec, plot, note } of all) {
        const found = spec.lines.map(({ run, name }) => answers[run]?.lines[name]);
        const scaled = found.map((one, n) => scale(one, spec.lines[n].factor));
        note.textContent = found.some(Boolean) ? "" : (answers[0]?.problems[spec.lines[0].name] ?? "no values");
        found.forEach((one, n) => (plot.series[n + 1].paths = one?.held ? STEPS : STRAIGHT));
        plot.setData(joined(scaled));
      }
    },
    setCursor(place) {
      at = place;
      for (const one of all) one.place(one.plot);
    },
    /** `moments` has each run's values at the cursor. */
    setValues(moments) {
      for (const { spec, outputs } of all) {
        spec.lines.forEach(({ run, name, label, factor }, n) => {
          const value = moments[run]?.values[name];
          const text = format(value == null ? null : value * factor, Math.abs(value) >= 1000 ? 7 : 4);
          outputs[n].value = moments.length ? `${label ?? ""} ${text}`.trim() : (label ?? "");
        });
      }
    },
  };
}

const STEPS = uPlot.paths.stepped({ align: 1 });
const STRAIGHT = uPlot.paths.linear();

function paddedRange(_, low, high) {
  if (low == null) return [0, 1];
  const pad = (high - low) * 0.07 > Math.abs(high) * 1e-12 ? (high - low) * 0.07 : Math.abs(high) * 0.1 || 1;
  return [low - pad, high + pad];
}

/** uPlot keeps one value for each x, so points that share one are set a hair apart. */
function scale(one, factor) {
  if (!one) return { x: [], y: [] };
  let before = -Infinity;
  const x = one.x.map((own) => (before = own > before ? own : before + Math.max(Math.abs(before) * 1e-14, 1e-12)));
  return { x, y: one.y.map((value) => (value == null ? null : value * factor)) };
}
