// Driving: what the model sees, what sways it, and its controls beside the simulator's.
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
  let full = centred ? 0.2 : 1;
  const rows = lines.map((line) => ({ ...line, bar: h("div", { style: { background: line.colour } }), output: h("output") }));
  const row = ({ label, bar, output }) => h("div.row", {}, h("span.muted", {}, label), h("div.track", {}, bar), output);
  return {
    element: h("div.gauge", { "data-name": title }, h("h3", {}, title, h("small", {}, unit)), rows.map(row)),
    setLines(lead) {
      full = Math.max(full, ...rows.map(({ name }) => extent(lead.lines[name]?.y.map(Math.abs) ?? [])[1]));
    },
    setValues(values) {
      for (const { name, factor, bar, output } of rows) {
        const share = (100 * (values[name] ?? 0)) / full;
        const [left, width] = centred ? [50 - Math.max(share, 0) / 2, Math.abs(share) / 2] : [0, share];
        Object.assign(bar.style, { left: `${left}%`, width: `${width}%` });
        output.value = format(values[name] == null ? null : values[name] * factor, 3);
      }
    },
  };
}

function result({ drive }, play) {
  if (!drive?.lap_times_s) return null;
  const rows = [
    ["model", drive.model ?? "–"],
    ["laps", count(drive.lap_times_s.length)],
    ["lap time ratio", format(drive.lap_time_ratio, 3)],
    ["median latency", `${format(drive.latency_ms?.median, 3)} ms`],
    ["interventions", count(drive.events.length)],
  ];
  const event = ({ time_s: at, cause }) => {
    const onclick = (click) => (click.preventDefault(), play.show([at, at + 4]));
    return h("div.note", {}, h("a", { href: "#", onclick }, `${format(at)} s`), ` ${cause}`);
  };
  return h("section", {}, heading("Result"), table(null, rows), drive.events.slice(0, 100).map(event));
}

function present([run], channelUnits, life) {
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
    const one = camera(path, { run: run.id }, label, life);
    one.image.classList.toggle("cells", path !== "frame");
    return { ...one, label };
  });
  const frame = h("span.muted.mono", { "aria-label": "Frame" });
  const on = {
    lines([lead]) {
      drawn.load();
      for (const one of gauges) one.setLines(lead);
    },
    moment(moments) {
      const values = moments[0]?.values ?? {};
      drawn.setMoments(moments);
      for (const one of gauges) one.setValues(values);
      for (const one of pictures) one.show(values.frame);
      const latency = values[LATENCY] == null ? "" : `, decided in ${format(values[LATENCY] / 1e6, 2)} ms`;
      frame.textContent = values.frame == null ? "" : `frame ${values.frame}${latency}`;
    },
  };
  if (run.status !== "recording" && number("at") == null) update({ at: 0 });
  const play = player([run], specs, [...MAP_NAMES, "frame", LATENCY], on, life);
  const drawn = maps([run], play, life);
  const toolbar = h(
    "div.toolbar",
    {},
    h("span.row", { title: run.id }, swatch(seriesColour(0)), h("b.clip", {}, runTitle(run)), h("a.mono", { href: address("runs", { run: run.id }), title: "Open in Runs" }, shortId(run.id))),
    run.status !== "complete" && badge(run.status),
    run.tags.shadow === true && badge("shadow"),
    h("span.grow"),
    frame,
    h("span.row", {}, play.controls),
  );
  play.element.prepend(h("div.eyes", {}, pictures.map(({ label, element }) => h("div", {}, heading(label), element))));
  const side = h("aside.right", {}, h("section", {}, heading("Controls"), gauges.map(({ element }) => element)), drawn.sections[0], result(run, play));
  return { element: [toolbar, h("div.beside", {}, play.element, side)], keys: play.keys };
}

export default function view(root, index, life) {
  const nothing = empty("No drives to show", "When a model drives, its input, its saliency map and its controls appear here, live.", [
    "simlog scenarios run ignition",
    "simlog build-dataset ignition --out frames",
    "simlog train frames --out driver",
    "simlog drive driver",
  ]);
  return runBrowser(root, { stream: STREAM, nothing, present: (runs, _, own) => present(runs, index.units, own) }, life);
}
