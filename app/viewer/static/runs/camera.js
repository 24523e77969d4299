// A picture that follows the cursor. It skips frames rather than queue them, and says when it is behind.
import { useLayoutEffect, useRef } from "../preact/hooks.mjs";
import { useData } from "../parts/data.js";
import { badge, h, heading } from "../parts/dom.js";
import { count } from "../parts/units.js";

const MAX_LAG_FRAMES = 2; // Any picture is that far behind for a moment.

export function Camera({ path, run, row, title, detail, topics }) {
  const canvas = useRef();
  const wanted = useRef(null);
  wanted.current = row ?? wanted.current;
  const query = wanted.current == null ? null : { run, row: wanted.current };
  const { data: bitmap, error, answers } = useData(path, query, { subject: run, topics });
  useLayoutEffect(() => {
    if (!bitmap) return;
    Object.assign(canvas.current, { width: bitmap.width, height: bitmap.height }).getContext("2d").drawImage(bitmap, 0, 0);
    return () => bitmap.close();
  }, [bitmap]);
  const lag = bitmap && row != null ? row - answers.row : 0;
  const stale = bitmap && (row == null || Math.abs(lag) > MAX_LAG_FRAMES);
  const why = row == null ? "no frame" : `${count(Math.abs(lag))} frames ${lag > 0 ? "behind" : "ahead"}`;
  return h(
    `div.camera${stale ? ".stale" : ""}`,
    { "data-name": path },
    heading(title, stale ? badge("warning", why) : detail),
    h("canvas", { ref: canvas, role: "img", "aria-label": title, hidden: Boolean(error), "data-row": bitmap && answers.row }),
    error && h("p.muted", {}, error.message),
  );
}
