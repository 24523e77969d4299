// A list of runs beside whatever shows the chosen ones. The Runs and Driving views are both this.
import { get, latest } from "./api.js";
import { watch } from "./changes.js";
import { h, problem, put } from "./dom.js";
import { MOST_RUNS, runList } from "./run-list.js";
import { params, update } from "./url.js";

/**
 * `present(runs, again, life)` gives {element, keys}. It is called anew by `again`, and whenever
 * the runs gain a stream, a tag or another status. `nothing` is shown while there is no run.
 */
export function runBrowser(root, { stream, nothing, present }, life) {
  const stage = h("div.stage");
  const keys = [];
  let own = new AbortController();
  let shape = "";
  life.addEventListener("abort", () => own.abort());

  function restart(next) {
    own.abort();
    own = new AbortController();
    shape = next;
    keys.length = list.keys.length;
    for (const id of params("run")) watch(`run:${id}`, recheck, own.signal);
  }

  const load = latest(async () => {
    const ids = params("run").slice(0, MOST_RUNS);
    if (!ids.length) return;
    const runs = await Promise.all(ids.map((run) => get("run", { run })));
    const next = JSON.stringify(runs.map(({ id, status, units, frames, tags }) => [id, status, units, frames, tags]));
    if (life.aborted) return;
    if (next === shape) return shown?.refresh?.(runs);
    restart(next);
    shown = present(runs, again, own.signal);
    keys.push(...shown.keys);
    put(stage, shown.element);
  }, life, (error) => {
    restart("");
    put(stage, problem(error));
  });
  const recheck = latest(async () => {
    await load();
    await new Promise((done) => setTimeout(done, 500));
  }, life, reportError);
  let shown = null;

  function again() {
    shape = "";
    load();
  }

  function choose(ids) {
    const moved = ids[0] !== params("run")[0];
    update({ run: ids, ...(moved && { start: null, end: null, at: null, episode: null, t_ns: null }) }, true);
    load();
  }

  function listed(answer) {
    if (params("run").length) return;
    const first = answer.runs.find(({ status }) => status !== "damaged");
    if (first) update({ run: first.id });
    put(stage, !first && nothing);
    load();
  }

  const list = runList({ choose, listed }, life, stream);
  keys.push(...list.keys);
  put(root, list.element, stage);
  load();
  return keys;
}
