// Calls to the REST API. Their types are made from its description.

/** @typedef {import("./schema.js").components["schemas"]} Schemas */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const KEPT = "authorization";

export class NotSignedIn extends Error {}

/**
 * Keeps a name and a secret until the tab is closed.
 * @param {[string, string] | null} credentials
 */
export function remember(credentials) {
  if (!credentials) return sessionStorage.removeItem(KEPT);
  const bytes = new TextEncoder().encode(credentials.join(":"));
  sessionStorage.setItem(KEPT, `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

/**
 * A path with each value escaped, as in path`topics/${name}`.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * With its `?`, and without what is empty.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}` : "";
}

/**
 * @template T
 * @param {string} method
 * @param {string} resource
 * @param {Query} query
 * @param {string | object} [body]
 * @returns {Promise<T>}
 */
export async function call(method, resource, query = {}, body) {
  const authorization = sessionStorage.getItem(KEPT);
  /** @type {RequestInit} */
  const request = { method, body: typeof body === "object" ? JSON.stringify(body) : body };
  request.headers = { "x-console": "1", ...(authorization && { authorization }) };
  const response = await fetch(`api/v1/${resource}${queryString(query)}`, request).catch(() => {
    throw new Error("the broker that serves this page does not answer; check that it is running");
  });
  const answer = await response.json().catch(() => null);
  if (response.status === 401) {
    remember(null);
    if (resource !== "session") dispatchEvent(new Event("signedout"));
    throw new NotSignedIn(answer?.error);
  }
  if (!response.ok || answer === null)
    throw new Error(answer?.error ?? `the answer was ${response.status} ${response.statusText}`);
  return answer;
}
