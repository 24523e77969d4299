// The server's data as a component's state. What is held is always labelled with the request that it answers.
import { useLayoutEffect, useMemo, useState } from "../preact/hooks.mjs";
import { get, settled } from "./api.js";
import { watch } from "./changes.js";
import { useLatest } from "./dom.js";

const MAX_PRESS_MS = 1500; // A menu that opens may swallow the release.
let released = null;
let serial = 0;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Updates wait while a button is down, so that nothing moves away between the press and the release.
addEventListener("pointerdown", () => {
  const release = new Promise((resolve) => addEventListener("pointerup", resolve, { once: true, capture: true }));
  released = Promise.race([release, sleep(MAX_PRESS_MS)]).then(() => sleep(0));
}, true);

/** Never runs `work` twice at once. Calls made meanwhile become one more run. */
export function coalesced(work) {
  let running = null;
  let pending = false;
  async function loop() {
    try {
      while (pending) {
        pending = false;
        await work();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    pending = true;
    return (running ??= Promise.resolve().then(loop));
  };
}

/**
 * The result of `load`, as {data} or {error}, and neither while there is none or `load` is null.
 *
 * It is loaded again when `request` or one of the `topics` changes. Until then the last result stays
 * only if it has the same `subject`, as a run's plot does during a zoom; `answers` is then its request.
 * After a topic's change, the next waits `restMs`, or `restRatio` times as long as loading took.
 */
export function useLoaded(load, request, { subject = request, topics = [], restMs = 0, restRatio = 0 } = {}) {
  const [requestKey, subjectKey, topicsKey] = [request, subject, topics].map((value) => JSON.stringify(load ? value : null));
  const [held, hold] = useState({});
  const latest = useLatest({ load, request, requestKey, subjectKey });
  const reload = useMemo(() => coalesced(async () => {
    const asked = latest.current;
    if (!asked.load || asked.subjectKey !== subjectKey) return;
    const result = await settled(asked.load());
    if (topics.length) await released;
    if (latest.current.subjectKey === subjectKey) hold({ ...result, serial: ++serial, answers: asked.request, requestKey: asked.requestKey, subjectKey });
  }), [subjectKey]);
  useLayoutEffect(() => void reload(), [requestKey, reload]);
  useLayoutEffect(() => {
    if (!load || !topics.length) return;
    return watch(topics, coalesced(async () => {
      const began = performance.now();
      await reload();
      await sleep(Math.max(restMs, restRatio * (performance.now() - began)));
    }));
  }, [topicsKey, reload, restMs]);
  useLayoutEffect(() => () => (latest.current = {}), []);
  return load && held.subjectKey === subjectKey ? { ...held, current: held.requestKey === requestKey, reload } : {};
}

/** The answer of one route. With a `query` of null, nothing is asked. */
export const useData = (path, query, options) => useLoaded(query && (() => get(path, query)), query, options);

/** The answers of one route to several queries, as {data} or {error} each, or {} until it has come. */
export function useEach(path, queries, options) {
  const keys = queries.map((query) => JSON.stringify(query));
  const load = async () => new Map(await Promise.all(queries.map(async (query, n) => [keys[n], await settled(get(path, query))])));
  const { data } = useLoaded(load, queries, { subject: path, ...options });
  return keys.map((key) => data?.get(key) ?? {});
}
