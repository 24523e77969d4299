// Laps of one run, overlaid. The first that is ticked is the reference.
import { useLayoutEffect, useRef, useState } from "../preact/hooks.mjs";
import { useData } from "../parts/data.js";
import { badge, h, heading, problem, swatch, table } from "../parts/dom.js";
import { MAX_CHOSEN, toggled } from "../parts/selection.js";
import { seriesTint } from "../parts/theme.js";
import { params, update } from "../parts/url.js";
import { noPlace } from "./player.js";

export const TIME_LOST = "time lost";

export function lapTime(seconds) {
  const ms = Math.round(1000 * seconds);
  return `${Math.floor(ms / 60_000)}:${((ms % 60_000) / 1000).toFixed(3).padStart(6, "0")}`;
}

/** The laps are found only when they are asked for. `toggle` then overlays the best two, or ends that. */
export function useLaps(runs) {
  const [run] = runs;
  const chosen = runs.length > 1 ? [] : [...new Set(params("lap").map(Number))].filter(Number.isInteger).slice(0, MAX_CHOSEN);
  const [asked, ask] = useState(false);
  const open = runs.length === 1 && (asked || chosen.length > 0);
  const { data, error } = useData("laps", open ? { run: run.id } : null, { topics: [`run:${run.id}`] });
  function choose(laps) {
    const begins = !chosen.length !== !laps.length;
    ask(true);
    update({ lap: laps, ...(begins && { ...noPlace, by: laps.length ? "distance" : null }) }, true);
  }
  const wantsBest = useRef(false);
  useLayoutEffect(() => {
    if (!data || !wantsBest.current) return;
    wantsBest.current = false;
    const flying = data.laps.filter(({ kind }) => kind === "flying").sort((a, b) => a.time_s - b.time_s);
    if (flying.length) choose(flying.slice(0, 2).map(({ lap }) => lap));
  });
  function toggle() {
    if (chosen.length) choose([]);
    wantsBest.current = !open;
    ask(!open);
  }
  return { chosen, open, data, error, choose, toggle, find: (number) => data?.laps.find(({ lap }) => lap === number) };
}

export function LapList({ chosen, data, error, choose, find }) {
  const list = useRef();
  const reference = find(chosen[0]) ?? data?.laps.find(({ best }) => best);
  // The list opens at the reference, and from then on only the user scrolls it.
  useLayoutEffect(() => {
    const box = list.current;
    const line = box?.querySelectorAll("tbody tr")[data.laps.indexOf(reference)];
    if (line) box.scrollTop += line.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 2;
  }, [Boolean(data)]);
  function row({ lap, time_s: seconds, kind, best, timed }) {
    const comparable = kind === "flying" || (timed && kind !== "incomplete");
    const position = chosen.indexOf(lap);
    const onchange = () => choose(toggled(chosen, lap, "lap"));
    const box = h("input", { type: "checkbox", checked: position >= 0, disabled: !comparable && position < 0, "aria-label": `Overlay lap ${lap}`, onchange });
    const gap = reference && lap !== reference.lap && comparable && seconds - reference.time_s;
    return [
      h("label", { title: comparable ? null : "It is not a whole lap from the line to the line." }, box, `${lap}`, position >= 0 && swatch(seriesTint(position))),
      best ? badge("done", "best") : kind !== "flying" && h("span.muted", {}, kind),
      lapTime(seconds),
      gap !== false && gap != null && `${gap < 0 ? "" : "+"}${gap.toFixed(3)}`,
    ];
  }
  return h(
    "section.laps",
    { "aria-label": "Laps" },
    heading("Laps", data ? (data.laps.length ? reference && `against lap ${reference.lap}` : "none found") : !error && "finding them…"),
    problem(error),
    data?.laps.length > 0 ? h("div.limited", { ref: list }, table(["lap", "", "time>", "gap>"], data.laps.map(row))) : data?.notes.map((text) => h("p.muted", {}, text)),
  );
}
