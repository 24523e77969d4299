// The sections that hold a player's track map and g-g diagram.
import { get, coalesced, sleep } from "./api.js";
import { h, heading } from "./dom.js";
import { scatter } from "./scatter.js";

export const MAP_NAMES = ["x", "y", "ax", "ay"];
const MIN_RELOAD_MS = 250;

export function maps(runs, playback, signal) {
  const plots = [scatter("map", playback, signal), scatter("gg", playback, signal)];
  const headings = [heading("Track"), heading("g-g", "braking is down")];
  const sections = plots.map(({ element }, n) => h("section", { hidden: true }, headings[n], element));
  const load = coalesced(async () => {
    const [start, end] = playback.range();
    // The plots report whatever is wrong with a run.
    const paths = await Promise.all(runs.map((_, n) => get("paths", { ...playback.plotQuery(n), start, end }).catch(() => null)));
    ["track", "gg"].forEach((name, n) => {
      sections[n].hidden = !paths.some((run) => run?.[name]);
      plots[n].setPaths(paths);
    });
    await sleep(MIN_RELOAD_MS);
  }, signal, reportError);
  return { sections, load, setMoments: (moments) => plots.forEach((plot) => plot.setMoments(moments)) };
}
