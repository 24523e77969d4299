// One or more runs on a common axis: the window, the cursor, playing, and following a recording.
import { get, coalesced } from "./api.js";
import { watch } from "./changes.js";
import { button, h, labelled, onResize, problem, put } from "./dom.js";
import { strips } from "./strips.js";
import { number, param, update } from "./url.js";

const FOLLOW_WINDOW = { time: 30, distance: 1000 }; // In seconds and in metres.
const MOMENT_MARGIN = 8; // Shown on each side of a linked moment.
const round = (value) => (value == null ? null : Number(value.toFixed(6)));

/**
 * `runs` are descriptions from the server, of which the first is the primary. `extraNames` are read at
 * the cursor beside the plotted ones. `on` has lines(responses), moment(moments) and select(from, to).
 */
export function player(runs, specs, extraNames, on, signal) {
  const by = param("by") === "distance" ? "distance" : "time";
  const unit = by === "distance" ? "m" : runs[0].by_row ? "rows" : "s";
  const names = [...new Set(specs.flatMap((spec) => spec.lines.map(({ name }) => name)))];
  const live = runs[0].live;
  let responses = [];
  let findings = [];
  let range = [0, 1];
  let hovered = null;
  let cursorReadAt = null;
  let steps = 0;
  let playing = false;

  const following = () => live && number("at") == null && number("end") == null && !param("t_ns");
  const cursor = () => hovered ?? (following() ? responses[0]?.length : number("at"));
  const length = () => Math.max(...responses.map((response) => response?.length ?? 0), 1e-3);
  const plotQuery = (n = 0) => ({ run: runs[n].id, by, episode: number("episode") });
  const errorBox = h("div");
  const fail = (error) => put(errorBox, problem(error));

  const plots = strips(specs, unit, { hover, pin, zoom, scale, reset, select: on.select ?? zoom }, signal);
  const clock = h("output.clock", { "aria-label": "Cursor" });
  const episodes = h("span");
  const playButton = h("button.play", { title: "Space", onclick: toggle });

  const loadLines = coalesced(async () => {
    if (param("t_ns")) await goToMoment();
    const width = Math.max(100, Math.min(4000, Math.round(plots.element.clientWidth * devicePixelRatio)));
    const state = () => JSON.stringify([number("start"), number("end"), following()]);
    const requested = state();
    let [start, end] = following() ? [-(number("last") ?? FOLLOW_WINDOW[by]), null] : [number("start"), number("end")];
    const lines = (n) => get("lines", { ...plotQuery(n), name: names, start, end, width });
    const primary = await lines(0);
    if (following()) [start, end] = primary.window;
    put(errorBox);
    responses = [primary, ...(await Promise.all(runs.slice(1).map((_, n) => lines(n + 1).catch((e) => void fail(e)))))];
    if (signal.aborted) return;
    if (requested === state()) plots.setRange(...(range = [start ?? 0, end ?? length()]));
    draw();
    on.lines?.(responses);
    cursorMoved();
  }, signal, fail);

  const loadMoment = coalesced(async () => {
    const moment = (n, at, step) => get("moment", { ...plotQuery(n), name: [...names, ...extraNames], at, step });
    if (steps) {
      const [at, step] = [cursor() ?? range[0], steps];
      steps = 0;
      pin((await moment(0, at, step)).at);
      return;
    }
    const at = cursor();
    const moments = at == null ? [] : await Promise.all(runs.map((_, n) => responses[n] && moment(n, at, 0)));
    if (signal.aborted) return;
    cursorReadAt = moments[0]?.at;
    plots.setValues(moments);
    clock.value = cursorReadAt == null ? "" : `${cursorReadAt.toFixed({ s: 3, m: 1, rows: 0 }[unit])} ${unit}`;
    on.moment(moments);
  }, signal, fail);

  async function goToMoment() {
    const { at } = await get("moment", { ...plotQuery(), t_ns: param("t_ns") });
    if (!signal.aborted) update({ t_ns: null, at: round(at), start: round(Math.max(0, at - MOMENT_MARGIN)), end: round(at + MOMENT_MARGIN) });
  }

  function draw() {
    const [primary] = responses;
    plots.setLines(responses, [
      { kind: "warning", spans: primary.gaps.flatMap(({ spans }) => spans) },
      ...findings.map(({ spans, channel, waived }) => ({ kind: waived ? "muted" : "error", spans, channel })),
      { kind: "mark", spans: primary.marks.map(({ span }) => span) },
    ]);
    const key = `${primary.episodes} ${primary.episode}`;
    if (primary.episodes.length > 1 && episodes.dataset.key !== key) {
      episodes.dataset.key = key;
      const choose = (episode) => (update({ episode, at: null }), reset());
      put(episodes, labelled("Episode", primary.episodes, primary.episode, choose));
    }
  }

  function cursorMoved() {
    playButton.textContent = following() || playing ? "Pause" : live ? "Follow" : "Play";
    plots.setCursor(cursor());
    loadMoment();
  }

  /** Stop following, so that new rows do not move the view. */
  function stopFollowing() {
    if (!following() || !responses[0]) return;
    const { episode, length: newest } = responses[0];
    update({ start: round(range[0]), end: round(range[1]), at: round(cursorReadAt ?? newest), episode });
  }

  function hover(at) {
    hovered = playing ? null : at;
    cursorMoved();
  }

  function pin(position) {
    stopFollowing();
    const at = Math.max(0, Math.min(position, length()));
    const span = range[1] - range[0];
    update({ at: round(at) });
    if (at > range[1]) zoom(at - 0.1 * span, at + 0.9 * span);
    if (at < range[0]) zoom(at - 0.9 * span, at + 0.1 * span);
    hovered = null;
    cursorMoved();
  }

  function zoom(from, to) {
    stopFollowing();
    const span = Math.max(1e-3, Math.min(to - from, length()));
    const start = Math.max(0, Math.min(from, length() - span));
    plots.setRange(...(range = [start, start + span]));
    update({ start: round(range[0]), end: round(range[1]) });
    loadLines();
  }

  function scale(factor, anchor = cursor()) {
    if (following()) {
      update({ last: round(Math.max(0.1, (range[1] - range[0]) * factor)) });
      loadLines();
      return;
    }
    const centre = anchor != null && anchor >= range[0] && anchor <= range[1] ? anchor : (range[0] + range[1]) / 2;
    zoom(centre + (range[0] - centre) * factor, centre + (range[1] - centre) * factor);
  }

  function reset() {
    update({ start: null, end: null, last: null });
    loadLines();
  }

  function step(count) {
    stopFollowing();
    [playing, hovered] = [false, null];
    steps += count;
    cursorMoved();
  }

  function toggle() {
    hovered = null;
    if (following()) stopFollowing();
    else if (live) {
      update({ at: null, start: null, end: null, episode: null });
      loadLines();
    } else if (playing) playing = false;
    else advance((playing = {}));
    cursorMoved();
  }

  /** Plays in the primary run's time, whichever the axis, while `playing` is this `token`. */
  async function advance(token) {
    const moment = (values) => get("moment", { ...plotQuery(), ...values });
    const from = number("at") != null && number("at") < responses[0]?.length - 0.01 ? number("at") : 0;
    try {
      const { seconds } = await moment({ at: from });
      for (const began = performance.now(); playing === token && !signal.aborted; ) {
        const now = seconds + (performance.now() - began) / 1000;
        const at = by === "time" ? now : (await moment({ seconds: now })).at;
        if (playing !== token || signal.aborted) break;
        if (at >= responses[0].length) playing = false;
        pin(at);
        await new Promise(requestAnimationFrame);
      }
    } catch (error) {
      playing = false;
      fail(error);
    }
  }

  const pan = (direction) => zoom(...range.map((edge) => edge + (direction * (range[1] - range[0])) / 3));
  const sign = (n) => (n ? 1 : -1);
  onResize(plots.element, loadLines, signal);
  for (const { id } of runs) watch(`run:${id}`, loadLines, signal);

  return {
    element: h("div.stage", {}, errorBox, plots.element),
    controls: [episodes, button("‹", "Step back (←)", () => step(-1)), playButton, button("›", "Step forward (→)", () => step(1)), clock],
    keys: [
      [[" "], "Play or pause; follow a recording", toggle],
      [["ArrowLeft", "ArrowRight"], "One frame or sample; with Shift, ten", (n, e) => step(sign(n) * (e.shiftKey ? 10 : 1))],
      [["Home", "End"], "To the start or the end", (n) => pin(n * length())],
      [["-", "+", "="], "Zoom (or drag, or turn the wheel)", (n) => scale(n ? 0.5 : 2)],
      [["[", "]"], "Pan", (n) => pan(sign(n))],
      [["0"], "Show all (or double-click)", reset],
    ],
    unit,
    plotQuery,
    hover,
    pin,
    range: () => range,
    /** Zoom to a stretch, with some of what lies around it. */
    show([from, to]) {
      const margin = Math.max(to - from, by === "time" ? 1 : 20);
      zoom(from - margin, to + margin);
      pin(from);
    },
    setFindings(newFindings) {
      findings = newFindings;
      if (responses[0]) draw();
    },
  };
}
