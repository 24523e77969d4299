// The side panel of a run: findings, gaps, marks, losses and tags.
import { post } from "../parts/api.js";
import { useData } from "../parts/data.js";
import { action, badge, button, chip, h, heading, table } from "../parts/dom.js";
import { notify } from "../parts/redraw.js";
import { count, format, plural } from "../parts/units.js";
import { update } from "../parts/url.js";
import { Marks, spanLink } from "./marks.js";
import { dateOf } from "./names.js";
import { placeQuery } from "./player.js";

const MAX_LINKS = 4;
const LIVE_REST = { restMs: 10_000, restRatio: 20 };

/** What `simlog check` finds. It is asked only once the plots are `drawn`, so as not to hold them up. */
export function useFindings({ run, query: { lap, reference } }, drawn) {
  const query = { run: run.id, lap, reference, ...placeQuery(run) };
  return useData("findings", drawn ? query : null, { subject: run.id, topics: [`run:${run.id}`], ...(run.live && LIVE_REST) });
}

export const waive = (run, finding, undo = false) => post("waive", { run: run.id, finding, undo }).catch((error) => notify(error.message));

function spanLinks(player, spans, onclick) {
  return [spans.slice(0, MAX_LINKS).map((span, n) => [n ? ", " : " ", spanLink(player, span, onclick)]), spans.length > MAX_LINKS && ", …"];
}

function findingNote(finding, run, player, plot) {
  const { key, channel, waived, fix } = finding;
  const canPlot = channel != null && Object.hasOwn(run.units, channel);
  const reveal = () => canPlot && plot(channel);
  const showFix = () => update({ compare: `fix:${finding.needs_confirming ? key : ""}` }, true);
  const buttons = !run.live && [
    fix && button("Show the fix", fix, showFix, "button.small"),
    !waived && finding.waivable && button("Waive", "Accept it, as simlog waive does", () => waive(run, key), "button.small"),
    finding.own_waiver && button("Undo the waiver", null, () => waive(run, key, true), "button.small"),
  ];
  return h(
    "div.note",
    { "data-key": key },
    badge(waived ? "waived" : finding.severity),
    finding.message,
    spanLinks(player, finding.spans, reveal),
    canPlot && !finding.spans.length && [" ", action(`Plot ${channel}`, reveal)],
    buttons && buttons.some(Boolean) && h("div.wrap", {}, buttons),
  );
}

/** `plot` brings a channel into view. */
export function checkSection(run, player, { data: findings, error }, plot) {
  const mapped = Object.keys(run.units).some((name) => !name.includes(":"));
  const gapNote = (gaps) => h("div.note", {}, badge("gap", plural(gaps.count, "gap")), `in view, in ${gaps.stream}:`, spanLinks(player, gaps.spans));
  return h(
    "section",
    { "aria-label": "Check" },
    heading("Check", findings ? !findings.length && (mapped ? "nothing found" : "no channel is mapped") : error ? "not run" : player.responses[0] && "running…"),
    error && h("p.muted", {}, error.message),
    h(Marks, { key: JSON.stringify([player.unit, player.traces[0].query.lap, player.responses[0]?.episode]), run, player }),
    findings?.map((finding) => findingNote(finding, run, player, plot)),
    player.responses[0]?.gaps.map(gapNote),
  );
}

function lostCount({ lost, losses }) {
  const causes = Object.entries(losses?.causes ?? {});
  const title = causes.map(([cause, n]) => `${cause}: ${n}`).join("\n");
  if (losses?.basis !== "lower_bound") return lost ? badge("warning", count(lost), title) : format(lost);
  const known = causes.reduce((sum, [, n]) => sum + n, 0);
  return badge("warning", known ? `at least ${count(known)}` : "unknown", title);
}

export function runSection(run) {
  return h(
    "section",
    { "aria-label": "Run" },
    heading("Run", `${run.source}, ${dateOf(run)}`),
    h("p.mono", {}, run.id),
    h("p.wrap", {}, Object.entries(run.tags).map(([name, value]) => chip([h("span.muted", {}, `${name} `), `${value}`]))),
    table(["stream", "rows>", "lost>"], Object.entries(run.streams).map(([name, info]) => [name, count(info.rows), lostCount(info)])),
    run.notes.map((text) => h("p.muted", {}, text)),
  );
}
