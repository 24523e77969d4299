// Light or dark, and the colours that canvases need as values.
import { redraw } from "./redraw.js";

const root = document.documentElement;
const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
root.dataset.theme = localStorage.getItem("theme") ?? preferred;

export const isDark = () => root.dataset.theme === "dark";

export function toggleTheme() {
  root.dataset.theme = isDark() ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  redraw();
}

/** A tint is a colour's name in shell.css. `tint` gives it for CSS, and `colour` for a canvas. */
export const tint = (name) => `var(--${name})`;
export const colour = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
export const seriesTint = (n) => `s${n % 6}`;

const STOPS = [[54, 40, 110], [48, 104, 160], [38, 160, 146], [130, 200, 88], [246, 224, 66]];

/** A colour map from 0 to 1. Its lightness rises steadily, so it suits colour-blind readers. */
export function ramp(share) {
  const position = Math.min(1, Math.max(0, share || 0)) * (STOPS.length - 1);
  const low = Math.min(Math.floor(position), STOPS.length - 2);
  const mixed = STOPS[low].map((from, n) => Math.round(from + (position - low) * (STOPS[low + 1][n] - from)));
  return `rgb(${mixed})`;
}

export const RAMP = `linear-gradient(to right, ${STOPS.map((stop) => `rgb(${stop})`)})`;
