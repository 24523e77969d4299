// Formatting numbers and units. The server sends SI, and only the display converts.
import { redraw } from "./redraw.js";

const DEGREES = 180 / Math.PI;
const CONVERSIONS = new Map([["rad", [DEGREES, "deg"]], ["rad/s", [DEGREES, "deg/s"]], ["m/s", [3.6, "km/h"]]]);

export const isSi = () => localStorage.getItem("units") === "si";
export const toggleUnits = () => (localStorage.setItem("units", isSi() ? "everyday" : "si"), redraw());

/** The factor and unit in which a channel is shown. A raw field stays as it was recorded. */
export function display(name, unit = "") {
  const kept = isSi() || name.includes(":") || name.startsWith("wheel_speed");
  const everyday = name === "engine_speed" ? [30 / Math.PI, "rpm"] : CONVERSIONS.get(unit);
  const [factor, shown] = kept || !everyday ? [1, unit] : everyday;
  return { factor, unit: shown.replaceAll("^2", "²").replaceAll("^3", "³").replaceAll("*", "·") };
}

export function format(value, digits = 4) {
  if (typeof value !== "number") return value == null ? "–" : `${value}`;
  const size = Math.abs(value);
  if (Number.isInteger(value) || size >= 10 ** digits) return count(Math.round(value));
  return size < 1e-4 ? value.toExponential(1) : `${Number(value.toPrecision(digits))}`;
}

export const count = (value) => value.toLocaleString("en");
export const plural = (value, word) => `${count(value)} ${word}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(share < 0.1 && share ? 1 : 0)}%`;
export const extent = (values) =>
  values.reduce(([low, high], v) => (v == null ? [low, high] : [Math.min(low, v), Math.max(high, v)]), [Infinity, -Infinity]);

/** Numbers first and by size, then text. */
export function compare(a, b) {
  const [first, second] = [typeof a === "number", typeof b === "number"];
  return first && second ? a - b : second - first || `${a}`.localeCompare(`${b}`);
}
