// Grids: one tag against another, with a tile for each cell.
import { get, coalesced } from "../parts/api.js";
import { watch } from "../parts/changes.js";
import { card, empty, h, labelled, problem, put } from "../parts/dom.js";
import { RAMP, ramp } from "../parts/theme.js";
import { compare, count, display, extent, format, plural } from "../parts/units.js";
import { address, param, update } from "../parts/url.js";

const MAX_GROUPS = 16;
const MAX_TILES = 48;
const STATES = { done: "done", incident: "done, with an incident", rejected: "rejected", failed: "failed", waiting: "waiting" };
const WORST_FIRST = ["failed", "rejected", "incident", "waiting", "done"];

const stateOf = (cell) => (cell.incident ? "incident" : cell.state);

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
  const tiles = [...page.querySelectorAll(".tile[tabindex]")];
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

export default function view(root, index, signal) {
  const [toolbar, legend, page] = [h("div.toolbar"), h("span.row"), h("div.page")];
  const status = h("div.toolbar.status", { role: "status" }, h("span.muted", {}, "Point at a cell for its parameters. A click opens its run."));
  let response = { cells: [], pending: 0 };
  let drawnKey = "";
  let controlsKey = "";

  const load = coalesced(async () => {
    response = await get("grid", { name: param("grid"), peak: param("peak") });
    if (signal.aborted) return;
    draw();
    if (response.pending) load();
  }, signal, (error) => {
    drawnKey = "";
    drawControls([]);
    put(page, problem(error));
  });

  function drawControls(names) {
    const set = (name) => (value) => (update({ [name]: value }), load());
    const pick = (name, preferred, fallback) => [param(name), preferred, fallback].find((candidate) => names.includes(candidate));
    const x = pick("x", "speed_kph", names.at(-1));
    const y = pick("y", "mu", names.find((name) => name !== x));
    const split = param("split") === "-" ? "-" : (pick("split", "maneuver") ?? "-");
    if (controlsKey !== JSON.stringify(names)) {
      controlsKey = JSON.stringify(names);
      const peaks = Object.keys(index.units).map((name) => [name, `peak ${name}`]);
      put(
        toolbar,
        labelled("Grid", [["", "All runs"], ...index.grids], param("grid") ?? "", set("grid")),
        labelled("Colour", [["", "status"], ...peaks], param("peak") ?? "", set("peak")),
        names.length > 0 && [labelled("Rows", names, y, set("y")), labelled("Columns", names, x, set("x")), labelled("Split", [["-", "none"], ...names], split, set("split"))],
        h("span.grow"),
        legend,
      );
    }
    return { x, y, split };
  }

  function draw() {
    const { cells, pending } = response;
    const names = [...new Set(cells.flatMap((cell) => Object.keys(cell.tags)))];
    const { x, y, split } = drawControls(names);
    const peak = param("peak");
    const key = JSON.stringify([response, x, y, split, peak]);
    if (key === drawnKey) return;
    drawnKey = key;
    const { factor, unit } = display(peak ?? "", index.units[peak]);
    const [low, high] = extent(cells.map((cell) => cell.peak));
    const states = Object.keys(STATES).map((state) => [state, cells.filter((cell) => stateOf(cell) === state).length]);
    put(
      legend,
      peak
        ? [pending > 0 && h("span.muted", {}, `reading ${plural(pending, "run")}…`), low <= high && [format(low * factor, 3), h("span.ramp", { style: { background: RAMP } }), `${format(high * factor, 3)} ${unit}`]]
        : states.map(([state, n]) => n > 0 && [h(`span.swatch.is-${state}`), `${count(n)} ${STATES[state]}`]),
    );

    function tile(cell, hasRoomForText) {
      const value = cell.peak != null && `peak ${peak} ${format(cell.peak * factor, 3)} ${unit}`;
      const tags = Object.entries(cell.tags).map(([name, tag]) => `${name}=${tag}`).join(" ");
      const text = [STATES[stateOf(cell)], value, tags, cell.reason].filter(Boolean).join(" · ");
      const showStatus = () => put(status, h("span.clip", {}, text));
      const share = (cell.peak - low) / (high - low);
      const style = value ? { background: ramp(share), color: share > 0.55 ? "#111" : "#fff" } : {};
      const ch = peak && [...new Set(["speed", "steering_wheel_angle", "ay", peak])];
      const href = cell.run && address("runs", { run: cell.run, ch });
      const properties = { href, style, tabindex: -1, "aria-label": text, onpointerenter: showStatus, onfocus: showStatus };
      return h(`a.tile.is-${peak ? "waiting" : stateOf(cell)}`, properties, hasRoomForText && value && format(cell.peak * factor, 3));
    }

    function tiles(members) {
      const rest = members.length - MAX_TILES;
      const byImportance = (a, b) => (peak ? b.peak - a.peak : WORST_FIRST.indexOf(stateOf(a)) - WORST_FIRST.indexOf(stateOf(b)));
      const byTags = (a, b) => names.filter((name) => name !== "outcome").reduce((order, name) => order || compare(a.tags[name], b.tags[name]), 0);
      const shown = rest > 0 ? members.sort(byImportance).slice(0, MAX_TILES) : members.sort(byTags);
      const columns = shown.length <= 3 ? shown.length : Math.ceil(Math.sqrt(shown.length));
      const style = { gridTemplateColumns: `repeat(${columns || 1}, 1fr)` };
      return [h("div.tiles", { style }, shown.map((cell) => tile(cell, shown.length <= 2))), rest > 0 && h("small.muted", {}, `and ${count(rest)} more`)];
    }

    function facet([title, members]) {
      const columns = [...grouped(members, x)].map(([label, group]) => [label, new Set(group)]);
      const rows = [...grouped(members, y)].reverse().map(([label, group]) =>
        h("tr", {}, h("th", {}, label), columns.map(([, column]) => h("td", {}, tiles(group.filter((cell) => column.has(cell)))))),
      );
      const foot = h("tr", {}, h("th"), columns.map(([label]) => h("th", {}, label)));
      return card(split === "-" ? "All cells" : title, `${y} against ${x}, ${plural(members.length, "cell")}`, h("table.matrix", {}, rows, foot));
    }

    const placeholder = empty("No grid has been driven", "Each cell of a sweep appears here as it finishes. Choose a grid above to see what it plans.", [
      "simlog scenarios run lateral-stability",
      "simlog view my-grid.toml   # a grid that is not beside the logs",
    ]);
    put(page, cells.length ? h("div.facets", {}, [...grouped(cells, split)].map(facet)) : placeholder);
  }

  put(root, h("div.stage", {}, toolbar, page, status));
  for (const topic of ["runs", ...index.grids.slice(0, 50).map((name) => `grids:${name}`)]) watch(topic, load, signal);
  load();
  return [[["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"], "Move between cells; Enter opens the run", (arrow) => moveFocus(page, arrow)]];
}
