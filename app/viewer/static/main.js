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
let viewScope = new AbortController();
let keys = [];
const switchUnits = () => (toggleUnits(), show());
const switchTheme = () => (toggleTheme(), show());

// A binding is [keys, description, action]. The action gets the index of the pressed key.
const GLOBAL_KEYS = [
  [NAMES.map((_, n) => `${n + 1}`), "Switch view", (n) => (location.hash = lastAddress(NAMES[n]))],
  [["u"], "Degrees and km/h, or SI", switchUnits],
  [["t"], "Light or dark", switchTheme],
  [["?"], "This list", showKeys],
];

function showKeys() {
  const label = (key) => [h("kbd", {}, key.replace("Arrow", "").replace(" ", "Space")), " "];
  const rows = [...keys, ...GLOBAL_KEYS].map(([names, text]) => [names.map(label), text]);
  dialog("Keys", table(null, rows));
}

function show() {
  viewScope.abort();
  viewScope = new AbortController();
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
  keys = VIEWS[name](root, index, viewScope.signal) ?? [];
  watch("index", async () => {
    const fresh = await get("index").catch(() => index);
    const changed = (kind) => JSON.stringify(fresh[kind]) !== JSON.stringify(index[kind]);
    const stale = changed(name === "training" ? "models" : name);
    index = fresh;
    if (stale) show();
  }, viewScope.signal);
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
  const [names, , action] = [...keys, ...GLOBAL_KEYS].find(([bound]) => bound.includes(key)) ?? [];
  if (!action) return;
  event.preventDefault();
  action(names.indexOf(key), event);
});
// A clicked control gives up the focus, so that keys reach the view.
addEventListener("click", (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
byId("units").onclick = switchUnits;
byId("theme").onclick = switchTheme;
byId("help").onclick = showKeys;
onConnection((open) => (byId("offline").hidden = open));

try {
  index = await get("index");
  addEventListener("popstate", show);
  show();
} catch (error) {
  document.querySelector("main").replaceChildren(problem(error));
}
