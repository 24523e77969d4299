// Runs or laps on a common axis: the window, the cursor, playing, and following a recording.
import { useLayoutEffect, useMemo, useRef, useState } from "../preact/hooks.mjs";
import { get, settled } from "../parts/api.js";
import { coalesced, useData, useLoaded } from "../parts/data.js";
import { h, labelled, useLatest, useSize } from "../parts/dom.js";
import { useKeys } from "../parts/keys.js";
import { notify } from "../parts/redraw.js";
import { number, param, update } from "../parts/url.js";

const FOLLOW_WINDOW = { time: 30, distance: 1000 }; // In seconds and in metres.
const MARGIN = { time: 8, distance: 150 }; // Shown on each side of a linked moment.
const NEWEST = -1;
const round = (value) => (value == null ? null : Number(value.toFixed(6)));

/** The parameters of the address that say where in a run the user is. */
export const PLACE = ["start", "end", "at", "last", "t_ns"];
export const noPlace = Object.fromEntries(PLACE.map((name) => [name, null]));
export const axisName = () => (param("by") === "distance" ? "distance" : "time");

/** `last` is set while a recording is followed. It stays when that ends, and so does the view. */
const isFollowing = (run) => number("last") != null || (run.live && number("at") == null && number("end") == null && !param("t_ns"));

/** Which episode and axis the address means. */
export const placeQuery = (run) => ({ by: axisName(), episode: isFollowing(run) ? NEWEST : number("episode") });

/** Each trace's lines, as {data} or {error}. A followed window is that of the first. */
function useLines(traces, names, following, width, version) {
  const [{ run }] = traces;
  const place = placeQuery(run);
  const keys = traces.map(({ query }) => JSON.stringify(query));
  const window = following ? { start: -(number("last") ?? FOLLOW_WINDOW[place.by]) } : { start: number("start"), end: number("end") };
  const pixels = Math.max(100, Math.min(4000, Math.round(width * devicePixelRatio)));
  async function load() {
    const lines = ({ query }, within) => settled(get("lines", { ...query, ...place, ...within, name: names, width: pixels }));
    const first = await lines(traces[0], window);
    const [start, end] = (following && first.data?.window) || [window.start, window.end];
    const results = [first, ...(await Promise.all(traces.slice(1).map((trace) => lines(trace, { start, end }))))];
    return new Map(results.map((result, n) => [keys[n], result]));
  }
  const options = { subject: place.by, topics: traces.map((trace) => `run:${trace.run.id}`) };
  const loaded = useLoaded(width > 0 && !param("t_ns") ? load : null, [keys, names, place, window, pixels, version], options);
  return { ...loaded, results: keys.map((key) => loaded.data?.get(key) ?? {}) };
}

/** A link names a moment by its `t_ns`. This turns it into a place on the axis. */
function useLinkedMoment({ query, run }) {
  const { data, error } = useData("moment", param("t_ns") && { ...query, ...placeQuery(run), t_ns: param("t_ns") });
  useLayoutEffect(() => {
    const margin = MARGIN[axisName()];
    if (data) update({ t_ns: null, at: round(data.at), start: round(Math.max(0, data.at - margin)), end: round(data.at + margin) });
    else if (error) update({ t_ns: null });
  }, [data, error]);
}

/**
 * `traces` are {run, query}, where `run` is the server's description. The first is played. `names` are
 * plotted, and `extraNames` only read at the cursor, which rests at `home` until it is moved. A new
 * `version` says that lines which do not come from the runs have changed.
 */
export function usePlayer(traces, names, extraNames, { home = null, version } = {}) {
  const [{ run }] = traces;
  const by = axisName();
  const unit = by === "distance" ? "m" : run.by_row ? "rows" : "s";
  const following = isFollowing(run);
  const [box, { width }] = useSize();
  const [hovered, setHovered] = useState(null);
  const [playing, setPlaying] = useState(false);

  useLinkedMoment(traces[0]);
  useLayoutEffect(() => void (following && number("last") == null && update({ last: FOLLOW_WINDOW[by] })));
  const { results, serial, current } = useLines(traces, names, following, width, version);
  const responses = results.map(({ data }) => data);
  const [primary] = responses;
  const length = Math.max(...responses.map((response) => response?.length ?? 0), 1e-3);
  const [start, end] = following ? (primary?.window ?? [0, 1]) : [number("start") ?? 0, number("end") ?? length];
  const range = [start, Math.max(end, start + 1e-6)];
  const cursor = hovered ?? (following ? primary?.length : (number("at") ?? home));
  const queries = traces.map(({ query }, n) => responses[n] && { ...query, by, episode: responses[n].episode });

  const readMoment = (query, values) => get("moment", { ...query, name: [...names, ...extraNames], ...values });
  const readMoments = () => Promise.all(queries.map((query) => query && readMoment(query, { at: cursor }).catch(() => null)));
  const subject = [by, traces.map(({ query }) => query)];
  const moments = useLoaded(cursor == null || !serial ? null : readMoments, [cursor, serial], { subject }).data ?? [];
  const readAt = moments.find((moment) => moment?.seconds != null)?.at ?? (moments.length ? cursor : null);

  /** From here on, new rows do not move the view. */
  function stopFollowing() {
    if (following && primary && number("last") != null) {
      update({ last: null, start: round(range[0]), end: round(range[1]), at: round(readAt ?? primary.length), episode: primary.episode });
    }
  }

  function zoom(from, to) {
    stopFollowing();
    const span = Math.max(1e-3, Math.min(to - from, length));
    const first = Math.max(0, Math.min(from, length - span));
    update({ start: round(first), end: round(first + span) });
  }

  function pin(position) {
    stopFollowing();
    const [at, span] = [Math.max(0, Math.min(position, length)), range[1] - range[0]];
    update({ at: round(at) });
    if (at > range[1]) zoom(at - 0.1 * span, at + 0.9 * span);
    if (at < range[0]) zoom(at - 0.9 * span, at + 0.1 * span);
    setHovered(null);
  }

  function scale(factor, anchor = cursor) {
    if (following) return update({ last: round(Math.max(0.1, (range[1] - range[0]) * factor)) });
    const centre = anchor != null && anchor >= range[0] && anchor <= range[1] ? anchor : (range[0] + range[1]) / 2;
    zoom(centre + (range[0] - centre) * factor, centre + (range[1] - centre) * factor);
  }

  function reset() {
    if (!run.live) stopFollowing();
    update({ start: null, end: null, last: null });
  }

  const latest = useLatest({ pin, cursor, range, queries, responses, readMoment });
  useLayoutEffect(() => () => (latest.current = null), []);
  const steps = useRef(0);
  const takeSteps = useMemo(() => coalesced(async () => {
    const { cursor: from, range: [first], queries: asked, responses: shown, readMoment: read } = latest.current;
    const [at, step] = [from ?? first, steps.current];
    const query = asked.find((_, n) => at <= shown[n]?.length + 1e-5) ?? asked.find(Boolean);
    steps.current = 0;
    const { data } = query ? await settled(read(query, { at, step })) : {};
    if (data) latest.current?.pin(data.at);
    await new Promise((resolve) => setTimeout(resolve)); // The next step starts from the redrawn cursor.
  }), []);

  function step(count) {
    stopFollowing();
    if (hovered != null) pin(hovered);
    setPlaying(false);
    steps.current += count;
    takeSteps();
  }

  function toggle() {
    setHovered(null);
    if (run.live && !following) return update({ ...noPlace, episode: null });
    stopFollowing();
    setPlaying(!run.live && !playing && Boolean(primary));
  }

  // It plays in the first trace's time, whichever the axis.
  useLayoutEffect(() => {
    if (!playing || !primary) return;
    let active = true;
    const moment = (values) => get("moment", { ...queries[0], ...values });
    async function play() {
      const { seconds } = await moment({ at: number("at") < primary.length - 0.01 ? (number("at") ?? 0) : 0 });
      for (let began = performance.now(), at = 0; active && at < primary.length; await new Promise(requestAnimationFrame)) {
        const now = seconds + (performance.now() - began) / 1000;
        at = by === "time" ? now : (await moment({ seconds: now })).at;
        if (active) latest.current.pin(Math.min(at, primary.length));
      }
    }
    play().catch((error) => notify(error.message)).finally(() => active && setPlaying(false));
    return () => (active = false);
  }, [playing, JSON.stringify(queries[0])]);

  const sign = (n) => (n ? 1 : -1);
  useKeys([
    [[" "], "Play or pause; follow a recording", toggle],
    [["ArrowLeft", "ArrowRight"], "One frame or sample; with Shift, ten", (n, event) => step(sign(n) * (event.shiftKey ? 10 : 1))],
    [["Home", "End"], "To the start or the end", (n) => pin(n * length)],
    [["-", "+", "="], "Zoom (or drag, or turn the wheel)", (n) => scale(n ? 0.5 : 2)],
    [["[", "]"], "Pan", (n) => zoom(...range.map((edge) => edge + (sign(n) * (range[1] - range[0])) / 3))],
    [["0"], "Show all (or double-click)", reset],
  ]);

  const hasEpisodes = primary?.episodes.length > 1 && traces[0].query.lap == null;
  const controls = h(
    "span.row",
    {},
    hasEpisodes && labelled("Episode", primary.episodes, primary.episode, (episode) => update({ ...noPlace, episode, at: run.live ? 0 : null })),
    h("button", { title: "Step back (←)", onclick: () => step(-1) }, "‹"),
    h("button.play", { title: "Space", onclick: toggle }, playing || (run.live && following) ? "Pause" : run.live ? "Follow" : "Play"),
    h("button", { title: "Step forward (→)", onclick: () => step(1) }, "›"),
    h("output.clock", { "aria-label": "Cursor" }, readAt != null && `${readAt.toFixed({ s: 3, m: 1, rows: 0 }[unit])} ${unit}`),
  );

  return {
    ...{ traces, queries, responses, moments, serial, current, range, cursor, unit, box, width, controls, pin, zoom, scale, reset },
    errors: results.flatMap(({ error }) => error ?? []),
    hover: (at) => setHovered(playing ? null : at),
    /** Zoom to a stretch, with some of what lies around it. */
    show([from, to]) {
      const margin = Math.max(to - from, by === "time" ? 1 : 20);
      zoom(from - margin, to + margin);
      update({ at: round(Math.max(0, Math.min(from, length))) });
    },
  };
}
