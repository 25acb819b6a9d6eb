// The search box and the filters above the list of threads. What they are set to is kept in the address.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { go, threadLink, threadsLink } from "./routes.js";
import { spelled } from "./text.js";
import { form, labelled, select } from "./widgets.js";

const STATUSES = ["running", "waiting", "completed", "failed", "cancelled", "idle"];
const ORDERS = [
  ["", "Last activity"],
  ["created", "Newest"],
];
const MOST_CHARACTERS = 200;

/** The start of a day in the browser's time zone, in seconds. */
function midnight(date, daysLater = 0) {
  const time = new Date(`${date}T00:00`);
  time.setDate(time.getDate() + daysLater);
  return Number.isNaN(time.getTime()) ? null : Math.max(time.getTime() / 1000, 0);
}

/** What the API is asked for an address. */
export function apiQuery({ search, status, agent, owner, from, to, order, parent, after }) {
  const times = { since: from && midnight(from), until: to && midnight(to, 1) };
  return { search, status, agent, owner, ...times, order: order || "activity", parent, after };
}

export function threadFilters(query) {
  const { status = "", agent = "", order = "", parent } = query;
  const apply = () => {
    const values = Object.entries(controls).map(([name, control]) => [name, control.value.trim()]);
    go(threadsLink({ ...Object.fromEntries(values), parent }));
  };
  // A field that is typed in waits for the button or for Enter, since a date changes with each digit.
  const typed = { maxlength: MOST_CHARACTERS, autocapitalize: "off", autocomplete: "off" };
  const input = (name, type, more) => h("input", { id: name, type, value: query[name], ...typed, ...more });
  const choice = (id, options, chosen) => select(options, chosen, { id, onchange: apply });
  const controls = {
    search: input("search", "search", { "data-find": !parent, disabled: Boolean(parent) }),
    status: choice("status", [["", "Any"], ...STATUSES.map((x) => [x, sentence(x)])], status),
    agent: choice("agent", [["", "Any"], ...(agent ? [[agent, spelled(agent)]] : [])], agent),
    owner: input("owner", "text"),
    from: input("from", "date"),
    to: input("to", "date"),
    order: choice("order", ORDERS, order),
  };
  const submit = h("button", { id: "apply" }, "Search");
  const filters = form(
    "form.thread-filters",
    apply,
    h("div.wide", null, labelled("Search in what was said", controls.search), submit),
    labelled("Status", controls.status),
    labelled("Agent", controls.agent),
    labelled("Owner", controls.owner),
    labelled("Order", controls.order),
    labelled("Last active from", controls.from),
    labelled("Last active to", controls.to),
  );
  filters.setAttribute("role", "search");
  const wanted = h("input", { required: true, autocapitalize: "off", enterkeyhint: "go" });
  const open = form("form.by-id", () => go(threadLink(wanted.value.trim())), labelled("Open by id", wanted));

  function offerAgents(names) {
    for (const name of new Set(names))
      if (name && name !== agent) controls.agent.append(h("option", { value: name }, spelled(name)));
  }

  return { filters, open, offerAgents };
}
