// Datasets: the splits, the distributions of their values, and what was left out.
import { get, coalesced, link } from "../parts/api.js";
import { watch } from "../parts/changes.js";
import { card, empty, h, labelled, problem, put, svg, swatch, table } from "../parts/dom.js";
import { colour, ramp, seriesColour } from "../parts/theme.js";
import { compare, count, display, extent, format, percent, plural } from "../parts/units.js";
import { address, param, update } from "../parts/url.js";

const SPLITS = ["train", "validation", "test"];
const MAX_ROWS = 1000;
const MAX_TAG_VALUES = 200;
const BAR_FILL = 0.86; // The share of a bin's width that its bars cover.
const splitColour = (split) => seriesColour(SPLITS.indexOf(split));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const duration = (s) => (s < 120 ? `${format(s, 3)} s` : s < 7200 ? `${format(s / 60, 3)} min` : `${format(s / 3600, 3)} h`);

function splits(data) {
  const total = sum(SPLITS.map((split) => data.splits[split]?.rows ?? 0));
  const entries = SPLITS.filter((split) => data.splits[split]).map((split) => [split, data.splits[split]]);
  const rows = entries.map(([split, { rows: n, runs }]) => [
    h("span.row", {}, swatch(splitColour(split)), split), count(runs), count(n), duration(n / data.rate_hz), percent(n / total),
  ]);
  return card(
    "Splits",
    `by ${data.split_by}, at ${format(data.rate_hz)} Hz`,
    h("div.bar", {}, entries.map(([split, info]) => h("span", { style: { flex: info.rows, background: splitColour(split) } }))),
    table(["split", "runs>", "rows>", "time>", "share>"], rows),
    data.notes.map((text) => h("p.muted", {}, text)),
  );
}

function tagCoverage(data, redraw) {
  const values = (name) => [...new Set(data.shares.map(({ tags }) => tags[name]))].sort(compare);
  const names = [...new Set(data.shares.flatMap(({ tags }) => Object.keys(tags)))];
  const name = [param("tag"), "mu", names.find((candidate) => values(candidate).length > 1), names[0]].find((candidate) => names.includes(candidate));
  if (!name) return null;
  const rows = (value, split) => sum(data.shares.filter((s) => s.split === split && s.tags[name] === value).map((s) => s.rows));
  const body = values(name).slice(0, MAX_TAG_VALUES).map((value) => [format(value), ...SPLITS.map((split) => format(rows(value, split) || null))]);
  const element = card("Rows by tag", null, h("div.limited", {}, table([name, ...SPLITS.map((split) => `${split}>`)], body)));
  element.firstChild.append(h("small", {}, labelled("", names, name, (tag) => (update({ tag }), redraw()))));
  element.querySelector("select").ariaLabel = "Tag";
  return element;
}

function leftOut(data) {
  const runs = data.left_out.slice(0, MAX_ROWS).map(({ id, episode, reason }) => [
    h("a.mono", { href: address("runs", { run: id, episode }), title: id }, id.slice(0, 15)),
    episode == null ? reason : `episode ${episode}: ${reason}`,
  ]);
  const parts = [
    runs.length > 0 && table(["run", "reason"], runs),
    data.left_out.length > MAX_ROWS && h("p.muted", {}, "The rest are in dataset.json."),
    Object.keys(data.skipped_channels).length > 0 && table(["channel", "reason"], Object.entries(data.skipped_channels)),
    Object.keys(data.dropped).length > 0 && table(["dropped because", "rows>"], Object.entries(data.dropped).map(([why, n]) => [why, count(n)])),
  ].filter(Boolean);
  return card("Left out", plural(data.left_out.length, "run"), h("div.limited.model", {}, parts.length ? parts : h("p.muted", {}, "Nothing.")));
}

/** Each split's share of its own rows, so that a small split can be compared with a large one. */
function histogram([name, channel], units, log) {
  const { factor, unit } = display(name, units[name]);
  const shares = Object.entries(channel.counts).map(([split, bins]) => [split, bins.map((n) => n / (sum(bins) || 1))]);
  const top = extent(shares.flatMap(([, bins]) => bins))[1];
  const height = (share) => (log ? Math.log1p(share * 1e4) / Math.log1p(top * 1e4) : share / top);
  const width = (channel.max - channel.min) / (shares[0]?.[1].length ?? 1);
  const bars = shares.flatMap(([split, bins], order) =>
    bins.map((share, n) => {
      const span = [n, n + 1].map((edge) => format((channel.min + edge * width) * factor, 3)).join(" to ");
      const size = share ? Math.max(height(share), 0.012) : 0;
      const box = { x: n + (BAR_FILL * order) / shares.length, width: BAR_FILL / shares.length, y: 1 - size, height: size };
      return svg("rect", { ...box, fill: splitColour(split) }, svg("title", {}, `${split}: ${percent(share)} from ${span} ${unit}`));
    }),
  );
  const shown = (value) => format(value * factor, 3);
  return h(
    "div",
    { "data-name": name },
    h("h3", {}, name, h("small", {}, unit)),
    svg("svg", { viewBox: `0 0 ${shares[0]?.[1].length ?? 1} 1`, preserveAspectRatio: "none", role: "img", "aria-label": `Histogram of ${name}` }, bars),
    h("div.ends", {}, channel.min < channel.max ? [shown(channel.min), `sd ${shown(channel.std)}`, shown(channel.max)].map((text) => h("span", {}, text)) : `always ${shown(channel.min)}`),
  );
}

function coverage({ coverage: bySplit, steps: [kphStep, ayStep] }) {
  const all = Object.values(bySplit).flat();
  if (!all.length) return null;
  const [[left, right], [bottom, top], [, longest]] = [0, 1, 2].map((n) => extent(all.map((bin) => bin[n])));
  const [width, height] = [360 / (right - left + 1), 190 / (top - bottom + 1)];
  const x = (bin) => 30 + (bin - left) * width;
  const y = (bin) => 6 + (top + 1 - bin) * height;
  const ticks = (low, high) => Array.from({ length: high - low + 2 }, (_, n) => low + n).filter((n) => n % Math.ceil((high - low + 1) / 8) === 0);
  const cell = ([column, row, seconds]) =>
    svg(
      "rect",
      { x: x(column), y: y(row + 1), width: width - 0.6, height: height - 0.6, fill: ramp(Math.log1p(seconds) / Math.log1p(longest)) },
      svg("title", {}, `${duration(seconds)} from ${column * kphStep} km/h and ${row * ayStep} m/s²`),
    );
  const picture = ([split, bins]) =>
    h(
      "div",
      {},
      h("h3.row", {}, swatch(splitColour(split)), split),
      svg(
        "svg",
        { class: "coverage", viewBox: "0 0 402 214", role: "img", "aria-label": `Coverage of ${split}` },
        svg("rect", { x: 30, y: 6, width: 360, height: 190, fill: colour("grid") }),
        bins.map(cell),
        ticks(left, right).map((n) => svg("text", { x: x(n), y: 210, "text-anchor": "middle" }, `${n * kphStep}`)),
        ticks(bottom, top).map((n) => svg("text", { x: 24, y: y(n) + 3, "text-anchor": "end" }, `${n * ayStep}`)),
      ),
    );
  return card("Coverage", "ay in m/s² against km/h; lighter is longer", h("div.cards", {}, Object.entries(bySplit).map(picture)));
}

export default function view(root, index, signal) {
  if (!index.datasets.length) {
    put(root, empty("No datasets yet", "A dataset beside the logs folder appears here, and so does one that you name.", [
      "simlog build-dataset --out dataset",
      "simlog view path/to/dataset",
    ]));
    return [];
  }
  const [toolbar, page] = [h("div.toolbar"), h("div.page")];
  const chosen = () => param("dataset") ?? index.datasets[0];
  let data = null;
  let spread = null;
  let loaded = "";

  const load = coalesced(async () => {
    const name = chosen();
    const fresh = await get("dataset", { name });
    if (loaded === JSON.stringify([name, fresh])) return;
    [data, spread, loaded] = [fresh, null, JSON.stringify([name, fresh])];
    draw();
    spread = await get("spread", { name });
    draw();
  }, signal, (error) => put(page, problem(error)));

  function draw() {
    if (!data) return;
    const log = param("scale") === "log";
    const channels = spread && Object.entries(spread.channels);
    put(
      page,
      h("div.cards", {}, splits(data), tagCoverage(data, draw), leftOut(data)),
      card("Histograms", "share of each split's rows", spread ? h("div.histograms", {}, channels.map((entry) => histogram(entry, data.units, log))) : h("p.muted", {}, "Reading…")),
      spread && coverage(spread),
      data.sheet !== "" && card("Contact sheet", "frames from across the dataset", h("img", { alt: "Contact sheet", src: link("sheet", { name: chosen(), v: data.sheet }) })),
    );
  }

  function set(values) {
    update(values);
    const scales = [["", "linear"], ["log", "logarithmic"]];
    put(
      toolbar,
      labelled("Dataset", index.datasets, chosen(), (dataset) => set({ dataset })),
      labelled("Counts", scales, param("scale") ?? "", (scale) => set({ scale })),
    );
    draw();
    load();
  }

  put(root, h("div.stage", {}, toolbar, page));
  for (const name of index.datasets.slice(0, 50)) watch(`datasets:${name}`, load, signal);
  set({});
  const move = (n) => set({ dataset: index.datasets[index.datasets.indexOf(chosen()) + (n ? -1 : 1)] ?? chosen() });
  return [
    [["j", "k"], "Next or previous dataset", move],
    [["l"], "Linear or logarithmic counts", () => set({ scale: param("scale") ? null : "log" })],
  ];
}
