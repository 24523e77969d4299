// Choosing channels and raw fields.
import { dialog, h, put } from "./dom.js";
import { display } from "./units.js";

const MOST_SHOWN = 300;

/** `units` is a Map of every name. `onchange` gets the chosen names, in order. */
export function pickChannels(units, names, onchange) {
  const chosen = new Set(names);
  const choices = h("div.choices");
  const search = h("input", { type: "search", placeholder: "A channel, or stream:field. Enter takes the first.", "aria-label": "Find a channel", oninput: draw });

  function choice(name) {
    const toggle = () => {
      if (!chosen.delete(name)) chosen.add(name);
      onchange([...chosen]);
    };
    const box = h("input", { type: "checkbox", checked: chosen.has(name), onchange: toggle });
    return h("label", {}, box, h("span.clip.grow", {}, name), h("span.muted", {}, display(name, units.get(name)).unit));
  }

  function draw() {
    const typed = search.value.toLowerCase().trim();
    const found = [...units.keys()].filter((name) => typed.split(/\s+/).every((word) => name.toLowerCase().includes(word)));
    found.sort((a, b) => (b.toLowerCase() === typed) - (a.toLowerCase() === typed));
    const rest = found.length - MOST_SHOWN;
    put(choices, found.slice(0, MOST_SHOWN).map(choice), rest > 0 && h("p.muted", {}, `${rest} more. Type to find them.`));
  }

  draw();
  const box = dialog("Channels", search, choices);
  box.onkeydown = (event) => {
    const inputs = [search, ...choices.querySelectorAll("input")];
    const place = inputs.indexOf(event.target);
    if (event.key === "Escape") box.close();
    else if (event.key === "Enter") (inputs[Math.max(place, 1)]?.click(), search.select());
    else if (event.key === "ArrowDown") inputs[place + 1]?.focus();
    else if (event.key === "ArrowUp") inputs[place - 1]?.focus();
    else return;
    event.preventDefault();
  };
}
