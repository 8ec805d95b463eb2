// Calls the HTTP API.

import { base } from "./dom.js";

/** JSON that the user typed. It is sent as it is, because JavaScript would round a 64-bit number. */
export class Typed {
  constructor(text, label) {
    try {
      this.value = JSON.parse(text);
    } catch (error) {
      throw new Error(`${label} is not JSON: ${error.message}`);
    }
    this.text = text;
  }
}

export function toJson(value) {
  if (value instanceof Typed) return value.text;
  if (value?.constructor !== Object) return JSON.stringify(value);
  const given = Object.entries(value).filter(([, one]) => one !== undefined);
  return `{${given.map(([name, one]) => `${JSON.stringify(name)}:${toJson(one)}`)}}`;
}

/** A failure has the reply's `status`, and is `uncertain` if a change may have been made anyway. */
async function call(path, options) {
  const signal = AbortSignal.timeout(120000);
  const response = await fetch(`${base}/api/${path}`, { ...options, signal }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (response?.ok && reply) return reply;
  const status = response?.status;
  let message = reply?.error?.message ?? (status ? `The server answered ${status}.` : "The server did not answer.");
  if (status === 401) message = "You are signed out. Reload the page to sign in.";
  const refused = status >= 400 && status < 500;
  throw Object.assign(new Error(message), { status, uncertain: options?.method === "POST" && !refused });
}

export function get(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return call(`${path}?${new URLSearchParams(pairs)}`);
}

export const post = (path, body, headers) =>
  call(path, { method: "POST", headers: { "content-type": "application/json", ...headers }, body: toJson(body) });

export const describeFailure = (error) =>
  error.uncertain ? `It is not known whether the change was made. ${error.message}` : error.message;
