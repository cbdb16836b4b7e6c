// Talks to the worker that served this page.

const LOGIN = "spile-authorization";

export class ApiError extends Error {
  /** @param {number} status is 0 without an answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The login lasts as long as the tab. @param {string | null} authorization */
export function setLogin(authorization) {
  if (authorization) sessionStorage.setItem(LOGIN, authorization);
  else sessionStorage.removeItem(LOGIN);
}

export const hasLogin = () => sessionStorage.getItem(LOGIN) !== null;

/** A template tag that encodes its values. @param {TemplateStringsArray} parts @param {string[]} values */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {string} route */
export const urlOf = (route) => new URL(`..${route}`, location.href).href;

/** @param {string} method @param {string} route @param {unknown} [body] @returns {Promise<any>} */
export async function send(method, route, body) {
  const login = sessionStorage.getItem(LOGIN);
  const headers = { "Content-Type": "application/json", "X-Requested-With": "spile", ...(login && { Authorization: login }) };
  const signal = AbortSignal.timeout(method === "GET" ? 30_000 : 100_000);
  let response, text;
  try {
    response = await fetch(urlOf(route), { method, headers, body: JSON.stringify(body), signal });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The worker does not answer.");
  }
  const reply = text && response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : null;
  if (!response.ok) throw new ApiError(response.status, reply?.message ?? `The worker answered ${response.status}.`);
  return reply;
}

/** @param {string} route */
export const get = (route) => send("GET", route);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
