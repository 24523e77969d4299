// Asking the server.
import { encode } from "./url.js";

export const link = (path, values = {}) => `api/${path}?${encode(values)}`;

async function ask(path, values, method) {
  const response = await fetch(link(path, values), { method });
  const type = response.headers.get("content-type") ?? "";
  if (type.startsWith("image/")) return response.blob();
  if (!type.includes("json")) throw new Error(await response.text());
  const answer = await response.json();
  if (answer.error) throw new Error(`${answer.error} ${answer.remedy}`);
  return answer;
}

export const get = (path, values) => ask(path, values, "GET");
export const post = (path, values) => ask(path, values, "POST");

/** Runs `work` once at a time. Calls that come meanwhile become one, so nothing queues up. */
export function latest(work, life, onerror) {
  let running = null;
  let again = false;
  async function loop() {
    do {
      again = false;
      try {
        await work();
      } catch (error) {
        if (!life.aborted) onerror(error);
      }
    } while (again && !life.aborted);
    running = null;
  }
  return () => {
    again = true;
    return life.aborted ? null : (running ??= Promise.resolve().then(loop));
  };
}
