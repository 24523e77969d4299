// The sections that hold a player's track map and g-g diagram.
import { get, latest } from "./api.js";
import { h, heading } from "./dom.js";
import { scatter } from "./scatter.js";

export const MAP_NAMES = ["x", "y", "ax", "ay"];
const REST_MS = 250;

export function maps(runs, play, life) {
  const drawn = [scatter("map", play, life), scatter("gg", play, life)];
  const headings = [heading("Track"), heading("g-g", "braking is down")];
  const sections = drawn.map(({ element }, n) => h("section", { hidden: true }, headings[n], element));
  const load = latest(async () => {
    const [start, end] = play.range();
    // The plots report whatever is wrong with a run.
    const paths = await Promise.all(runs.map((_, n) => get("paths", { ...play.where(n), start, end }).catch(() => null)));
    ["track", "gg"].forEach((name, n) => {
      sections[n].hidden = !paths.some((one) => one?.[name]);
      drawn[n].setPaths(paths);
    });
    await new Promise((done) => setTimeout(done, REST_MS));
  }, life, reportError);
  return { sections, load, setMoments: (moments) => drawn.forEach((one) => one.setMoments(moments)) };
}
