// Keys. A binding is [keys, description, action], and its action gets the index of the pressed key.
import { useLayoutEffect } from "../preact/hooks.mjs";
import { useLatest } from "./dom.js";

const mounted = new Set();

export const bindings = () => [...mounted].reverse().flatMap(({ current }) => current.filter(Boolean));

/** The keys work for as long as the component is shown. */
export function useKeys(bound) {
  const latest = useLatest(bound);
  useLayoutEffect(() => (mounted.add(latest), () => mounted.delete(latest)), []);
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const { target, key } = event;
  if (target.matches("input:not([type=checkbox]), select")) {
    if (key === "Escape" || (key === "Enter" && target.matches("input"))) {
      event.preventDefault();
      target.blur();
    }
    return;
  }
  if (key === " " && target.matches("input, summary, button:focus-visible")) return;
  const [keys, , action] = bindings().find(([bound]) => bound.includes(key)) ?? [];
  if (!action) return;
  event.preventDefault();
  action(keys.indexOf(key), event);
});

// A clicked control gives up the focus, so that keys reach the view.
addEventListener("click", (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
