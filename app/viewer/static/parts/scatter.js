// The track map and the g-g diagram: two channels against each other, at one scale.
import { h, onResize } from "./dom.js";
import { colour, seriesColour } from "./theme.js";
import { extent, format } from "./units.js";

const G = 9.80665;
const HIT_RADIUS_PX = 12;
const SCALE_BAR_PX = 70; // At most.

/** `kind` is "map" or "gg". `on` has hover and pin, which get positions on the plots' axis. */
export function scatter(kind, on, signal) {
  const isMap = kind === "map";
  const element = h("canvas.scatter", { role: "img", "aria-label": isMap ? "Track map" : "g-g diagram" });
  const backdrop = document.createElement("canvas");
  let runs = [];
  let dots = [];
  let project = () => [0, 0];

  function forEachPoint({ x, y }, action) {
    x.forEach((across, n) => action(across == null || y[n] == null ? null : project(across, y[n]), n));
  }

  function stroke(context, path, style, width) {
    let connected = false;
    Object.assign(context, { strokeStyle: style, lineWidth: width, lineJoin: "round", lineCap: "round" });
    context.beginPath();
    forEachPoint(path, (point) => {
      if (point) context[connected ? "lineTo" : "moveTo"](...point);
      connected = Boolean(point);
    });
    context.stroke();
  }

  function paintMap(context, width, height) {
    const [[left, right], [bottom, top]] = ["x", "y"].map((name) => extent(runs.flatMap((run) => run?.track?.[name] ?? [])));
    const scale = Math.min((width - 16) / (right - left), (height - 30) / (top - bottom), 50);
    project = (x, y) => [width / 2 + (x - (left + right) / 2) * scale, height / 2 - 7 - (y - (bottom + top) / 2) * scale];
    for (const run of runs) if (run?.track) stroke(context, run.track, colour("line"), 5);
    runs.forEach((run, n) => run?.window && stroke(context, run.window, seriesColour(n), 1.6));
    const power = 10 ** Math.floor(Math.log10(SCALE_BAR_PX / scale));
    const metres = power * ([5, 2, 1].find((step) => step * power * scale <= SCALE_BAR_PX) ?? 1);
    context.fillStyle = colour("muted");
    context.fillRect(0, height - 5, metres * scale, 1);
    context.fillText(`${format(metres)} m`, metres * scale + 5, height - 1);
  }

  function paintGg(context, width, height) {
    const sizes = runs.flatMap((run) => run?.gg?.x.map((x, n) => Math.hypot(x, run.gg.y[n])) ?? []);
    const peak = Math.max(extent(sizes)[1] / G, 0.4);
    const step = [0.25, 0.5, 1].find((size) => peak <= 3 * size) ?? Math.ceil(peak / 3);
    const rings = Math.ceil(peak / step);
    const radius = Math.min(width, height) / 2 - 3;
    const scale = radius / (rings * step * G);
    project = (ay, ax) => [width / 2 - ay * scale, height / 2 - ax * scale];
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
    context.fillText("right", width / 2 + radius + 5, height / 2 + 3);
    context.globalAlpha = 0.45;
    runs.forEach((run, n) => {
      context.fillStyle = seriesColour(n);
      if (run?.gg) forEachPoint(run.gg, (point) => point && context.fillRect(point[0] - 0.8, point[1] - 0.8, 1.6, 1.6));
    });
  }

  function paint() {
    const { clientWidth: width, clientHeight: height } = element;
    if (!width || !runs.some((run) => run?.[isMap ? "track" : "gg"])) return;
    for (const canvas of [element, backdrop]) {
      Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    }
    const context = backdrop.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    (isMap ? paintMap : paintGg)(context, width, height);
    paintDots();
  }

  function paintDots() {
    const context = element.getContext("2d");
    context.resetTransform();
    context.clearRect(0, 0, element.width, element.height);
    context.drawImage(backdrop, 0, 0);
    context.scale(devicePixelRatio, devicePixelRatio);
    dots.forEach(([x, y], n) => {
      if (x == null || y == null) return;
      Object.assign(context, { fillStyle: seriesColour(n), strokeStyle: colour("text"), lineWidth: 1.5 });
      context.beginPath();
      context.arc(...project(x, y), 4.5, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    });
  }

  /** Searches the window first, so that the lap in view wins over other laps. */
  function nearest({ offsetX, offsetY }) {
    for (const path of isMap ? [runs[0]?.window, runs[0]?.track] : [runs[0]?.gg]) {
      let [best, position] = [HIT_RADIUS_PX, null];
      const consider = (point, n) => {
        const distance = point ? Math.hypot(point[0] - offsetX, point[1] - offsetY) : Infinity;
        if (distance < best) [best, position] = [distance, path.at[n]];
      };
      if (path) forEachPoint(path, consider);
      if (position != null) return position;
    }
    return null;
  }

  element.onpointermove = (event) => on.hover(nearest(event));
  element.onpointerleave = () => on.hover(null);
  element.onclick = (event) => nearest(event) != null && on.pin(nearest(event));
  onResize(element, paint, signal);

  return {
    element,
    setPaths(paths) {
      runs = paths;
      paint();
    },
    setMoments(moments) {
      dots = moments.map((moment) => (isMap ? ["x", "y"] : ["ay", "ax"]).map((name) => moment?.values[name]));
      paintDots();
    },
  };
}
