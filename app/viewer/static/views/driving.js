// Driving: the model's input, its saliency map, and its controls beside the simulator's.
import { useRef } from "../preact/hooks.mjs";
import { action, badge, empty, h, heading, swatch, table } from "../parts/dom.js";
import { seriesTint, tint } from "../parts/theme.js";
import { count, display, extent, format } from "../parts/units.js";
import { address, update } from "../parts/url.js";
import { Camera } from "../runs/camera.js";
import { MAP_NAMES, Maps } from "../runs/maps.js";
import { dateOf, statusBadge, statusBanner } from "../runs/names.js";
import { noPlace, usePlayer } from "../runs/player.js";
import { RunBrowser } from "../runs/run-list.js";
import { Strips } from "../runs/strips.js";

const STREAM = "predictions";
const PREDICTED = `${STREAM}:predicted.`;
const LATENCY = `${STREAM}:latency_ns`;
const PICTURES = { frame: "Camera", input: "Model's input", saliency: "Saliency" };
const MAX_EVENTS = 200;

/** Two bars from zero. Steering is positive to the left, and is drawn that way. */
function Gauge({ strip: { title, unit, factor, lines }, response, values }) {
  const centred = !["throttle", "brake"].includes(title);
  const fullScale = useRef(centred ? 0.2 : 1);
  fullScale.current = Math.max(fullScale.current, ...lines.flatMap(({ name }) => extent(response?.lines[name]?.y ?? []).filter(Number.isFinite).map(Math.abs)));
  function row({ name, label, tint: colour }) {
    const share = (100 * (values[name] ?? 0)) / fullScale.current;
    const [left, width] = centred ? [50 - Math.max(share, 0) / 2, Math.abs(share) / 2] : [0, share];
    const bar = h("div", { style: { left: `${left}%`, width: `${width}%`, background: tint(colour) } });
    return h("div.row", {}, h("span.muted", {}, label), h("div.track", {}, bar), h("output", {}, format(values[name] == null ? null : values[name] * factor, 3)));
  }
  return h("div.gauge", { "data-name": title }, h("h3", {}, title, h("small", {}, unit)), lines.map(row));
}

/** A drive stores its interventions as they happen, and its other figures when it ends. */
function result({ drive, live }) {
  const events = drive?.events;
  if (!drive) return null;
  const rows = [
    ["model", drive.model],
    ["laps", drive.lap_times_s && count(drive.lap_times_s.length)],
    ["lap time ratio", drive.lap_time_ratio && format(drive.lap_time_ratio, 3)],
    ["median latency", drive.latency_ms?.median && `${format(drive.latency_ms.median, 3)} ms`],
    ["episodes", drive.returns && count(drive.returns.length)],
    ["mean return", drive.mean_return != null && format(drive.mean_return)],
    ["interventions", events && count(events.length)],
  ];
  const event = ({ time_s: seconds, episode, lap, cause }) => {
    const go = () => update({ ...noPlace, episode, t_ns: Math.round(seconds * 1e9) });
    return h("div.note", {}, action(`${format(seconds)} s`, go), ` ${cause}`, lap != null && h("span.muted", {}, `, lap ${lap}`));
  };
  const episodeReturn = (value, episode) =>
    h("div.note", {}, action(`episode ${episode}`, () => update({ ...noPlace, episode })), ` return ${format(value)}`, h("span.muted", {}, `, seed ${drive.seed + episode}`));
  return h(
    "section",
    { "aria-label": "Result" },
    heading("Result", drive.latency_ms == null && (live ? "so far" : "until the drive was cut off")),
    table(null, rows.filter(([, value]) => value)),
    h("div.limited", {}, events?.slice(0, MAX_EVENTS).map(event), drive.returns?.slice(0, MAX_EVENTS).map(episodeReturn)),
  );
}

function Stage({ runs: [run], index }) {
  const names = Object.keys(run.units).filter((name) => name.startsWith(PREDICTED)).map((name) => name.slice(PREDICTED.length));
  const controls = names.map((title) => ({
    title,
    ...display(title, index.units[title]),
    lines: [
      { trace: 0, name: PREDICTED + title, label: "model", tint: seriesTint(1) },
      { trace: 0, name: `${STREAM}:true.${title}`, label: "simulator", tint: seriesTint(0) },
    ],
  }));
  const others = ["speed", "reward"].filter((name) => Object.hasOwn(run.units, name));
  const strips = [...controls, ...others.map((name) => ({ title: name, ...display(name, run.units[name]), lines: [{ trace: 0, name, tint: "muted" }] }))];
  const plotted = strips.flatMap(({ lines }) => lines.map(({ name }) => name));
  const player = usePlayer([{ run, query: { run: run.id }, tint: seriesTint(0) }], plotted, [...MAP_NAMES, "frame", LATENCY], { home: 0 });
  const values = player.moments[0]?.values ?? {};
  const latency = values[LATENCY] == null ? "" : `, latency ${format(values[LATENCY] / 1e6, 2)} ms`;
  const topics = ["index", ...index.models.slice(0, 50).map((name) => `weights:${name}`)];
  const picture = ([path, title]) => h(Camera, { path, title, run: run.id, row: values.frame, topics: path === "frame" ? [] : topics });
  const gauge = (strip) => h(Gauge, { key: strip.title, strip, response: player.responses[0], values });
  return [
    h(
      "div.toolbar",
      {},
      h(
        "div.flow.grow",
        {},
        h("span.row", { title: run.id }, swatch(seriesTint(0)), h("b.clip", {}, run.title), h("span.muted.clip", {}, dateOf(run))),
        statusBadge(run),
        run.drive && !run.model_driven && badge("shadow", "shadow", "The model only predicted, and another drove."),
        h("a", { href: address("runs", { run: run.id }) }, "Open in Runs"),
      ),
      h("div.flow", {}, h("span.muted.mono.frame", { "aria-label": "Frame" }, values.frame != null && `frame ${values.frame}${latency}`), player.controls),
    ),
    statusBanner(run),
    h(
      "div.beside",
      {},
      h("div.stage", {}, h("div.pictures", {}, Object.entries(PICTURES).map(picture)), h(Strips, { player, strips })),
      h("aside.right", {}, h("section", {}, heading("Controls"), controls.map(gauge)), h(Maps, { player }), result(run)),
    ),
  ];
}

export default function Driving({ index }) {
  const placeholder = empty("No drives to show", "When a model drives, its input, its saliency map and its controls appear here, live.", [
    "simlog scenarios run ignition",
    "simlog build-dataset ignition --out frames",
    "simlog train frames --out driver",
    "simlog drive driver",
  ]);
  return h(RunBrowser, { index, stream: STREAM, placeholder, Stage });
}
