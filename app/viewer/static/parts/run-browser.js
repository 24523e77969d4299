// The layout of the Runs and Driving views: a list of runs, beside the plots of the chosen ones.
import { get, coalesced, sleep } from "./api.js";
import { watch } from "./changes.js";
import { h, problem, put } from "./dom.js";
import { MAX_RUNS, runList } from "./run-list.js";
import { params, update } from "./url.js";

const MIN_RELOAD_MS = 500;

/**
 * `present(runs, rebuild, signal)` returns {element, keys}. It is called again by `rebuild`, and when
 * a run's streams, tags or status change. `placeholder` is shown while there is no run.
 */
export function runBrowser(root, { stream, placeholder, present }, signal) {
  const stage = h("div.stage");
  const keys = [];
  let runScope = new AbortController();
  let signature = "";
  signal.addEventListener("abort", () => runScope.abort());

  function restart(next) {
    runScope.abort();
    runScope = new AbortController();
    signature = next;
    keys.length = list.keys.length;
    for (const id of params("run")) watch(`run:${id}`, recheck, runScope.signal);
  }

  const load = coalesced(async () => {
    const ids = params("run").slice(0, MAX_RUNS);
    if (!ids.length) return;
    const runs = await Promise.all(ids.map((run) => get("run", { run })));
    const next = JSON.stringify(runs.map(({ id, status, units, frames, tags }) => [id, status, units, frames, tags]));
    if (signal.aborted) return;
    if (next === signature) return shown?.refresh?.(runs);
    restart(next);
    shown = present(runs, rebuild, runScope.signal);
    keys.push(...shown.keys);
    put(stage, shown.element);
  }, signal, (error) => {
    restart("");
    put(stage, problem(error));
  });
  const recheck = coalesced(async () => {
    await load();
    await sleep(MIN_RELOAD_MS);
  }, signal, reportError);
  let shown = null;

  function rebuild() {
    signature = "";
    load();
  }

  function choose(ids) {
    const moved = ids[0] !== params("run")[0];
    update({ run: ids, ...(moved && { start: null, end: null, at: null, episode: null, t_ns: null }) }, true);
    load();
  }

  function listed(listing) {
    if (params("run").length) return;
    const first = listing.runs.find(({ status }) => status !== "damaged");
    if (first) update({ run: first.id });
    put(stage, !first && placeholder);
    load();
  }

  const list = runList({ choose, listed }, signal, stream);
  keys.push(...list.keys);
  put(root, list.element, stage);
  load();
  return keys;
}
