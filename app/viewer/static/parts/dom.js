// Building elements. Text only ever becomes a text node, so names and tags cannot be markup.

function configure(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** `tag` may carry classes, as in "div.row.muted". */
export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  return configure(element, properties, children);
}

export function svg(tag, properties = {}, ...children) {
  return configure(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

/** Replace an element's children. Lists are flattened, and null and false are left out. */
export function put(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

export const swatch = (background) => h("span.swatch", { style: { background } });
export const chip = (text) => h("span.chip", {}, text);
export const button = (text, title, onclick) => h("button", { title, onclick }, text);
export const heading = (text, detail) => h("h2", {}, text, detail && h("small", {}, detail));
export const card = (title, detail, ...body) => h("section.card", {}, heading(title, detail), body);
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

export function badge(kind, text = kind) {
  const element = h("span.badge", {}, text);
  element.classList.add(kind.replace(/\W/g, "") || "note");
  return element;
}

/** `options` are values, or [value, label]. */
export function select(name, options, value, onchange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { "aria-label": name, onchange: (event) => onchange(event.target.value) },
    pairs.map(([option, label]) => h("option", { value: option, selected: `${option}` === `${value}` }, label)),
  );
}

export const labelled = (name, ...rest) => h("label", {}, name, select(name, ...rest));

/** A header that ends in ">" marks a right-aligned column of numbers. */
export function table(headers, rows) {
  const cell = (tag, n) => (headers?.[n].endsWith(">") ? `${tag}.number` : tag);
  return h(
    "table",
    {},
    headers && h("thead", {}, h("tr", {}, headers.map((text, n) => h(cell("th", n), {}, text.replace(/>$/, ""))))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((value, n) => h(cell("td", n), {}, value))))),
  );
}

export function dialog(title, ...body) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, h("h1", {}, title), body);
  element.addEventListener("mousedown", ({ clientX: x, clientY: y }) => {
    const box = element.getBoundingClientRect();
    if (x < box.left || x > box.right || y < box.top || y > box.bottom) element.close();
  });
  document.body.append(element);
  element.showModal();
  return element;
}

/** What a view shows while it has nothing: why, and the commands that would fill it. */
export function empty(title, text, commands) {
  return h(
    "section.card.empty",
    {},
    h("h1", {}, title),
    h("p", {}, text),
    h("pre", {}, commands.join("\n")),
    h("p.muted", {}, "This page fills in by itself."),
  );
}

export function onResize(element, action, signal) {
  const observer = new ResizeObserver(action);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}
