// Lines drawn by uPlot, under a layer that takes the pointer. A plot lasts, and only its data changes.
import { useLayoutEffect, useMemo, useRef, useState } from "../preact/hooks.mjs";
import { FONT, textWidth } from "./axes.js";
import { h, useLatest, useSize } from "./dom.js";
import { colour, isDark } from "./theme.js";

const CLICK_PX = 3; // A longer movement is a drag.
const PADDING = { top: 7, right: 14, bottom: 7 };
const LABEL_GAP_PX = 12;
const PATHS = { steps: uPlot.paths.stepped({ align: 1 }), straight: uPlot.paths.linear() };

/** The room that these ticks' labels need, left of a plot. */
export const gutterFor = (yTicks) => Math.max(40, textWidth(yTicks.map(([, label]) => label)) + LABEL_GAP_PX);
const share = (value, [low, high]) => `${(100 * (value - low)) / (high - low)}%`;

/** uPlot keeps one value for each x, so points that share one are moved apart by a rounding error. */
function increasing(x) {
  let previous = -Infinity;
  return x.map((value) => (previous = value > previous ? value : previous + Math.max(Math.abs(previous) * 1e-14, 1e-12)));
}

function paintShading({ ctx, bbox, valToPos }, shading) {
  ctx.save();
  for (const { tint, spans } of shading) {
    const shade = new Path2D(); // As one path, so that overlapping stretches are no darker.
    ctx.fillStyle = colour(tint);
    ctx.globalAlpha = 0.9;
    for (const span of spans) {
      const [from, to] = span.map((x) => valToPos(x, "x", true));
      if (to < bbox.left || from > bbox.left + bbox.width) continue;
      const left = Math.max(from, bbox.left);
      const width = Math.max(Math.min(to, bbox.left + bbox.width) - left, 2 * devicePixelRatio);
      shade.rect(left, bbox.top, width, bbox.height);
      ctx.fillRect(left, bbox.top, width, 2 * devicePixelRatio);
    }
    ctx.globalAlpha = 0.13;
    ctx.fill(shade);
  }
  ctx.restore();
}

function options(latest) {
  const { lines, log } = latest.current;
  const axis = (name, size) => ({
    font: FONT,
    gap: 6,
    size,
    stroke: () => colour("muted"),
    grid: { stroke: () => colour("grid"), width: 1 },
    ticks: { show: false },
    splits: () => latest.current[name].map(([value]) => value),
    filter: (_, values) => values,
    values: () => latest.current[name].map(([, label]) => (name === "yTicks" ? label : "")),
  });
  const series = ({ tint, dash, held, edge, wide, x }) => ({
    stroke: () => (edge ? "transparent" : colour(tint)),
    dash,
    width: wide ? 2.8 : 1.4,
    pxAlign: 0,
    paths: held ? PATHS.steps : PATHS.straight,
    points: { show: x.length === 1, fill: () => colour(tint) },
  });
  const band = ({ edge, tint }, n) => (edge === "high" ? [{ series: [n + 1, n + 2], fill: () => `${colour(tint)}38` }] : []);
  const given = { auto: false, range: (_, low, high) => [low, high] };
  return {
    width: 300,
    height: 100,
    padding: [PADDING.top, PADDING.right, PADDING.bottom, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { time: false, ...given }, y: { distr: log ? 3 : 1, ...given } },
    axes: [axis("xTicks", 0), axis("yTicks", () => latest.current.gutter)],
    series: [{}, ...lines.map(series)],
    bands: lines.flatMap(band),
    hooks: { drawAxes: [(plot) => paintShading(plot, latest.current.shading ?? [])] },
  };
}

/**
 * `lines` are {x, y, tint, dash, held, edge, wide}, and null breaks one. A line whose edge is "high" bounds a
 * band with the next. `shading` are {tint, spans}. `on` may have hover, pin, zoom, select, wheel and reset.
 */
export function Plot(properties) {
  const { lines, log, xRange, yRange, xTicks, gutter, shading, cursor, on } = properties;
  const latest = useLatest(properties);
  const [box, size] = useSize();
  const plot = useRef();
  const data = useMemo(() => uPlot.join([[[]], ...lines.map(({ x, y }) => [increasing(x), y])]), [lines]);
  const kinds = JSON.stringify([log, lines.map(({ tint, dash, held, edge, wide, x }) => [tint, dash, held, edge, wide, x.length === 1])]);
  useLayoutEffect(() => {
    const made = (plot.current = new uPlot(options(latest), data, box.current.firstChild));
    return () => made.destroy();
  }, [kinds]);
  useLayoutEffect(() => {
    const { current } = plot;
    if (!size.width) return;
    current.batch(() => {
      current.setSize(size);
      current.setData(data, false);
      current.setScale("x", { min: xRange[0], max: xRange[1] });
      current.setScale("y", { min: yRange[0], max: yRange[1] });
      current.redraw(false, true);
    });
  }, [kinds, data, size, ...xRange, ...yRange, xTicks.length, gutter, JSON.stringify(shading), isDark()]);
  return h("div.plot", { ref: box }, h("div"), h(PointerLayer, { range: xRange, gutter, cursor, on }));
}

function PointerLayer({ range, gutter, cursor, on }) {
  const [dragged, setDragged] = useState(null);
  const press = useRef(null);
  const wasDrag = useRef(false);
  const at = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    return range[0] + Math.min(1, Math.max(0, (clientX - left) / width)) * (range[1] - range[0]);
  };
  const span = (event) =>
    press.current && Math.abs(event.clientX - press.current.clientX) > CLICK_PX ? [press.current.at, at(event)].sort((a, b) => a - b) : null;
  const release = () => ((press.current = null), setDragged(null));
  const events = {
    onpointerdown(event) {
      if (event.button) return;
      press.current = { clientX: event.clientX, at: at(event), shift: event.shiftKey };
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    onpointermove: (event) => (setDragged(span(event)), on.hover(at(event))),
    onpointerup(event) {
      wasDrag.current = Boolean(span(event));
      if (span(event)) ((press.current.shift && on.select) || on.zoom)(...span(event));
      release();
    },
    onclick: (event) => void (wasDrag.current || on.pin?.(at(event))),
    onpointercancel: release,
    onpointerleave: () => on.hover(null),
    ondblclick: () => on.reset(),
    onwheel: (event) => on.wheel?.(event, at(event)),
  };
  const style = { inset: `${PADDING.top}px ${PADDING.right}px ${PADDING.bottom}px ${gutter}px` };
  return h(
    "div.over",
    { style, ...events },
    cursor >= range[0] && cursor <= range[1] && cursor != null && h("div.cursor", { style: { left: `min(${share(cursor, range)}, 100% - 1px)` } }),
    dragged && h("div.dragged", { style: { left: share(dragged[0], range), right: share(dragged[1], [range[1], range[0]]) } }),
  );
}

/** The labels below a plot of this `width`. One that would be cut off is moved in. */
export function xAxis(xTicks, range, unit, gutter, width) {
  const room = width - gutter - PADDING.right;
  const label = ([value, digits]) => {
    const text = `${digits} ${unit}`.trim();
    const half = textWidth([text]) / 2 + 2;
    const centre = (room * (value - range[0])) / (range[1] - range[0]);
    return h("span", { style: { left: `${Math.max(half - gutter, Math.min(centre, room + PADDING.right - half))}px` } }, text);
  };
  return h("div.axis", {}, h("div", { style: { margin: `0 ${PADDING.right}px 0 ${gutter}px` } }, xTicks.map(label)));
}
