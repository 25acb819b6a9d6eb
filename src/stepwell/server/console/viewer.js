// Who is signed in, and a notice if that is someone else than this tab had before.

import { get, viewerKey } from "./api.js";
import { h, put } from "./dom.js";
import { poll } from "./poll.js";
import { line } from "./text.js";
import { button } from "./widgets.js";

const KEY = `stepwell:${location.pathname}:viewer`;

/** It is kept for the tab, since the page is loaded anew for each user. */
function isNewHere(viewer) {
  try {
    const before = sessionStorage.getItem(KEY);
    sessionStorage.setItem(KEY, viewer);
    return before !== null && before !== viewer;
  } catch {
    return false;
  }
}

function announce(who) {
  const dismiss = button("OK", () => notice.remove());
  const text = h("span", null, "The user has changed. You are now signed in ", who, ".");
  const notice = h("p.toast.notice", null, text, dismiss);
  document.querySelector(".toasts").append(notice);
}

export function viewerLabel() {
  const element = h("p.viewer");
  const done = new AbortController();
  poll(done.signal, 4000, async () => {
    const { id, is_operator } = await get("me");
    const who = () => (is_operator ? "with the server’s token" : ["as ", h("strong", null, line(id))]);
    put(element, "Signed in ", who());
    if (isNewHere(viewerKey())) announce(who());
    done.abort();
  });
  return element;
}
