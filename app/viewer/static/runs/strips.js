// Plots stacked on one axis, with one cursor.
import { useMemo } from "../preact/hooks.mjs";
import { padded, scaleTicks, ticks } from "../parts/axes.js";
import { badge, cross, h, problem } from "../parts/dom.js";
import { Plot, gutterFor, xAxis } from "../parts/plot.js";
import { tint } from "../parts/theme.js";
import { extent, format } from "../parts/units.js";

const TICK_PX = 105;
const isShown = (finding) => finding.severity !== "note" || finding.local;
const findingTint = ({ waived, severity, local }) => (waived ? "muted" : local ? "error" : severity);

/** Each strip's lines in its unit, with the range and ticks that they need. */
function scaled(strips, responses) {
  return strips.map(({ lines, factor }) => {
    const drawn = lines.map((line) => {
      const { x = [], y = [], held } = responses[line.trace]?.lines[line.name] ?? {};
      return { ...line, held, x, y: y.map((value) => (value == null ? null : value * factor)) };
    });
    const yRange = padded(extent(drawn.flatMap(({ y }) => y)));
    return { lines: drawn, yRange, yTicks: scaleTicks(yRange, strips.length > 3 ? 4.5 : 7) };
  });
}

function readout({ title, factor, decimals }, line, moments, lines) {
  const value = (name) => moments[line.trace]?.values[name];
  const shown = value(line.name);
  const digits = /^(lat|long)itude$/.test(title) ? 10 : Math.abs(shown) >= 1000 ? 7 : 4;
  const high = line.banded && value(lines.find(({ edge }) => edge === "high").name);
  const band = typeof high === "number" && shown != null ? ` ± ${format((high - shown) * factor, 2)}` : "";
  const number = shown == null ? format(null) : decimals ? (shown * factor).toFixed(decimals) : format(shown * factor, digits);
  const text = moments.length ? number + band : "";
  return h("output", { style: { color: tint(line.tint) } }, `${line.label ?? ""} ${text}`.trim());
}

/**
 * `strips` are {title, unit, factor, decimals, tall, onremove, lines: [{trace, name, label, tint, edge, banded}]}, where
 * `trace` is an index into the player's traces. `onselect` gets a stretch that is dragged with Shift.
 */
export function Strips({ player, strips, findings = [], onselect }) {
  const { responses, moments, range, width, cursor } = player;
  const plots = useMemo(() => scaled(strips, responses), [...responses, JSON.stringify(strips)]);
  const gutter = gutterFor(plots.flatMap(({ yTicks }) => yTicks));
  const xTicks = ticks(range, (width - gutter) / TICK_PX);
  const [primary] = responses;

  function wheel(event, at) {
    const box = event.currentTarget.closest(".strips");
    const scrolls = [box, box.closest("main")].some(({ scrollHeight, clientHeight }) => scrollHeight > clientHeight + 1);
    if (scrolls && !event.ctrlKey) return;
    event.preventDefault();
    player.scale(Math.exp(Math.max(-120, Math.min(120, event.deltaY)) / 400), at);
  }
  const on = { hover: player.hover, pin: player.pin, zoom: player.zoom, reset: player.reset, select: onselect, wheel };

  function strip(spec, n) {
    const found = findings.filter((finding) => isShown(finding) && (finding.channel == null ? finding.local : finding.channel === spec.title));
    // A finding without stretches, such as a wrong sign, holds for the whole channel.
    const shading = primary && [
      { tint: "warning", spans: primary.gaps.flatMap(({ spans }) => spans) },
      ...found.map((finding) => ({ tint: findingTint(finding), spans: finding.local ? finding.spans : finding.waived ? [] : [[0, primary.length]] })),
      { tint: "mark", spans: primary.marks.map(({ span }) => span) },
    ];
    const isEmpty = primary && player.current && !spec.lines.some(({ trace, name }) => responses[trace]?.lines[name]);
    return h(
      spec.tall ? "div.strip.tall" : "div.strip",
      { key: spec.title, "data-name": spec.title },
      h(
        "div.row",
        { style: { paddingLeft: `${gutter}px` } },
        h("b", {}, spec.title),
        h("span.muted", {}, spec.unit),
        found.map((finding) => badge(finding.waived ? "waived" : finding.severity, finding.waived ? `${finding.code}, waived` : finding.code, finding.message)),
        h("span.clip.grow", {}, spec.lines.filter(({ edge }) => !edge).map((line) => readout(spec, line, moments, spec.lines)), isEmpty && h("span.muted", {}, primary.problems[spec.title] ?? "no values")),
        spec.onremove && cross(`Remove ${spec.title}`, spec.onremove),
      ),
      h(Plot, { ...plots[n], xRange: range, xTicks, gutter, shading, cursor, on }),
    );
  }

  return [
    player.errors.map(problem),
    h("div.strips", { ref: player.box }, strips.map(strip), xAxis(primary ? xTicks : [], range, player.unit, gutter, width)),
  ];
}
