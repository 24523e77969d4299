// Grids: one tag against another, with a tile for each cell.
import { useLayoutEffect, useMemo, useRef, useState } from "../preact/hooks.mjs";
import { useData } from "../parts/data.js";
import { badge, button, card, empty, h, labelled, table } from "../parts/dom.js";
import { useKeys } from "../parts/keys.js";
import { RAMP, ramp } from "../parts/theme.js";
import { compare, count, display, extent, format, isSi, plural } from "../parts/units.js";
import { address, param, update } from "../parts/url.js";

const MAX_GROUPS = 16;
const MAX_TILES = 48;
const MAX_REASONS = 20;
const STATES = { done: "done", incident: "done, with an incident", rejected: "rejected", failed: "failed", damaged: "damaged", waiting: "waiting" };
const WORST_FIRST = ["damaged", "failed", "rejected", "incident", "waiting", "done"];
const RESULT_TAGS = ["outcome", "outcome_s", "gates_missed", "rejected"];
const HINT = "Point at a cell for its parameters. A click opens its run.";

const stateOf = (cell) => (cell.incident ? "incident" : cell.state);
const tagsText = ({ tags }) => Object.entries(tags).map(([name, value]) => `${name}=${value}`).join(" ");

/** The cells by a tag's value, in order. Many values are grouped into ranges. */
function grouped(cells, name) {
  const values = [...new Set(cells.map((cell) => cell.tags[name]))].sort(compare);
  const width = values.length > MAX_GROUPS ? Math.ceil(values.length / 10) : 1;
  const labels = new Map();
  for (let start = 0; start < values.length; start += width) {
    const span = values.slice(start, start + width);
    const label = [...new Set([span[0], span.at(-1)].map((value) => format(value)))].join(" to ");
    for (const value of span) labels.set(value, label);
  }
  const groups = new Map([...labels.values()].map((label) => [label, []]));
  for (const cell of cells) groups.get(labels.get(cell.tags[name])).push(cell);
  return groups;
}

/** `arrow` counts left, right, up, down from 0. */
function moveFocus(page, arrow) {
  const tiles = [...page.querySelectorAll(".tile")];
  if (!tiles.includes(document.activeElement)) return tiles[0]?.focus();
  const centre = (tile) => ((box) => [box.x + box.width / 2, box.y + box.height / 2])(tile.getBoundingClientRect());
  const [axis, sign] = [arrow < 2 ? 0 : 1, arrow % 2 ? 1 : -1];
  const from = centre(document.activeElement);
  const cost = (tile) => {
    const offset = centre(tile).map((value, n) => value - from[n]);
    return offset[axis] * sign > 2 ? Math.abs(offset[axis]) + 4 * Math.abs(offset[1 - axis]) : Infinity;
  };
  const [best] = tiles.map((tile) => [tile, cost(tile)]).sort((a, b) => a[1] - b[1] || 0);
  if (best[1] < Infinity) best[0].focus();
}

/** The tags of the columns, the rows and the tables: as chosen, or else the usual ones, or ones that vary. */
function axesOf(cells) {
  const names = [...new Set(cells.flatMap((cell) => Object.keys(cell.tags)))];
  const varying = names.filter((name) => !RESULT_TAGS.includes(name) && cells.some((cell) => cell.tags[name] !== cells[0].tags[name]));
  const pick = (name, ...candidates) => (param(name) === "-" ? null : [param(name), ...candidates].find((one) => names.includes(one)));
  const split = pick("split", "maneuver");
  const x = pick("x", "speed_kph", varying.findLast((name) => name !== split && name !== "mu"), names[0]);
  const y = pick("y", ...["mu", ...varying].filter((name) => name !== x && name !== split));
  return { names, x, y, split };
}

/** How the cells are coloured by a peak or a figure, or null if by their status. */
function colouring(grid, { peak, figure }) {
  if (!peak && !figure) return null;
  const valueOf = (cell) => (cell.state === "done" ? grid.values[cell.run] : null);
  const known = grid.cells.map(valueOf).filter((one) => one?.value != null);
  const units = [...new Set(known.map((one) => one.unit))];
  const [label, figureUnit = ""] = grid.figures[figure] ?? grid.criteria[figure] ?? [figure];
  const { factor, unit } = peak ? display(peak, units.length > 1 ? "units differ" : units[0]) : { factor: 1, unit: figureUnit };
  const [low, high] = extent(known.map((one) => one.value));
  const isCriterion = Object.hasOwn(grid.criteria, figure);
  const text = (value) => (isCriterion ? (value ? "pass" : "fail") : format(value * factor, 3));
  return { peak, label: peak ? `peak ${peak}` : label, unit, low, high, isCriterion, valueOf, text, known: known.length };
}

function tile(cell, colours, hasRoomForText) {
  const { value, why_not: whyNot, uncertainty, episode, t_ns } = colours?.valueOf(cell) ?? {};
  const has = value != null;
  const spread = uncertainty ? ` ± ${format(uncertainty, 2)}` : "";
  const measured = has ? `${colours.label} ${colours.text(value)}${spread} ${colours.unit}`.trim() : whyNot && `${colours.label}: ${whyNot}`;
  const label = [STATES[stateOf(cell)], measured, tagsText(cell), cell.reason].filter(Boolean).join(" · ");
  const share = has && (value - colours.low) / (colours.high - colours.low);
  const style = has && !colours.isCriterion ? { background: ramp(share), color: share > 0.55 ? "#111" : "#fff" } : {};
  const kind = !colours || cell.state !== "done" ? stateOf(cell) : !has ? "blank" : colours.isCriterion ? colours.text(value) : "measured";
  const ch = colours?.peak && [...new Set([colours.peak, "speed", "steering_wheel_angle", "ay"])];
  const href = cell.run && address("runs", { run: cell.run, ch, episode, t_ns });
  return h(`a.tile.is-${kind}`, { key: cell.key, href, style, tabindex: -1, "aria-label": label }, hasRoomForText && has && colours.text(value));
}

function facets(cells, { names, x, y, split }, colours) {
  const value = (cell) => colours.valueOf(cell)?.value ?? -Infinity;
  const byImportance = (a, b) => (colours ? (value(b) - value(a)) * (colours.isCriterion ? -1 : 1) || 0 : WORST_FIRST.indexOf(stateOf(a)) - WORST_FIRST.indexOf(stateOf(b)));
  const parameters = names.filter((name) => !RESULT_TAGS.includes(name)).sort();
  const byTags = (a, b) => parameters.reduce((order, name) => order || compare(a.tags[name], b.tags[name]), 0);
  function tiles(members) {
    const rest = members.length - MAX_TILES;
    const shown = (rest > 0 ? members.sort(byImportance).slice(0, MAX_TILES) : members).sort(byTags);
    const columns = shown.length <= 3 ? shown.length : Math.ceil(Math.sqrt(shown.length));
    const style = { gridTemplateColumns: `repeat(${columns || 1}, 1fr)` };
    return [h("div.tiles", { style }, shown.map((cell) => tile(cell, colours, shown.length <= 2))), rest > 0 && h("small.muted", {}, `and ${count(rest)} more`)];
  }
  function facet([title, members]) {
    const columns = [...grouped(members, x)].map(([label, group]) => [label, new Set(group)]);
    const row = ([label, group]) =>
      h("tr", { key: label }, h("th", {}, y && label), columns.map(([key, column]) => h("td", { key }, tiles(group.filter((cell) => column.has(cell))))));
    const foot = h("tr", {}, h("th"), columns.map(([label]) => h("th", {}, x && label)));
    const detail = [[y, x].filter(Boolean).join(" against "), plural(members.length, "cell")].filter(Boolean).join(", ");
    return card(split ? title : "All cells", detail, h("table.matrix", {}, [...grouped(members, y)].reverse().map(row), foot));
  }
  return h("div.facets", {}, [...grouped(cells, split)].map(facet));
}

function reasons(cells) {
  const groups = new Map();
  for (const cell of cells.filter(({ reason }) => reason)) {
    const key = `${cell.state} ${cell.reason}`;
    (groups.get(key) ?? groups.set(key, []).get(key)).push(cell);
  }
  const sorted = [...groups.values()].sort((a, b) => b.length - a.length);
  const row = (group) => [badge(group[0].state), count(group.length), h("span.reason", {}, group[0].reason), h("span.muted", {}, tagsText(group[0]))];
  return groups.size > 0 && card(
    "Why cells are not done",
    sorted.length > MAX_REASONS && `the ${MAX_REASONS} most common of ${count(sorted.length)} reasons`,
    table(["state", "cells>", "reason", "such as"], sorted.slice(0, MAX_REASONS).map(row)),
  );
}

function legend({ cells, pending }, colours) {
  const entry = (kind, n, text) => n > 0 && h("span.row", { key: kind }, h(`span.swatch.is-${kind}`), `${count(n)} ${text}`);
  const states = Object.keys(STATES).filter((state) => !colours || !["done", "incident"].includes(state));
  const counts = states.map((state) => entry(state, cells.filter((cell) => stateOf(cell) === state).length, STATES[state]));
  if (!colours) return counts;
  const values = cells.map((cell) => colours.valueOf(cell));
  const scale = colours.isCriterion
    ? [1, 0].map((met) => entry(colours.text(met), values.filter((one) => one?.value === met).length, colours.text(met)))
    : colours.known > 0 && h("span.row", {}, colours.text(colours.low), h("span.ramp", { style: { background: RAMP } }), `${colours.text(colours.high)} ${colours.unit}`);
  return [pending > 0 && h("span.muted", {}, `reading ${plural(pending, "run")}…`), scale, entry("blank", values.filter((one) => one?.why_not).length, "without it"), counts];
}

function colourMenu(grid, index, { peak, figure }) {
  const labels = (known = {}) => Object.entries(known).map(([key, [label]]) => [`figure:${key}`, label]);
  const peaks = (names) => names.map((name) => [`peak:${name}`, `peak ${name}`]);
  const options = [
    ["", "status"],
    { group: "Figures of simlog analyze", options: labels(grid?.figures) },
    { group: "Pass marks", options: labels(grid?.criteria) },
    { group: "Your own channels", options: peaks(grid?.custom.filter((name) => !Object.hasOwn(index.units, name)) ?? []) },
    { group: "Channels", options: peaks(Object.keys(index.units)) },
  ];
  const choose = (value) => update({ peak: value.match(/^peak:(.*)/)?.[1], figure: value.match(/^figure:(.*)/)?.[1] });
  return labelled("Colour", options, peak ? `peak:${peak}` : figure ? `figure:${figure}` : "", choose);
}

export default function Grids({ index }) {
  const page = useRef();
  const [pointed, point] = useState(null);
  const name = param("grid") ?? "";
  const query = { name, sim: param("sim"), peak: param("peak"), figure: param("peak") ? null : param("figure") };
  const { data: grid, error, answers, reload } = useData("grid", query, { subject: name, topics: [name ? `grids:${name}` : "runs"], restRatio: 2 });
  useLayoutEffect(() => void (grid?.pending && reload()), [grid]);
  useKeys([[["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"], "Move between cells; Enter opens the run", (arrow) => moveFocus(page.current, arrow)]]);

  const drawn = useMemo(() => {
    if (!grid) return { axes: { names: [] } };
    const cells = grid.cells.map((cell, n) => ({ ...cell, key: name ? n : cell.run }));
    const [axes, colours] = [axesOf(cells), colouring(grid, answers)];
    return { axes, legend: legend(grid, colours), body: cells.length > 0 && [facets(cells, axes, colours), reasons(cells)] };
  }, [grid, param("x"), param("y"), param("split"), isSi()]);

  const { axes } = drawn;
  const axisMenu = (label, key) => labelled(label, [["-", "none"], ...axes.names], axes[key] ?? "-", (value) => update({ [key]: value }));
  const simulators = [["builtin", "built-in"], ["other", "any other"]];
  const placeholder = empty("No grid has been driven", "Each cell of a sweep appears here as it finishes. Choose a grid above to see what it plans.", [
    "simlog scenarios run lateral-stability",
    "simlog view my-grid.toml   # a grid that is not beside the logs",
  ]);
  const onpoint = ({ target }) => target.matches(".tile") && point(target);
  // The status line reads a tile's label, which is only patched after this drawing.
  const [status, setStatus] = useState(HINT);
  useLayoutEffect(() => setStatus(pointed?.isConnected ? pointed.ariaLabel : HINT));
  return h(
    "div.stage",
    {},
    h(
      "div.toolbar",
      {},
      h(
        "div.flow.grow",
        {},
        labelled("Grid", [["", "All runs"], ...index.grids], name, (value) => update({ grid: value, sim: null }, true)),
        name && labelled("Simulator", simulators, param("sim") ?? grid?.sim ?? "builtin", (sim) => update({ sim })),
        colourMenu(grid, index, query),
        axes.names.length > 0 && [axisMenu("Rows", "y"), axisMenu("Columns", "x"), axisMenu("Split", "split")],
      ),
    ),
    error && h("div.banner.error", {}, h("span.grow", { role: "alert" }, error.message), button("Show all runs", null, () => update({ grid: null, sim: null, peak: null }, true))),
    drawn.body && h("div.banner.key", { "aria-label": "Legend" }, h("div.flow", {}, drawn.legend, grid.note && h("span.muted.whole", {}, grid.note))),
    h("div.page", { ref: page, onpointerover: onpoint, onfocusin: onpoint }, grid ? drawn.body || placeholder : !error && h("p.muted", {}, "Looking up the cells…")),
    h("div.toolbar.status", { role: "status" }, h(status === HINT ? "span.muted" : "span", {}, status)),
  );
}
