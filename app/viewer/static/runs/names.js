// What runs and their statuses are called.
import { badge, h } from "../parts/dom.js";

const MAX_TAGS = 3;
const STATUSES = {
  recording: "Its recorder is still running.",
  recovered: "Its recorder died before it could end the run. What it had written is kept; the last moments may be missing.",
  interrupted: "Its recorder died, and the run cannot be sealed while the disk is full or read-only. It is read in place.",
  truncated: "It ended in an error, or came from a file that was cut off. What came before is kept.",
  damaged: "A file of it is missing, cut short or unreadable.",
};

export const statusBadge = ({ status }) => status !== "complete" && badge(status, status, STATUSES[status]);
export const statusBanner = ({ status, live }) =>
  status !== "complete" && !(live && status === "recording") && h("div.banner.warning", {}, h("span", {}, h("b", {}, `This run is ${status}. `), STATUSES[status]));

export const dateOf = ({ created }) => new Date(created).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const tagText = (run, name) => `${name} ${run.tags[name]}`;

/** Whether a run's title already says this tag, as j-turn_mu0.7_80kph does its friction. */
export function titleHas({ title, tags }, name) {
  const value = `${tags[name]}`;
  const forms = { mu: `mu${value}`, speed_kph: `${value}kph` };
  return [value, `${name} ${value}`].includes(title) || title.split("_").includes(Object.hasOwn(forms, name) ? forms[name] : value);
}

/** For each run, what tells it from the others beside its title: the tags that differ, or else its date. */
export function distinctions(runs) {
  const names = [...new Set(runs.flatMap(({ tags }) => Object.keys(tags)))];
  const values = (name, among) => new Set(among.map(({ tags }) => tags[name])).size;
  const sharers = (name, run) => runs.filter(({ tags }) => tags[name] === run.tags[name]).length;
  const texts = runs.map((run) => {
    const namesakes = runs.filter(({ title }) => title === run.title);
    const differing = names.filter((name) => Object.hasOwn(run.tags, name) && values(name, runs) > 1 && !titleHas(run, name));
    const telling = (a, b) => values(b, namesakes) - values(a, namesakes) || sharers(a, run) - sharers(b, run);
    return differing.sort(telling).slice(0, MAX_TAGS).map((name) => tagText(run, name));
  });
  const isUnique = (labels, n) => labels.filter((label) => label === labels[n]).length === 1;
  for (const more of [dateOf, ({ id }) => id]) {
    const labels = runs.map((run, n) => `${run.title} ${texts[n]}`);
    runs.forEach((run, n) => isUnique(labels, n) || texts[n].push(more(run)));
  }
  return texts.map((parts) => parts.join(" · "));
}
