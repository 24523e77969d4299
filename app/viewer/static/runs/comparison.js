// What is drawn over the first run: an offered fix, a model's predictions, or a car's replay.
import { post } from "../parts/api.js";
import { useData } from "../parts/data.js";
import { button, cross, h, select, swatch } from "../parts/dom.js";
import { notify } from "../parts/redraw.js";
import { display, format } from "../parts/units.js";
import { number, param, update } from "../parts/url.js";
import { waive } from "./run-panel.js";

/** For each kind, the labels of the run's own line and of the other, and the topic of its source. */
const KINDS = {
  fix: { labels: ["before", "after"] },
  model: { labels: ["truth", "predicted"], topic: "models" },
  car: { labels: ["logged", "simulated"], topic: "cars" },
};
const close = () => update({ compare: null, mu: null }, true);

/** The comparison in the address, or null. `query` is what its plots must ask, once it is ready. */
export function useComparison(run) {
  const [, kind, name] = param("compare")?.match(/^(fix|model|car):(.*)$/s) ?? [];
  const asked = kind && { compare: param("compare"), mu: number("mu") };
  const topics = [`run:${run.id}`, ...(KINDS[kind]?.topic ? [`${KINDS[kind].topic}:${name}`] : [])];
  const { data, error, serial } = useData("comparison", asked ? { run: run.id, ...asked } : null, { topics, restMs: 500, restRatio: 1 });
  return kind ? { kind, name, data, error, serial, labels: KINDS[kind].labels, query: data && asked } : null;
}

/** The lines that a comparison adds to a channel's strip. */
export function comparedLines({ data, labels }, name, tint) {
  const has = (suffix) => data.series.includes(`${name} ${suffix}`);
  const edges = has("high") && has("low") ? ["high", "low"].map((edge) => ({ trace: 0, name: `${name} ${edge}`, tint, edge })) : [];
  return [...edges, { trace: 0, name: `${name} compared`, label: labels[1], tint, banded: edges.length > 0 }];
}

export function comparisonMenu({ models, cars }) {
  const fix = param("compare")?.startsWith("fix:") ? [[param("compare"), "The offered fix"]] : [];
  const options = [
    ["", "Compare with…"],
    ...fix,
    { group: "A model's predictions", options: models.map((name) => [`model:${name}`, name]) },
    { group: "A car's replay", options: cars.map((name) => [`car:${name}`, name]) },
  ];
  return models.length + cars.length > 0 && select("Compare with", options, param("compare") ?? "", (compare) => update({ compare, mu: null }, true));
}

/** `keep` keeps the compared channels in view, so that a fix's result is seen. */
function fixControls({ name, data }, run, keep) {
  const apply = () =>
    post("fix", { run: run.id, stamp: data.stamp, confirm: name }).then((fixed) => notify(`Fixed ${fixed.join(", ")}.`), (error) => notify(error.message));
  const waiveAll = async () => {
    for (const key of data.findings) await waive(run, key);
  };
  const leave = (change) => () => (keep(), update({ compare: null }), change());
  return [
    h("pre", {}, data.fixes.join("\n")),
    name && h("span.muted", {}, "The run does not prove this. Apply it only if you know that it is right."),
    h("span.grow"),
    button("Apply", "Change the run's mapping, as simlog check --fix does", leave(apply), "button.primary"),
    button("Waive", "Accept the run as it is, as simlog waive does", leave(waiveAll)),
  ];
}

function carControls({ data }) {
  const onchange = (event) => update({ mu: event.target.value }, true);
  const error = ([name, rmse]) => {
    const { factor, unit } = display(name, data.units[name]);
    return `${name} ${format(rmse * factor, 2)} ${unit}`;
  };
  const origin = data.mu === data.fitted_mu ? "as fitted" : data.fitted_mu == null && "the file has none for this run";
  return [
    h("label", {}, "mu", h("input", { key: data.mu, type: "number", step: 0.05, min: 0.05, "aria-label": "Friction", defaultValue: data.mu, onchange }), origin),
    h("span.muted", {}, `RMS error: ${Object.entries(data.errors).map(error).join(", ")}`),
  ];
}

export function comparisonBar(comparison, run, tints, keep) {
  const { kind, name, data, error, labels } = comparison;
  const title = { fix: `The fix${data?.findings ? ` of ${data.findings.join(", ")}` : ""}`, model: `Model ${name}`, car: `Replay of ${name}` }[kind];
  const banded = data?.series.some((series) => series.endsWith(" high"));
  return h(
    "div.banner.comparison",
    { "aria-label": "Comparison" },
    h(
      "div.flow.grow",
      {},
      h("b", {}, title),
      data && labels.map((label, n) => h("span.row", {}, swatch(tints[n]), n && banded ? `${label}, with its band` : label)),
      error ? h("span.problem", { role: "alert" }, error.message) : !data && h("span.muted", {}, "Working it out…"),
      data && kind === "fix" && fixControls(comparison, run, keep),
      data && kind === "car" && carControls(comparison),
      data?.notes.map((text) => h("span.muted.whole", {}, text)),
    ),
    cross("Close the comparison", close),
  );
}
