// The header, the keys that work everywhere, and which view is shown.
import { get } from "./parts/api.js";
import { onConnection, watch } from "./parts/changes.js";
import { dialog, h, problem, table } from "./parts/dom.js";
import { isDark, toggleTheme } from "./parts/theme.js";
import { isSi, toggleUnits } from "./parts/units.js";
import { currentView, lastAddress } from "./parts/url.js";
import datasets from "./views/datasets.js";
import driving from "./views/driving.js";
import grids from "./views/grids.js";
import runs from "./views/runs.js";
import training from "./views/training.js";

const VIEWS = { runs, grids, datasets, training, driving };
const NAMES = Object.keys(VIEWS);
const byId = (id) => document.getElementById(id);
let index;
let life = new AbortController();
let keys = [];

// Each is [keys, what they do, action]. The action gets the key's place in the list.
const EVERYWHERE = [
  [NAMES.map((_, n) => `${n + 1}`), "Switch view", (n) => (location.hash = lastAddress(NAMES[n]))],
  [["u"], "Degrees and km/h, or SI", () => (toggleUnits(), show())],
  [["t"], "Light or dark", () => (toggleTheme(), show())],
  [["?"], "This list", showKeys],
];

function showKeys() {
  const label = (key) => [h("kbd", {}, key.replace("Arrow", "").replace(" ", "Space")), " "];
  const rows = [...keys, ...EVERYWHERE].map(([names, text]) => [names.map(label), text]);
  dialog("Keys", table(null, rows));
}

function show() {
  life.abort();
  life = new AbortController();
  const name = NAMES.includes(currentView()) ? currentView() : "runs";
  const title = (view) => view[0].toUpperCase() + view.slice(1);
  const tab = (view) => {
    const refresh = (event) => (event.currentTarget.href = lastAddress(view));
    const current = view === name && "page";
    return h("a", { href: lastAddress(view), "aria-current": current, onclick: refresh }, title(view));
  };
  document.querySelector("nav").replaceChildren(...NAMES.map(tab));
  document.title = `${title(name)} · simlog`;
  Object.assign(byId("logs"), { title: index.logs, textContent: index.logs.split(/[\\/]/).slice(-2).join("/") });
  byId("units").textContent = isSi() ? "rad, m/s" : "deg, km/h";
  byId("theme").textContent = isDark() ? "Dark" : "Light";
  const root = document.querySelector("main");
  root.replaceChildren();
  keys = VIEWS[name](root, index, life.signal) ?? [];
  watch("index", async () => {
    const fresh = await get("index").catch(() => index);
    const changed = (kind) => JSON.stringify(fresh[kind]) !== JSON.stringify(index[kind]);
    const again = changed(name === "training" ? "models" : name);
    index = fresh;
    if (again) show();
  }, life.signal);
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  const { target, key } = event;
  if (target.matches("input:not([type=checkbox]), select")) {
    if (key === "Escape" || (key === "Enter" && target.matches("input"))) {
      event.preventDefault();
      target.blur();
    }
    return;
  }
  if (key === " " && target.matches("input, summary, button:focus-visible")) return;
  const found = [...keys, ...EVERYWHERE].find(([names]) => names.includes(key));
  if (!found) return;
  event.preventDefault();
  found[2](found[0].indexOf(key), event);
});
// After a click, the keys belong to the view again.
addEventListener("click", (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
byId("units").onclick = EVERYWHERE[1][2];
byId("theme").onclick = EVERYWHERE[2][2];
byId("help").onclick = showKeys;
onConnection((open) => (byId("offline").hidden = open));

try {
  index = await get("index");
  addEventListener("popstate", show);
  show();
} catch (error) {
  document.querySelector("main").replaceChildren(problem(error));
}
