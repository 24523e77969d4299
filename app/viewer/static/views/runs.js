// Runs: linked plots, with the track map, the g-g diagram and the camera at one cursor.
import { useLayoutEffect, useState } from "../preact/hooks.mjs";
import { cross, empty, h, select, swatch } from "../parts/dom.js";
import { useKeys } from "../parts/keys.js";
import { notify } from "../parts/redraw.js";
import { seriesTint } from "../parts/theme.js";
import { display } from "../parts/units.js";
import { params, update } from "../parts/url.js";
import { Camera } from "../runs/camera.js";
import { comparedLines, comparisonBar, comparisonMenu, useComparison } from "../runs/comparison.js";
import { LapList, TIME_LOST, lapTime, useLaps } from "../runs/laps.js";
import { MAP_NAMES, Maps } from "../runs/maps.js";
import { MarkDialog } from "../runs/marks.js";
import { distinctions, statusBadge, statusBanner } from "../runs/names.js";
import { ChannelPicker } from "../runs/picker.js";
import { axisName, noPlace, usePlayer } from "../runs/player.js";
import { RunBrowser } from "../runs/run-list.js";
import { checkSection, runSection, useFindings } from "../runs/run-panel.js";
import { Strips } from "../runs/strips.js";

// By default, the first channel of each group that the run has is plotted.
const DEFAULT_CHANNELS = [
  ["speed", "vx"],
  ["steering_wheel_angle", "steering_input", "road_wheel_angle"],
  ["ay"],
  ["yaw_rate"],
  ["sideslip"],
  ["throttle"],
  ["brake"],
];
const MAX_DEFAULTS = 6;
const MAX_ADDED = 2; // Of the user's own channels, and of those with a finding.

function unitsOf(runs) {
  const units = new Map();
  for (const [name, unit] of runs.flatMap((run) => Object.entries(run.units))) {
    units.set(name, (units.get(name) ?? unit) === unit ? unit : "units differ");
  }
  return units;
}

/** The usual channels, the user's own, and before them any other in which the check finds a fault. */
function defaultNames(units, custom, findings = [], room) {
  const usual = DEFAULT_CHANNELS.map((group) => group.find((name) => units.has(name))).filter(Boolean);
  const own = custom.filter((name) => units.has(name)).slice(0, MAX_ADDED);
  const others = usual.length > 1 ? [] : [...units.keys()].filter((name) => !name.endsWith("_ns"));
  const names = [...new Set([...usual.slice(0, Math.max(room - own.length, 1)), ...own, ...others])].slice(0, Math.max(room, 1));
  const faulty = findings.filter(({ severity, channel }) => severity !== "note" && units.has(channel) && !names.includes(channel));
  return [...[...new Set(faulty.map(({ channel }) => channel))].slice(0, MAX_ADDED), ...names];
}

/** What is overlaid: the chosen laps of one run, or else the chosen runs. */
function tracesOf(runs, laps, selection) {
  if (laps.chosen.length) {
    const [run] = runs;
    return laps.chosen.map((lap, n) => ({
      run,
      query: { run: run.id, lap, reference: laps.chosen[0] },
      tint: seriesTint(n),
      label: `lap ${lap}`,
      detail: laps.find(lap) && lapTime(laps.find(lap).time_s),
      remove: () => laps.choose(laps.chosen.filter((other) => other !== lap)),
    }));
  }
  const details = distinctions(runs);
  return runs.map((run, n) => ({
    run,
    query: { run: run.id },
    tint: seriesTint(run.position),
    label: run.title,
    detail: details[n],
    remove: () => selection.remove(run.id),
  }));
}

function legend(traces) {
  const entry = ({ run, query, tint, label, detail, remove }) =>
    h(
      "span.row.trace",
      { key: `${run.id} ${query.lap}`, title: run.id },
      swatch(tint),
      h("b.clip", {}, label),
      detail && h("span.muted.clip", {}, detail),
      statusBadge(run),
      traces.length > 1 && cross(`Remove ${label}${detail ? `, ${detail}` : ""}`, remove),
    );
  const [{ run, query }] = traces;
  return h("div.flow.grow", { "aria-label": "Legend" }, query.lap != null && h("b.clip", {}, run.title), traces.map(entry));
}

function Stage({ runs, index, selection }) {
  const [run] = runs;
  const [dialog, setDialog] = useState(null);
  const [drawn, setDrawn] = useState(false);
  const [revealed, reveal] = useState(null);
  const laps = useLaps(runs);
  const comparison = useComparison(run);
  const traces = tracesOf(runs, laps, selection);
  const findings = useFindings(traces[0], drawn);
  Object.assign(traces[0].query, comparison?.query);

  const units = unitsOf(runs);
  const compared = new Map(Object.entries(comparison?.data?.units ?? {}));
  const fixed = [...(laps.chosen.length > 1 ? [TIME_LOST] : []), ...compared.keys()];
  const asked = params("ch").filter((name) => units.has(name));
  const own = asked.length ? asked : defaultNames(units, run.custom, findings.data, MAX_DEFAULTS - fixed.length);
  const names = [...new Set([...fixed, ...own])];
  const comparedTint = traces.length > 1 ? "text" : seriesTint(run.position + 1);

  function stripOf(name) {
    const shown = name === TIME_LOST ? { factor: 1, decimals: 3, unit: `s behind lap ${laps.chosen[0]}` } : display(name, units.get(name) ?? compared.get(name));
    const lines = traces.map(({ tint }, trace) => ({ trace, name, tint, ...(compared.has(name) && !trace && { label: comparison.labels[0], wide: true }) }));
    const onremove = !fixed.includes(name) && own.length > 1 && (() => update({ ch: own.filter((other) => other !== name) }));
    return { title: name, ...shown, tall: fixed.includes(name), onremove, lines: compared.has(name) ? [...lines, ...comparedLines(comparison, name, comparedTint)] : lines };
  }
  const strips = names.map(stripOf);
  const plotted = [...new Set(strips.flatMap(({ lines }) => lines.map(({ name }) => name)))];
  const player = usePlayer(traces, plotted, [...MAP_NAMES, "frame"], { version: comparison?.serial });
  useLayoutEffect(() => void (player.responses[0] && setDrawn(true)));

  function plot(name) {
    if (!names.includes(name)) update({ ch: [name, ...own] });
    reveal({ name });
  }
  useLayoutEffect(() => player.box.current.children[names.indexOf(revealed?.name)]?.scrollIntoView({ block: "nearest" }), [revealed]);

  function mark(...span) {
    if (run.live) notify("A run can be marked once its recording has ended.");
    else if (player.queries[0]) setDialog({ query: player.queries[0], label: [run.title, laps.chosen.length ? traces[0].label : traces[0].detail].filter(Boolean).join(", "), unit: player.unit, span });
  }
  const markView = () => mark(player.range[0], Math.min(player.range[1], player.responses[0]?.length));
  const setAxis = (by) => update({ by: by === "time" ? null : by, ...noPlace });
  const toggleLaps = () => (runs.length > 1 ? notify("Laps are overlaid within one run. Open it alone.") : laps.toggle());
  useKeys([
    [["c"], "Choose channels and raw fields", () => setDialog("channels")],
    [["d"], "By time or by distance", () => setAxis(axisName() === "time" ? "distance" : "time")],
    [["l"], "Overlay laps", toggleLaps],
    [["m"], "Mark what is in view as bad driving (or drag with Shift)", markView],
  ]);

  const frameOf = (n) => (player.cursor == null ? (laps.chosen.length ? null : 0) : player.moments[n]?.values.frame);
  const camera = (trace, n) =>
    trace.run.frames &&
    h(Camera, { key: `${trace.run.id} ${trace.query.lap}`, path: "frame", run: trace.run.id, row: frameOf(n), title: "Camera", detail: traces.length > 1 && swatch(trace.tint) });
  const cameras = traces.map(camera).filter(Boolean);
  const onclose = () => setDialog(null);
  return [
    h(
      "div.toolbar",
      {},
      legend(traces),
      h(
        "div.flow",
        {},
        h("button", { title: "c", onclick: () => setDialog("channels") }, "Channels"),
        h("button", { title: "Overlay laps (l)", "aria-pressed": laps.open, onclick: toggleLaps }, "Laps"),
        comparisonMenu(index),
        select("Axis", [["time", run.by_row ? "By row" : "By time"], ["distance", "By distance"]], axisName(), setAxis),
        h("button", { title: "Mark what is in view as bad driving (m), or drag with Shift", onclick: markView }, "Mark…"),
        player.controls,
      ),
    ),
    statusBanner(run),
    run.by_row && h("div.banner", {}, h("span", {}, "It has no time until ", h("code", {}, "simlog map"), " names one.")),
    comparison && comparisonBar(comparison, run, [traces[0].tint, comparedTint], () => update({ ch: names.filter((name) => name !== TIME_LOST) })),
    h(
      "div.beside",
      {},
      h("div.stage", {}, h(Strips, { player, strips, findings: findings.current ? findings.data : [], onselect: mark })),
      h(
        "aside.right",
        {},
        laps.open && h(LapList, laps),
        cameras.length > 0 && h("section.cameras", {}, cameras),
        h(Maps, { player, withGg: true }),
        checkSection(run, player, findings, plot),
        runSection(run),
      ),
    ),
    dialog === "channels" && h(ChannelPicker, { units, custom: runs.flatMap(({ custom }) => custom), names: own, onchange: (ch) => update({ ch }), onclose }),
    dialog?.span && h(MarkDialog, { draft: dialog, onclose }),
  ];
}

export default function Runs({ index }) {
  const placeholder = empty("No runs to show", `Runs appear here from ${index.logs}. Make some, or start the viewer with another --logs.`, [
    "simlog scenarios run lateral-stability   # simulate a grid",
    "simlog import track_day.csv              # a bag, a table or an ERG file",
    "simlog record ros2                       # watch it live",
  ]);
  return h(RunBrowser, { index, placeholder, Stage });
}
