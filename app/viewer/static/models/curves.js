// Models side by side: their curves, and their errors on the same held-out rows.
import { Chart } from "../parts/chart.js";
import { h, heading, swatch, table } from "../parts/dom.js";
import { display, extent, format } from "../parts/units.js";
import { evaluationTitle } from "./evaluation.js";

export const AXES = { epoch: ["epoch", ""], step: ["step", ""], elapsed_s: ["time", "s"] };
const DASHES = [[], [5, 4], [1.5, 3]];
const FINAL_DASH = [8, 4];
const HELD_OUT = /^(test|validation|kept_back)_(.+?)(?:_([a-z]+?))?(_deg)?$/;
const KINDS = { rmse: "RMS error", mae: "mean error", max: "largest error" };

const onSplit = (split, { name, build }) => ({ rows: `on ${split} of ${name}`, id: `${split} ${name} ${build}` });

/**
 * The chart of a model's metric. Models share one only where they measure the same thing on the same rows.
 * Each kind of model has its own loss, and keeps back its own rows of train.
 */
function chartOf(metric, model) {
  const [, split, output, kind = "", degrees] = metric.match(HELD_OUT) ?? [];
  const own = `${model.model} ${model.seed} ${model.dataset.build}`;
  if (!split || output === "loss") return { title: metric.replaceAll("_", " "), rows: `of ${model.model}`, id: model.model, factor: 1, order: 2 };
  const { factor, unit } = display(output, degrees ? "rad" : kind === "accuracy" ? "" : model.units[output]);
  const rows = split === "kept_back" ? { rows: `on rows that ${model.model} keeps back`, id: own, order: 1 } : { ...onSplit(split, model.dataset), order: 0 };
  return { ...rows, title: `${output} ${KINDS[kind] ?? kind}`, output, kind, unit, factor: degrees ? (factor * Math.PI) / 180 : factor };
}

function stageLines({ name, points, tint }, metric, factor, x) {
  const measured = points.filter((point) => metric in point.metrics);
  const stages = [...new Set(measured.map((point) => point.stage))].reverse();
  return stages.map((stage, n) => {
    const staged = measured.filter((point) => point.stage === stage);
    const y = staged.map(({ metrics }) => (metrics[metric] == null ? null : metrics[metric] * factor));
    return { name, label: stage && stages.length > 1 ? `${name}, ${stage}` : name, tint, dash: DASHES[n % 3], x: staged.map((point) => point[x]), y };
  });
}

/** A level line for each model that has no curve in a chart, but was evaluated on its rows. */
function finalErrors({ id, output, kind, lines }, models) {
  const x = [...new Set(extent(lines.flatMap((line) => line.x)))];
  return models.flatMap(({ name, tint, units, evaluations }) => {
    const error = evaluations.find(({ split, dataset }) => onSplit(split, dataset).id === id)?.metrics[output]?.[kind];
    if (typeof error !== "number" || lines.some((line) => line.name === name)) return [];
    return { label: `${name}, when finished`, tint, dash: FINAL_DASH, x, y: x.map(() => error * display(output, units[output]).factor) };
  });
}

export function curves(models, { x, log, all }) {
  const charts = new Map();
  for (const model of models) {
    const metrics = [...new Set(model.points.flatMap((point) => Object.keys(point.metrics)))].map((metric) => [metric, chartOf(metric, model)]);
    const errors = metrics.filter(([, { output, kind }]) => output && kind !== "max");
    for (const [metric, chart] of all || !errors.length ? metrics : errors) {
      const key = `${chart.title} ${chart.id}`;
      charts.set(key, { ...chart, key, lines: [...(charts.get(key)?.lines ?? []), ...stageLines(model, metric, chart.factor, x)] });
    }
  }
  function draw(chart) {
    const { key, title, unit, rows, kind } = chart;
    const lines = [...chart.lines, ...finalErrors(chart, models)];
    const plot = h(Chart, { key: x, lines, xUnit: AXES[x][1], log: log && kind !== "accuracy", integerX: x !== "elapsed_s" });
    return h("section.card", { key, "aria-label": title }, heading(title, [unit, rows].filter(Boolean).join(", ")), plot);
  }
  return h("div.pair.curves", {}, [...charts.values()].sort((a, b) => a.order - b.order).map(draw));
}

/** A table for each build and split of a dataset on which several of the models were evaluated. */
export function rankings(models) {
  const groups = new Map();
  for (const model of models) {
    for (const evaluation of model.evaluations) groups.set(evaluation.name, [...(groups.get(evaluation.name) ?? []), [model, evaluation]]);
  }
  function ranking(members) {
    const rmse = ({ metrics }, output) => metrics[output]?.rmse;
    const outputs = [...new Set(members.flatMap(([, { metrics }]) => Object.keys(metrics)))].filter((name) => members.some(([, one]) => rmse(one, name) != null));
    const shown = (name) => display(name, members.map(([{ units }]) => units[name]).find(Boolean));
    const cell = (evaluation, name) => {
      const value = rmse(evaluation, name);
      const best = members.every(([, other]) => !(rmse(other, name) < value));
      return h(best && value != null ? "b" : "span", {}, format(value == null ? null : value * shown(name).factor, 3));
    };
    const row = ([{ name, tint }, one]) => [h("span.row", {}, swatch(tint), name), format(one.rows), ...outputs.map((output) => cell(one, output))];
    const headers = ["model", "rows>", ...outputs.map((name) => `${[name, shown(name).unit].filter(Boolean).join(", ")}>`)];
    const [[, first]] = members;
    return h("section.card.ranking", { key: first.name }, heading("RMS error", evaluationTitle(first)), table(headers, members.map(row)));
  }
  return [...groups.values()].filter((members) => members.length > 1).map(ranking);
}
