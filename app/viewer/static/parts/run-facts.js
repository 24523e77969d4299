// What is known of a run beside its plots: findings, gaps, losses, marks and tags.
import { get, latest, post } from "./api.js";
import { badge, chip, dialog, h, heading, problem, put, table } from "./dom.js";
import { count, format, plural } from "./units.js";

const LIVE_CHECK_MS = 10_000;

export function runFacts(described, play, life) {
  let run = described;
  let lead = null;
  let found = null;
  let drawn = "";
  const [quality, about] = [h("section", { "aria-label": "Check" }), h("section")];
  const link = (span, text) => h("a", { href: "#", onclick: (event) => (event.preventDefault(), play.show(span)) }, text);
  const stretch = (span) => link(span, `${format(span[0])} to ${format(span[1])} ${play.unit}`);
  const places = (spans) => [spans.slice(0, 4).map((span, n) => [n ? ", " : " ", stretch(span)]), spans.length > 4 && ", …"];
  const note = (kind, label, ...body) => h("div.note", {}, badge(kind, label), body);

  const check = latest(async () => {
    const began = performance.now();
    found = await get("findings", play.where());
    if (life.aborted) return;
    play.setFindings(found);
    draw();
    const rest = Math.max(LIVE_CHECK_MS, 20 * (performance.now() - began));
    if (run.status === "recording") await new Promise((done) => setTimeout(done, rest));
  }, life, (error) => {
    found = [{ severity: "note", message: `Not checked: ${error.message}`, spans: [] }];
    draw();
  });

  function draw() {
    const key = JSON.stringify([found, lead?.gaps, lead?.marks]);
    if (key === drawn) return;
    drawn = key;
    const mapped = Object.keys(run.units).some((name) => !name.includes(":"));
    const unmark = (number) => post("unmark", { run: run.id, number }).catch((error) => quality.append(problem(error)));
    put(
      quality,
      heading("Check", found ? !found.length && (mapped ? "nothing found" : "no channel is mapped") : "running…"),
      found?.map((one) =>
        note(one.waived ? "waived" : one.severity, one.waived ? "waived" : one.severity, one.message, places(one.spans), one.mend && h("pre", {}, one.mend)),
      ),
      lead?.gaps.map((one) => note("gap", plural(one.count, "gap"), `in view, in ${one.stream}:`, places(one.spans))),
      lead?.marks.map(({ span, reason, number }) =>
        note("marked", "bad driving", stretch(span), ` ${reason}`, h("button.bare", { "aria-label": "Remove the mark", onclick: () => unmark(number) }, "✕")),
      ),
    );
  }

  function drawAbout() {
    const causes = ({ losses }) => Object.entries(losses?.causes ?? {}).map(([cause, n]) => `${cause}: ${n}`).join("\n");
    const lost = (info) => h("span", { title: causes(info) }, info.lost ? badge("warning", count(info.lost)) : format(info.lost));
    put(
      about,
      heading("Run", `${run.source}, ${new Date(run.created).toLocaleString()}`),
      h("p.mono", {}, run.id),
      h("p.wrap", {}, Object.entries(run.tags).map(([name, value]) => chip([h("span.muted", {}, `${name} `), `${value}`]))),
      table(["stream", "rows>", "lost>"], Object.entries(run.streams).map(([name, info]) => [name, count(info.rows), lost(info)])),
      run.notes.map((text) => h("p.muted", {}, text)),
    );
  }

  /** Asks for a reason, and then keeps the stretch out of datasets. */
  function mark(from, to) {
    if (!lead) return;
    const field = (name, value) => h("input", { type: "number", step: "any", "aria-label": name, value: Number(value.toFixed(3)) });
    const [start, end] = [field("From", Math.max(from, 0)), field("To", to)];
    const reason = h("input", { type: "text", placeholder: "Why, such as: hit the wall", "aria-label": "Reason", autofocus: true });
    const trouble = h("div");
    const save = () =>
      post("mark", { ...play.where(), episode: lead.episode, start: start.value, end: end.value, reason: reason.value }).then(
        () => box.close(),
        (error) => put(trouble, problem(error)),
      );
    const box = dialog(
      "Mark as bad driving",
      h("p.muted", {}, "Datasets leave this stretch out. No sample is changed, and the mark can be removed."),
      h("div.row", {}, "From", start, "to", end, play.unit),
      reason,
      trouble,
      h("div.row", {}, h("span.grow"), h("button", { onclick: () => box.close() }, "Cancel"), h("button.primary", { onclick: save }, "Mark")),
    );
    box.onkeydown = (event) => event.key === "Enter" && event.target.matches("input") && save();
  }

  drawAbout();
  draw();
  return {
    sections: [quality, about],
    mark,
    setLines(answer) {
      const first = !lead || lead.episode !== answer.episode;
      lead = answer;
      if (first) check();
      draw();
    },
    refresh(fresh) {
      if (JSON.stringify(fresh) !== JSON.stringify(run)) {
        run = fresh;
        drawAbout();
      }
      if (lead) check();
    },
  };
}
