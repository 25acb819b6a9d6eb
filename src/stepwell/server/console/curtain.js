// Takes a user's view out of the page while it is not certain that they are still the one signed in.
// The same user gets it back, with whatever they were typing. For any other, the page is loaded anew.

import { dropRequests, hasViewer } from "./api.js";
import { forgetDrafts } from "./drafts.js";
import { pausePolls } from "./poll.js";

let restorers = null;

export function conceal() {
  dropRequests();
  if (restorers || !hasViewer()) return;
  for (const toast of document.querySelectorAll(".toast:not(.offline)")) toast.remove();
  for (const link of document.querySelectorAll("nav.bar [data-count]")) delete link.dataset.count;
  restorers = [...document.querySelectorAll("main, .viewer, dialog:not(.sign-in)")].map(takeOut);
}

export function reveal() {
  for (const restore of restorers ?? []) restore();
  restorers = null;
}

/** Nothing that this page holds outlives it, not even the address of the thread on show. */
export function startAfresh() {
  conceal();
  pausePolls(true); // A refusal would bring up a form that is lost with this page.
  forgetDrafts();
  location.replace(location.pathname + location.search);
}

function takeOut(element) {
  const [place, address, isDialog] = [document.createComment(""), location.hash, element.matches("dialog")];
  const scrolled = [...element.querySelectorAll(".scroller, .page")].map((each) => [each, each.scrollTop]);
  element.replaceWith(place);
  element.removeAttribute("open");
  return () => {
    if (isDialog && location.hash !== address) return place.remove(); // It asks about a view that was left.
    place.replaceWith(element);
    if (isDialog) element.showModal();
    for (const [each, top] of scrolled) each.scrollTop = top;
  };
}
