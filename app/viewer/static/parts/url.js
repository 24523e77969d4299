// The view's state, which lives in the address: #/runs?run=ID&start=10&end=20

export function encode(values, into = new URLSearchParams()) {
  for (const [name, value] of Object.entries(values)) {
    into.delete(name);
    for (const one of [value].flat()) if (one != null && one !== "") into.append(name, one);
  }
  return into;
}

const last = new Map();
let view;
let query;
let timer;

function read() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  clearTimeout(timer);
  view = path || "runs";
  query = new URLSearchParams(rest.join("?"));
  last.set(view, location.hash || "#/runs");
}
read();
addEventListener("popstate", read);

const write = () => history.replaceState(null, "", last.get(view));
// A link may be followed before the last change is written, and Back must find that change.
addEventListener("click", (event) => event.target.closest("a") && write(), true);

export const currentView = () => view;
export const param = (name) => query.get(name);
export const params = (name) => query.getAll(name);
export const address = (to, values) => `#/${to}?${encode(values)}`;
export const lastAddress = (of) => last.get(of) ?? `#/${of}`;

export function number(name) {
  const value = parseFloat(query.get(name));
  return Number.isFinite(value) ? value : null;
}

/** Change the state without showing the view anew. With `push`, Back undoes it. */
export function update(values, push = false) {
  clearTimeout(timer);
  if (push) write();
  last.set(view, `#/${view}?${encode(values, query)}`);
  if (push) history.pushState(null, "", last.get(view));
  else timer = setTimeout(write, 120); // Browsers limit how often the address may change.
}
