// Training: curves of several models side by side, their predictions, and their worst errors.
import { AXES, curves, rankings } from "../models/curves.js";
import { buildOf, evaluationSection, largestFirst, momentOf, runLink } from "../models/evaluation.js";
import { Chart } from "../parts/chart.js";
import { useEach } from "../parts/data.js";
import { badge, chip, empty, h, heading, labelled, swatch } from "../parts/dom.js";
import { useKeys } from "../parts/keys.js";
import { notify } from "../parts/redraw.js";
import { listItem, unavailable, useSelection } from "../parts/selection.js";
import { seriesTint } from "../parts/theme.js";
import { count, display, plural } from "../parts/units.js";
import { address, param, update } from "../parts/url.js";

const MAX_SAMPLES = 2;
const STATUSES = {
  interrupted: ["Its training stopped before the end. The same ", h("code", {}, "simlog train"), " resumes it."],
  unfinished: "Its training has not ended. The viewer may not write to its folder, so it cannot tell whether that still runs.",
};

function sampled(sample, model) {
  const chart = (name) => {
    const { factor, unit } = display(name, model.units[name]);
    const line = (label, tint, values = []) => ({ label, tint, x: sample.seconds.slice(0, values.length), y: values.map((v) => (v == null ? null : v * factor)) });
    const lines = [line("truth", "muted", sample.truth[name]), line("predicted", model.tint, sample.predicted[name])];
    return h("div", { key: name }, h("h3", {}, name, h("small", {}, unit)), h(Chart, { lines, xUnit: "s" }));
  };
  return h("div", {}, heading("Sampled predictions", ["in ", runLink(sample, model)]), h("div.pair", {}, Object.keys(sample.predicted).map(chart)));
}

function summary(model) {
  const { dataset, plugin, status } = model;
  const last = model.points.at(-1);
  const done = last ? `${last.stage ? `${last.stage}, ` : ""}epoch ${last.epoch} of ${last.epochs}, ${count(Math.round(last.elapsed_s))} s` : "no epochs";
  const settings = Object.entries(model.settings).map(([name, value]) => chip(`${name} ${value == null ? "not set" : JSON.stringify(value)}`));
  const evaluations = [...model.evaluations].sort((a, b) => Boolean(a.dataset.rebuilt) - Boolean(b.dataset.rebuilt));
  return h(
    "section.card.model",
    { key: model.name, "data-name": model.name },
    h(
      "div",
      {},
      h("div.row", {}, swatch(model.tint), h("h1.clip.grow", {}, model.name), badge(status)),
      status !== "done" && h("progress", { max: last?.epochs ?? 1, value: last?.epoch ?? 0, "data-status": status }),
      h("div.muted.clip", {}, `${model.model} · seed ${model.seed} · ${done}`),
      h("div.muted", {}, "on ", dataset.here ? h("a", { href: address("datasets", { dataset: dataset.name }) }, dataset.name) : dataset.name, buildOf(dataset)),
      plugin && h("div.muted.clip", { title: plugin.file }, `your class ${plugin.name}, from ${plugin.file.split(/[\\/]/).at(-1)}`),
      STATUSES[status] && h("p.warned", {}, STATUSES[status]),
      h("details", {}, h("summary", {}, "settings"), h("div.wrap", {}, settings)),
    ),
    model.classes && h("div", {}, heading("Curriculum", "the last epoch's classes, in the order they joined"), h("div.wrap.classes", {}, model.classes.map(chip))),
    model.samples.slice(0, MAX_SAMPLES).map((sample) => sampled(sample, model)),
    evaluations.map((evaluation) => evaluationSection(evaluation, model)),
    status === "done" && !evaluations.length && h("p.muted", {}, "For its worst errors, run ", h("code", {}, `simlog evaluate MODEL DATASET${plugin ? " --plugin FILE" : ""}`), "."),
  );
}

function openLargestError(models) {
  const errors = largestFirst(models.flatMap((model) => model.evaluations.map((evaluation) => [model, evaluation])));
  if (!errors.length) notify("No model that is shown has been evaluated.");
  else if (!errors[0].in_logs) notify(`The largest error is in run ${errors[0].title}, which is not in the logs folder.`);
  else location.hash = momentOf(errors[0], errors[0].model);
}

export default function Training({ index }) {
  const selection = useSelection("model", index.models, { opens: 2 });
  const { chosen } = selection;
  const topics = [...chosen.map((name) => `models:${name}`), ...index.datasets.slice(0, 50).map((name) => `datasets:${name}`)];
  const loaded = useEach("model", chosen.map((name) => ({ name })), { topics });
  const models = loaded.flatMap(({ data }, n) => (data ? { ...data, name: chosen[n], tint: seriesTint(n), units: { ...index.units, ...data.units } } : []));
  const [x, scale, metrics] = [Object.hasOwn(AXES, param("x")) ? param("x") : "epoch", param("scale") ?? "", param("metrics") ?? ""];
  useKeys([
    [["j", "k", "J", "K"], "Next or previous model; capitals add it", (key) => selection.move(index.models, key)],
    [["l"], "Linear or logarithmic curves", () => update({ scale: scale ? null : "linear" })],
    [["w"], "Open the largest error", () => openLargestError(models)],
  ]);
  if (!chosen.length) {
    return empty("No models yet", "A model beside the logs folder appears here as it trains, and so does one that you name.", [
      "simlog train dataset --out model",
      "simlog view path/to/models",
    ]);
  }
  const item = (name) => listItem(selection, name, { href: address("training", { model: name }), title: name, tickLabel: `Compare ${name}` }, h("div.clip", {}, name));
  return [
    h("aside.left", {}, h("section.muted", {}, `${plural(index.models.length, "model")}. Tick some to compare.`), h("div.list", {}, index.models.map(item))),
    h(
      "div.stage",
      {},
      h(
        "div.toolbar",
        {},
        labelled("Axis", Object.entries(AXES).map(([key, [label]]) => [key, label]), x, (value) => update({ x: value })),
        labelled("Scale", [["", "logarithmic"], "linear"], scale, (value) => update({ scale: value })),
        labelled("Curves", [["", "held-out error"], "all"], metrics, (value) => update({ metrics: value })),
      ),
      loaded.map(({ error }, n) => error && unavailable(selection, chosen[n], error)),
      h("div.page", {}, rankings(models), curves(models, { x, log: scale !== "linear", all: metrics === "all" }), h("div.cards", {}, models.map(summary))),
    ),
  ];
}
