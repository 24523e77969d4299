// Requests to the server's API. An error response becomes an Error with its problem, remedy and status.
import { refresh } from "./changes.js";
import { encode } from "./url.js";

export const link = (path, values = {}) => `api/${path}?${encode(values)}`;

async function request(path, values, method) {
  const response = await fetch(link(path, values), { method });
  const type = response.headers.get("content-type") ?? "";
  if (type.startsWith("image/")) return createImageBitmap(await response.blob());
  if (!type.includes("json")) throw new Error(await response.text());
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(`${body.error} ${body.remedy}`), { status: response.status });
  return body;
}

export const get = (path, values) => request(path, values, "GET");
export const post = (path, values) => request(path, values, "POST").finally(refresh);

/** A promise as {data} or {error}. */
export const settled = (promise) => promise.then((data) => ({ data }), (error) => ({ error }));
