// Says so, for as long as it lasts, when the page cannot be kept up to date.

import { connection } from "./api.js";
import { h, redraw } from "./dom.js";
import { clock } from "./format.js";
import { polls, wakeAll } from "./poll.js";

const WAKE_EVERY_MS = 2000;

export function healthNotice() {
  const element = h("p.toast.offline", { hidden: true });
  let isOffline, isFailing, since;
  let wokenAt = -Infinity;

  function draw() {
    element.hidden = !isOffline && !isFailing;
    since = element.hidden ? null : (since ?? Date.now() / 1000);
    document.body.toggleAttribute("data-stale", !element.hidden);
    const cause = isOffline
      ? "No connection to the server. Reconnecting…"
      : "The server is failing. Trying again…";
    const text = since && `${cause} This page has not been up to date since ${clock(since)}.`;
    redraw(element, text, () => text);
  }

  connection.addEventListener("offline", () => {
    isOffline = true;
    draw();
  });
  connection.addEventListener("online", () => {
    // If one route answers 503 while the others work, the polls would else wake each other without end.
    if (isOffline && performance.now() - wokenAt > WAKE_EVERY_MS) {
      wokenAt = performance.now();
      wakeAll();
    }
    isOffline = false;
    draw();
  });
  polls.addEventListener("change", ({ detail }) => {
    isFailing = detail.isFailing;
    draw();
  });
  return element;
}
