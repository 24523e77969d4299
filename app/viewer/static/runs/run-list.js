// The layout of the Runs and Driving views: a list of runs with its filters, beside the chosen ones.
import { useLayoutEffect, useRef, useState } from "../preact/hooks.mjs";
import { useData, useEach } from "../parts/data.js";
import { badge, h, problem, select } from "../parts/dom.js";
import { useKeys } from "../parts/keys.js";
import { listItem, unavailable, useSelection } from "../parts/selection.js";
import { count, plural } from "../parts/units.js";
import { address, currentView, param, update } from "../parts/url.js";
import { dateOf, statusBadge, tagText, titleHas } from "./names.js";
import { PLACE } from "./player.js";

const PAGE_SIZE = 80;
const MIN_RELOAD_MS = 500;
const FIRST_TAGS = ["mu", "speed_kph", "track"];
const OF_THE_FIRST_RUN = [...PLACE, "episode", "lap", "compare", "mu"];
const quoted = (text) => (/[\s"]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);

function filters(listing, search, filter) {
  const [query, status] = [param("q") ?? "", param("status") ?? ""];
  const statuses = Object.entries({ ...(status && { [status]: 0 }), ...listing?.statuses }).map(([name, n]) => [name, `${name} (${count(n)})`]);
  const terms = Object.entries(listing?.tags ?? {}).map(([name, values]) => ({
    group: name,
    options: values.map((value) => [`${quoted(name)}=${quoted(`${value}`)}`, `${name} = ${value}`]),
  }));
  const oninput = (event) => filter({ q: event.target.value });
  return h(
    "section.filters",
    {},
    h("input", { ref: search, type: "search", placeholder: "Filter: mu<0.6 j-turn", "aria-label": "Filter runs", spellcheck: false, value: query, oninput }),
    select("Status", [["", "Any status"], ...statuses], status, (value) => filter({ status: value })),
    select("Tag", [["", "Add a tag"], ...terms], "", (term) => filter({ q: `${query} ${term}`.trim() })),
    h("span.muted", { role: "status" }, listing && `${listing.matching === listing.all ? "" : `${count(listing.matching)} of `}${plural(listing.all, "run")}`),
  );
}

function item(run, listing, selection, overlays) {
  const varying = Object.keys(listing.tags).filter((name) => listing.tags[name].length > 1);
  const names = [...new Set([...FIRST_TAGS, ...varying])].filter((name) => Object.hasOwn(run.tags, name) && !titleHas(run, name));
  const detail = run.error ?? (names.map((name) => tagText(run, name)).join(" · ") || dateOf(run));
  return listItem(
    selection,
    run.id,
    { href: address(currentView(), { run: run.id }), title: `${run.title}\n${detail}\n${run.id}`, tickLabel: overlays && `Overlay ${run.id}` },
    h("div.row", {}, h("span.clip.grow", {}, run.title), run.lost > 0 && badge("warning", `${count(run.lost)} lost`), statusBadge(run)),
    h("div.muted.clip", {}, detail),
  );
}

/**
 * `Stage` shows the chosen runs that can be read, and `placeholder` stands in while there is no run.
 * With `stream`, only runs that have it are listed, and none is overlaid.
 */
export function RunBrowser({ index, stream, placeholder, Stage }) {
  const [list, search] = [useRef(), useRef()];
  const [wanted, setWanted] = useState(PAGE_SIZE);
  const query = { q: param("q"), status: param("status"), stream, count: wanted };
  const { data: listing, error, answers } = useData("runs", query, { subject: "runs", topics: ["runs"] });
  const ids = listing?.runs.map(({ id }) => id) ?? [];
  const intact = listing?.runs.filter(({ status }) => status !== "damaged").map(({ id }) => id) ?? [];
  const selection = useSelection("run", intact, { forget: OF_THE_FIRST_RUN });
  const { chosen } = selection;
  const described = useEach("run", chosen.map((run) => ({ run })), { topics: chosen.map((id) => `run:${id}`), restMs: MIN_RELOAD_MS });

  // A run that opened by itself gives way when the user filters it out.
  useLayoutEffect(() => {
    if (selection.automatic && intact.length && (answers.q || answers.status) && !ids.includes(chosen[0])) selection.replaceAutomatic([intact[0]]);
  }, [answers?.q, answers?.status]);

  function filter(values) {
    update(values);
    setWanted(PAGE_SIZE);
    list.current.scrollTop = 0;
  }
  function onscroll({ target: { scrollTop, clientHeight, scrollHeight } }) {
    if (scrollTop + 2 * clientHeight > scrollHeight && ids.length === wanted) setWanted(wanted + PAGE_SIZE);
  }
  const move = (key) => list.current.children[ids.indexOf(selection.move(ids, key))]?.scrollIntoView({ block: "nearest" });
  useKeys([
    [["/"], "Filter the runs", () => search.current.focus()],
    stream ? [["j", "k"], "Next or previous run", move] : [["j", "k", "J", "K"], "Next or previous run; capitals overlay it", move],
  ]);

  const runs = described.flatMap(({ data }, position) => (data ? { ...data, position } : []));
  const why = listing?.why_none && h("p.why", { role: "status" }, listing.why_none);
  return [
    h("aside.left", {}, filters(listing, search, filter), why, problem(error), h("div.list", { ref: list, onscroll }, listing?.runs.map((run) => item(run, listing, selection, !stream)))),
    h(
      "div.stage",
      {},
      described.map((one, n) => one.error && unavailable(selection, chosen[n], one.error)),
      runs.length > 0 && h(Stage, { key: runs[0].id, runs, index, selection }),
      !chosen.length && listing && !why && placeholder,
    ),
  ];
}
