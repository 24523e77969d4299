// The header, the keys that work everywhere, and which view is shown.
import { render } from "./preact/preact.mjs";
import { useState } from "./preact/hooks.mjs";
import { isConnected } from "./parts/changes.js";
import { useData } from "./parts/data.js";
import { Dialog, h, problem, table } from "./parts/dom.js";
import { bindings, useKeys } from "./parts/keys.js";
import { currentNotice, useRedraw } from "./parts/redraw.js";
import { isDark, toggleTheme } from "./parts/theme.js";
import { isSi, toggleUnits } from "./parts/units.js";
import { currentView, lastAddress } from "./parts/url.js";
import Datasets from "./views/datasets.js";
import Driving from "./views/driving.js";
import Grids from "./views/grids.js";
import Runs from "./views/runs.js";
import Training from "./views/training.js";

const VIEWS = { runs: Runs, grids: Grids, datasets: Datasets, training: Training, driving: Driving };
const NAMES = Object.keys(VIEWS);
const title = (view) => view[0].toUpperCase() + view.slice(1);

function keyTable() {
  const label = (key) => [h("kbd", {}, key.replace("Arrow", "").replace(" ", "Space")), " "];
  return table(null, bindings().map(([keys, text]) => [keys.map(label), text]));
}

function App() {
  useRedraw();
  const { data: index, error } = useData("index", {}, { topics: ["index"] });
  const [showsKeys, showKeys] = useState(false);
  useKeys([
    [NAMES.map((_, n) => `${n + 1}`), "Switch view", (n) => (location.hash = lastAddress(NAMES[n]))],
    [["u"], "Degrees and km/h, or SI", toggleUnits],
    [["t"], "Light or dark", toggleTheme],
    [["?"], "This list", () => showKeys(true)],
  ]);
  const view = NAMES.includes(currentView()) ? currentView() : "runs";
  const tab = (name) => h("a", { href: lastAddress(name), "aria-current": name === view ? "page" : null }, title(name));
  document.title = `${title(view)} · simlog`;
  return [
    h(
      "header",
      {},
      h("span.brand", {}, h("img", { src: "icon.svg", alt: "" }), h("span", {}, "simlog")),
      h("nav", { "aria-label": "Views" }, NAMES.map(tab)),
      h("span.logs", { title: index?.logs }, index?.logs.split(/[\\/]/).slice(-2).join("/")),
      !isConnected() && h("span.badge.error", { role: "status" }, "server unreachable"),
      h("button", { title: "Units (u)", onclick: toggleUnits }, isSi() ? "rad, m/s" : "deg, km/h"),
      h("button", { title: "Light or dark (t)", onclick: toggleTheme }, isDark() ? "Dark" : "Light"),
      h("button.help", { title: "Keys (?)", onclick: () => showKeys(true) }, "Keys"),
    ),
    h("main", {}, index ? h(VIEWS[view], { index }) : problem(error)),
    h("div.notice", { role: "status", hidden: !currentNotice() }, currentNotice()),
    showsKeys && h(Dialog, { title: "Keys", onclose: () => showKeys(false) }, keyTable()),
  ];
}

render(h(App), document.getElementById("app"));
