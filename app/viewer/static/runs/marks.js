// Marking a stretch as bad driving, and removing a mark.
import { useState } from "../preact/hooks.mjs";
import { post } from "../parts/api.js";
import { Dialog, action, badge, button, cross, h, problem } from "../parts/dom.js";
import { notify } from "../parts/redraw.js";
import { format } from "../parts/units.js";

export const spanLink = (player, span, onclick = () => {}) =>
  action(`${[...new Set(span.map((end) => format(end)))].join(" to ")} ${player.unit}`, () => (onclick(), player.show(span)));

/** `draft` is {query, label, unit, span}, as they were when the dialog opened. */
export function MarkDialog({ draft: { query, label, unit, span }, onclose }) {
  const [{ saving, error }, setState] = useState({});
  function onsubmit(event) {
    event.preventDefault();
    if (saving) return;
    setState({ saving: true });
    post("mark", { ...query, ...Object.fromEntries(new FormData(event.target)) }).then(onclose, (failure) => setState({ error: failure }));
  }
  const bound = (name, text, value) => h("input", { name, type: "number", step: "any", required: true, "aria-label": text, defaultValue: Number(value.toFixed(3)) });
  return h(
    Dialog,
    { title: `Mark bad driving in ${label}`, typed: true, onclose },
    h(
      "form",
      { onsubmit },
      h("p.muted", {}, "Datasets leave this stretch out. No sample is changed, and the mark can be removed."),
      h("div.row", {}, "From", bound("start", "From", Math.max(span[0], 0)), "to", bound("end", "To", span[1]), unit),
      h("input", { name: "reason", type: "text", placeholder: "Why, such as: hit the wall", "aria-label": "Reason", autofocus: true, autocomplete: "off" }),
      problem(error),
      h("div.row", {}, h("span.grow"), button("Cancel", null, onclose), h("button.primary", {}, "Mark")),
    ),
  );
}

/** A removed mark keeps its line, so that the others stay where they are and it can be put back. */
export function Marks({ run, player }) {
  const [removed, setRemoved] = useState([]);
  const stored = player.responses[0]?.marks ?? [];
  const unmark = (mark, undo) => post("unmark", { run: run.id, mark: mark.stored, undo }).catch((error) => notify(error.message));
  const remove = (mark) => (setRemoved([...removed, mark]), unmark(mark, false));
  const marks = new Map([...removed, ...stored].map((mark) => [mark.stored, mark]));
  const line = (mark) => {
    const kept = stored.includes(mark);
    return h(
      kept ? "div.note.mark" : "div.note.mark.removed",
      { key: mark.stored },
      h("span.grow", {}, kept ? badge("marked", "bad driving") : badge("removed"), spanLink(player, mark.span), ` ${mark.reason}`),
      kept ? cross("Remove the mark", () => remove(mark)) : button("Undo", null, () => unmark(mark, true), "button.small"),
    );
  };
  return [...marks.values()].sort((a, b) => a.span[0] - b.span[0] || a.stored.localeCompare(b.stored)).map(line);
}
