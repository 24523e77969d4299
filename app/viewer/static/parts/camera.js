// A picture that follows the cursor, and skips frames rather than fall behind.
import { get, coalesced } from "./api.js";
import { h, put } from "./dom.js";

export function camera(path, values, label, signal) {
  const image = h("img.camera", { alt: label, hidden: true });
  const note = h("p.muted");
  let wanted = null;
  let shown = null;
  const load = coalesced(async () => {
    const row = wanted;
    image.classList.toggle("stale", row == null);
    if (row == null || row === shown) return;
    shown = row;
    const previous = image.src;
    image.src = URL.createObjectURL(await get(path, { ...values, row }));
    await image.decode();
    URL.revokeObjectURL(previous);
    image.hidden = false;
    image.dataset.row = row;
    put(note);
  }, signal, (error) => {
    image.hidden = true;
    put(note, error.message);
  });
  signal.addEventListener("abort", () => setTimeout(() => URL.revokeObjectURL(image.src), 5000));
  return {
    image,
    element: h("div", {}, image, note),
    show(row) {
      wanted = row;
      load();
    },
  };
}
