// The list of threads, a page at a time. Rows change in place, and new ones wait until they are asked for.

import { get } from "./api.js";
import { h, put, redraw } from "./dom.js";
import { ago, moment, sentence } from "./format.js";
import { startThread } from "./new-thread.js";
import { poll } from "./poll.js";
import { go, threadLink, threadsLink } from "./routes.js";
import { line, spelled } from "./text.js";
import { unlistedReader } from "./unlisted.js";
import { badge, button, empty, failure, form, labelled, loading, select } from "./widgets.js";

const PAGE_THREADS = 50;
const STATUSES = ["running", "waiting", "completed", "failed", "cancelled", "idle"];

const cells = (thread) => [
  h("span.title", null, line(thread.title || "Untitled"), h("small.mono", null, line(thread.id))),
  h("span.agent", null, line(thread.agent ?? "")),
  badge(thread.status),
  h("time", { title: moment(thread.updated_at) }, ago(thread.updated_at)),
];

export function threadsView({ query }, signal) {
  const { status = "", agent = "", parent, after } = query;
  const rows = new Map();
  const readUnlisted = unlistedReader(rows, signal);
  const list = h("div", null, loading());
  const pager = h("nav.pager", { "aria-label": "Pages" });
  const news = button("Show changes", () => show(latest), ".news");
  let latest, hasAgents;
  news.hidden = true;

  const onchange = () => go(threadsLink({ status: statuses.value, agent: agents.value, parent }));
  const statusOptions = [["", "Any"], ...STATUSES.map((x) => [x, sentence(x)])];
  const statuses = select(statusOptions, status, { id: "status", onchange });
  const agents = select([["", "Any"], ...(agent ? [[agent, spelled(agent)]] : [])], agent, {
    id: "agent",
    onchange,
  });
  const wanted = h("input", { required: true, "data-find": true, autocapitalize: "off", enterkeyhint: "go" });
  const find = form("form.find", () => go(threadLink(wanted.value.trim())), labelled("Open by id", wanted));

  function nothing() {
    if (!status && !agent && !parent && !after) {
      const start = button("Start a thread", startThread, ".primary");
      return empty("threads", "No threads yet", "Each conversation with an agent is a thread.", start);
    }
    const all = h("a.button", { href: threadsLink() }, "Show all threads");
    return empty("threads", "No threads match", "Try another status or agent.", all);
  }

  function show(page) {
    rows.clear();
    for (const { id } of page.items) rows.set(id, h("a.row", { href: threadLink(id), "data-stop": true }));
    const items = [...rows.values()].map((row) => h("li", null, row));
    put(list, rows.size ? h("ul.rows", null, items) : nothing());
    put(
      pager,
      after && h("a.button", { href: threadsLink({ ...query, after: null }) }, "Newest"),
      page.next && h("a.button", { href: threadsLink({ ...query, after: page.next }) }, "Older"),
    );
    update(page);
  }

  function update(page) {
    for (const thread of page.items.filter(({ id }) => rows.has(id))) {
      redraw(rows.get(thread.id), [thread, ago(thread.updated_at)], () => cells(thread));
    }
    news.hidden = page.items.length === rows.size && page.items.every(({ id }) => rows.has(id));
  }

  async function refresh() {
    const isFirst = !latest;
    latest = await get("threads", { status, agent, parent, after, limit: PAGE_THREADS }, signal);
    if (isFirst || (!rows.size && latest.items.length)) show(latest);
    update({ items: await readUnlisted(latest) });
    update(latest);
    if (hasAgents) return;
    // A thread may have been handed over to an agent that no client can name.
    const served = (await get("agents", {}, signal)).items.map(({ name }) => name);
    const names = new Set([...served, ...latest.items.map((thread) => thread.agent)]);
    for (const name of names)
      if (name && name !== agent) agents.append(h("option", { value: name }, spelled(name)));
    hasAgents = true;
  }

  poll(signal, 3000, refresh, (error) => latest || put(list, failure(error, "thread")));
  const element = h(
    "div.page",
    null,
    h("header.page-head", null, h("h1", { tabindex: -1 }, "Threads"), news),
    parent && h("p.muted", null, "Children of ", h("a", { href: threadLink(parent, "tree") }, line(parent))),
    h("div.filters", null, labelled("Status", statuses), labelled("Agent", agents), find),
    list,
    pager,
  );
  return { title: "Threads", element };
}
