// Elements that the views share. Preact makes a text node of any text, so names and tags cannot be markup.
import { h as element } from "../preact/preact.mjs";
import { useLayoutEffect, useRef, useState } from "../preact/hooks.mjs";
import { tint } from "./theme.js";

/** `tag` is a component, or an element's name with its classes, as in "div.row.muted". */
export function h(tag, properties = {}, ...children) {
  if (typeof tag !== "string") return element(tag, properties, ...children);
  const [name, ...classes] = tag.split(".");
  return element(name, classes.length ? { class: classes.join(" "), ...properties } : properties, ...children);
}

/** A reference to the value of the latest drawing, for code that outlives the one that started it. */
export function useLatest(value) {
  const latest = useRef();
  latest.current = value;
  return latest;
}

/** A reference to give to an element, and that element's inner size. */
export function useSize() {
  const box = useRef();
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const { current } = box;
    const measure = () => setSize({ width: current.clientWidth, height: current.clientHeight });
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    observer.observe(current);
    measure();
    return () => observer.disconnect();
  }, []);
  return [box, size];
}

// The second half of a double click is not meant for whatever the first has moved under the pointer.
let clicked = null;
function guardDoubleClick(event) {
  if (event.detail === 1) clicked = event.target;
  else if (event.detail > 1 && event.target !== clicked) (event.stopPropagation(), event.preventDefault());
}
for (const type of ["click", "dblclick"]) addEventListener(type, guardDoubleClick, true);

/** For a click that changes something: a double click counts once. */
export const once = (action) => (event) => void (event.detail > 1 || action());

export const swatch = (name) => h("span.swatch", { style: { background: tint(name) } });
export const chip = (text) => h("span.chip", {}, text);
export const button = (text, title, action, kind = "button") => h(kind, { type: "button", title, onclick: once(action) }, text);
export const cross = (label, action) => h("button.bare", { "aria-label": label, title: label, onclick: once(action) }, "✕");
export const action = (text, onclick) => h("a", { href: "#", onclick: (event) => (event.preventDefault(), onclick()) }, text);
export const heading = (text, detail) => h("h2", {}, text, detail && h("small", {}, detail));
export const card = (title, detail, ...body) => h("section.card", { key: title, "aria-label": title }, heading(title, detail), ...body);
export const problem = (error) => error && h("p.problem", { role: "alert" }, error.message);
export const badge = (kind, text = kind, title = null) => h(`span.badge.${kind.replace(/\W/g, "")}`, { title }, text);

/** `options` are values, [value, label], or {group, options}. A value that none has is still shown. */
export function select(name, options, value, onchange) {
  const pair = (option) => (Array.isArray(option) ? option : [option, option]);
  const known = options.flatMap((option) => option.options ?? [option]).some((option) => `${pair(option)[0]}` === `${value}`);
  const draw = (option) =>
    option.group
      ? option.options.length > 0 && h("optgroup", { key: option.group, label: option.group }, option.options.map(draw))
      : h("option", { key: pair(option)[0], value: pair(option)[0] }, pair(option)[1]);
  const properties = { "aria-label": name, value: `${value}`, onchange: (event) => onchange(event.target.value) };
  return h("select", properties, [...options, ...(known ? [] : [value])].map(draw));
}

export const labelled = (name, ...rest) => h("label", { key: name }, name, select(name, ...rest));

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

/** It closes when the address is left. A click beside it closes it too, unless it holds `typed` text. */
export function Dialog({ title, typed, onclose, onkeydown, children }) {
  const box = useRef();
  useLayoutEffect(() => {
    const { current } = box;
    const close = () => current.close();
    current.showModal();
    addEventListener("popstate", close);
    return () => removeEventListener("popstate", close);
  }, []);
  const onmousedown = (event) => void (event.target === box.current && event.detail < 2 && !typed && onclose());
  return h("dialog", { ref: box, "aria-label": title, onclose, onkeydown, onmousedown }, h("div", {}, h("h1", {}, title), children));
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
