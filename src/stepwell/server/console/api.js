// Calling the server. Every address is relative, since it may be mounted under any prefix.

import { parseResponse, stringify } from "./json.js";
import { recall } from "./settings.js";

const PATIENCE_MS = 30_000;
const SILENCE_MS = 45_000; // The server pings a stream every 15 s.
const BATCH_EVENTS = 100;
const UNREACHABLE = [0, 502, 503, 504];

/**
 * It tells of `online`, `offline` and `unauthorized`. A page serves one principal for all its life, so it also tells
 * whether each answer was for the `same-viewer` as the first, or for an `other-viewer`.
 */
export const connection = new EventTarget();
const tell = (state) => connection.dispatchEvent(new Event(state));
const underWay = new Set();
let viewer = null;

export const currentViewer = () => viewer;
export const hasViewer = () => viewer !== null;
export const viewerKey = () => viewer;
const signedOut = () => new Problem(401, "Sign in, and then try again.");

/** Ends every request and stream, so that no answer to one user arrives in front of the next. */
export function dropRequests() {
  for (const attempt of underWay) attempt.abort(signedOut());
}

function checkViewer(response) {
  const answered = response.headers.get("Stepwell-Viewer");
  if (!answered) return;
  viewer ??= answered;
  tell(answered === viewer ? "same-viewer" : "other-viewer");
  if (answered !== viewer) throw signedOut();
}

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
    this.isOffline = UNREACHABLE.includes(status);
  }
}

export const threadPath = (id, rest = "") => `threads/${encodeURIComponent(id)}${rest}`;
export const itemPath = (id, rest = "") => `pending/${encodeURIComponent(id)}${rest}`;

export function search(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** `read` takes the response, a function that puts off the timeout, and a signal that the request has ended. */
async function request(method, path, options, read) {
  const { query, body, key, signal, token = recall("token"), patienceMs = PATIENCE_MS } = options;
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
    ...(key && { "Idempotency-Key": key }),
  };
  const attempt = new AbortController();
  const abort = () => attempt.abort();
  let timer;
  const isAlive = () => {
    clearTimeout(timer);
    timer = setTimeout(abort, patienceMs);
  };
  signal?.throwIfAborted();
  signal?.addEventListener("abort", abort);
  underWay.add(attempt);
  isAlive();
  try {
    const init = { method, headers, body: options.file ?? (body && stringify(body)), signal: attempt.signal };
    const response = await fetch(`v1/${path}${search(query)}`, init).catch(lost);
    if (!UNREACHABLE.includes(response.status)) tell("online");
    if (!options.token) checkViewer(response);
    if (response.ok) return await read(response, isAlive, attempt.signal);
    const { detail } = await response.json().catch(() => ({}));
    throw new Problem(response.status, detail ?? `The server answered with status ${response.status}.`);
  } catch (error) {
    signal?.throwIfAborted();
    if (attempt.signal.reason instanceof Problem) throw attempt.signal.reason;
    if (error.isOffline) tell("offline");
    if (error.status === 401 && token === recall("token")) tell("unauthorized");
    throw error;
  } finally {
    underWay.delete(attempt);
    abort();
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

function lost() {
  throw new Problem(0, "The server cannot be reached.");
}

async function json(response) {
  const text = await response.text().catch(lost);
  return text ? parseResponse(text) : null;
}

export const get = (path, query, signal) => request("GET", path, { query, signal }, json);
export const post = (path, body, key) => request("POST", path, { body, key }, json);
export const store = (path, body) => request("PUT", path, { body }, json);
export const upload = (path, file) => request("PUT", path, { file, patienceMs: 90_000 }, json);
export const remove = (path) => request("DELETE", path, {}, json);
export const checkToken = (token) => request("GET", "agents", { token }, json);
export const download = (path) => request("GET", path, { patienceMs: 600_000 }, (x) => x.blob().catch(lost));

/** Hands over server-sent events in batches. EventSource would do, if it could send a token. */
export function stream(path, query, signal, onEvents) {
  return request("GET", path, { query, signal, patienceMs: SILENCE_MS }, async (response, isAlive, dropped) => {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (;;) {
      const { value, done } = await reader.read().catch(lost);
      if (done) return;
      isAlive();
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      const data = lines.filter((x) => x.startsWith("data: "));
      while (data.length) {
        dropped.throwIfAborted();
        const events = data.splice(0, BATCH_EVENTS).map((x) => parseResponse(x.slice(6)));
        const problem = events.at(-1).type === "about:blank" && events.pop();
        onEvents(events);
        if (problem) throw new Problem(problem.status, problem.detail);
        if (data.length) await new Promise((resume) => setTimeout(resume)); // So that a tap gets its turn.
      }
    }
  });
}

/** Starts runs. The same request again after a failure has the same key, so it cannot run twice. */
export function runStarter() {
  let text, key;
  return async (body) => {
    if (text !== stringify(body)) key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    text = stringify(body);
    const run = await post("runs", body, key);
    text = undefined;
    return run;
  };
}
