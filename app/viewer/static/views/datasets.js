// Datasets: the splits, the distributions of their values, and what was left out.
import { useMemo, useState } from "../preact/hooks.mjs";
import { link } from "../parts/api.js";
import { useData } from "../parts/data.js";
import { card, empty, h, labelled, problem, select, swatch, table } from "../parts/dom.js";
import { useKeys } from "../parts/keys.js";
import { unavailable, useSelection } from "../parts/selection.js";
import { ramp, seriesTint, tint } from "../parts/theme.js";
import { compare, count, display, extent, format, isSi, percent, plural } from "../parts/units.js";
import { address, param, update } from "../parts/url.js";

const SPLITS = ["train", "validation", "test"];
const MAX_ROWS = 200;
const MAX_TAG_VALUES = 200;
const BAR_FILL = 0.86; // The share of a bin's width that its bars cover.
const splitTint = (split) => seriesTint(SPLITS.indexOf(split));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const duration = (s) => (s < 120 ? `${format(s, 3)} s` : s < 7200 ? `${format(s / 60, 3)} min` : `${format(s / 3600, 3)} h`);

function splits(data) {
  const total = sum(SPLITS.map((split) => data.splits[split]?.rows ?? 0));
  const entries = SPLITS.filter((split) => data.splits[split]).map((split) => [split, data.splits[split]]);
  const rows = entries.map(([split, { rows: n, runs }]) => [
    h("span.row", {}, swatch(splitTint(split)), split), count(runs), count(n), duration(n / data.rate_hz), percent(n / total),
  ]);
  return card(
    "Splits",
    `by ${data.split_by}, at ${format(data.rate_hz)} Hz`,
    h("div.bar", {}, entries.map(([split, info]) => h("span", { style: { flex: info.rows, background: tint(splitTint(split)) } }))),
    table(["split", "runs>", "rows>", "time>", "share>"], rows),
    data.notes.map((text) => h("p.muted", {}, text)),
  );
}

function tagCoverage(data) {
  const values = (name) => [...new Set(data.shares.map(({ tags }) => tags[name]))].sort(compare);
  const names = [...new Set(data.shares.flatMap(({ tags }) => Object.keys(tags)))];
  const name = [param("tag"), "mu", names.find((candidate) => values(candidate).length > 1), names[0]].find((candidate) => names.includes(candidate));
  if (!name) return null;
  const rows = (value, split) => sum(data.shares.filter((s) => s.split === split && s.tags[name] === value).map((s) => s.rows));
  const body = values(name).slice(0, MAX_TAG_VALUES).map((value) => [format(value), ...SPLITS.map((split) => format(rows(value, split) || null))]);
  const menu = select("Tag", names, name, (tag) => update({ tag }));
  return card("Rows by tag", menu, h("div.limited", {}, table([name, ...SPLITS.map((split) => `${split}>`)], body)));
}

function LeftOut({ data }) {
  const [text, setText] = useState("");
  const words = text.toLowerCase().split(/\s+/);
  const matches = (...texts) => words.every((word) => texts.join(" ").toLowerCase().includes(word));
  const where = ({ episode }) => (episode == null ? "" : `, episode ${episode}`);
  const found = data.left_out.filter((one) => matches(one.id, one.title + where(one), one.reason));
  const runs = found.slice(0, MAX_ROWS).map((one) => [
    h(one.in_logs ? "a" : "span", { href: one.in_logs ? address("runs", { run: one.id, episode: one.episode }) : null, title: one.id }, one.title + where(one)),
    h("span.reason", {}, one.reason),
  ]);
  const channels = Object.entries(data.skipped_channels).filter((entry) => matches(...entry));
  const dropped = Object.entries(data.dropped).filter(([why]) => matches(why));
  const parts = [
    runs.length > 0 && table(["run", "reason"], runs),
    found.length > MAX_ROWS && h("p.muted", {}, `${count(found.length - MAX_ROWS)} more. Search to find them.`),
    channels.length > 0 && table(["channel", "reason"], channels),
    dropped.length > 0 && table(["dropped because", "rows>"], dropped.map(([why, n]) => [why, count(n)])),
  ].filter(Boolean);
  const episodes = data.left_out.filter(({ episode }) => episode != null);
  const whole = plural(data.left_out.length - episodes.length, "run");
  return card(
    "Left out",
    episodes.length ? `${whole}, and ${plural(episodes.length, "episode")} of ${plural(new Set(episodes.map(({ id }) => id)).size, "run")}` : whole,
    (text || parts.length > 0) && h("input", { type: "search", placeholder: "Search runs and reasons", "aria-label": "Search what was left out", oninput: (event) => setText(event.target.value) }),
    h("div.limited.model", {}, parts.length ? parts : h("p.muted", {}, text ? "Nothing that was left out matches." : "Nothing.")),
  );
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
      return h("rect", { ...box, fill: tint(splitTint(split)) }, h("title", {}, `${split}: ${percent(share)} from ${span} ${unit}`));
    }),
  );
  const shown = (value) => format(value * factor, 3);
  return h(
    "div",
    { "data-name": name },
    h("h3", {}, name, h("small", {}, unit)),
    h("svg", { viewBox: `0 0 ${shares[0]?.[1].length ?? 1} 1`, preserveAspectRatio: "none", role: "img", "aria-label": `Histogram of ${name}` }, bars),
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
    h(
      "rect",
      { x: x(column), y: y(row + 1), width: width - 0.6, height: height - 0.6, fill: ramp(Math.log1p(seconds) / Math.log1p(longest)) },
      h("title", {}, `${duration(seconds)} from ${column * kphStep} km/h and ${row * ayStep} m/s²`),
    );
  const picture = ([split, bins]) =>
    h(
      "div",
      {},
      h("h3.row", {}, swatch(splitTint(split)), split),
      h(
        "svg",
        { class: "coverage", viewBox: "0 0 402 214", role: "img", "aria-label": `Coverage of ${split}` },
        h("rect", { x: 30, y: 6, width: 360, height: 190, fill: tint("grid") }),
        bins.map(cell),
        ticks(left, right).map((n) => h("text", { x: x(n), y: 210, "text-anchor": "middle" }, `${n * kphStep}`)),
        ticks(bottom, top).map((n) => h("text", { x: 24, y: y(n) + 3, "text-anchor": "end" }, `${n * ayStep}`)),
      ),
    );
  return card("Coverage", "ay in m/s² against km/h; lighter is longer", h("div.cards", {}, Object.entries(bySplit).map(picture)));
}

function Dataset({ name, selection, log }) {
  const topics = [`datasets:${name}`];
  const { data, error } = useData("dataset", { name }, { topics });
  const { data: spread, error: spreadError } = useData("spread", data ? { name } : null, { subject: [name, data?.stamp] });
  const histograms = useMemo(() => spread && Object.entries(spread.channels).map((entry) => histogram(entry, data.units, log)), [spread, log, isSi()]);
  if (!data) return error && unavailable(selection, name, error);
  return h(
    "div.page",
    {},
    h("div.cards", {}, splits(data), tagCoverage(data), h(LeftOut, { data })),
    card("Histograms", "share of each split's rows", spread ? h("div.histograms", {}, histograms) : (problem(spreadError) ?? h("p.muted", {}, "Reading…"))),
    spread && coverage(spread),
    data.sheet !== "" && card("Contact sheet", "frames from across the dataset", h("img", { alt: "Contact sheet", src: link("sheet", { name, v: data.sheet }) })),
  );
}

export default function Datasets({ index }) {
  const selection = useSelection("dataset", index.datasets, { forget: ["tag"] });
  const [name] = selection.chosen;
  const scale = param("scale") ?? "";
  useKeys([
    [["j", "k"], "Next or previous dataset", (key) => selection.move(index.datasets, key)],
    [["l"], "Linear or logarithmic counts", () => update({ scale: scale ? null : "log" })],
  ]);
  if (name == null) {
    return empty("No datasets yet", "A dataset beside the logs folder appears here, and so does one that you name.", [
      "simlog build-dataset --out dataset",
      "simlog view path/to/dataset",
    ]);
  }
  return h(
    "div.stage",
    {},
    h(
      "div.toolbar",
      {},
      labelled("Dataset", index.datasets, name, (dataset) => selection.choose([dataset])),
      labelled("Counts", [["", "linear"], ["log", "logarithmic"]], scale, (value) => update({ scale: value })),
    ),
    h(Dataset, { key: name, name, selection, log: scale === "log" }),
  );
}
