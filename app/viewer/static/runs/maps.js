// The track map and the g-g diagram: two channels against each other, at one scale.
import { useLayoutEffect, useMemo } from "../preact/hooks.mjs";
import { get } from "../parts/api.js";
import { FONT } from "../parts/axes.js";
import { sleep, useLoaded } from "../parts/data.js";
import { h, heading, useLatest, useSize } from "../parts/dom.js";
import { colour, isDark, tint } from "../parts/theme.js";
import { extent, format } from "../parts/units.js";

export const MAP_NAMES = ["x", "y", "ax", "ay"];
const G = 9.80665;
const MIN_RELOAD_MS = 250;
const HIT_RADIUS_PX = 12;
const SCALE_BAR_PX = 70; // At most.
const USUAL = { share: 0.98, ratio: 2, g: 1.5 }; // A spike is beyond both this many g and that many times most points.

const points = (path) => (path ? path.x.map((x, n) => (x == null || path.y[n] == null ? null : [x, path.y[n]])) : []);

function trackMap(paths, tints, width, height) {
  const [[left, right], [bottom, top]] = ["x", "y"].map((name) => extent(paths.flatMap((one) => one?.track?.[name] ?? [])));
  const scale = Math.min((width - 16) / (right - left), (height - 30) / (top - bottom), 50);
  const project = ([x, y]) => [width / 2 + (x - (left + right) / 2) * scale, height / 2 - 7 - (y - (bottom + top) / 2) * scale];
  function paint(context) {
    const stroke = (path, name, lineWidth) => {
      Object.assign(context, { strokeStyle: colour(name), lineWidth, lineJoin: "round", lineCap: "round" });
      context.beginPath();
      points(path).forEach((point, n, all) => point && context[all[n - 1] ? "lineTo" : "moveTo"](...project(point)));
      context.stroke();
    };
    for (const one of paths) stroke(one?.track, "line", 5);
    paths.forEach((one, n) => stroke(one?.window, tints[n], 1.6));
    const power = 10 ** Math.floor(Math.log10(SCALE_BAR_PX / scale));
    const metres = power * ([5, 2, 1].find((step) => step * power * scale <= SCALE_BAR_PX) ?? 1);
    context.fillStyle = colour("muted");
    context.fillRect(0, height - 5, metres * scale, 1);
    context.fillText(`${format(metres)} m`, metres * scale + 5, height - 1);
  }
  // The window comes first, so that the lap in view wins over other laps.
  return { project, paint, pickable: [paths[0]?.window, paths[0]?.track] };
}

/** Spikes do not set the scale. They are drawn on the outer ring. */
function ggDiagram(paths, tints, width, height) {
  const sizes = paths.flatMap((one) => points(one?.gg).flatMap((point) => (point ? Math.hypot(...point) / G : []))).sort((a, b) => a - b);
  const usual = Math.max(USUAL.g, USUAL.ratio * (sizes[Math.floor(USUAL.share * (sizes.length - 1))] ?? 0));
  const peak = Math.max(sizes.findLast((size) => size <= usual) ?? 0, 0.4);
  const step = [0.25, 0.5, 1].find((size) => peak <= 3 * size) ?? Math.ceil(peak / 3);
  const rings = Math.ceil(peak / step);
  const [limit, radius] = [rings * step * G, Math.min(width - 64, height - 12) / 2];
  const project = ([ay, ax]) => {
    const scale = radius / Math.max(limit, Math.hypot(ay, ax));
    return [width / 2 - ay * scale, height / 2 - ax * scale];
  };
  function paint(context) {
    Object.assign(context, { strokeStyle: colour("line"), fillStyle: colour("muted"), lineWidth: 1 });
    context.strokeRect(width / 2, height / 2 - radius, 0, 2 * radius);
    context.strokeRect(width / 2 - radius, height / 2, 2 * radius, 0);
    for (let ring = 1; ring <= rings; ring++) {
      context.beginPath();
      context.arc(width / 2, height / 2, (radius * ring) / rings, 0, 2 * Math.PI);
      context.stroke();
    }
    context.fillText(`${format(rings * step)} g`, width / 2 + 0.74 * radius, height / 2 - 0.74 * radius);
    context.fillText("left", width / 2 - radius - 24, height / 2 + 3);
    context.fillText("right", width / 2 + radius + 4, height / 2 + 3);
    paths.forEach((one, n) => {
      for (const point of points(one?.gg).filter(Boolean)) {
        const [[x, y], beyond] = [project(point), Math.hypot(...point) > limit];
        const size = beyond ? 5 : 1.6;
        Object.assign(context, { fillStyle: beyond ? error : fills[n], globalAlpha: beyond ? 1 : 0.45 });
        context.fillRect(x - size / 2, y - size / 2, size, size);
      }
    });
  }
  const [error, ...fills] = ["error", ...tints].map(colour);
  const note = sizes.at(-1) * G > limit && `Red: beyond the ${format(rings * step)} g ring, up to ${format(sizes.at(-1), 3)} g.`;
  return { project, paint, note, pickable: [paths[0]?.gg] };
}

function Scatter({ label, layOut, names, paths, player }) {
  const [canvas, { width, height }] = useSize();
  const tints = player.traces.map((trace) => trace.tint);
  const figure = useMemo(() => layOut(paths, tints, width, height), [paths, width, height, isDark()]);
  useLayoutEffect(() => {
    if (!width) return;
    const context = Object.assign(canvas.current, { width: width * devicePixelRatio, height: height * devicePixelRatio }).getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = FONT;
    figure.paint(context);
  }, [figure]);

  function nearest({ offsetX, offsetY }) {
    for (const path of figure.pickable) {
      const distances = points(path).map((point) => (point ? Math.hypot(...figure.project(point).map((px, n) => px - [offsetX, offsetY][n])) : Infinity));
      const [least] = extent(distances);
      if (least < HIT_RADIUS_PX) return path.at[distances.indexOf(least)];
    }
    return null;
  }
  function dot(moment, n) {
    const point = names.map((name) => moment?.values[name]);
    if (point.some((value) => value == null)) return null;
    const [left, top] = figure.project(point).map((px) => `${px}px`);
    return h("span.dot", { style: { left, top, background: tint(tints[n]) } });
  }
  const events = {
    onpointermove: (event) => player.hover(nearest(event)),
    onpointerleave: () => player.hover(null),
    onclick: (event) => nearest(event) != null && player.pin(nearest(event)),
  };
  return [
    h("div.scatter", {}, h("canvas", { ref: canvas, role: "img", "aria-label": label, ...events }), player.moments.map(dot)),
    figure.note && h("p.muted", {}, figure.note),
  ];
}

export function Maps({ player, withGg }) {
  const { queries, range: [start, end], serial } = player;
  const latest = useLatest({ queries, start, end });
  const rested = useMemo(() => ({}), []);
  async function load() {
    await rested.promise;
    const { queries: asked, ...window } = latest.current;
    // The plots report whatever is wrong with a run.
    const paths = await Promise.all(asked.map((query) => query && get("paths", { ...query, ...window }).catch(() => null)));
    rested.promise = sleep(MIN_RELOAD_MS);
    return paths;
  }
  const subject = player.traces.map(({ query: { run, lap } }) => [run, lap]);
  const { data: paths = [] } = useLoaded(queries.some(Boolean) ? load : null, serial, { subject });
  const has = (name) => paths.some((one) => points(one?.[name]).some(Boolean));
  const shown = useMemo(() => ({ track: has("track"), gg: withGg && has("gg") }), [paths]);
  return [
    shown.track && h("section", {}, heading("Track"), h(Scatter, { label: "Track map", layOut: trackMap, names: ["x", "y"], paths, player })),
    shown.gg && h("section", {}, heading("g-g", "braking is down"), h(Scatter, { label: "g-g diagram", layOut: ggDiagram, names: ["ay", "ax"], paths, player })),
  ];
}
