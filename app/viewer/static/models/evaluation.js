// A model's saved evaluations: figures, baselines, worst errors and plots.
import { link } from "../parts/api.js";
import { badge, h, heading, table } from "../parts/dom.js";
import { display, format, plural } from "../parts/units.js";
import { address } from "../parts/url.js";

const MAX_CHANNELS = 5;

/** A dataset's name stays when it is built again, so its build is named too. */
export const buildOf = ({ build, rebuilt }) => [build && `, build ${build} `, rebuilt && badge("warning", "an earlier build", "The dataset has been built again since.")];
export const evaluationTitle = ({ split, dataset }) => [`${split} of ${dataset.name}`, buildOf(dataset)];

/** The address of a moment of a run, with the model's predictions over it where those are quick to make. */
export function momentOf({ run_id: run, episode, t_ns, output }, model) {
  const ch = [...new Set([output, ...model.outputs, ...model.inputs].filter(Boolean))].slice(0, MAX_CHANNELS);
  const predicts = model.status === "done" && !model.plugin && !model.inputs.includes("frame");
  return address("runs", { run, episode, t_ns, ch, compare: predicts ? `model:${model.name}` : null });
}

export const runLink = (place, model) =>
  place.in_logs ? h("a", { href: momentOf(place, model), title: place.run_id }, place.title) : h("span.muted", { title: "This run is not in the logs folder." }, place.title);

/** The worst errors of [model, evaluation] pairs, largest first. Where units differ, each counts in its output's spread. */
export function largestFirst(evaluated) {
  const errors = evaluated.flatMap(([model, { worst }]) => worst.map((error) => ({ ...error, model })));
  const mixed = new Set(errors.map(({ model, output }) => model.units[output] || output)).size > 1;
  const size = ({ error, std }) => Math.abs(error) / ((mixed && std) || 1);
  return errors.sort((a, b) => size(b) - size(a));
}

/** A table for each kind of output. An angle's figures are shown in degrees alone. */
function figureTables(metrics) {
  const kinds = new Map();
  for (const [name, all] of Object.entries(metrics)) {
    const figures = Object.keys(all).filter((key) => typeof all[key] === "number" && !(`${key}_deg` in all));
    const kind = `${"rmse" in all} ${figures.includes("rmse")}`;
    if (figures.length) kinds.set(kind, [...(kinds.get(kind) ?? []), [name, figures]]);
  }
  return [...kinds.values()].map((outputs) => {
    const row = (figure) => [figure, ...outputs.map(([name]) => format(metrics[name][figure], 3))];
    return table(["", ...outputs.map(([name]) => `${name}>`)], [...new Set(outputs.flatMap(([, figures]) => figures))].map(row));
  });
}

function baselines({ baselines: all, loses_to: losses, metrics }, units) {
  const kinds = [...new Set(Object.values(all).flatMap(Object.keys))];
  const rows = Object.entries(all).map(([name, own]) => {
    const { factor, unit } = display(name, units[name]);
    const cell = (figures) => format(figures?.rmse == null ? null : figures.rmse * factor, 3);
    const label = [name, h("span.muted", {}, ` ${unit} `), Object.hasOwn(losses, name) && badge("warning", `loses to ${losses[name][0]}`)];
    return [label, cell(metrics[name]), ...kinds.map((kind) => cell(own[kind]))];
  });
  const headers = ["output", "model>", ...kinds.map((kind) => `${kind}>`)];
  return rows.length > 0 && h("div.baselines", {}, heading("Baselines", "RMS errors on the same rows"), table(headers, rows));
}

export function evaluationSection(evaluation, model) {
  const worst = largestFirst([[model, evaluation]]).map((error) => {
    const { factor, unit } = display(error.output, model.units[error.output]);
    const values = [error.truth, error.predicted, error.error].map((value) => format(value * factor, 3));
    return [[error.output, h("span.muted", {}, ` ${unit}`)], ...values, runLink(error, model)];
  });
  const picture = ([file, v]) => h("img", { alt: file, loading: "lazy", src: link("model-plot", { name: model.name, evaluation: evaluation.name, file, v }) });
  const pictures = Object.entries(evaluation.plots).map(picture);
  return h(
    "div.model.evaluation",
    { key: evaluation.name },
    h("div", {}, heading("Evaluation", [`${plural(evaluation.rows, "row")} in `, evaluationTitle(evaluation)]), figureTables(evaluation.metrics), evaluation.notes.map((text) => h("p.muted", {}, text))),
    baselines(evaluation, model.units),
    worst.length > 0 && h("div", {}, heading("Worst errors", "a click opens that moment"), h("div.limited.worst", {}, table(["output", "truth>", "predicted>", "error>", "run"], worst))),
    pictures.length > 0 && h("details", {}, h("summary", {}, plural(pictures.length, "plot")), pictures),
  );
}
