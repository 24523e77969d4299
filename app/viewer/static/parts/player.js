// One or more runs on a common axis: the window, the cursor, playing, and following a recording.
import { get, latest } from "./api.js";
import { watch } from "./changes.js";
import { button, h, labelled, onResize, problem, put } from "./dom.js";
import { strips } from "./strips.js";
import { number, param, update } from "./url.js";

const FOLLOWED = { time: 30, distance: 1000 };
const round = (value) => (value == null ? null : Number(value.toFixed(6)));

/**
 * `runs` are descriptions from the server, and the first leads. `also` are names to read at the
 * cursor beside the plotted ones. `on` has lines(answers), moment(moments) and select(from, to).
 */
export function player(runs, specs, also, on, life) {
  const by = param("by") === "distance" ? "distance" : "time";
  const unit = by === "distance" ? "m" : runs[0].by_row ? "rows" : "s";
  const names = [...new Set(specs.flatMap((spec) => spec.lines.map(({ name }) => name)))];
  const live = runs[0].status === "recording";
  let answers = [];
  let findings = [];
  let range = [0, 1];
  let hovered = null;
  let read = null;
  let steps = 0;
  let playing = false;

  const following = () => live && number("at") == null && number("end") == null && !param("t_ns");
  const cursor = () => hovered ?? (following() ? answers[0]?.length : number("at"));
  const length = () => Math.max(...answers.map((one) => one?.length ?? 0), 1e-3);
  const where = (n = 0) => ({ run: runs[n].id, by, episode: number("episode") });
  const trouble = h("div");
  const fail = (error) => put(trouble, problem(error));

  const plots = strips(specs, unit, { hover, pin, zoom, scale, reset, select: on.select ?? zoom }, life);
  const clock = h("output.clock", { "aria-label": "Cursor" });
  const episodes = h("span");
  const play = h("button.play", { title: "Space", onclick: toggle });

  const loadLines = latest(async () => {
    if (param("t_ns")) await goToMoment();
    const width = Math.max(100, Math.min(4000, Math.round(plots.element.clientWidth * devicePixelRatio)));
    const state = () => JSON.stringify([number("start"), number("end"), following()]);
    const asked = state();
    let [start, end] = following() ? [-(number("last") ?? FOLLOWED[by]), null] : [number("start"), number("end")];
    const lines = (n) => get("lines", { ...where(n), name: names, start, end, width });
    const lead = await lines(0);
    if (following()) [start, end] = lead.window;
    put(trouble);
    answers = [lead, ...(await Promise.all(runs.slice(1).map((_, n) => lines(n + 1).catch((e) => void fail(e)))))];
    if (life.aborted) return;
    if (asked === state()) plots.setRange(...(range = [start ?? 0, end ?? length()]));
    draw();
    on.lines?.(answers);
    moved();
  }, life, fail);

  const loadMoment = latest(async () => {
    const moment = (n, at, step) => get("moment", { ...where(n), name: [...names, ...also], at, step });
    if (steps) {
      const [at, step] = [cursor() ?? range[0], steps];
      steps = 0;
      pin((await moment(0, at, step)).at);
      return;
    }
    const at = cursor();
    const moments = at == null ? [] : await Promise.all(runs.map((_, n) => answers[n] && moment(n, at, 0)));
    if (life.aborted) return;
    read = moments[0]?.at;
    plots.setValues(moments);
    clock.value = read == null ? "" : `${read.toFixed({ s: 3, m: 1, rows: 0 }[unit])} ${unit}`;
    on.moment(moments);
  }, life, fail);

  async function goToMoment() {
    const { at } = await get("moment", { ...where(), t_ns: param("t_ns") });
    if (!life.aborted) update({ t_ns: null, at: round(at), start: round(Math.max(0, at - 8)), end: round(at + 8) });
  }

  function draw() {
    const [lead] = answers;
    plots.setLines(answers, [
      { kind: "warning", spans: lead.gaps.flatMap(({ spans }) => spans) },
      ...findings.map(({ spans, channel, waived }) => ({ kind: waived ? "muted" : "error", spans, channel })),
      { kind: "mark", spans: lead.marks.map(({ span }) => span) },
    ]);
    const key = `${lead.episodes} ${lead.episode}`;
    if (lead.episodes.length > 1 && episodes.dataset.key !== key) {
      episodes.dataset.key = key;
      const choose = (episode) => (update({ episode, at: null }), reset());
      put(episodes, labelled("Episode", lead.episodes, lead.episode, choose));
    }
  }

  function moved() {
    play.textContent = following() || playing ? "Pause" : live ? "Follow" : "Play";
    plots.setCursor(cursor());
    loadMoment();
  }

  /** Stop following, so that what arrives no longer moves the view. */
  function hold() {
    if (!following() || !answers[0]) return;
    const { episode, length: newest } = answers[0];
    update({ start: round(range[0]), end: round(range[1]), at: round(read ?? newest), episode });
  }

  function hover(at) {
    hovered = playing ? null : at;
    moved();
  }

  function pin(place) {
    hold();
    const at = Math.max(0, Math.min(place, length()));
    const span = range[1] - range[0];
    update({ at: round(at) });
    if (at > range[1]) zoom(at - 0.1 * span, at + 0.9 * span);
    if (at < range[0]) zoom(at - 0.9 * span, at + 0.1 * span);
    hovered = null;
    moved();
  }

  function zoom(from, to) {
    hold();
    const span = Math.max(1e-3, Math.min(to - from, length()));
    const start = Math.max(0, Math.min(from, length() - span));
    plots.setRange(...(range = [start, start + span]));
    update({ start: round(range[0]), end: round(range[1]) });
    loadLines();
  }

  function scale(factor, about = cursor()) {
    if (following()) {
      update({ last: round(Math.max(0.1, (range[1] - range[0]) * factor)) });
      loadLines();
      return;
    }
    const centre = about != null && about >= range[0] && about <= range[1] ? about : (range[0] + range[1]) / 2;
    zoom(centre + (range[0] - centre) * factor, centre + (range[1] - centre) * factor);
  }

  function reset() {
    update({ start: null, end: null, last: null });
    loadLines();
  }

  function step(count) {
    hold();
    [playing, hovered] = [false, null];
    steps += count;
    moved();
  }

  function toggle() {
    hovered = null;
    if (following()) hold();
    else if (live) {
      update({ at: null, start: null, end: null, episode: null });
      loadLines();
    } else if ((playing = !playing)) advance(playing = {});
    moved();
  }

  /** In the leading run's own time, whichever the axis. */
  async function advance(turn) {
    const moment = (values) => get("moment", { ...where(), ...values });
    const from = number("at") != null && number("at") < answers[0]?.length - 0.01 ? number("at") : 0;
    try {
      const { seconds } = await moment({ at: from });
      for (const began = performance.now(); playing === turn && !life.aborted; ) {
        const now = seconds + (performance.now() - began) / 1000;
        const at = by === "time" ? now : (await moment({ seconds: now })).at;
        if (playing !== turn || life.aborted) break;
        if (at >= answers[0].length) playing = false;
        pin(at);
        await new Promise(requestAnimationFrame);
      }
    } catch (error) {
      playing = false;
      fail(error);
    }
  }

  const pan = (way) => zoom(...range.map((edge) => edge + (way * (range[1] - range[0])) / 3));
  const sign = (n) => (n ? 1 : -1);
  onResize(plots.element, loadLines, life);
  for (const { id } of runs) watch(`run:${id}`, loadLines, life);

  return {
    element: h("div.stage", {}, trouble, plots.element),
    controls: [episodes, button("‹", "Step back (←)", () => step(-1)), play, button("›", "Step on (→)", () => step(1)), clock],
    keys: [
      [[" "], "Play or pause; follow a recording", toggle],
      [["ArrowLeft", "ArrowRight"], "One frame or sample; with Shift, ten", (n, e) => step(sign(n) * (e.shiftKey ? 10 : 1))],
      [["Home", "End"], "To the start or the end", (n) => pin(n * length())],
      [["-", "+", "="], "Zoom (or drag, or turn the wheel)", (n) => scale(n ? 0.5 : 2)],
      [["[", "]"], "Pan", (n) => pan(sign(n))],
      [["0"], "Show all (or double-click)", reset],
    ],
    unit,
    where,
    hover,
    pin,
    range: () => range,
    /** Zoom to a stretch, with some of what lies around it. */
    show([from, to]) {
      const margin = Math.max(to - from, by === "time" ? 1 : 20);
      zoom(from - margin, to + margin);
      pin(from);
    },
    setFindings(found) {
      findings = found;
      if (answers[0]) draw();
    },
  };
}
