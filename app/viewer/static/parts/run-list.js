// The list of runs with its filters. The server filters, and sends a page at a time.
import { get, latest } from "./api.js";
import { watch } from "./changes.js";
import { badge, h, problem, put, select } from "./dom.js";
import { seriesColour } from "./theme.js";
import { count, plural } from "./units.js";
import { address, currentView, param, params, update } from "./url.js";

const PAGE = 80;
const LEADING = ["mu", "speed_kph", "track"];
export const MOST_RUNS = 6;

export const runTitle = ({ id, tags, source, file }) =>
  `${tags.name ?? tags.maneuver ?? file ?? ("track" in tags ? `track ${tags.track}` : source || id)}`;

/** `on` has choose(ids) and listed(answer). With `stream`, only runs that have it, one at a time. */
export function runList(on, life, stream = null) {
  let wanted = PAGE;
  let answer = { runs: [], tags: {} };
  let drawn = "";
  const list = h("div.list", { onscroll: more });
  const [statuses, tags, total] = [h("span.row"), h("span.row"), h("span.muted", { role: "status" })];
  const filter = (values) => (update(values), (wanted = PAGE), (list.scrollTop = 0), load());
  const search = h("input", {
    type: "search",
    placeholder: "Filter: mu<0.6 j-turn",
    "aria-label": "Filter runs",
    spellcheck: "false",
    value: param("q"),
    oninput: () => filter({ q: search.value }),
  });

  const load = latest(async () => {
    answer = await get("runs", { q: param("q"), status: param("status"), stream, count: wanted });
    if (life.aborted) return;
    on.listed(answer);
    draw();
  }, life, (error) => put(list, problem(error)));

  function more() {
    const near = list.scrollTop + 2 * list.clientHeight > list.scrollHeight;
    if (near && answer.runs.length === wanted) {
      wanted += PAGE;
      load();
    }
  }

  function drawFilters() {
    const status = param("status");
    const counts = Object.entries({ ...(status && { [status]: 0 }), ...answer.statuses });
    const options = [["", "Any status"], ...counts.map(([name, n]) => [name, `${name} (${count(n)})`])];
    const terms = Object.entries(answer.tags).map(([name, values]) =>
      h("optgroup", { label: name }, values.map((v) => h("option", { value: `${quoted(name)}=${quoted(v)}` }, `${name} = ${v}`))),
    );
    const add = ({ target }) => {
      search.value = `${search.value} ${target.value}`.trim();
      target.value = "";
      filter({ q: search.value });
    };
    const key = JSON.stringify([options, answer.tags]);
    if (key === drawn) return;
    drawn = key;
    put(statuses, select("Status", options, status ?? "", (value) => filter({ status: value })));
    put(tags, h("select", { "aria-label": "Tag", onchange: add }, h("option", { value: "" }, "Add a tag"), terms));
    for (const box of [statuses, tags]) box.firstChild.classList.add("grow");
  }

  function draw() {
    const shown = stream || answer.matching === answer.all ? "" : `${count(answer.matching)} of `;
    put(total, shown + plural(stream ? answer.matching : answer.all, "run"));
    drawFilters();
    put(list, answer.runs.map(item));
  }

  function item(run) {
    const chosen = params("run");
    const place = chosen.indexOf(run.id);
    const varying = Object.keys(answer.tags).filter((name) => answer.tags[name].length > 1);
    const names = [...new Set([...LEADING, ...varying])].filter((name) => Object.hasOwn(run.tags, name) && ![`${run.tags[name]}`, `${name} ${run.tags[name]}`].includes(runTitle(run)));
    const detail = run.error ?? (names.map((name) => `${name} ${run.tags[name]}`).join(" · ") || new Date(run.created).toLocaleString());
    const open = (event) => {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      event.shiftKey && !stream ? overlay(run.id) : choose([run.id]);
    };
    return h(
      place < 0 ? "div.item" : "div.item.chosen",
      { style: place < 0 ? {} : { borderLeftColor: seriesColour(place) } },
      !stream && h("input", { type: "checkbox", checked: place >= 0, title: "Overlay", "aria-label": `Overlay ${run.id}`, onchange: () => overlay(run.id) }),
      h(
        "a",
        { href: address(currentView(), { run: run.id }), title: `${run.id}\n${detail}`, onclick: open },
        h(
          "div.row",
          {},
          h("span.clip.grow", {}, runTitle(run)),
          run.lost > 0 && badge("warning", `${count(run.lost)} lost`),
          run.status === "complete" ? h("span.mono.muted", {}, shortId(run.id)) : badge(run.status),
        ),
        h("div.muted.clip", {}, detail),
      ),
    );
  }

  function choose(ids) {
    on.choose(ids.slice(0, MOST_RUNS));
    draw();
  }

  function overlay(id) {
    const chosen = params("run");
    const others = chosen.filter((other) => other !== id);
    choose(others.length === chosen.length ? [...chosen, id] : others.length ? others : chosen);
  }

  /** Shift adds the next run to those shown. */
  function move(n) {
    const chosen = params("run");
    const next = answer.runs[answer.runs.findIndex(({ id }) => id === chosen.at(-1)) + (n % 2 ? -1 : 1)];
    if (!next) return;
    choose(n > 1 && !stream ? [...new Set([...chosen, next.id])] : [next.id]);
    list.children[answer.runs.indexOf(next)].scrollIntoView({ block: "nearest" });
  }

  watch("runs", load, life);
  load();
  return {
    element: h("aside.left", {}, h("section.filters", {}, search, statuses, tags, total), list),
    keys: [
      [["/"], "Filter the runs", () => search.focus()],
      stream ? [["j", "k"], "Next or previous run", move] : [["j", "k", "J", "K"], "Next or previous run; capitals overlay it", move],
    ],
  };
}

/** A recording's time of day, or the start of the hash in any other id. */
export const shortId = (id) => id.match(/^\d{8}-(\d{6})-/)?.[1] ?? id.match(/[0-9a-f]{8}/)?.[0] ?? id.slice(0, 12);
const quoted = (text) => (/[\s"]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
