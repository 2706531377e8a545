// Talking to the server. Whatever goes wrong becomes a `Failure` with a sentence for the user.

const TOKEN = /^[!-~]+$/;
const PATIENCE_MS = 180_000;
const ATTEMPTS = 5;

/** Announces "change" after this page has changed the gallery, and "refusal" of its token. */
export const server = new EventTarget();

export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/** What the user was asked about is no longer so. */
export class Outdated extends Failure {
  constructor(cause) {
    super(`${cause} Nothing was changed. Look again, and repeat it if you still want it.`);
  }
}

export const hasToken = () => TOKEN.test(sessionStorage.token ?? "");
export const forgetToken = () => sessionStorage.removeItem("token");

export function setToken(token) {
  if (!TOKEN.test(token)) {
    const odd = token.match(/[^!-~]/u)?.[0];
    const cause = odd ? `This one holds “${odd}”, perhaps from copying it.` : "This one is empty.";
    throw new Failure(`A token has only plain letters, digits and marks. ${cause}`);
  }
  sessionStorage.token = token;
}

/** Resolves to the reply's `body` and `headers`, and the `state` of the gallery that it is about. */
export async function call(method, path, { query = {}, form, json, state } = {}) {
  const headers = {};
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.token}`;
  if (state) headers["If-Match"] = state;
  if (json) headers["Content-Type"] = "application/json";
  const request = {
    method,
    headers,
    body: form ? formOf(form) : JSON.stringify(json),
    signal: AbortSignal.timeout(PATIENCE_MS),
  };
  let response, body;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, request);
    const isJson = response.headers.get("Content-Type")?.includes("json");
    body = await (isJson ? response.json() : response.blob());
  } catch {
    throw new Failure("The server cannot be reached. Check the connection, and try again.");
  }
  if (response.status === 401) server.dispatchEvent(new Event("refusal"));
  if (!response.ok) throw new Failure(explain(response.status, body.detail), response.status);
  // A proxy that compresses the reply marks its tag as weak.
  const tag = response.headers.get("ETag")?.replace(/^W\//, "");
  return { body, headers: response.headers, state: tag };
}

export const get = (path, query) => call("GET", path, { query });

/** The same, with null as the body if there is no such thing. Any other failure stays one. */
export const getIfThere = (path, query) =>
  get(path, query).catch((error) => {
    if (error.status === 404) return { body: null };
    throw error;
  });

/**
 * Change the gallery, if it is still in the `state` that the user saw.
 *
 * Most changes by others do not touch the matter in hand. So after a refusal, `recheck` looks
 * again: it throws `Outdated`, or returns the state in which all that the user saw still holds.
 */
export async function change(method, path, { recheck, ...options }) {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    try {
      const reply = await call(method, path, options);
      server.dispatchEvent(new Event("change"));
      return { ...reply, hasMoved: reply.state !== options.state };
    } catch (error) {
      if (error.status !== 412) throw error;
      options.state = await recheck();
    }
  }
  throw new Failure("Others keep changing the gallery, so nothing was changed. Try again.");
}

/** A `recheck` of several things. The first one's state is the oldest, and so the safe one. */
export const allOf =
  (...rechecks) =>
  async () => {
    const states = [];
    for (const recheck of rechecks) states.push(await recheck());
    return states[0];
  };

function formOf(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value != null) form.append(name, value);
  return form;
}

function explain(status, detail) {
  if (status === 401) return "The server does not accept that token.";
  if (typeof detail === "string") return detail;
  if (Array.isArray(detail))
    return detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}.`).join(" ");
  if (status === 413) return "That is larger than the server accepts.";
  return `The server could not answer (status ${status}). Try again.`;
}
