// Ticks, and labels that show every digit in which they differ.
import { format } from "./units.js";

export const FONT = "11px system-ui, sans-serif";
const ROUNDING = 1e-11;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });

export const textWidth = (texts) => Math.ceil(Math.max(0, ...texts.map((text) => ruler.measureText(text).width)));

/** At most about `count` round values within a range, as [value, label]. */
export function ticks([low, high], count, minStep = 0) {
  const rough = Math.max((high - low) / Math.max(count, 1), minStep, Math.abs(high) * 1e-14, 1e-30);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const first = Math.ceil(low / step - 1e-9);
  const values = Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, n) => (first + n) * step + 0);
  const tiny = Math.max(-low, high) < 1e-4;
  const label = (value) =>
    tiny ? `${value && Number(value.toPrecision(12)).toExponential()}` : value.toLocaleString("en", { maximumFractionDigits: Math.min(decimals, 20) });
  return values.map((value) => [value, label(value)]);
}

/** As `ticks`, but at least two, without which an axis has no scale. */
export const scaleTicks = (range, count) => [1, 1.5, 2.5].map((more) => ticks(range, more * count)).find((found, n) => found.length > 1 || n === 2);

export function logTicks([low, high]) {
  const decades = Math.log10(high / low);
  if (decades < 0.9) return scaleTicks([low, high], 5);
  const values = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += Math.ceil(decades / 6)) {
    values.push(...(decades > 2.2 ? [1] : [1, 2, 5]).map((step) => step * 10 ** power));
  }
  return values.filter((value) => value >= low && value <= high).map((value) => [value, format(value)]);
}

/** A range with some room at both ends. Values that differ only by rounding errors count as constant. */
export function padded([low, high]) {
  if (!(low <= high)) return [0, 1];
  const size = Math.max(-low, high);
  const pad = size < ROUNDING ? 1 : high - low > size * ROUNDING ? (high - low) * 0.07 : size * 0.1;
  return [low - pad, high + pad];
}
