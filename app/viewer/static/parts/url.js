// The view's state, which lives in the address: #/runs?run=ID&start=10&end=20
import { redraw } from "./redraw.js";

export function encode(values, into = new URLSearchParams()) {
  for (const [name, value] of Object.entries(values)) {
    into.delete(name);
    for (const item of [value].flat()) if (item != null && item !== "") into.append(name, item);
  }
  return into;
}

const lastAddresses = new Map();
let view;
let query;
let timer;

function read() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  clearTimeout(timer);
  view = path || "runs";
  query = new URLSearchParams(rest.join("?"));
  lastAddresses.set(view, location.hash || "#/runs");
}
read();
addEventListener("popstate", () => (read(), redraw()));

const write = () => history.replaceState(null, "", lastAddresses.get(view));
// A link may be followed before the last change is written, and Back must find that change.
addEventListener("click", (event) => event.target.closest("a") && write(), true);

export const currentView = () => view;
export const param = (name) => query.get(name);
export const params = (name) => query.getAll(name);
export const address = (to, values) => `#/${to}?${encode(values)}`;
export const lastAddress = (of) => lastAddresses.get(of) ?? `#/${of}`;

export function number(name) {
  const value = parseFloat(query.get(name));
  return Number.isFinite(value) ? value : null;
}

/** Change the state. With `push`, Back undoes it. */
export function update(values, push = false) {
  clearTimeout(timer);
  if (push) write();
  lastAddresses.set(view, `#/${view}?${encode(values, query)}`);
  if (push) history.pushState(null, "", lastAddresses.get(view));
  else timer = setTimeout(write, 120); // Browsers limit how often the address may change.
  redraw();
}
