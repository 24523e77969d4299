// The track map and the g-g diagram: two channels against each other, at one scale.
import { h, onResize } from "./dom.js";
import { colour, seriesColour } from "./theme.js";
import { extent, format } from "./units.js";

const G = 9.80665;

/** `kind` is "map" or "gg". `on` has hover and pin, which get places on the plots' axis. */
export function scatter(kind, on, life) {
  const isMap = kind === "map";
  const element = h("canvas.scatter", { role: "img", "aria-label": isMap ? "Track map" : "g-g diagram" });
  const backdrop = document.createElement("canvas");
  let runs = [];
  let dots = [];
  let project = () => [0, 0];

  function each({ x, y }, action) {
    x.forEach((across, n) => action(across == null || y[n] == null ? null : project(across, y[n]), n));
  }

  function stroke(pen, path, style, width) {
    let down = false;
    Object.assign(pen, { strokeStyle: style, lineWidth: width, lineJoin: "round", lineCap: "round" });
    pen.beginPath();
    each(path, (point) => {
      if (point) pen[down ? "lineTo" : "moveTo"](...point);
      down = Boolean(point);
    });
    pen.stroke();
  }

  function paintMap(pen, width, height) {
    const [[left, right], [bottom, top]] = ["x", "y"].map((name) => extent(runs.flatMap((run) => run?.track?.[name] ?? [])));
    const scale = Math.min((width - 16) / (right - left), (height - 30) / (top - bottom), 50);
    project = (x, y) => [width / 2 + (x - (left + right) / 2) * scale, height / 2 - 7 - (y - (bottom + top) / 2) * scale];
    for (const run of runs) if (run?.track) stroke(pen, run.track, colour("line"), 5);
    runs.forEach((run, n) => run?.window && stroke(pen, run.window, seriesColour(n), 1.6));
    const power = 10 ** Math.floor(Math.log10(70 / scale));
    const metres = power * ([5, 2, 1].find((step) => step * power * scale <= 70) ?? 1);
    pen.fillStyle = colour("muted");
    pen.fillRect(0, height - 5, metres * scale, 1);
    pen.fillText(`${format(metres)} m`, metres * scale + 5, height - 1);
  }

  function paintGg(pen, width, height) {
    const sizes = runs.flatMap((run) => run?.gg?.x.map((x, n) => Math.hypot(x, run.gg.y[n])) ?? []);
    const peak = Math.max(extent(sizes)[1] / G, 0.4);
    const step = [0.25, 0.5, 1].find((size) => peak <= 3 * size) ?? Math.ceil(peak / 3);
    const rings = Math.ceil(peak / step);
    const radius = Math.min(width, height) / 2 - 3;
    const scale = radius / (rings * step * G);
    project = (ay, ax) => [width / 2 - ay * scale, height / 2 - ax * scale];
    Object.assign(pen, { strokeStyle: colour("line"), fillStyle: colour("muted"), lineWidth: 1 });
    pen.strokeRect(width / 2, height / 2 - radius, 0, 2 * radius);
    pen.strokeRect(width / 2 - radius, height / 2, 2 * radius, 0);
    for (let ring = 1; ring <= rings; ring++) {
      pen.beginPath();
      pen.arc(width / 2, height / 2, (radius * ring) / rings, 0, 2 * Math.PI);
      pen.stroke();
    }
    pen.fillText(`${format(rings * step)} g`, width / 2 + 0.74 * radius, height / 2 - 0.74 * radius);
    pen.fillText("left", width / 2 - radius - 24, height / 2 + 3);
    pen.fillText("right", width / 2 + radius + 5, height / 2 + 3);
    pen.globalAlpha = 0.45;
    runs.forEach((run, n) => {
      pen.fillStyle = seriesColour(n);
      if (run?.gg) each(run.gg, (point) => point && pen.fillRect(point[0] - 0.8, point[1] - 0.8, 1.6, 1.6));
    });
  }

  function paint() {
    const { clientWidth: width, clientHeight: height } = element;
    if (!width || !runs.some((run) => run?.[isMap ? "track" : "gg"])) return;
    for (const canvas of [element, backdrop]) {
      Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    }
    const pen = backdrop.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    (isMap ? paintMap : paintGg)(pen, width, height);
    paintDots();
  }

  function paintDots() {
    const pen = element.getContext("2d");
    pen.resetTransform();
    pen.clearRect(0, 0, element.width, element.height);
    pen.drawImage(backdrop, 0, 0);
    pen.scale(devicePixelRatio, devicePixelRatio);
    dots.forEach(([x, y], n) => {
      if (x == null || y == null) return;
      Object.assign(pen, { fillStyle: seriesColour(n), strokeStyle: colour("text"), lineWidth: 1.5 });
      pen.beginPath();
      pen.arc(...project(x, y), 4.5, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    });
  }

  /** The window comes first, so that of several laps the one in view is meant. */
  function nearest({ offsetX, offsetY }) {
    for (const path of isMap ? [runs[0]?.window, runs[0]?.track] : [runs[0]?.gg]) {
      let [best, place] = [12, null];
      const consider = (point, n) => {
        const apart = point ? Math.hypot(point[0] - offsetX, point[1] - offsetY) : Infinity;
        if (apart < best) [best, place] = [apart, path.at[n]];
      };
      if (path) each(path, consider);
      if (place != null) return place;
    }
    return null;
  }

  element.onpointermove = (event) => on.hover(nearest(event));
  element.onpointerleave = () => on.hover(null);
  element.onclick = (event) => nearest(event) != null && on.pin(nearest(event));
  onResize(element, paint, life);

  return {
    element,
    setPaths(paths) {
      runs = paths;
      paint();
    },
    setMoments(moments) {
      dots = moments.map((one) => (isMap ? ["x", "y"] : ["ay", "ax"]).map((name) => one?.values[name]));
      paintDots();
    },
  };
}
