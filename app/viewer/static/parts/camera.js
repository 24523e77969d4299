// A picture that follows the cursor, and skips frames rather than fall behind.
import { get, latest } from "./api.js";
import { h, put } from "./dom.js";

export function camera(path, values, label, life) {
  const image = h("img.camera", { alt: label, hidden: true });
  const note = h("p.muted");
  let wanted = null;
  let shown = null;
  const load = latest(async () => {
    const row = wanted;
    image.classList.toggle("stale", row == null);
    if (row == null || row === shown) return;
    shown = row;
    const before = image.src;
    image.src = URL.createObjectURL(await get(path, { ...values, row }));
    await image.decode();
    URL.revokeObjectURL(before);
    image.hidden = false;
    image.dataset.row = row;
    put(note);
  }, life, (error) => {
    image.hidden = true;
    put(note, error.message);
  });
  life.addEventListener("abort", () => setTimeout(() => URL.revokeObjectURL(image.src), 5000));
  return {
    image,
    element: h("div", {}, image, note),
    show(row) {
      wanted = row;
      load();
    },
  };
}
