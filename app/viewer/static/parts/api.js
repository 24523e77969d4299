// Requests to the server's API. An error response becomes an Error with its problem and remedy.
import { encode } from "./url.js";

export const link = (path, values = {}) => `api/${path}?${encode(values)}`;

async function request(path, values, method) {
  const response = await fetch(link(path, values), { method });
  const type = response.headers.get("content-type") ?? "";
  if (type.startsWith("image/")) return response.blob();
  if (!type.includes("json")) throw new Error(await response.text());
  const body = await response.json();
  if (!response.ok) throw new Error(`${body.error} ${body.remedy}`);
  return body;
}

export const get = (path, values) => request(path, values, "GET");
export const post = (path, values) => request(path, values, "POST");

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `work` until `signal` aborts, never twice at once. Calls made meanwhile become one more run. */
export function coalesced(work, signal, onerror) {
  let running = null;
  let pending = false;
  async function loop() {
    do {
      pending = false;
      try {
        await work();
      } catch (error) {
        if (!signal.aborted) onerror(error);
      }
    } while (pending && !signal.aborted);
    running = null;
  }
  return () => {
    pending = true;
    return signal.aborted ? null : (running ??= Promise.resolve().then(loop));
  };
}
