// The page is a function of the address, the settings and the server's data. A redraw patches what differs.
import { useLayoutEffect, useState } from "../preact/hooks.mjs";

const NOTICE_MS = 5000;
let redrawRoot = () => {};
let notice = "";
let noticeTimer;

/** Call it when state outside the components has changed. */
export const redraw = () => redrawRoot();

export function useRedraw() {
  const [, setToken] = useState();
  useLayoutEffect(() => void (redrawRoot = () => setToken({})), []);
}

export const currentNotice = () => notice;

/** Say for a few seconds what an action did, or why it did nothing. */
export function notify(text) {
  notice = text;
  clearTimeout(noticeTimer);
  if (text) noticeTimer = setTimeout(() => notify(""), NOTICE_MS);
  redraw();
}
