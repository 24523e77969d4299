// Which runs, datasets or models are open. Only the user changes that, and it is kept in the address.
import { useLayoutEffect } from "../preact/hooks.mjs";
import { button, h } from "./dom.js";
import { notify } from "./redraw.js";
import { seriesTint, tint } from "./theme.js";
import { param, params, update } from "./url.js";

export const MAX_CHOSEN = 6;

/** With `item` added or taken out. One too many is refused, with the reason. */
export function toggled(items, item, noun) {
  if (items.includes(item)) return items.filter((other) => other !== item);
  if (items.length < MAX_CHOSEN) return [...items, item];
  notify(`At most ${MAX_CHOSEN} ${noun}s can be shown together. Remove one first.`);
  return items;
}

/**
 * The items named by the parameter `noun`. While there is none, the first `opens` of those `offered` open
 * by themselves: they then stay, but are not ticked, so the first tick replaces them. `forget` names the
 * parameters that belong to the first item.
 */
export function useSelection(noun, offered, { opens = 1, forget = [] }) {
  const chosen = [...new Set(params(noun))].slice(0, MAX_CHOSEN);
  const automatic = param("auto") != null;
  const ticked = automatic ? [] : chosen;
  function set(items, auto, push) {
    const forgotten = chosen.length && items[0] !== chosen[0] ? forget.map((name) => [name, null]) : [];
    update({ ...Object.fromEntries(forgotten), [noun]: items, auto: auto && items.length ? 1 : null }, push);
  }
  useLayoutEffect(() => void (!chosen.length && offered.length && set(offered.slice(0, opens), true, false)));
  const choose = (items) => set(items, false, true);
  return {
    chosen,
    ticked,
    automatic,
    choose,
    replaceAutomatic: (items) => set(items, true, false),
    /** The only item makes way for another. */
    remove(item) {
      const without = (items) => items.filter((other) => other !== item);
      if (chosen.length > 1) set(without(chosen), automatic, true);
      else set(without(offered).slice(0, 1), true, true);
    },
    toggle(item) {
      const items = toggled(ticked, item, noun);
      if (items !== ticked) set(items.length ? items : chosen, !items.length, true);
    },
    /** For the keys j, k, J and K, of which `key` is the index. The capitals add the item. Returns it. */
    move(listed, key) {
      const next = listed[listed.indexOf(chosen.at(-1)) + (key % 2 ? -1 : 1)];
      if (next != null && !(key > 1 && chosen.includes(next))) choose(key > 1 ? toggled(chosen, next, noun) : [next]);
      return next;
    },
  };
}

/** A line of a list: a click opens its item alone, and its checkbox or a click with Shift adds it. */
export function listItem(selection, item, { href, title, tickLabel }, ...body) {
  const position = selection.chosen.indexOf(item);
  const open = (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (event.shiftKey && tickLabel) selection.toggle(item);
    else if (`${selection.ticked}` !== item) selection.choose([item]);
  };
  return h(
    position < 0 ? "div.item" : "div.item.chosen",
    { key: item, "data-id": item, style: { borderLeftColor: position < 0 ? null : tint(seriesTint(position)) } },
    tickLabel && h("input", { type: "checkbox", checked: selection.ticked.includes(item), "aria-label": tickLabel, onchange: () => selection.toggle(item) }),
    h("a", { href, title, onclick: open }, body),
  );
}

/** Why a chosen item cannot be shown, with the way out. It shows again if it comes back. */
export function unavailable(selection, item, error) {
  const text = selection.chosen.length > 1 ? "Remove it" : "Open another";
  return h("div.banner.error", { key: item }, h("span.grow", { role: "alert" }, error.message), button(text, null, () => selection.remove(item)));
}
