// Driving: the model's input, its saliency map, and its controls beside the simulator's.
import { camera } from "../parts/camera.js";
import { badge, empty, h, heading, swatch, table } from "../parts/dom.js";
import { MAP_NAMES, maps } from "../parts/maps.js";
import { player } from "../parts/player.js";
import { runBrowser } from "../parts/run-browser.js";
import { runTitle, shortId } from "../parts/run-list.js";
import { colour, seriesColour } from "../parts/theme.js";
import { count, display, extent, format } from "../parts/units.js";
import { address, number, update } from "../parts/url.js";

const STREAM = "predictions";
const PREDICTED = `${STREAM}:predicted.`;
const LATENCY = `${STREAM}:latency_ns`;

/** Two bars from zero. Steering is positive to the left, and is drawn that way. */
function gauge({ title, unit, lines }) {
  const centred = !["throttle", "brake"].includes(title);
  let fullScale = centred ? 0.2 : 1;
  const rows = lines.map((line) => ({ ...line, bar: h("div", { style: { background: line.colour } }), output: h("output") }));
  const row = ({ label, bar, output }) => h("div.row", {}, h("span.muted", {}, label), h("div.track", {}, bar), output);
  return {
    element: h("div.gauge", { "data-name": title }, h("h3", {}, title, h("small", {}, unit)), rows.map(row)),
    setLines(response) {
      fullScale = Math.max(fullScale, ...rows.map(({ name }) => extent(response.lines[name]?.y.map(Math.abs) ?? [])[1]));
    },
    setValues(values) {
      for (const { name, factor, bar, output } of rows) {
        const share = (100 * (values[name] ?? 0)) / fullScale;
        const [left, width] = centred ? [50 - Math.max(share, 0) / 2, Math.abs(share) / 2] : [0, share];
        Object.assign(bar.style, { left: `${left}%`, width: `${width}%` });
        output.value = format(values[name] == null ? null : values[name] * factor, 3);
      }
    },
  };
}

function result({ drive }, playback) {
  if (!drive?.lap_times_s) return null;
  const rows = [
    ["model", drive.model ?? "–"],
    ["laps", count(drive.lap_times_s.length)],
    ["lap time ratio", format(drive.lap_time_ratio, 3)],
    ["median latency", `${format(drive.latency_ms?.median, 3)} ms`],
    ["interventions", count(drive.events.length)],
  ];
  const event = ({ time_s: at, cause }) => {
    const onclick = (click) => (click.preventDefault(), playback.show([at, at + 4]));
    return h("div.note", {}, h("a", { href: "#", onclick }, `${format(at)} s`), ` ${cause}`);
  };
  return h("section", {}, heading("Result"), table(null, rows), drive.events.slice(0, 100).map(event));
}

function present([run], channelUnits, signal) {
  const controls = Object.keys(run.units).filter((name) => name.startsWith(PREDICTED)).map((name) => name.slice(PREDICTED.length));
  const specs = controls.map((title) => {
    const { factor, unit } = display(title, channelUnits[title]);
    const lines = [
      { run: 0, factor, name: PREDICTED + title, label: "model", colour: seriesColour(1) },
      { run: 0, factor, name: `${STREAM}:true.${title}`, label: "simulator", colour: seriesColour(0) },
    ];
    return { title, unit, lines };
  });
  const gauges = specs.map(gauge);
  const speed = display("speed", "m/s");
  specs.push({ title: "speed", unit: speed.unit, lines: [{ run: 0, name: "speed", factor: speed.factor, colour: colour("muted") }] });

  const pictures = [["frame", "Camera"], ["input", "Model's input"], ["saliency", "Saliency"]].map(([path, label]) => {
    const picture = camera(path, { run: run.id }, label, signal);
    picture.image.classList.toggle("pixelated", path !== "frame");
    return { ...picture, label };
  });
  const frame = h("span.muted.mono", { "aria-label": "Frame" });
  const on = {
    lines([response]) {
      mapPanel.load();
      for (const control of gauges) control.setLines(response);
    },
    moment(moments) {
      const values = moments[0]?.values ?? {};
      mapPanel.setMoments(moments);
      for (const control of gauges) control.setValues(values);
      for (const picture of pictures) picture.show(values.frame);
      const latency = values[LATENCY] == null ? "" : `, latency ${format(values[LATENCY] / 1e6, 2)} ms`;
      frame.textContent = values.frame == null ? "" : `frame ${values.frame}${latency}`;
    },
  };
  if (!run.live && number("at") == null) update({ at: 0 });
  const playback = player([run], specs, [...MAP_NAMES, "frame", LATENCY], on, signal);
  const mapPanel = maps([run], playback, signal);
  const toolbar = h(
    "div.toolbar",
    {},
    h("span.row", { title: run.id }, swatch(seriesColour(0)), h("b.clip", {}, runTitle(run)), h("a.mono", { href: address("runs", { run: run.id }), title: "Open in Runs" }, shortId(run.id))),
    run.status !== "complete" && badge(run.status),
    run.drive && !run.model_driven && badge("shadow"),
    h("span.grow"),
    frame,
    h("span.row", {}, playback.controls),
  );
  playback.element.prepend(h("div.pictures", {}, pictures.map(({ label, element }) => h("div", {}, heading(label), element))));
  const side = h("aside.right", {}, h("section", {}, heading("Controls"), gauges.map(({ element }) => element)), mapPanel.sections[0], result(run, playback));
  return { element: [toolbar, h("div.beside", {}, playback.element, side)], keys: playback.keys };
}

export default function view(root, index, signal) {
  const placeholder = empty("No drives to show", "When a model drives, its input, its saliency map and its controls appear here, live.", [
    "simlog scenarios run ignition",
    "simlog build-dataset ignition --out frames",
    "simlog train frames --out driver",
    "simlog drive driver",
  ]);
  return runBrowser(root, { stream: STREAM, placeholder, present: (runs, _, runSignal) => present(runs, index.units, runSignal) }, signal);
}
