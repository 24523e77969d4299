// Choosing channels and raw fields.
import { useState } from "../preact/hooks.mjs";
import { Dialog, badge, h } from "../parts/dom.js";
import { display } from "../parts/units.js";

const MAX_SHOWN = 300;

function onkeydown(event) {
  const inputs = [...event.currentTarget.querySelectorAll("input")];
  const focused = inputs.indexOf(event.target);
  if (event.key === "Escape") event.currentTarget.close();
  else if (event.key === "Enter") (inputs[Math.max(focused, 1)]?.click(), inputs[0].select());
  else if (event.key === "ArrowDown") inputs[focused + 1]?.focus();
  else if (event.key === "ArrowUp") inputs[focused - 1]?.focus();
  else return;
  event.preventDefault();
}

/** `units` maps each name that can be chosen to its unit. The user's own channels, `custom`, come first. */
export function ChannelPicker({ units, custom, names, onchange, onclose }) {
  const [text, setText] = useState("");
  const typed = text.toLowerCase().trim();
  const rank = (name) => 2 * (name.toLowerCase() === typed) + custom.includes(name);
  const matches = [...units.keys()].filter((name) => typed.split(/\s+/).every((word) => name.toLowerCase().includes(word))).sort((a, b) => rank(b) - rank(a));
  const toggle = (name) => onchange(names.includes(name) ? names.filter((other) => other !== name) : [...names, name]);
  const choice = (name) =>
    h(
      "label",
      { key: name },
      h("input", { type: "checkbox", checked: names.includes(name), onchange: () => toggle(name) }),
      h("span.clip.grow", {}, name),
      custom.includes(name) && badge("own", "your own"),
      h("span.muted", {}, display(name, units.get(name)).unit),
    );
  const rest = matches.length - MAX_SHOWN;
  return h(
    Dialog,
    { title: "Channels", onclose, onkeydown },
    h("input", { type: "search", placeholder: "A channel, or stream:field. Enter picks the first.", "aria-label": "Find a channel", oninput: (event) => setText(event.target.value) }),
    h("div.choices", {}, matches.slice(0, MAX_SHOWN).map(choice), rest > 0 && h("p.muted", {}, `${rest} more. Type to find them.`), !matches.length && h("p.muted", {}, "No channel or field has that in its name.")),
  );
}
