// The frame around the views, and which one the address asks for.

import { get } from "./api.js";
import { h, put } from "./dom.js";
import { healthNotice } from "./health.js";
import { inboxView, totalOf } from "./inbox.js";
import { listenToKeys } from "./keys.js";
import { startThread } from "./new-thread.js";
import { operationsEntry, operationsView } from "./operations.js";
import { poll } from "./poll.js";
import { applyTheme, showPreferences } from "./preferences.js";
import { currentRoute } from "./routes.js";
import { takeTokenFromAddress, watchSignIn } from "./sign-in.js";
import { threadView } from "./thread.js";
import { threadsView } from "./threads.js";
import { viewerLabel } from "./viewer.js";
import { failure, icon } from "./widgets.js";
import { workspaceView } from "./workspace.js";

const main = h("main", { tabindex: -1 });
const links = {
  inbox: h("a", { href: "#/inbox" }, icon("inbox"), h("span", null, "Inbox")),
  threads: h("a", { href: "#/threads" }, icon("threads"), h("span", null, "Threads")),
  operations: operationsEntry(),
};
const action = (symbol, label, onclick) =>
  h("button.quiet", { "aria-label": label, onclick }, icon(symbol), h("span", null, label));
let view, leaving;

function viewOf(route, signal) {
  if (route.section === "inbox") return inboxView(route, signal);
  if (route.section === "threads") return (route.id ? threadView : threadsView)(route, signal);
  if (route.section === "operations") return operationsView(route, signal);
  if (route.section === "files" && route.id) return workspaceView(route, signal);
  return { title: "Not found", element: failure({ status: 404 }) };
}

function navigate() {
  takeTokenFromAddress();
  const route = currentRoute();
  if (view?.stay?.(route)) return;
  const focused = view && document.activeElement.id;
  for (const open of document.querySelectorAll("dialog:not(.sign-in)")) open.close();
  const section = route.section === "files" ? "threads" : route.section;
  for (const [name, link] of Object.entries(links)) {
    link.setAttribute("aria-current", name === section ? "page" : "false");
  }
  leaving?.abort();
  leaving = new AbortController();
  view = viewOf(route, leaving.signal);
  // No thread's words go in it: the browser's history keeps titles after a sign-out.
  document.title = `${view.title} · Stepwell`;
  put(main, view.element);
  ((focused && document.getElementById(focused)) || main).focus();
}

async function countPending() {
  const totals = await get("inbox");
  links.inbox.dataset.count = totals.total ? totalOf(totals) : "";
}

watchSignIn();
addEventListener("hashchange", navigate);
applyTheme();
listenToKeys(showPreferences);
put(
  document.body,
  h(
    "nav.bar",
    { "aria-label": "Main" },
    h("p.brand", null, h("img", { src: "console/icon.svg", alt: "" }), h("span", null, "Stepwell")),
    viewerLabel(),
    Object.values(links),
    action("plus", "New thread", startThread),
    action("sliders", "Settings", showPreferences),
  ),
  main,
  h("div.toasts", { role: "status" }, healthNotice()),
);
navigate();
poll(new AbortController().signal, 4000, countPending);
