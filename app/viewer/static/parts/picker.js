// Choosing channels and raw fields.
import { dialog, h, put } from "./dom.js";
import { display } from "./units.js";

const MAX_SHOWN = 300;

/** `units` maps each name that can be chosen to its unit. `onchange` gets the chosen names, in order. */
export function pickChannels(units, names, onchange) {
  const chosen = new Set(names);
  const choices = h("div.choices");
  const search = h("input", { type: "search", placeholder: "A channel, or stream:field. Enter picks the first.", "aria-label": "Find a channel", oninput: draw });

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
    const matches = [...units.keys()].filter((name) => typed.split(/\s+/).every((word) => name.toLowerCase().includes(word)));
    matches.sort((a, b) => (b.toLowerCase() === typed) - (a.toLowerCase() === typed));
    const rest = matches.length - MAX_SHOWN;
    put(choices, matches.slice(0, MAX_SHOWN).map(choice), rest > 0 && h("p.muted", {}, `${rest} more. Type to find them.`));
  }

  draw();
  const box = dialog("Channels", search, choices);
  box.onkeydown = (event) => {
    const inputs = [search, ...choices.querySelectorAll("input")];
    const focused = inputs.indexOf(event.target);
    if (event.key === "Escape") box.close();
    else if (event.key === "Enter") (inputs[Math.max(focused, 1)]?.click(), search.select());
    else if (event.key === "ArrowDown") inputs[focused + 1]?.focus();
    else if (event.key === "ArrowUp") inputs[focused - 1]?.focus();
    else return;
    event.preventDefault();
  };
}
