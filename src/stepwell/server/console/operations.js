// The frame of the views that concern no one thread. It offers only those that the principal has a right to.

import { get } from "./api.js";
import { h, put } from "./dom.js";
import { poll } from "./poll.js";
import { operationsLink } from "./routes.js";
import { schedulesPane } from "./schedules.js";
import { spendPane } from "./spend.js";
import { spelled } from "./text.js";
import { failure, icon, loading } from "./widgets.js";
import { workersPane } from "./workers.js";

const has = ({ over_all, over_own }, right) => over_all.includes(right) || over_own.includes(right);
const PANES = [
  ["schedules", "Schedules", schedulesPane, (rights) => has(rights, "list") || has(rights, "read")],
  ["spend", "Spend", spendPane, (rights) => has(rights, "usage")],
  ["workers", "Workers", workersPane, (rights) => has(rights, "metrics")],
];
const offered = (rights) => PANES.filter(([, , , isAllowed]) => isAllowed(rights));
let known; // A page serves one principal, and the server checks each request anyway.

/** The link in the main bar. It is hidden until the rights are known. */
export function operationsEntry() {
  const attributes = { href: "#/operations", "aria-label": "Operations", hidden: true };
  const link = h("a.operations", attributes, icon("chart"), h("span", null, "Operations"));
  const asking = new AbortController();
  poll(asking.signal, 30_000, async () => {
    known = await get("rights");
    link.hidden = !offered(known).length;
    asking.abort();
  });
  return link;
}

export function operationsView({ id, query }, signal) {
  const tabs = h("nav.tabs", { "aria-label": "Views of operations" });
  const stale = h("p.error", { role: "alert" });
  const body = h("div", null, loading());
  let isOpen;

  function open(rights) {
    isOpen = true;
    const panes = offered(rights);
    const chosen = id ? PANES.find(([key]) => key === id) : (panes[0] ?? PANES[0]);
    const link = ([key, label]) => {
      const current = key === chosen?.[0] ? "page" : "false";
      return h("a", { id: `tab-${key}`, href: operationsLink(key), "aria-current": current }, label);
    };
    put(tabs, panes.map(link));
    if (panes.includes(chosen)) show(chosen[2]({ query, rights, signal }));
    else put(body, failure({ status: chosen ? 403 : 404, message: "Your rights do not cover this view." }));
  }

  function show(pane) {
    let hasLoaded;
    put(body, pane.element);

    async function refresh() {
      await pane.refresh();
      hasLoaded = true;
      put(stale);
    }

    function fail(error) {
      const state = hasLoaded ? "This may be out of date." : "This could not be loaded.";
      if (error.status !== 401) put(stale, `${state} ${spelled(error.message)}`);
    }

    poll(signal, pane.intervalMs, refresh, fail);
  }

  // Opening at once lets a tab or a filter keep the focus when it changes the address.
  if (known) open(known);
  const openWhenKnown = async () => isOpen || open((known ??= await get("rights", {}, signal)));
  poll(signal, 4000, openWhenKnown, (error) => put(body, failure(error)));
  const head = h("header.page-head", null, h("h1", { tabindex: -1 }, "Operations"));
  return { title: "Operations", element: h("div.page.sections", null, head, tabs, stale, body) };
}
