// Keeping a view fresh. Each view loads by its poll too, so the same code recovers from an outage.

import { Problem } from "./api.js";

const wakers = new Set();
const failing = new Set();
let isPaused = false;

/** Its `change` tells whether any poll `isFailing`: its last turn met a fault of the server's. */
export const polls = new EventTarget();

function setFailing(wake, isFailing) {
  if (isFailing) failing.add(wake);
  else failing.delete(wake);
  polls.dispatchEvent(new CustomEvent("change", { detail: { isFailing: failing.size > 0 } }));
}

export function wakeAll() {
  for (const wake of wakers) wake();
}

export function pausePolls(value) {
  isPaused = value;
  wakeAll();
}

/** Runs `work` now and then, never two at once, and not while the page is hidden. Returns a way to wake it. */
export function poll(signal, intervalMs, work, onProblem = () => {}) {
  let timer, isBusy, isWanted;

  async function wake() {
    isWanted = true;
    if (isBusy || signal.aborted) return;
    clearTimeout(timer);
    [isBusy, isWanted] = [true, false];
    try {
      if (document.hidden || isPaused) return;
      await work();
      setFailing(wake, false);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem)) reportError(error);
      setFailing(wake, error.status >= 500 || Boolean(error.isOffline));
      onProblem(error);
    } finally {
      isBusy = false;
      timer = setTimeout(wake, isWanted ? 100 : intervalMs);
    }
  }

  wakers.add(wake);
  signal.addEventListener("abort", () => {
    wakers.delete(wake);
    setFailing(wake, false);
  });
  queueMicrotask(wake);
  return wake;
}

document.addEventListener("visibilitychange", wakeAll);
addEventListener("online", wakeAll);
