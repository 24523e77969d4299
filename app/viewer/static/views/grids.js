// Grids: one tag against another, with a tile for each cell.
import { get, latest } from "../parts/api.js";
import { watch } from "../parts/changes.js";
import { card, empty, h, labelled, problem, put } from "../parts/dom.js";
import { RAMP, ramp } from "../parts/theme.js";
import { compare, count, display, extent, format, plural } from "../parts/units.js";
import { address, param, update } from "../parts/url.js";

const MOST_STEPS = 16;
const MOST_TILES = 48;
const STATES = { done: "done", mishap: "done, with a mishap", rejected: "rejected", failed: "failed", waiting: "waiting" };
const WORST_FIRST = ["failed", "rejected", "mishap", "waiting", "done"];

const stateOf = (cell) => (cell.state === "done" && (cell.tags.outcome ?? "ok") !== "ok" ? "mishap" : cell.state);

/** The cells by a tag's value, in order. Many values are gathered into spans. */
function grouped(cells, name) {
  const values = [...new Set(cells.map((cell) => cell.tags[name]))].sort(compare);
  const width = values.length > MOST_STEPS ? Math.ceil(values.length / 10) : 1;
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

function moveFocus(page, way) {
  const tiles = [...page.querySelectorAll(".tile[tabindex]")];
  if (!tiles.includes(document.activeElement)) return tiles[0]?.focus();
  const centre = (tile) => ((box) => [box.x + box.width / 2, box.y + box.height / 2])(tile.getBoundingClientRect());
  const [along, sign] = [way >> 1, way % 2 ? 1 : -1];
  const from = centre(document.activeElement);
  const cost = (tile) => {
    const apart = centre(tile).map((value, n) => value - from[n]);
    return apart[along] * sign > 2 ? Math.abs(apart[along]) + 4 * Math.abs(apart[1 - along]) : Infinity;
  };
  const [best] = tiles.map((tile) => [tile, cost(tile)]).sort((a, b) => a[1] - b[1] || 0);
  if (best[1] < Infinity) best[0].focus();
}

export default function view(root, index, life) {
  const [toolbar, legend, page] = [h("div.toolbar"), h("span.row"), h("div.page")];
  const status = h("div.toolbar.status", { role: "status" }, h("span.muted", {}, "Point at a cell for its parameters. A click opens its run."));
  let answer = { cells: [], pending: 0 };
  let drawn = "";
  let controls = "";

  const load = latest(async () => {
    answer = await get("grid", { name: param("grid"), peak: param("peak") });
    if (life.aborted) return;
    draw();
    if (answer.pending) load();
  }, life, (error) => {
    drawn = "";
    drawControls([]);
    put(page, problem(error));
  });

  function drawControls(names) {
    const set = (name) => (value) => (update({ [name]: value }), load());
    const pick = (name, usual, other) => [param(name), usual, other].find((one) => names.includes(one));
    const x = pick("x", "speed_kph", names.at(-1));
    const y = pick("y", "mu", names.find((name) => name !== x));
    const split = param("split") === "-" ? "-" : (pick("split", "maneuver") ?? "-");
    if (controls !== JSON.stringify(names)) {
      controls = JSON.stringify(names);
      const peaks = Object.keys(index.units).map((name) => [name, `peak ${name}`]);
      put(
        toolbar,
        labelled("Grid", [["", "All that was driven"], ...index.grids], param("grid") ?? "", set("grid")),
        labelled("Colour", [["", "status"], ...peaks], param("peak") ?? "", set("peak")),
        names.length > 0 && [labelled("Up", names, y, set("y")), labelled("Across", names, x, set("x")), labelled("Split", [["-", "none"], ...names], split, set("split"))],
        h("span.grow"),
        legend,
      );
    }
    return { x, y, split };
  }

  function draw() {
    const { cells, pending } = answer;
    const names = [...new Set(cells.flatMap((cell) => Object.keys(cell.tags)))];
    const { x, y, split } = drawControls(names);
    const peak = param("peak");
    const key = JSON.stringify([answer, x, y, split, peak]);
    if (key === drawn) return;
    drawn = key;
    const { factor, unit } = display(peak ?? "", index.units[peak]);
    const [low, high] = extent(cells.map((cell) => cell.peak));
    const states = Object.keys(STATES).map((state) => [state, cells.filter((cell) => stateOf(cell) === state).length]);
    put(
      legend,
      peak
        ? [pending > 0 && h("span.muted", {}, `reading ${plural(pending, "run")}…`), low <= high && [format(low * factor, 3), h("span.ramp", { style: { background: RAMP } }), `${format(high * factor, 3)} ${unit}`]]
        : states.map(([state, n]) => n > 0 && [h(`span.swatch.is-${state}`), `${count(n)} ${STATES[state]}`]),
    );

    function tile(cell, alone) {
      const value = cell.peak != null && `peak ${peak} ${format(cell.peak * factor, 3)} ${unit}`;
      const tags = Object.entries(cell.tags).map(([name, own]) => `${name}=${own}`).join(" ");
      const text = [STATES[stateOf(cell)], value, tags, cell.reason].filter(Boolean).join(" · ");
      const tell = () => put(status, h("span.clip", {}, text));
      const share = (cell.peak - low) / (high - low);
      const style = value ? { background: ramp(share), color: share > 0.55 ? "#111" : "#fff" } : {};
      const ch = peak && [...new Set(["speed", "steering_wheel_angle", "ay", peak])];
      const href = cell.run && address("runs", { run: cell.run, ch });
      const properties = { href, style, tabindex: -1, "aria-label": text, onpointerenter: tell, onfocus: tell };
      return h(`a.tile.is-${peak ? "waiting" : stateOf(cell)}`, properties, alone && value && format(cell.peak * factor, 3));
    }

    function tiles(members) {
      const rest = members.length - MOST_TILES;
      const notable = (a, b) => (peak ? b.peak - a.peak : WORST_FIRST.indexOf(stateOf(a)) - WORST_FIRST.indexOf(stateOf(b)));
      const byTags = (a, b) => names.filter((name) => name !== "outcome").reduce((order, name) => order || compare(a.tags[name], b.tags[name]), 0);
      const shown = rest > 0 ? members.sort(notable).slice(0, MOST_TILES) : members.sort(byTags);
      const columns = shown.length <= 3 ? shown.length : Math.ceil(Math.sqrt(shown.length));
      const style = { gridTemplateColumns: `repeat(${columns || 1}, 1fr)` };
      return [h("div.tiles", { style }, shown.map((cell) => tile(cell, shown.length <= 2))), rest > 0 && h("small.muted", {}, `and ${count(rest)} more`)];
    }

    function facet([title, members]) {
      const columns = [...grouped(members, x)].map(([label, own]) => [label, new Set(own)]);
      const rows = [...grouped(members, y)].reverse().map(([label, own]) =>
        h("tr", {}, h("th", {}, label), columns.map(([, column]) => h("td", {}, tiles(own.filter((cell) => column.has(cell)))))),
      );
      const foot = h("tr", {}, h("th"), columns.map(([label]) => h("th", {}, label)));
      return card(split === "-" ? "All cells" : title, `${y} against ${x}, ${plural(members.length, "cell")}`, h("table.matrix", {}, rows, foot));
    }

    const nothing = empty("No grid has been driven", "Each cell of a sweep appears here as it finishes. Choose a grid above to see what it plans.", [
      "simlog scenarios run lateral-stability",
      "simlog view my-grid.toml   # a grid that is not beside the logs",
    ]);
    put(page, cells.length ? h("div.facets", {}, [...grouped(cells, split)].map(facet)) : nothing);
  }

  put(root, h("div.stage", {}, toolbar, page, status));
  for (const topic of ["runs", ...index.grids.slice(0, 50).map((name) => `grids:${name}`)]) watch(topic, load, life);
  load();
  return [[["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"], "Move between cells; Enter opens the run", (way) => moveFocus(page, way)]];
}
